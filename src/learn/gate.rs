//! Keeps a model that has not yet learned, or has collapsed, from the taggers.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;

use super::Lesson;
use crate::model::{Batch, Definition, Query, Scorer, keep_best};

const PROBE_TEXTS: usize = 128;
const PROBE_BYTES: usize = 32 << 10;
const PROFILE_PASSAGES: usize = 24;

/// The latest lessons that have an entity.
#[derive(Default)]
pub struct Probe(VecDeque<Lesson>);

impl Probe {
    pub fn refresh(&mut self, lessons: &[Lesson]) {
        self.0.extend(
            lessons.iter().rev().filter(|lesson| lesson.entities().next().is_some()).take(PROBE_TEXTS).cloned(),
        );
        let too_many = |lessons: &VecDeque<Lesson>| {
            lessons.len() > PROBE_TEXTS
                || lessons.iter().map(|lesson| lesson.example.text.len()).sum::<usize>() > PROBE_BYTES
        };
        while self.0.len() > 1 && too_many(&self.0) {
            self.0.pop_front();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Typical input, to measure the int8 layers' ranges on.
    pub fn batch(&self, definition: &Definition) -> Result<Batch> {
        let passages: Vec<_> =
            self.0.iter().map(|lesson| definition.split(&lesson.example.text)).collect::<Result<_>>()?;
        let mut batch = Batch::default();
        passages.iter().flatten().take(PROFILE_PASSAGES).for_each(|passage| batch.push(passage, passage.spans()));
        Ok(batch)
    }

    /// F1 of the model alone against the labels and picks, from 0 to 100.
    pub fn agreement(&self, model: &dyn Scorer) -> Result<f32> {
        let queries: Vec<_> = self.0.iter().map(|lesson| Query { text: &lesson.example.text, wanted: &[] }).collect();
        let (mut agreed, mut total) = (0, 0);
        for (lesson, scored) in self.0.iter().zip(model.score(&queries)?) {
            let likely = scored.spans.iter().filter_map(|span| Some((span.span, span.entity()?))).collect();
            let found = keep_best(likely, |&(span, (_, score))| (span, score));
            let expected: BTreeSet<_> = lesson.entities().collect();
            agreed +=
                found.iter().filter(|(span, (r#type, _))| expected.contains(&(*span, &model.types()[*r#type]))).count();
            total += found.len() + expected.iter().map(|(span, _)| span).collect::<BTreeSet<_>>().len();
        }
        Ok(200.0 * agreed as f32 / total.max(1) as f32)
    }
}
