//! What a text's matches would take, for lists in which one name has very many rows.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::names::{Tokens, hashtags};
use super::{Entry, KnowledgeBase};
use crate::text::{Boundaries, words};

/// Beside its type and id.
const ROW_BYTES: usize = 32;
/// While no name's rows take more, a result grows with its text alone.
pub(super) const HEAVY_NAME_BYTES: usize = 512;
const MOST_MATCHED_BYTES: usize = 24 << 20;

impl Entry {
    pub(super) fn bytes(&self, types: &[String]) -> usize {
        ROW_BYTES + self.id.len() + types.get(self.r#type as usize).map_or(0, String::len)
    }
}

impl KnowledgeBase {
    /// What the rows of the names in `text` take, once for each mention, or 0 if no name is heavy. Past the limit it
    /// fails, and soon: a search would run out of memory.
    pub fn matched_bytes(&self, text: &str) -> Result<usize> {
        let tables = &*self.tables;
        if !tables.has_heavy_names {
            return Ok(0);
        }
        let words = words(text);
        let (boundaries, mut total) = (Boundaries { text, words: &words }, 0);
        let mut add = |entries: Range<usize>| {
            if total <= MOST_MATCHED_BYTES {
                total += tables.entries[entries].iter().map(|entry| entry.bytes(&tables.types)).sum::<usize>();
            }
        };
        tables.names.search(&Tokens::of(text, &words), |entries, _| add(entries));
        if let Some(joined) = Tokens::joined(text, &words) {
            tables.names.search(&joined, |entries, run| {
                // The others have been counted.
                if joined.0[run].iter().any(|token| token.words.len() > 1) {
                    add(entries);
                }
            });
        }
        tables.patterns.search(boundaries, |entries, _| add(entries));
        for run in hashtags::runs(boundaries) {
            for name in tables.names.run_together(hashtags::run_together(text, &words[run]).0) {
                add(name.entry as usize..name.entry as usize + 1);
            }
        }
        ensure!(
            total <= MOST_MATCHED_BYTES,
            "the names in the text have over {} MiB of ids and types, counted for each mention",
            MOST_MATCHED_BYTES >> 20
        );
        Ok(total)
    }
}
