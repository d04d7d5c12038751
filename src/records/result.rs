//! What a tagger writes for each input.

use std::borrow::Cow;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::text::ByteSpan;

/// The version of the result's format.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TagResult {
    pub schema: u32,
    pub id: String,
    #[serde(serialize_with = "with_milliseconds")]
    pub time: DateTime<Utc>,
    pub source: Source,
    /// Absent when the settings leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Absent unless the settings carry some through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Fields>,
    pub model_version: Option<String>,
    pub kb_version: Option<String>,
    pub entities: Vec<Entity>,
    /// Absent unless the settings ask for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suggestions: Option<Vec<Entity>>,
    /// The input record's timestamp, where the settings take `time` from the event.
    #[serde(default, serialize_with = "some_with_milliseconds", skip_serializing_if = "Option::is_none")]
    pub arrival_time: Option<DateTime<Utc>>,
    /// Where each field lies in `text`, if the settings name several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub text_fields: Vec<TextField>,
    /// What it does to earlier inputs with its key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub op: Option<Op>,
    /// Pointers to the texts that an upsert leaves as they were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchanged: Vec<String>,
    /// The settings keep it from the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub list_only: bool,
    /// Its own record's key, as text, and timestamp. They are for the archive.
    #[serde(skip)]
    pub key: Option<String>,
    #[serde(skip)]
    pub tagged_at: Option<DateTime<Utc>>,
    /// Where a replayed dead letter first lay, as its header says. It is for the archive too.
    #[serde(skip)]
    pub original_offset: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextField {
    pub pointer: String,
    /// In code points, as is `end`.
    pub start: usize,
    pub end: usize,
}

/// An entity's place in its own field of the input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldSpan {
    pub pointer: String,
    pub start: usize,
    pub end: usize,
    pub utf8: [usize; 2],
    pub utf16: [usize; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Upsert,
    Delete,
    /// Deletes all of its topic.
    Truncate,
    #[serde(untagged)]
    Other(String),
}

impl Op {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Upsert => "upsert",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
            Self::Other(name) => name,
        }
    }
}

/// A JSON object with fields of the input. It stays text, so that no number is rounded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fields(pub Box<RawValue>);

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// Where an input came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// The input's own id.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entity {
    pub id: String,
    /// In code points, as is `end`.
    pub start: usize,
    pub end: usize,
    pub utf8: [usize; 2],
    pub utf16: [usize; 2],
    pub text: String,
    pub r#type: String,
    pub score: f32,
    pub origin: Origin,
    pub kb_ids: Vec<String>,
    /// The one entry that it stands for.
    pub kb_id: Option<String>,
    /// That entry's own name.
    pub kb_name: Option<String>,
    pub link_score: Option<f32>,
    /// None only in a record from before there were links.
    pub link_method: Option<Cow<'static, str>>,
    pub candidates: Vec<Candidate>,
    pub ask: Ask,
    /// Only in a result with `text_fields`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<Box<FieldSpan>>,
}

impl Entity {
    pub fn span(&self) -> ByteSpan {
        ByteSpan { start: self.utf8[0], end: self.utf8[1] }
    }
}

/// One entity as a record of its own.
#[derive(Serialize)]
pub struct Mention<'a> {
    pub schema: u32,
    /// The result's id.
    pub result: &'a str,
    #[serde(serialize_with = "with_milliseconds")]
    pub time: DateTime<Utc>,
    pub source: &'a Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<&'a Fields>,
    pub model_version: Option<&'a str>,
    pub kb_version: Option<&'a str>,
    pub entity: &'a Entity,
}

impl TagResult {
    /// From what Avro or Protobuf holds, where `fields` is a string and nothing is absent.
    pub(super) fn from_typed(mut json: serde_json::Value) -> anyhow::Result<Self> {
        let fields = json["fields"].take().as_str().map(|text| RawValue::from_string(text.into())).transpose()?;
        json.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
        Ok(Self { fields: fields.map(Fields), ..serde_json::from_value(json)? })
    }

    pub fn arrival_time(&self) -> DateTime<Utc> {
        self.arrival_time.unwrap_or(self.time)
    }

    /// Whether it is a delete or the like, with nothing for anyone to read.
    pub fn is_change_without_text(&self) -> bool {
        self.op.is_some() && self.entities.is_empty() && self.text.as_deref().is_none_or(str::is_empty)
    }

    /// Its entities' ids follow.
    pub fn set_id(&mut self, id: String) {
        for entity in self.entities.iter_mut().chain(self.suggestions.iter_mut().flatten()) {
            entity.id.replace_range(..self.id.len(), &id);
        }
        self.id = id;
    }

    pub fn mentions(&self) -> impl Iterator<Item = Mention<'_>> {
        self.entities.iter().map(|entity| Mention {
            schema: SCHEMA,
            result: &self.id,
            time: self.time,
            source: &self.source,
            fields: self.fields.as_ref(),
            model_version: self.model_version.as_deref(),
            kb_version: self.kb_version.as_deref(),
            entity,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Kb,
    Model,
    Both,
    Feedback,
    #[serde(untagged)]
    Other(String),
}

impl Origin {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Kb => "kb",
            Self::Model => "model",
            Self::Both => "both",
            Self::Feedback => "feedback",
            Self::Other(name) => name,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub r#type: String,
    pub score: f32,
}

/// The list of types to show a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub policy: Policy,
    pub types: Vec<Asked>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    Top,
    Uniform,
    #[serde(untagged)]
    Other(String),
}

impl Policy {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Top => "top",
            Self::Uniform => "uniform",
            Self::Other(name) => name,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asked {
    pub r#type: String,
    /// The chance that this type had of being listed.
    pub propensity: f32,
}

fn with_milliseconds<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
}

fn some_with_milliseconds<S: Serializer>(time: &Option<DateTime<Utc>>, serializer: S) -> Result<S::Ok, S::Error> {
    with_milliseconds(&time.unwrap_or_default(), serializer)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_newer_writers_fields_and_values_are_accepted() {
        let record = json!({
            "schema": 1, "id": "r", "time": "2026-05-04T03:02:01Z", "language": "sv",
            "source": {"topic": "t", "partition": 2, "offset": 9, "cluster": "north"},
            "entities": [{
                "id": "e", "start": 0, "end": 3, "utf8": [0, 4], "utf16": [0, 3], "text": "Åre", "type": "LOC",
                "score": 0.5, "origin": "rule", "kb_ids": [], "candidates": [], "pinned": true,
                "ask": {"policy": "softmax", "types": []},
            }],
        });
        let result: TagResult = serde_json::from_value(record).unwrap();
        assert_eq!(result.entities[0].origin.as_str(), "rule");
        assert_eq!(result.entities[0].ask.policy.as_str(), "softmax");

        let written = serde_json::to_value(&result).unwrap();
        assert_eq!(written["time"], "2026-05-04T03:02:01.000Z");
        assert_eq!(written["entities"][0]["origin"], "rule");
        assert_eq!(written.get("text"), None);
    }
}
