//! A simulated user, who knows the true labels and answers as a person at the console would.

use rand::prelude::*;

use crate::records::{AnswerKind, Entity, Feedback, TagResult};
use crate::text::corpus::Labelled;
use crate::text::{ByteSpan, Offsets};

const NAME: &str = "simulated";

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum UserKind {
    /// Answers by the true tags
    #[default]
    Honest,
    /// Picks a wrong type on every span
    Hostile,
    /// Always picks the first type shown
    FirstKey,
    /// Gives any of the answers on offer
    Random,
    /// Always says "not an entity"
    NotEntity,
}

#[derive(Clone, Copy, Default)]
pub struct UserBehaviour {
    /// The chance of passing over a question.
    pub silent: f64,
    /// The chance that an answer is any other of those on offer.
    pub wrong: f64,
    /// Names the true type even if it is not shown.
    pub corrects: bool,
    /// Gives the true span of a name that was found with a wrong boundary.
    pub mends: bool,
}

pub struct SimulatedUser {
    behaviour: UserBehaviour,
    rng: StdRng,
}

impl SimulatedUser {
    pub fn new(behaviour: UserBehaviour, seed: u64) -> Self {
        Self { behaviour, rng: StdRng::seed_from_u64(seed) }
    }

    /// Takes a whole result as one question. Then an answer on each entity, and on each name that was missed.
    pub fn review(&mut self, result: &TagResult, truth: &Labelled) -> Vec<Feedback> {
        if self.rng.random_bool(self.behaviour.silent) {
            return Vec::new();
        }
        let is_found = |span| result.entities.iter().any(|entity| entity.span() == span);
        let missed = truth.entities.iter().filter(|(span, _)| !is_found(*span)).map(|one| missed(result, truth, one));
        result.entities.iter().map(|entity| self.honest_answer(entity, truth)).chain(missed).collect()
    }

    pub fn answer(&mut self, entity: &Entity, truth: &Labelled, kind: UserKind) -> Option<Feedback> {
        if self.rng.random_bool(self.behaviour.silent) {
            return None;
        }
        let mut shown = entity.ask.types.iter().map(|asked| asked.r#type.as_str());
        let pick = |name| (AnswerKind::Pick, Some(name));
        let (said, name) = match kind {
            UserKind::Honest => return Some(self.honest_answer(entity, truth)),
            UserKind::Hostile => {
                let right = truth.type_at(entity.span()).unwrap_or(&entity.r#type);
                shown.find(|&name| name != right).map_or((AnswerKind::None, None), pick)
            }
            UserKind::FirstKey => pick(shown.next()?),
            UserKind::Random => on_offer(entity).choose(&mut self.rng)?,
            UserKind::NotEntity => (AnswerKind::NotEntity, None),
        };
        Some(Feedback { entity: Some(entity.id.clone()), ..answer(said, name) })
    }

    /// What takes the place of an honest `not_entity`, if the span overlaps a name.
    pub fn mend(&self, result: &TagResult, entity: &Entity, truth: &Labelled) -> Option<Feedback> {
        let overlapped = truth.entities.iter().find(|(span, _)| *span != entity.span() && span.overlaps(entity.span()));
        overlapped.filter(|_| self.behaviour.mends).map(|one| missed(result, truth, one))
    }

    fn honest_answer(&mut self, entity: &Entity, truth: &Labelled) -> Feedback {
        let shown = || entity.ask.types.iter().map(|asked| asked.r#type.as_str());
        let mut said = match truth.type_at(entity.span()) {
            Some(name) if self.behaviour.corrects || shown().any(|shown| shown == name) => {
                (AnswerKind::Pick, Some(name))
            }
            Some(_) => (AnswerKind::None, None),
            None => (AnswerKind::NotEntity, None),
        };
        if self.rng.random_bool(self.behaviour.wrong) {
            said = on_offer(entity).filter(|other| *other != said).choose(&mut self.rng).unwrap_or(said);
        }
        Feedback { entity: Some(entity.id.clone()), ..answer(said.0, said.1) }
    }
}

fn missed(result: &TagResult, truth: &Labelled, (span, r#type): &(ByteSpan, String)) -> Feedback {
    let span = Offsets::new(&truth.text).code_points(*span);
    let (result, start, end) = (Some(result.id.clone()), Some(span.start), Some(span.end));
    Feedback { result, start, end, ..answer(AnswerKind::Missed, Some(r#type)) }
}

fn on_offer(entity: &Entity) -> impl Iterator<Item = (AnswerKind, Option<&str>)> {
    let picks = entity.ask.types.iter().map(|asked| (AnswerKind::Pick, Some(asked.r#type.as_str())));
    picks.chain([(AnswerKind::None, None), (AnswerKind::NotEntity, None)])
}

fn answer(answer: AnswerKind, r#type: Option<&str>) -> Feedback {
    Feedback {
        kb_id: None,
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
        scope: None,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use chrono::DateTime;

    use super::*;
    use crate::kb::KnowledgeBase;
    use crate::tag::{Input, Options, Tagger};
    use crate::text::ByteSpan;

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
        let answers = SimulatedUser::new(UserBehaviour::default(), 0).review(&result, &truth);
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
    fn answers_are_wrong_and_missing_at_the_given_rates() {
        let (result, truth) = tagged();
        let mut user = SimulatedUser::new(UserBehaviour { silent: 0.5, wrong: 0.2, ..UserBehaviour::default() }, 0);
        let answers: Vec<_> =
            (0..4000).filter_map(|_| user.answer(&result.entities[0], &truth, UserKind::Honest)).collect();
        let wrong = answers.iter().filter(|answer| answer.r#type.as_deref() != Some("PER")).count();
        assert!(answers.len().abs_diff(2000) < 100 && wrong.abs_diff(400) < 60, "{wrong} of {}", answers.len());
    }

    #[test]
    fn each_bad_kind_of_user_has_its_own_answers() {
        let (result, truth) = tagged();
        let mut user = SimulatedUser::new(UserBehaviour::default(), 0);
        for (kind, expected) in [
            (UserKind::Hostile, "ORG"),
            (UserKind::FirstKey, "ORG"),
            (UserKind::NotEntity, "not_entity"),
            (UserKind::Random, "ORG PER none not_entity"),
        ] {
            let answers = (0..50).filter_map(|_| user.answer(&result.entities[0], &truth, kind));
            let said = answers.map(|one| one.r#type.unwrap_or(one.answer.as_str().into()));
            assert_eq!(Vec::from_iter(std::collections::BTreeSet::from_iter(said)).join(" "), expected, "{kind:?}");
        }
    }

    #[test]
    fn only_a_share_of_results_is_read() {
        let (result, truth) = tagged();
        let mut user = SimulatedUser::new(UserBehaviour { silent: 0.75, ..UserBehaviour::default() }, 0);
        let read = (0..1000).filter(|_| !user.review(&result, &truth).is_empty()).count();
        assert!((200..300).contains(&read), "{read}");
    }
}
