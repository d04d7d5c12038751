//! Which names a text has, and what their rows say together.

use std::ops::Range;

use super::candidates::{Candidate, Candidates, Longest};
use super::case::{Casing, Writing};
use super::{Entry, KnowledgeBase, Tables};
use crate::text::{Boundaries, ByteSpan};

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
    /// `casing` is that of the model which the matches are for.
    pub fn search(&self, text: &str, words: &[ByteSpan], casing: &Casing) -> SearchResult<'_> {
        let tables = &*self.tables;
        if tables.entries.is_empty() {
            return SearchResult::default();
        }
        let writing = Writing::new(Boundaries { text, words });
        let search = Search { tables, words, candidates: Candidates::new(self, casing, &writing) };
        let found = if tables.has_blocked { search.blocked() } else { SearchResult::default() };

        // Pinned names go first, and the others fill the gaps between them.
        let mut matches = if tables.has_pinned { search.pinned(&found) } else { Vec::new() };
        let is_in_a_gap = |run: &Range<usize>| {
            let span = search.span(run);
            let next = matches.get(matches.partition_point(|pinned| pinned.span.end <= span.start));
            next.is_none_or(|pinned| !pinned.span.overlaps(span))
        };
        let others = search.candidates.longest(|run, _| is_in_a_gap(run));
        let is_open = |name: &Match| !found.blocks(name.span) && !name.is_blocked();
        matches.extend(others.into_iter().map(|one| search.to_match(one)).filter(is_open));
        if tables.has_pinned {
            matches.sort_by_key(|name| name.span);
        }
        SearchResult { matches, ..found }
    }
}

struct Search<'a, 't> {
    tables: &'a Tables,
    words: &'t [ByteSpan],
    candidates: Candidates<'a, 't>,
}

impl<'a> Search<'a, '_> {
    fn span(&self, run: &Range<usize>) -> ByteSpan {
        ByteSpan { start: self.words[run.start].start, end: self.words[run.end - 1].end }
    }

    fn to_match(&self, (run, entries): Candidate<'a>) -> Match<'a> {
        Match { span: self.span(&run), entries, kb: self.tables }
    }

    /// Every name that has a blocked row, wherever it stands.
    fn blocked(&self) -> SearchResult<'a> {
        let (mut found, mut longest) = (SearchResult::default(), Longest::default());
        self.candidates.for_each(|run, entries| {
            if entries.iter().any(|entry| entry.is_blocked()) {
                let name = self.to_match((run.clone(), entries.to_vec()));
                if name.is_blocked() { longest.offer(run, [].into_iter()) } else { found.partly_blocked.push(name) }
            }
        });
        for (start, (end, _)) in longest.0 {
            let span = self.span(&(start..end));
            if !found.blocks(span) {
                found.blocked.push(span);
            }
        }
        found.partly_blocked.sort_by_key(|name| name.span);
        found
    }

    fn pinned(&self, found: &SearchResult) -> Vec<Match<'a>> {
        let candidates = self.candidates.longest(|_, entries| entries.iter().any(|entry| entry.is_pinned()));
        let names = candidates.into_iter().map(|one| self.to_match(one));
        names.filter(|name| name.is_pinned() && !found.blocks(name.span)).collect()
    }
}

pub struct Match<'a> {
    pub span: ByteSpan,
    entries: Vec<&'a Entry>,
    kb: &'a Tables,
}

impl<'a> Match<'a> {
    fn all(&self) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().copied()
    }

    /// The rows that no blocked one cancels.
    fn active(&self) -> impl Iterator<Item = &'a Entry> {
        let blocked = Vec::from_iter(self.all().filter(|entry| entry.is_blocked()).map(|entry| entry.r#type));
        self.all().filter(move |entry| !blocked.contains(&entry.r#type) && !blocked.contains(&Entry::EVERY_TYPE))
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

    pub fn has_an_id(&self) -> bool {
        self.all().any(|entry| !entry.id.is_empty() && !entry.is_blocked())
    }

    /// [`Self::ids_as`], if the name has this type at all.
    pub fn listed_as(&self, r#type: &str) -> Option<Vec<&'a str>> {
        let ids = self.ids_as(r#type);
        (!ids.is_empty() || self.active().any(|entry| self.kb.types[entry.r#type as usize] == r#type)).then_some(ids)
    }

    /// The ids that the name has under this type; sorted, each once.
    pub fn ids_as(&self, r#type: &str) -> Vec<&'a str> {
        let of_the_type = self.active().filter(|entry| self.kb.types[entry.r#type as usize] == r#type);
        distinct(of_the_type.map(|entry| entry.id(&self.kb.ids)).filter(|id| !id.is_empty()))
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    names.dedup();
    names
}
