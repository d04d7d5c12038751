//! What stands for a row's position in its result's id, so that the row has the same id in every run.

use std::collections::{BTreeSet, HashMap};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::tag::Input;

pub struct RowKeys {
    /// The names of the inputs that are no files.
    pipes: BTreeSet<String>,
    /// How often each row with an id has come.
    copies: HashMap<u64, u64>,
    /// Of all texts that a pipe has brought.
    running_hash: u64,
}

impl RowKeys {
    pub fn new(pipes: BTreeSet<String>) -> Self {
        Self { pipes, copies: HashMap::new(), running_hash: 0 }
    }

    /// A row with an id may move in its file. A pipe has no name of its own, so what came before the row counts.
    pub fn next(&mut self, Input { source, time, text }: &Input) -> i64 {
        if let Some(id) = &source.id {
            let row = xxh3_64_with_seed(format!("{:?}{id:?}{time}", source.topic).as_bytes(), xxh3_64(text.as_bytes()));
            let copies = self.copies.entry(row).or_default();
            *copies += 1;
            row.wrapping_add(*copies) as i64
        } else if self.pipes.contains(&source.topic) {
            self.running_hash = xxh3_64_with_seed(text.as_bytes(), self.running_hash);
            self.running_hash as i64
        } else {
            source.offset
        }
    }
}
