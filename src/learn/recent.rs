//! The latest lessons: typical input for the int8 layers, the neighbours' source, and the gate's last resort.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;

use super::Lesson;
use crate::kb::KnowledgeBase;
use crate::model::{Batch, Definition, MAX_NEIGHBOURS};

const MOST_TEXTS: usize = 192;
const MOST_BYTES: usize = 32 << 10;
const PROFILE_PASSAGES: usize = 24;

/// Only lessons that have a label or an answer.
#[derive(Default)]
pub struct Recent(VecDeque<Lesson>);

impl Recent {
    pub fn refresh(&mut self, lessons: &[Lesson]) {
        // A window has its answers first, and they are to stay longest.
        let useful = lessons.iter().filter(|lesson| !lesson.example.labels.is_empty() || !lesson.answers.is_empty());
        self.0.extend(useful.rev().cloned());
        let mut bytes: usize = self.0.iter().map(|lesson| lesson.text().len()).sum();
        while self.0.len() > MOST_TEXTS || (self.0.len() > 1 && bytes > MOST_BYTES) {
            bytes -= self.0.pop_front().map_or(0, |lesson| lesson.text().len());
        }
    }

    pub fn relabel(&mut self, kb: &KnowledgeBase) {
        self.0.iter_mut().for_each(|lesson| _ = lesson.example.relabel(kb));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Newest first.
    pub fn lessons(&self) -> impl Iterator<Item = &Lesson> {
        self.0.iter().rev()
    }

    /// To measure the int8 layers' ranges on.
    pub fn typical(&self, definition: &Definition) -> Result<Batch> {
        let split = self.0.iter().take(PROFILE_PASSAGES).map(|lesson| definition.split(lesson.text()));
        let mut batch = Batch::default();
        for passage in split.collect::<Result<Vec<_>>>()?.iter().flatten().take(PROFILE_PASSAGES) {
            batch.push(passage, passage.spans());
        }
        Ok(batch)
    }

    /// Labelled spans that have one type, in batches, and the indices of those types.
    pub fn labelled(&self, definition: &Definition, batch_passages: usize) -> Result<(Vec<Batch>, Vec<usize>)> {
        let (mut batches, mut types, mut passages) = (Vec::new(), Vec::new(), 0_usize);
        for lesson in self.lessons() {
            let entities = Vec::from_iter(lesson.entities().collect::<BTreeSet<_>>());
            let clear = entities.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() == 1);
            let clear: Vec<_> = clear.flatten().take(MAX_NEIGHBOURS - types.len()).collect();
            for passage in definition.split(lesson.text())? {
                let found = clear
                    .iter()
                    .filter_map(|(span, name)| Some((passage.find(*span)?, definition.class_of(name)? - 1)));
                let (spans, found): (Vec<_>, Vec<_>) = found.unzip();
                if spans.is_empty() {
                    continue;
                }
                batches.resize_with(passages / batch_passages + 1, Batch::default);
                batches[passages / batch_passages].push(&passage, spans);
                types.extend(found);
                passages += 1;
            }
        }
        Ok((batches, types))
    }
}
