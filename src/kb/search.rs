//! Which names a text has, and what their rows say together.

use std::ops::Range;

use super::trie::TextWords;
use super::{Entry, Index, KnowledgeBase, RowStatus};
use crate::text::{ByteSpan, fold};

#[derive(Default)]
pub struct SearchResult<'a> {
    /// In text order. They do not overlap.
    pub matches: Vec<Match<'a>>,
    /// Where blocked names stand, in text order. None lies within another.
    pub blocked: Vec<ByteSpan>,
    /// The names that are blocked for only some of their types, also those that lost an overlap. Sorted by span.
    partly_blocked: Vec<Match<'a>>,
}

impl<'a> SearchResult<'a> {
    /// Whether `span` is a blocked name, or a part of one.
    pub fn blocks(&self, span: ByteSpan) -> bool {
        let earlier = &self.blocked[..self.blocked.partition_point(|blocked| blocked.start <= span.start)];
        earlier.last().is_some_and(|blocked| span.end <= blocked.end)
    }

    /// The types that `span` may not be given, where it may have others.
    pub fn blocked_types(&self, span: ByteSpan) -> Vec<&'a str> {
        let place = self.partly_blocked.binary_search_by_key(&span, |name| name.span);
        place.map(|place| self.partly_blocked[place].blocked_types()).unwrap_or_default()
    }
}

impl KnowledgeBase {
    pub fn search(&self, text: &str, words: &[ByteSpan]) -> SearchResult<'_> {
        let text_words = [false, true].map(|ignore_case| {
            let index = &self.indexes[usize::from(ignore_case)];
            (!index.entries.is_empty()).then(|| index.names.look_up(&fold(text, words, ignore_case)))
        });
        let search = Search { kb: self, words, text_words };
        let found = if self.has_blocked { search.blocked() } else { SearchResult::default() };
        let listed_in = |run| {
            let names = search.leftmost(run, |_| true).map(|(_, name)| name);
            names.filter(|name| !found.blocks(name.span))
        };
        // Pinned names go first, and the others fill the gaps between them.
        let mut matches = Vec::new();
        let mut gap_start = 0;
        if self.has_pinned {
            for (run, name) in search.leftmost(0..words.len(), |entries| entries.iter().any(Entry::is_pinned)) {
                if name.is_pinned() && !found.blocks(name.span) {
                    matches.extend(listed_in(gap_start..run.start));
                    matches.push(name);
                    gap_start = run.end;
                }
            }
        }
        matches.extend(listed_in(gap_start..words.len()));
        SearchResult { matches, ..found }
    }
}

struct Search<'a, 'w> {
    kb: &'a KnowledgeBase,
    words: &'w [ByteSpan],
    /// For each index that has any names.
    text_words: [Option<TextWords<'a>>; 2],
}

impl<'a> Search<'a, '_> {
    /// Every name that has a blocked row, wherever it stands.
    fn blocked(&self) -> SearchResult<'a> {
        let mut found = SearchResult::default();
        for first in 0..self.words.len() {
            let mut open = first..self.words.len();
            while let Some((run, name)) = self.longest(open, |entries| entries.iter().any(Entry::is_blocked)) {
                if name.is_blocked() {
                    if !found.blocks(name.span) {
                        found.blocked.push(name.span);
                    }
                    break;
                }
                found.partly_blocked.push(name);
                open = first..run.end - 1;
            }
        }
        found.partly_blocked.sort_by_key(|name| name.span);
        found
    }

    /// The leftmost and then longest `wanted` names, each with its words.
    fn leftmost(
        &self,
        mut run: Range<usize>,
        wanted: impl Fn(&[Entry]) -> bool + Copy,
    ) -> impl Iterator<Item = (Range<usize>, Match<'a>)> {
        std::iter::from_fn(move || {
            let found = run.clone().find_map(|first| self.longest(first..run.end, wanted))?;
            run.start = found.0.end;
            Some(found)
        })
    }

    /// The longest `wanted` name that `run` begins with. It has the rows of both indexes.
    fn longest(&self, run: Range<usize>, wanted: impl Fn(&[Entry]) -> bool) -> Option<(Range<usize>, Match<'a>)> {
        let longest_of = |number: usize, run, wanted: &dyn Fn(&[Entry]) -> bool| {
            let index: &'a Index = &self.kb.indexes[number];
            let (name, count) =
                self.text_words[number].as_ref()?.longest(run, |name| wanted(index.entries_of(name)))?;
            Some((count, index.entries_of(name)))
        };
        let names = [0, 1].map(|number| longest_of(number, run.clone(), &wanted));
        let run = run.start..run.start + names.iter().flatten().map(|&(count, _)| count).max()?;
        let entries = [0, 1].map(|number| {
            let is_whole = |&(count, _): &(usize, _)| count == run.len();
            let name = names[number].filter(is_whole).or_else(|| longest_of(number, run.clone(), &|_| true));
            name.filter(is_whole).map_or(&[][..], |(_, entries)| entries)
        });
        let span = ByteSpan { start: self.words[run.start].start, end: self.words[run.end - 1].end };
        Some((run, Match { span, entries, kb: self.kb }))
    }
}

