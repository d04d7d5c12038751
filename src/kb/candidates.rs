//! Every run of a text's words that some row fits. They overlap, and `search` chooses among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::case::{CaseRule, Casing, Place, Style, Writing, is_everyday};
use super::names::{Fingerprint, Tokens, hashtags};
use super::{Entry, KnowledgeBase};

/// A run of words, with the rows that fit it.
pub type Candidate<'a> = (Range<usize>, Vec<&'a Entry>);

pub struct Candidates<'a, 't> {
    kb: &'a KnowledgeBase,
    casing: &'t Casing,
    writing: &'t Writing<'t>,
    /// The words one by one, and with those joined that may be parts of one.
    readings: [Option<Tokens>; 2],
    /// From patterns and hashtags, by their first word and their end.
    others: BTreeMap<(usize, usize), Vec<&'a Entry>>,
}

impl<'a, 't> Candidates<'a, 't> {
    pub fn new(kb: &'a KnowledgeBase, casing: &'t Casing, writing: &'t Writing<'t>) -> Self {
        let (text, words) = (writing.boundaries.text, writing.boundaries.words);
        let readings = [Some(Tokens::of(text, words)), Tokens::joined(text, words)];
        let mut candidates = Self { kb, casing, writing, readings, others: BTreeMap::new() };
        for (run, entries) in candidates.in_hashtags() {
            candidates.others.entry((run.start, run.end)).or_default().extend(entries);
        }
        kb.tables.patterns.search(writing.boundaries, |entries, run| {
            candidates.others.entry((run.start, run.end)).or_default().extend(&kb.tables.entries[entries]);
        });
        candidates
    }

    fn in_hashtags(&self) -> Vec<Candidate<'a>> {
        let (tables, boundaries) = (&*self.kb.tables, self.writing.boundaries);
        let mut found = Vec::new();
        for run in hashtags::runs(boundaries) {
            let (key, written) = hashtags::run_together(boundaries.text, &boundaries.words[run.clone()]);
            let place = Place { writing: self.writing, words: run };
            let mut fitting = Vec::new();
            for name in tables.names.run_together(key) {
                let entry = &tables.entries[name.entry as usize];
                // "#us" is not "U.S.".
                let is_a_word = entry.case != CaseRule::Any && is_everyday(key);
                if name.spelling == written.spelling || (!is_a_word && self.allows_another_case(entry, &place)) {
                    fitting.push(entry);
                }
            }
            found.extend((!fitting.is_empty()).then_some((place.words, fitting)));
        }
        found
    }

    /// With the entries of each name that has the same words, in any case and spacing.
    fn for_each_name(&self, mut found: impl FnMut(Range<usize>, &'a [Entry], Fingerprint)) {
        let tables = &*self.kb.tables;
        for tokens in self.readings.iter().flatten() {
            tables.names.search(tokens, |entries, run| {
                let words = tokens.0[run.start].words.start..tokens.0[run.end - 1].words.end;
                found(words, &tables.entries[entries], tokens.fingerprint(run));
            });
        }
    }

    /// It may give the same run several times. Nested names can be many, so none is kept here.
    pub fn for_each(&self, mut found: impl FnMut(Range<usize>, &[&'a Entry])) {
        let (mut fitting, mut given) = (Vec::new(), BTreeSet::new());
        self.for_each_name(|run, entries, written| {
            let place = Place { writing: self.writing, words: run };
            self.keep_fitting(entries, written, &place, &mut fitting);
            if !fitting.is_empty() && self.writing.boundaries.allow(place.words.clone()) {
                if let Some((run, entries)) = self.others.get_key_value(&(place.words.start, place.words.end)) {
                    fitting.extend(entries);
                    given.insert(run);
                }
                found(place.words, &fitting);
            }
        });
        for (&(first, end), entries) in self.others.iter().filter(|(run, _)| !given.contains(run)) {
            found(first..end, entries);
        }
    }

    fn keep_fitting(&self, entries: &'a [Entry], written: Fingerprint, place: &Place, fitting: &mut Vec<&'a Entry>) {
        let is_alike = |entry: &&Entry| {
            let Fingerprint { spacing, accents, .. } = entry.fingerprint;
            let has_its_spacing = spacing == written.spacing || entry.has_any_spacing || self.kb.ignores_spacing;
            has_its_spacing && (accents == written.accents || accents == 0 || written.accents == 0)
        };
        let is_exact = |entry: &Entry| entry.fingerprint.spelling == written.spelling;
        let alike = entries.iter().filter(is_alike);
        fitting.clear();
        // Where the list has this very spelling, it is no guess at another name.
        if alike.clone().any(is_exact) {
            return fitting.extend(alike.filter(|entry| is_exact(entry) || entry.case == CaseRule::Any));
        }
        fitting.extend(alike.clone().filter(|entry| self.allows_another_case(entry, place)));
        // A block follows the name that it cancels into any case.
        for block in alike.filter(|entry| entry.is_blocked() && entry.case != CaseRule::Exact) {
            if fitting.iter().any(|entry| entry.fingerprint.spelling == block.fingerprint.spelling) {
                fitting.push(block);
            }
        }
    }

    fn allows_another_case(&self, entry: &Entry, place: &Place) -> bool {
        let (tables, number) = (&self.kb.tables, entry.r#type as usize);
        match (entry.case, tables.types.get(number)) {
            (CaseRule::Exact, _) => false,
            (CaseRule::Any, _) => true,
            (CaseRule::Decided(shape), Some(name)) => self.casing.allows(shape, name, tables.styles[number], place),
            (CaseRule::Decided(shape), None) => shape.allows(Style::Unknown, place),
        }
    }

    /// The leftmost and then longest of those that are `wanted`.
    pub fn longest(&self, wanted: impl Fn(&Range<usize>, &[&Entry]) -> bool) -> Vec<Candidate<'a>> {
        let mut longest = Longest::default();
        self.for_each(|run, entries| {
            if wanted(&run, entries) {
                longest.offer(run, entries.iter().copied());
            }
        });
        longest.leftmost()
    }

    pub fn longest_in_any_case(&self) -> Vec<Candidate<'a>> {
        let mut longest = Longest::default();
        self.for_each_name(|run, entries, _| {
            if !entries.is_empty() && self.writing.boundaries.allow(run.clone()) {
                longest.offer(run, entries.iter());
            }
        });
        longest.leftmost()
    }
}

/// For each word, where the longest candidate that starts with it ends, and its rows.
#[derive(Default)]
pub struct Longest<'a>(pub BTreeMap<usize, (usize, Vec<&'a Entry>)>);

impl<'a> Longest<'a> {
    pub fn offer(&mut self, run: Range<usize>, entries: impl Iterator<Item = &'a Entry>) {
        let (end, known) = self.0.entry(run.start).or_default();
        if run.end > *end {
            *end = run.end;
            known.clear();
        }
        if run.end == *end {
            known.extend(entries);
        }
    }

    fn leftmost(self) -> Vec<Candidate<'a>> {
        let mut chosen: Vec<Candidate> = Vec::new();
        for (start, (end, entries)) in self.0 {
            if chosen.last().is_none_or(|(last, _)| last.end <= start) {
                chosen.push((start..end, entries));
            }
        }
        chosen
    }
}
