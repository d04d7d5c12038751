//! With no list, nothing in a window speaks for the types that nobody is answering on, and they would be unlearned.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Learner;
use crate::learn::{Answer, Label, Lesson};
use crate::model::{Query, Scorer, entities};

const SURE: f32 = 0.9;

impl Learner {
    /// `lessons` with the averaged model's sure names of those types as labels. None where that is not needed.
    pub(super) fn anchored(&self, lessons: &[Lesson]) -> Result<Option<Vec<Lesson>>> {
        let has_labels = lessons.iter().any(|lesson| self.options.silence_speaks_in(&lesson.example));
        let picked: BTreeSet<_> =
            lessons.iter().flat_map(|lesson| &lesson.answers).filter_map(Answer::picked).collect();
        let types = &self.definition.types;
        if has_labels || !self.has_candidate() || types.iter().all(|name| picked.contains(name.as_str())) {
            return Ok(None);
        }
        let queries = Vec::from_iter(lessons.iter().map(|lesson| Query { text: lesson.text(), wanted: &[] }));
        let mut anchored = lessons.to_vec();
        for (lesson, scored) in anchored.iter_mut().zip(self.averaged(false)?.1.score(&queries)?) {
            for (span, index, score) in entities(&scored.spans) {
                if score >= SURE && !picked.contains(types[index].as_str()) {
                    lesson.example.labels.push(Label { span, types: vec![types[index].clone()] });
                }
            }
        }
        Ok(Some(anchored))
    }
}
