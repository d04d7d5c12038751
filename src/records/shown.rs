//! The part of a result that an answer is about.

use super::{Ask, TagResult};

#[derive(Debug, PartialEq)]
pub struct Shown {
    pub text: Option<String>,
    /// For each entity and suggestion, its id and the types offered.
    pub lists: Vec<(String, Ask)>,
}

impl From<TagResult> for Shown {
    fn from(TagResult { text, entities, suggestions, .. }: TagResult) -> Self {
        let asked = entities.into_iter().chain(suggestions.into_iter().flatten());
        Self { text, lists: asked.map(|entity| (entity.id, entity.ask)).collect() }
    }
}
