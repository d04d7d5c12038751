//! With no list, nothing in a round speaks for the types that nobody is answering on, and they would be unlearned.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Learner;
use crate::feedback::{Answer, Label};
use crate::learn::TrainingItem;
use crate::model::{Query, Scorer, entities};

const SURE: f32 = 0.9;

impl Learner {
    /// `items` with the averaged model's sure names of those types as labels. None where that is not needed.
    pub(super) fn anchored(&self, items: &[TrainingItem]) -> Result<Option<Vec<TrainingItem>>> {
        let has_labels = items.iter().any(|item| self.options.has_negatives(&item.example));
        let picked: BTreeSet<_> = items.iter().flat_map(|item| &item.answers).filter_map(Answer::picked).collect();
        let types = &self.definition.types;
        if has_labels || !self.has_candidate() || types.iter().all(|name| picked.contains(name.as_str())) {
            return Ok(None);
        }
        let queries = Vec::from_iter(items.iter().map(|item| Query { text: item.text(), wanted: &[] }));
        let mut anchored = items.to_vec();
        for (item, scored) in anchored.iter_mut().zip(self.averaged(false)?.1.score(&queries)?) {
            for (span, index, score) in entities(&scored.spans) {
                if score >= SURE && !picked.contains(types[index].as_str()) {
                    item.example.labels.push(Label::new(span, types[index].clone()));
                }
            }
        }
        Ok(Some(anchored))
    }
}
