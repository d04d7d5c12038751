//! Lists of names: loading and matching. Knows nothing of models or Kafka.
//!
//! A row matches a run of whole words. Of overlapping matches a pinned one wins, then the
//! leftmost, and then the longest. `docs/matching.md` has the rules in full.

mod builder;
mod candidates;
mod case;
mod file;
mod formats;
pub mod lint;
mod list;
mod names;
mod patterns;
mod search;
mod shared;
#[cfg(test)]
mod tests;
mod weight;

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use crate::link::Linker;
use crate::text::{ByteSpan, words};
pub use case::Casing;
use case::{CaseRule, Style};
pub use file::ListFile;
pub use formats::{ChosenColumns, UnknownColumns, read_row};
pub use list::{Form, List, Row, RowStatus};
use names::{Fingerprint, NameIndex};
use patterns::Patterns;
pub use search::{Match, SearchResult};
pub use shared::SharedKb;

/// Its clones share the rows.
#[derive(Clone, Default)]
pub struct KnowledgeBase {
    tables: Arc<Tables>,
    /// What [`Self::find`] goes by.
    casing: Arc<Casing>,
    ignores_spacing: bool,
}

#[derive(Default)]
struct Tables {
    names: NameIndex,
    patterns: Patterns,
    linker: Linker,
    /// Those of one name or pattern lie together.
    entries: Vec<Entry>,
    /// All ids end to end, which spares a million small allocations.
    ids: String,
    /// First the `listed_types`, and then those that only blocked rows have.
    types: Vec<String>,
    /// For each of `types`.
    styles: Vec<Style>,
    listed_types: usize,
    distinct_names: usize,
    sample: Vec<(String, String)>,
    has_pinned: bool,
    has_blocked: bool,
    has_heavy_names: bool,
    decides_case: bool,
    version: Option<String>,
}

struct Entry {
    /// A place in `types`, or else [`Entry::EVERY_TYPE`].
    r#type: u32,
    status: RowStatus,
    /// Empty for a row without an id.
    id: Range<u32>,
    case: CaseRule,
    fingerprint: Fingerprint,
    has_any_spacing: bool,
}

impl Entry {
    /// Of a blocked row that names none.
    const EVERY_TYPE: u32 = u32::MAX;

    fn id<'a>(&self, ids: &'a str) -> &'a str {
        &ids[self.id.start as usize..self.id.end as usize]
    }

    fn is_blocked(&self) -> bool {
        self.status == RowStatus::Blocked
    }

    fn is_pinned(&self) -> bool {
        self.status == RowStatus::Pinned
    }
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
        Self::default().edited(lists, overrides, ignore_case)
    }

    /// What [`Self::join`] gives, but sooner where this has most of the names already.
    pub fn edited<'a>(
        &self,
        lists: impl IntoIterator<Item = &'a List>,
        overrides: &List,
        ignore_case: Option<bool>,
    ) -> Result<Self> {
        let tables = builder::build(&Vec::from_iter(lists), overrides, ignore_case, &self.tables)?;
        Ok(Self { tables: Arc::new(tables), ..Self::default() })
    }

    /// For labelling the texts that `casing` was learned from.
    pub fn with_casing(&self, casing: Casing) -> Self {
        Self { casing: Arc::new(casing), ..self.clone() }
    }

    pub fn casing(&self) -> &Casing {
        &self.casing
    }

    /// For texts that were split into tokens, and so no longer show where punctuation had spaces.
    pub fn ignoring_spacing(&self, ignores_spacing: bool) -> Self {
        Self { ignores_spacing, ..self.clone() }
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
        self.tables.version.as_deref()
    }

    pub fn linker(&self) -> &Linker {
        &self.tables.linker
    }

    /// Distinct names, with aliases, patterns and blocked ones.
    pub fn names(&self) -> usize {
        self.tables.distinct_names
    }

    /// Sorted.
    pub fn types(&self) -> &[String] {
        &self.tables.types[..self.tables.listed_types]
    }

    /// Surfaces as they were written, with their types: all of a small list, and a fair part of a large one.
    pub fn sample(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tables.sample.iter().map(|(surface, r#type)| (surface.as_str(), r#type.as_str()))
    }

    /// The matches in text order. They do not overlap. A text that [`Self::matched_bytes`] refuses has none.
    pub fn find(&self, text: &str) -> Vec<Match<'_>> {
        if self.matched_bytes(text).is_err() {
            return Vec::new();
        }
        self.search(text, &words(text), &self.casing).matches
    }

    /// Whether the list lists or blocks `name`.
    pub fn knows(&self, name: &str) -> bool {
        let words = words(name);
        let (Some(first), Some(last)) = (words.first(), words.last()) else { return false };
        let whole = ByteSpan { start: first.start, end: last.end };
        let found = self.search(name, &words, &self.casing);
        found.matches.iter().any(|one| one.span == whole) || found.blocked.contains(&whole)
    }
}
