//! Lists of names: loading and matching. Knows nothing of models or Kafka.
//!
//! A name matches a run of whole words that folds to the same bytes. Of overlapping matches the leftmost wins, and
//! of those the longest. `docs/knowledge-base.md` has the rules in full.

mod builder;
mod table;
#[cfg(test)]
mod tests;
mod trie;

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;

use crate::text::{ByteSpan, Lines, fold, words};
use builder::Builder;
use trie::Trie;

#[derive(Default)]
pub struct KnowledgeBase {
    names: Trie,
    /// Name `n` owns `entries[first_entries[n]..first_entries[n + 1]]`.
    first_entries: Vec<usize>,
    /// Within a name, sorted by type and then id.
    entries: Vec<Entry>,
    /// All ids end to end, which spares a million small allocations.
    ids: String,
    types: Vec<String>,
    sample: Vec<(String, String)>,
    ignore_case: bool,
    version: Option<String>,
}

struct Entry {
    r#type: usize,
    /// Empty for a row without an id.
    id: Range<usize>,
}

impl KnowledgeBase {
    /// Joins the rows of all files. No files make a list that finds nothing.
    pub fn load(files: &[PathBuf], ignore_case: bool) -> Result<Self> {
        let mut builder = Builder::new(ignore_case);
        for file in files {
            let rows = table::read(Lines::open(file)?, |row| builder.add(row))?;
            if rows == 0 {
                tracing::warn!("{} has a header but no names", file.display());
            }
        }
        builder.build()
    }

    /// A case-sensitive list of `(surface, type)` rows.
    #[cfg(test)]
    pub fn of(rows: &[(&str, &str)]) -> Self {
        tests::list(rows.iter().map(|&(surface, r#type)| [surface, r#type, ""]), false)
    }

    /// A hash of the entries and the case rule, whatever their files and order. `None` for an empty list.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Sorted.
    pub fn types(&self) -> &[String] {
        &self.types
    }

    /// Surfaces as they were written, with their types: all of a small list, and a fair part of a large one.
    pub fn sample(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sample.iter().map(|(surface, r#type)| (surface.as_str(), r#type.as_str()))
    }

    /// The matches in text order. They do not overlap.
    pub fn find(&self, text: &str) -> Vec<Match<'_>> {
        self.find_among(text, &words(text))
    }

    /// [`Self::find`] for a caller that already has the text's words.
    pub fn find_among(&self, text: &str, words: &[ByteSpan]) -> Vec<Match<'_>> {
        let mut matches = Vec::new();
        if self.entries.is_empty() {
            return matches;
        }
        self.names.find(&fold(text, words, self.ignore_case), |name, run| {
            let span = ByteSpan { start: words[run.start].start, end: words[run.end - 1].end };
            let entries = &self.entries[self.first_entries[name]..self.first_entries[name + 1]];
            matches.push(Match { span, entries, kb: self });
        });
        matches
    }
}

pub struct Match<'a> {
    pub span: ByteSpan,
    entries: &'a [Entry],
    kb: &'a KnowledgeBase,
}

impl<'a> Match<'a> {
    /// At least one; sorted, each once.
    pub fn types(&self) -> Vec<&'a str> {
        let by_type = self.entries.chunk_by(|a, b| a.r#type == b.r#type);
        by_type.map(|entries| self.kb.types[entries[0].r#type].as_str()).collect()
    }

    /// The ids of all the name's rows, whatever their type; sorted, each once.
    pub fn ids(&self) -> Vec<&'a str> {
        let with_id = self.entries.iter().filter(|entry| !entry.id.is_empty());
        let mut ids: Vec<_> = with_id.map(|entry| &self.kb.ids[entry.id.clone()]).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
