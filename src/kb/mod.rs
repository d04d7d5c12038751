//! Lists of names: loading and matching. Knows nothing of models or Kafka.
//!
//! A name matches a run of whole words that folds to the same bytes. Of overlapping matches a pinned one wins, then the
//! leftmost, and then the longest. `docs/formats.md` has the rules in full.

mod builder;
mod file;
mod formats;
pub mod lint;
mod list;
mod search;
mod shared;
#[cfg(test)]
mod tests;
mod trie;

use std::ops::Range;

use anyhow::Result;

use crate::text::{ByteSpan, words};
pub use file::ListFile;
pub use formats::{ChosenColumns, UnknownColumns, read_row};
pub use list::{List, Row, RowStatus};
pub use search::{Match, SearchResult};
pub use shared::SharedKb;
use trie::Trie;

#[derive(Default)]
pub struct KnowledgeBase {
    /// The names that match only in their own letter case, and those that match in any.
    indexes: [Index; 2],
    /// All ids end to end, which spares a million small allocations.
    ids: String,
    /// First the `listed_types`, and then those that only blocked rows have.
    types: Vec<String>,
    listed_types: usize,
    sample: Vec<(String, String)>,
    has_pinned: bool,
    has_blocked: bool,
    version: Option<String>,
}

#[derive(Default)]
struct Index {
    names: Trie,
    /// Name `n` owns `entries[first_entries[n]..first_entries[n + 1]]`.
    first_entries: Vec<usize>,
    entries: Vec<Entry>,
}

struct Entry {
    /// A place in `types`, or else [`Entry::EVERY_TYPE`].
    r#type: u32,
    status: RowStatus,
    /// Empty for a row without an id.
    id: Range<usize>,
}

impl Entry {
    /// Of a blocked row that names none.
    const EVERY_TYPE: u32 = u32::MAX;
}

impl KnowledgeBase {
    /// Joins the rows of all files. No files make a list that finds nothing.
    pub fn load(files: &[ListFile], ignore_case: Option<bool>) -> Result<Self> {
        Self::join(&ListFile::read_all(files)?, &List::default(), ignore_case)
    }

    /// A row of `overrides` takes the place of those with the same surface and type.
    pub fn join<'a>(
        lists: impl IntoIterator<Item = &'a List>,
        overrides: &List,
        ignore_case: Option<bool>,
    ) -> Result<Self> {
        builder::build(lists, overrides, ignore_case.unwrap_or_default())
    }

    /// A case-sensitive list of `(surface, type)` rows.
    #[cfg(test)]
    pub fn of(rows: &[(&str, &str)]) -> Self {
        tests::list(rows.iter().map(|&(surface, r#type)| [surface, r#type, ""]), false)
    }

    /// The list that a file with this content makes.
    #[cfg(test)]
    pub fn from_table(content: &str) -> Self {
        let lists = ListFile::from(std::path::PathBuf::from("names")).parse(content.to_owned().into()).unwrap();
        Self::join(&lists, &List::default(), Some(false)).unwrap()
    }

    /// A hash of the entries and their rules, whatever their files and order. `None` for an empty list.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Distinct names, aliases and blocked ones included.
    pub fn names(&self) -> usize {
        self.indexes.iter().map(|index| index.first_entries.len().saturating_sub(1)).sum()
    }

    /// Sorted.
    pub fn types(&self) -> &[String] {
        &self.types[..self.listed_types]
    }

    /// Surfaces as they were written, with their types: all of a small list, and a fair part of a large one.
    pub fn sample(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sample.iter().map(|(surface, r#type)| (surface.as_str(), r#type.as_str()))
    }

    /// The matches in text order. They do not overlap.
    pub fn find(&self, text: &str) -> Vec<Match<'_>> {
        self.search(text, &words(text)).matches
    }

    /// Whether the list lists or blocks `name`.
    pub fn knows(&self, name: &str) -> bool {
        let words = words(name);
        let (Some(first), Some(last)) = (words.first(), words.last()) else { return false };
        let whole = ByteSpan { start: first.start, end: last.end };
        let found = self.search(name, &words);
        found.matches.iter().any(|one| one.span == whole) || found.blocked.contains(&whole)
    }
}
