//! A person's answer about a result, and what makes one usable.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{entity_place, event_time};
use crate::text::CodePointSpan;
use crate::text::json::string_or_integer;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feedback {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    pub answer: AnswerKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<String>,
    /// The right id under `type`. An empty one says that the list lacks it.
    #[serde(default, deserialize_with = "string_or_integer", skip_serializing_if = "Option::is_none")]
    pub kb_id: Option<String>,
    /// In code points, as is `end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<usize>,
    /// A repeat of it is ignored.
    #[serde(default, deserialize_with = "string_or_integer", skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, deserialize_with = "string_or_integer", skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<DateTime<Utc>>,
    /// The types really displayed, if they differ from the entity's `ask`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
}

/// Where an answer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Text,
    /// For its name in every text.
    Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", expecting = "expected a string")]
pub enum AnswerKind {
    Pick,
    /// An entity, but of no displayed type.
    None,
    NotEntity,
    Missed,
    Retract,
    /// Never valid.
    #[serde(untagged)]
    Other(String),
}

impl AnswerKind {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Pick => "pick",
            Self::None => "none",
            Self::NotEntity => "not_entity",
            Self::Missed => "missed",
            Self::Retract => "retract",
            Self::Other(name) => name,
        }
    }
}

/// What a valid answer is about. Whether the span lies within the text is only known once the result is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub result_id: String,
    /// The result's time, not the answer's.
    pub event_time: DateTime<Utc>,
    pub span: CodePointSpan,
}

/// Why an answer cannot be used, in words for whoever sent it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidFeedback(String);

fn invalid<T>(reason: impl Into<String>) -> Result<T, InvalidFeedback> {
    Err(InvalidFeedback(reason.into()))
}

impl Feedback {
    pub fn is_for_the_name(&self) -> bool {
        self.scope == Some(Scope::Name)
    }

    /// Reads and validates one record.
    pub fn parse(bytes: &[u8]) -> Result<(Self, Target), InvalidFeedback> {
        let value = match serde_json::from_slice(bytes) {
            Ok(value @ Value::Object(_)) => value,
            Ok(_) => return invalid("an answer must be a JSON object"),
            Err(error) => return invalid(format!("not valid JSON: {error}")),
        };
        let feedback: Self = serde_path_to_error::deserialize(value).or_else(|error| invalid(error.to_string()))?;
        let target = feedback.validate()?;
        Ok((feedback, target))
    }

    /// Checks that the answer has all that its kind needs, and nothing that contradicts it.
    pub fn validate(&self) -> Result<Target, InvalidFeedback> {
        use AnswerKind::{Missed, Other, Pick, Retract};
        let answer = self.answer.as_str();
        if let Other(_) = self.answer {
            return invalid(format!("unknown answer {answer:?}: use pick, none, not_entity, missed or retract"));
        }
        match (&self.answer, &self.r#type) {
            (Pick | Missed, None) => return invalid(format!("the answer {answer:?} needs `type`")),
            (Pick | Missed, Some(name)) => check_type("`type`", name)?,
            (AnswerKind::None | AnswerKind::NotEntity, Some(_)) => {
                return invalid(format!("the answer {answer:?} takes no `type`; use \"pick\" to name one"));
            }
            (AnswerKind::None | AnswerKind::NotEntity, None) if self.kb_id.is_some() => {
                return invalid(format!("the answer {answer:?} takes no `kb_id`; use \"pick\" to name one"));
            }
            _ => {}
        }
        self.shown.iter().flatten().try_for_each(|name| check_type("a type in `shown`", name))?;

        let (result_id, span) = match (&self.answer, &self.entity) {
            (Missed, Some(_)) => {
                return invalid("the answer \"missed\" takes `result`, `start` and `end`, not `entity`");
            }
            (_, Some(entity)) => self.entity_target(entity)?,
            (Missed | Retract, None) => self.stated_target()?,
            (_, None) => return invalid(format!("the answer {answer:?} needs `entity`")),
        };
        match event_time(result_id) {
            Some(event_time) => Ok(Target { result_id: result_id.into(), event_time, span }),
            None => invalid("`result` is not the id of a result"),
        }
    }

    fn entity_target<'a>(&self, entity: &'a str) -> Result<(&'a str, CodePointSpan), InvalidFeedback> {
        let Some((result_id, span)) = entity_place(entity) else {
            return invalid("`entity` is not the id of an entity");
        };
        if self.result.as_ref().is_some_and(|stated| stated != result_id) {
            return invalid("`entity` does not belong to `result`");
        }
        if self.start.is_some_and(|start| start != span.start) || self.end.is_some_and(|end| end != span.end) {
            return invalid("`start` and `end` differ from the entity's; report another span as \"missed\"");
        }
        Ok((result_id, span))
    }

    fn stated_target(&self) -> Result<(&str, CodePointSpan), InvalidFeedback> {
        match (&self.result, self.start, self.end) {
            (Some(result_id), Some(start), Some(end)) if start < end => Ok((result_id, CodePointSpan { start, end })),
            (Some(_), Some(start), Some(end)) => invalid(format!("`start` ({start}) must be less than `end` ({end})")),
            _ if self.answer == AnswerKind::Retract => {
                invalid("the answer \"retract\" needs `entity`, or `result`, `start` and `end`")
            }
            _ => invalid("the answer \"missed\" needs `result`, `start` and `end`"),
        }
    }
}