impl Index {
    fn entries_of(&self, name: usize) -> &[Entry] {
        &self.entries[self.first_entries[name]..self.first_entries[name + 1]]
    }
}

impl Entry {
    fn is_blocked(&self) -> bool {
        self.status == RowStatus::Blocked
    }

    fn is_pinned(&self) -> bool {
        self.status == RowStatus::Pinned
    }
}

pub struct Match<'a> {
    pub span: ByteSpan,
    entries: [&'a [Entry]; 2],
    kb: &'a KnowledgeBase,
}

impl<'a> Match<'a> {
    fn all(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.entries.into_iter().flatten()
    }

    /// The rows that no blocked one cancels.
    fn active(&self) -> impl Iterator<Item = &'a Entry> {
        let cancels = |entry: &Entry, other: &Entry| {
            other.is_blocked() && [entry.r#type, Entry::EVERY_TYPE].contains(&other.r#type)
        };
        self.all().filter(move |entry| !self.kb.has_blocked || !self.all().any(|other| cancels(entry, other)))
    }

    fn is_blocked(&self) -> bool {
        self.active().next().is_none()
    }

    pub fn is_pinned(&self) -> bool {
        self.kb.has_pinned && self.active().any(Entry::is_pinned)
    }

    /// At least one; sorted, each once.
    pub fn types(&self) -> Vec<&'a str> {
        self.types_of(self.active())
    }

    /// The pinned types if there are any, and otherwise all.
    pub fn leading_types(&self) -> Vec<&'a str> {
        let is_pinned = self.is_pinned();
        self.types_of(self.active().filter(|entry| !is_pinned || entry.is_pinned()))
    }

    fn blocked_types(&self) -> Vec<&'a str> {
        self.types_of(self.all().filter(|entry| entry.is_blocked()))
    }

    fn types_of(&self, entries: impl Iterator<Item = &'a Entry>) -> Vec<&'a str> {
        distinct(entries.filter_map(|entry| Some(self.kb.types.get(entry.r#type as usize)?.as_str())))
    }

    /// The ids of all the name's rows, whatever their type; sorted, each once.
    pub fn ids(&self) -> Vec<&'a str> {
        distinct(self.active().filter_map(|entry| self.id_of(entry)))
    }

    /// The first of the ids that the name has under this type.
    pub fn id_as(&self, r#type: &str) -> Option<&'a str> {
        let of_the_type = self.active().filter(|entry| self.kb.types[entry.r#type as usize] == r#type);
        of_the_type.filter_map(|entry| self.id_of(entry)).min()
    }

    fn id_of(&self, entry: &Entry) -> Option<&'a str> {
        (!entry.id.is_empty()).then(|| &self.kb.ids[entry.id.clone()])
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    names.dedup();
    names
}
