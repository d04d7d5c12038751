//! A simulated user, who knows the true labels and answers as a person at the console would.

use rand::prelude::*;

use crate::corpus::Labelled;
use crate::records::{AnswerKind, Entity, Feedback, TagResult};
use crate::text::{ByteSpan, Offsets};

const NAME: &str = "simulated";

pub struct SimulatedUser {
    /// The chance that a result is read at all.
    attention: f64,
    rng: StdRng,
}

impl SimulatedUser {
    pub fn new(attention: f64, seed: u64) -> Self {
        Self { attention, rng: StdRng::seed_from_u64(seed) }
    }

    /// Nothing, or an answer on each of the result's entities and on each name that it missed.
    pub fn review(&mut self, result: &TagResult, truth: &Labelled) -> Vec<Feedback> {
        if !self.rng.random_bool(self.attention) {
            return Vec::new();
        }
        let offsets = Offsets::new(&truth.text);
        let is_found = |span| result.entities.iter().any(|entity| span_of(entity) == span);
        let missed = truth.entities.iter().filter(|(span, _)| !is_found(*span)).map(|(span, r#type)| {
            let span = offsets.code_points(*span);
            Feedback {
                result: Some(result.id.clone()),
                start: Some(span.start),
                end: Some(span.end),
                ..answer(AnswerKind::Missed, Some(r#type))
            }
        });
        result.entities.iter().map(|entity| judge(entity, truth)).chain(missed).collect()
    }
}

fn judge(entity: &Entity, truth: &Labelled) -> Feedback {
    let is_shown = |name: &str| entity.ask.types.iter().any(|asked| asked.r#type == name);
    let verdict = match truth.entities.iter().find(|(span, _)| *span == span_of(entity)) {
        Some((_, r#type)) if is_shown(r#type) => answer(AnswerKind::Pick, Some(r#type)),
        Some(_) => answer(AnswerKind::None, None),
        None => answer(AnswerKind::NotEntity, None),
    };
    Feedback { entity: Some(entity.id.clone()), ..verdict }
}

fn span_of(entity: &Entity) -> ByteSpan {
    let [start, end] = entity.utf8;
    ByteSpan { start, end }
}

fn answer(answer: AnswerKind, r#type: Option<&str>) -> Feedback {
    Feedback {
        answer,
        r#type: r#type.map(Into::into),
        user: Some(NAME.into()),
        entity: None,
        result: None,
        start: None,
        end: None,
        id: None,
        time: None,
        shown: None,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use chrono::DateTime;

    use super::*;
    use crate::kb::KnowledgeBase;
    use crate::tag::{Input, Options, Tagger};

    /// The list is right about Zoë, mistypes Austin, cuts New York short and lacks Lima.
    fn tagged() -> (TagResult, Labelled) {
        let text = "Zoë and Austin left New York for Lima";
        let label = |(name, r#type): (&str, &str)| {
            let start = text.find(name).unwrap();
            (ByteSpan { start, end: start + name.len() }, r#type.to_owned())
        };
        let entities = [("Zoë", "PER"), ("Austin", "PER"), ("New York", "LOC"), ("Lima", "LOC")].map(label).into();
        let kb = KnowledgeBase::of(&[("Zoë", "ORG"), ("Zoë", "PER"), ("Austin", "LOC"), ("York", "LOC")]);
        let input = Input { source: Default::default(), time: DateTime::UNIX_EPOCH, text: text.into() };
        let result = Tagger::new(Arc::new(kb), Options::default()).tag(&[input]).unwrap().results.remove(0);
        (result, Labelled { text: text.into(), entities })
    }

    #[test]
    fn each_kind_of_mistake_gets_its_own_valid_answer() {
        let (result, truth) = tagged();
        let answers = SimulatedUser::new(1.0, 0).review(&result, &truth);
        let said: Vec<_> = answers
            .iter()
            .map(|feedback| {
                let span = feedback.validate().unwrap().span;
                (span.start..span.end, feedback.answer.as_str(), feedback.r#type.as_deref())
            })
            .collect();
        let expected = [
            (0..3, "pick", Some("PER")),
            (8..14, "none", None),
            (24..28, "not_entity", None),
            (20..28, "missed", Some("LOC")),
            (33..37, "missed", Some("LOC")),
        ];
        assert_eq!(said, expected);
    }

    #[test]
    fn only_a_share_of_results_is_read() {
        let (result, truth) = tagged();
        let mut user = SimulatedUser::new(0.25, 0);
        let read = (0..1000).filter(|_| !user.review(&result, &truth).is_empty()).count();
        assert!((200..300).contains(&read), "{read}");
    }
}
