//! Entity linking: the one entry of the list that a mention stands for. `docs/linking.md` has the rules.
//!
//! Knows nothing of how mentions are found, of files or of Kafka.

mod calibration;
mod catalogue;
mod context;
mod document;
mod evidence;
mod index;
mod search;
mod spelling;
#[cfg(test)]
mod tests;
mod votes;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::text::{Boundaries, ByteSpan, short_forms};
use catalogue::Catalogue;
pub use context::ContextKey;
use document::Document;
use evidence::Hidden;
use index::Index;
pub use votes::{Votes, name_key};
use words::Words;

/// From this chance on, two unlisted names are taken for spellings of one.
const SAME_NAME: f32 = 0.75;

/// A row of a list that has an id.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// None for a pattern.
    pub name: Option<&'a str>,
    pub id: &'a str,
    /// 0 for none.
    pub weight: f32,
    pub context: &'a [ContextKey],
}

impl Row<'_> {
    /// Of what helps to choose among entries. 0 if it has none.
    pub fn hash_of_hints(&self) -> u64 {
        let hints = self.context.iter().map(|key| key.0).chain((self.weight > 0.0).then(|| self.weight.to_bits()));
        hints.fold(0, |hash, hint| xxh3_64_with_seed(self.id.as_bytes(), hash.rotate_left(32) ^ u64::from(hint)))
    }
}

pub struct Mention<'a> {
    pub span: ByteSpan,
    pub r#type: &'a str,
    /// Its ids, if the list has the name under this type.
    pub listed: Option<Vec<&'a str>>,
    /// The id that a person has given it. An empty one says that the list lacks it.
    pub picked: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub id: String,
    /// The entry's own.
    pub name: Option<String>,
    /// The chance that it is right.
    pub score: f32,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Exact,
    /// One of the several ids that the name has.
    Chosen,
    Similar,
    ShortForm,
    /// From answers on the same name in other texts.
    Learned,
    Feedback,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Chosen => "chosen",
            Self::Similar => "similar",
            Self::ShortForm => "short_form",
            Self::Learned => "learned",
            Self::Feedback => "feedback",
        }
    }
}

#[derive(Debug, serde::Serialize)]
pub struct FoundEntry<'a> {
    pub id: &'a str,
    pub name: Option<&'a str>,
    /// 0 for none.
    pub weight: f32,
}

/// A catalogue for each type that has ids.
#[derive(Default)]
pub struct Linker(BTreeMap<String, Arc<Catalogue>>);

impl Linker {
    /// The types whose rows have not changed since `earlier` cost next to nothing.
    pub fn new(rows_by_type: BTreeMap<&str, Vec<Row>>, earlier: &Self) -> Self {
        let catalogue = |(r#type, rows): (&str, Vec<Row>)| {
            let fingerprint = rows.iter().fold(0, |hash: u64, row| {
                let id = xxh3_64(row.id.as_bytes()) ^ row.hash_of_hints();
                xxh3_64_with_seed(row.name.unwrap_or_default().as_bytes(), hash.rotate_left(1) ^ id)
            });
            let kept = earlier.0.get(r#type).filter(|earlier| earlier.fingerprint == fingerprint).cloned();
            let new = || Arc::new(Catalogue::new(&rows, fingerprint, short_forms::is_personal(r#type)));
            (r#type.into(), kept.unwrap_or_else(new))
        };
        Self(rows_by_type.into_iter().map(catalogue).collect())
    }

    /// Whether its rows were the same and in the same order, which decides each entry's own name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let fingerprints = |linker: &Self| Vec::from_iter(linker.0.values().map(|catalogue| catalogue.fingerprint));
        fingerprints(self) == fingerprints(other)
    }

    fn catalogue(&self, r#type: &str) -> Option<&Catalogue> {
        self.0.get(r#type).map(Arc::as_ref)
    }

    /// The entry's own name, or else its id, if there is such an entry.
    pub fn name_of(&self, r#type: &str, id: &str) -> Option<&str> {
        let catalogue = self.catalogue(r#type)?;
        let entry = catalogue.find(id)?;
        Some(catalogue.name(entry).unwrap_or(catalogue.id(entry)))
    }

    /// One for each of a text's mentions, in any order.
    pub fn link(&self, boundaries: Boundaries, mentions: &[Mention], votes: &Votes) -> Vec<Option<Link>> {
        if mentions.iter().all(|mention| self.catalogue(mention.r#type).is_none()) {
            return vec![None; mentions.len()];
        }
        Document::new(self, boundaries, mentions, votes).links()
    }

    /// For a person who looks for an entry: the one with the id `query`, those with names near it, and those with a name
    /// that has its words, of which the last may be unfinished.
    pub fn search(&self, query: &str, r#type: &str, most: usize) -> Vec<FoundEntry<'_>> {
        let Some(catalogue) = self.catalogue(r#type) else { return Vec::new() };
        let (index, words) = (&catalogue.index, Words::of(query));
        let mut near = search::near_names(index, &words, catalogue.is_personal, Hidden::default());
        near.sort_by(|a, b| {
            b.1.total_cmp(&a.1).then(catalogue.weight(b.0.entry).total_cmp(&catalogue.weight(a.0.entry)))
        });
        let named = near.into_iter().map(|(name, _)| name).chain(search::completions(index, &words));
        let mut seen = BTreeSet::new();
        let entries = catalogue.find(query.trim()).into_iter().chain(named.map(|name| name.entry));
        let describe = |entry| FoundEntry {
            id: catalogue.id(entry),
            name: catalogue.name(entry),
            weight: catalogue.weight(entry),
        };
        entries.filter(|&entry| seen.insert(entry)).take(most).map(describe).collect()
    }

    /// For a name that is not listed, and has no text around it.
    pub fn link_name(&self, name: &str, r#type: &str) -> Option<Link> {
        let mention = Mention { span: ByteSpan { start: 0, end: name.len() }, r#type, listed: None, picked: None };
        self.link(Boundaries { text: name, words: &crate::text::words(name) }, &[mention], &Votes::default()).pop()?
    }
}

/// For each of `names`, the place of the first that it is a spelling of, which may be its own.
pub fn group_spellings(names: &[&str], r#type: &str) -> Vec<usize> {
    let index = Index::new(&Vec::from_iter(names.iter().copied().zip(0..)), names.len());
    let mut firsts = Vec::with_capacity(names.len());
    for (place, name) in names.iter().enumerate() {
        let hidden = Hidden { bag: None, entry: Some(place as u32) };
        let words = Words::of(name);
        let near = search::near_names(&index, &words, short_forms::is_personal(r#type), hidden);
        // Only a group's first counts, or a chain of slips could lead anywhere.
        let is_a_first = |other: usize| firsts.get(other) == Some(&other);
        let first = near.into_iter().find(|&(other, chance)| chance >= SAME_NAME && is_a_first(other.entry as usize));
        firsts.push(first.map_or(place, |(other, _)| other.entry as usize));
    }
    firsts
}
