//! The latest items: typical input for the int8 layers, the neighbours' source, and the gate's last resort.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;

use crate::kb::KnowledgeBase;
use crate::learn::TrainingItem;
use crate::model::{Batch, Definition, MAX_NEIGHBOURS};

const MOST_TEXTS: usize = 192;
const MOST_BYTES: usize = 32 << 10;
const PROFILE_WINDOWS: usize = 24;

/// Only items that have a label or an answer.
#[derive(Default)]
pub struct RecentItems(VecDeque<TrainingItem>);

impl RecentItems {
    pub fn refresh(&mut self, items: &[TrainingItem]) {
        // A round has its answers first, and they are to stay longest.
        let useful = items.iter().filter(|item| !item.example.labels.is_empty() || !item.answers.is_empty());
        self.0.extend(useful.rev().cloned());
        let mut bytes: usize = self.0.iter().map(|item| item.text().len()).sum();
        while self.0.len() > MOST_TEXTS || (self.0.len() > 1 && bytes > MOST_BYTES) {
            bytes -= self.0.pop_front().map_or(0, |item| item.text().len());
        }
    }

    pub fn relabel(&mut self, kb: &KnowledgeBase) {
        self.0.iter_mut().for_each(|item| _ = item.example.relabel(kb));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Newest first.
    pub fn items(&self) -> impl Iterator<Item = &TrainingItem> {
        self.0.iter().rev()
    }

    /// To measure the int8 layers' ranges on.
    pub fn typical(&self, definition: &Definition) -> Result<Batch> {
        let split = self.0.iter().take(PROFILE_WINDOWS).map(|item| definition.split(item.text()));
        let mut batch = Batch::default();
        for window in split.collect::<Result<Vec<_>>>()?.iter().flatten().take(PROFILE_WINDOWS) {
            batch.push(window, window.spans());
        }
        Ok(batch)
    }

    /// Labelled spans that have one type, in batches, and the indices of those types.
    pub fn labelled(&self, definition: &Definition, batch_windows: usize) -> Result<(Vec<Batch>, Vec<usize>)> {
        let (mut batches, mut types, mut windows) = (Vec::new(), Vec::new(), 0_usize);
        for item in self.items() {
            let entities = Vec::from_iter(item.entities().collect::<BTreeSet<_>>());
            let clear = entities.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() == 1);
            let clear: Vec<_> = clear.flatten().take(MAX_NEIGHBOURS - types.len()).collect();
            for window in definition.split(item.text())? {
                let found =
                    clear.iter().filter_map(|(span, name)| Some((window.find(*span)?, definition.class_of(name)? - 1)));
                let (spans, found): (Vec<_>, Vec<_>) = found.unzip();
                if spans.is_empty() {
                    continue;
                }
                batches.resize_with(windows / batch_windows + 1, Batch::default);
                batches[windows / batch_windows].push(&window, spans);
                types.extend(found);
                windows += 1;
            }
        }
        Ok((batches, types))
    }
}
