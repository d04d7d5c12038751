//! The part of a result that an answer is about.

use super::{Ask, Candidate, Entity, Origin, TagResult};

#[derive(Debug, PartialEq)]
pub struct Shown {
    pub text: Option<String>,
    /// One for each entity and suggestion.
    pub questions: Vec<Question>,
}

#[derive(Debug, PartialEq)]
pub struct Question {
    pub entity_id: String,
    pub ask: Ask,
    /// The tagger's own best type. None where a correction gave it.
    pub guess: Option<Candidate>,
}

impl From<TagResult> for Shown {
    fn from(TagResult { text, entities, suggestions, .. }: TagResult) -> Self {
        let question = |Entity { id, ask, r#type, score, origin, .. }| {
            let guess = (origin != Origin::Feedback).then_some(Candidate { r#type, score });
            Question { entity_id: id, ask, guess }
        };
        Self { text, questions: entities.into_iter().chain(suggestions.into_iter().flatten()).map(question).collect() }
    }
}
