//! A token pattern's longest match from each word.
//!
//! spaCy keeps `U.S.`, `3.5` and `AB-12` whole, and our words do not. So a token here is any run of words without a
//! space that its tests spell out, and otherwise a run within which no name could start or end.

use std::ops::Range;

use super::token_pattern::{Part, TokenPattern};
use super::token_test::{Test, Token};
use crate::text::{self, Boundaries, Gap};

const MOST_WORDS_IN_A_TOKEN: usize = 24;

/// Words end to end, so that a run of them is one slice.
struct Joined {
    text: String,
    /// Where each starts, and where the last ends.
    starts: Vec<usize>,
}

impl Joined {
    fn of(words: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let mut joined = Self { text: String::new(), starts: vec![0] };
        for word in words {
            joined.text.push_str(word.as_ref());
            joined.starts.push(joined.text.len());
        }
        joined
    }

    fn get(&self, run: Range<usize>) -> &str {
        &self.text[self.starts[run.start]..self.starts[run.end]]
    }
}

/// What lies before a word, or after the last.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Edge {
    Bound,
    Touching,
    Space,
    Paragraph,
}

pub struct TokenText<'a> {
    boundaries: Boundaries<'a>,
    written: Joined,
    lower: Joined,
    edges: Vec<Edge>,
}

/// For each word, the farthest end that the rest of a pattern reaches from there.
type Ends = Vec<Option<usize>>;

impl<'a> TokenText<'a> {
    pub fn new(boundaries: Boundaries<'a>) -> Self {
        let Boundaries { text, words } = boundaries;
        let written = Joined::of(words.iter().map(|word| text::readable(word.of(text))));
        let lower = Joined::of((0..words.len()).map(|index| written.get(index..index + 1).to_lowercase()));
        let edge = |index: usize| match index {
            _ if index == 0 || index == words.len() || text::gap(text, words, index) == Gap::Paragraph => {
                Edge::Paragraph
            }
            _ if !text::touches(text, words, index) => Edge::Space,
            _ if boundaries.can_start(index) => Edge::Touching,
            _ => Edge::Bound,
        };
        Self { boundaries, written, lower, edges: (0..=words.len()).map(edge).collect() }
    }

    pub fn lower_case_words(&self) -> impl Iterator<Item = &str> {
        (1..self.edges.len()).map(|end| self.lower.get(end - 1..end))
    }

    pub fn search(&self, pattern: &TokenPattern) -> Vec<Range<usize>> {
        let (mut found, mut start) = (Vec::new(), 0);
        for end in (1..self.edges.len()).filter(|&end| self.edges[end] == Edge::Paragraph) {
            let can_end = |end: usize| end > start && self.boundaries.can_end(end - 1);
            let mut ends = Ends::from_iter((start..=end).map(|end| can_end(end).then_some(end)));
            for part in pattern.0.iter().rev() {
                ends = self.before(part, start, ends);
            }
            let runs = (start..).zip(ends).filter_map(|(first, end)| Some(first..end?));
            found.extend(runs.filter(|run| !run.is_empty()));
            start = end;
        }
        found
    }

    /// The ends from before `part`, given those from after it. The first is that of the word at `start`.
    fn before(&self, part: &Part, start: usize, mut ends: Ends) -> Ends {
        let last = ends.len() - 1;
        match part.most {
            // From the back, a token may follow on any number of its own kind.
            None => (0..last).rev().for_each(|at| ends[at] = ends[at].max(self.after_one(part, start, at, &ends))),
            Some(most) => {
                for _ in part.least..most {
                    (0..last).for_each(|at| ends[at] = ends[at].max(self.after_one(part, start, at, &ends)));
                }
            }
        }
        for _ in 0..part.least {
            (0..=last).for_each(|at| ends[at] = self.after_one(part, start, at, &ends));
        }
        ends
    }

    /// The farthest of the `ends` that one token from `at` leads to.
    fn after_one(&self, part: &Part, start: usize, at: usize, ends: &Ends) -> Option<usize> {
        let (mut farthest, mut is_indivisible) = (None, true);
        for (next, &end) in ends.iter().enumerate().skip(at + 1).take(MOST_WORDS_IN_A_TOKEN) {
            if end > farthest && self.fits(part, start + at..start + next, is_indivisible) {
                farthest = end;
            }
            match self.edges[start + next] {
                Edge::Bound => {}
                Edge::Touching => is_indivisible = false,
                Edge::Space | Edge::Paragraph => break,
            }
        }
        farthest
    }

    fn fits(&self, part: &Part, run: Range<usize>, is_indivisible: bool) -> bool {
        let token = Token { text: self.written.get(run.clone()), lower: self.lower.get(run.clone()), is_indivisible };
        let is_spelt_out = !part.is_negated && part.tests.iter().any(|test| matches!(test, Test::In(..)));
        let is_whole = self.edges[run.start] != Edge::Bound && self.edges[run.end] != Edge::Bound;
        let may_be_longer = || {
            // The punctuation around a word is never a part of it, but for an abbreviation's last dot.
            let is_abbreviation = token.text.ends_with('.') && self.edges[run.end.saturating_sub(2)] == Edge::Bound;
            let has_its_ends = token.text.starts_with(|c: char| c.is_alphanumeric() || "#@$".contains(c))
                && (token.text.ends_with(char::is_alphanumeric) || is_abbreviation);
            has_its_ends && !part.is_negated && part.tests.iter().any(Test::sets_its_extent)
        };
        let is_a_token = is_spelt_out || (is_whole && (is_indivisible || may_be_longer()));
        is_a_token && part.tests.iter().all(|test| test.holds(&token)) != part.is_negated
    }
}