/// An answer can create a type, so a stray space must not make a second one.
pub fn check_type(field: &str, name: &str) -> Result<(), InvalidFeedback> {
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return invalid(format!("{field} is empty, has white space at an end, or holds a control character"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RESULT: &str = "000000003e8-0123456789abcdef0123456789abcdef";
    const ENTITY: &str = "000000003e8-0123456789abcdef0123456789abcdef.4.9.00c0ffee";

    fn parse(record: &Value) -> Result<(Feedback, Target), InvalidFeedback> {
        Feedback::parse(record.to_string().as_bytes())
    }

    #[test]
    fn every_kind_of_answer_finds_its_span() {
        let records = [
            json!({"entity": ENTITY, "answer": "pick", "type": "PER", "shown": ["PER"], "app": "unknown field"}),
            json!({"entity": ENTITY, "answer": "none", "user": 17, "id": "a1", "time": "2026-01-02T03:04:05+01:00"}),
            json!({"entity": ENTITY, "result": RESULT, "answer": "not_entity", "type": null}),
            json!({"result": RESULT, "answer": "missed", "start": 4, "end": 9, "type": "EVENT"}),
            json!({"entity": ENTITY, "answer": "retract", "scope": "name"}),
            json!({"result": RESULT, "answer": "retract", "start": 4, "end": 9}),
        ];
        let expected = Target {
            result_id: RESULT.into(),
            event_time: DateTime::from_timestamp_millis(1000).unwrap(),
            span: CodePointSpan { start: 4, end: 9 },
        };
        for record in records {
            let (feedback, target) = parse(&record).unwrap();
            assert_eq!(target, expected, "{record}");
            assert_eq!(feedback.answer.as_str(), record["answer"]);
            assert_eq!(parse(&json!(feedback)).unwrap().0, feedback);
        }
    }

    #[test]
    fn each_error_names_its_cause() {
        let cases = [
            (json!([ENTITY]), "must be a JSON object"),
            (json!({"entity": ENTITY}), "missing field `answer`"),
            (json!({"entity": ENTITY, "answer": 1}), "answer: expected a string"),
            (json!({"entity": ENTITY, "answer": "yes"}), "unknown answer \"yes\""),
            (json!({"entity": ENTITY, "answer": "pick"}), "needs `type`"),
            (json!({"entity": ENTITY, "answer": "pick", "type": "PER "}), "`type` is empty, has white space"),
            (json!({"entity": ENTITY, "answer": "none", "type": "PER"}), "takes no `type`"),
            (json!({"entity": ENTITY, "answer": "none", "kb_id": 7}), "takes no `kb_id`"),
            (json!({"entity": ENTITY, "answer": "none", "shown": [""]}), "a type in `shown`"),
            (json!({"entity": ENTITY, "answer": "none", "scope": "all"}), "expected `text` or `name`"),
            (json!({"entity": ENTITY, "answer": "none", "time": "noon"}), "time: "),
            (json!({"entity": ENTITY, "answer": "none", "user": {}}), "user: expected a string"),
            (json!({"entity": ENTITY, "answer": "none", "result": "other"}), "does not belong"),
            (json!({"entity": ENTITY, "answer": "none", "start": 0}), "differ from the entity's"),
            (json!({"entity": RESULT, "answer": "none"}), "not the id of an entity"),
            (json!({"result": RESULT, "answer": "not_entity"}), "needs `entity`"),
            (json!({"result": RESULT, "answer": "retract"}), "needs `entity`, or `result`"),
            (json!({"entity": ENTITY, "answer": "missed", "type": "A"}), "not `entity`"),
            (json!({"result": RESULT, "answer": "missed", "type": "A", "start": 1}), "needs `result`, `start`"),
            (json!({"result": RESULT, "answer": "retract", "start": 3, "end": 3}), "must be less than"),
            (json!({"result": RESULT, "answer": "retract", "start": -1, "end": 3}), "start: "),
            (json!({"result": ENTITY, "answer": "retract", "start": 1, "end": 3}), "not the id of a result"),
        ];
        for (record, expected) in cases {
            let reason = parse(&record).unwrap_err().to_string();
            assert!(reason.contains(expected), "{record}: {reason}");
        }
        assert!(Feedback::parse(b"{\"answer\": \"\xff").unwrap_err().to_string().starts_with("not valid JSON"));
    }
}
