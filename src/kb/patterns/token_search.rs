//! A token pattern's longest match from each word.
//!
//! spaCy keeps `U.S.`, `3.5` and `AB-12` whole and splits `5mg`, and our words do neither. So a token here is any run
//! of pieces without a space that its tests spell out, and otherwise a run that spaCy would not have split.

use std::ops::Range;

use super::plain_text::PlainText;
use super::token_pattern::{Part, TokenPattern};
use super::token_test::{Test, Token};
use crate::text::ByteSpan;

const MOST_PIECES_IN_A_TOKEN: usize = 24;
const LONGEST_UNIT: usize = 4;

/// What lies before a piece.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// Within a token.
    Bound,
    /// Within a token or between two.
    Open,
    Touching,
    Space,
    Paragraph,
}

/// A word, or a number or the unit that is joined to it.
struct Piece {
    span: ByteSpan,
    lower: ByteSpan,
    word: usize,
    edge: Edge,
}

pub struct TokenText<'a> {
    plain: &'a PlainText<'a>,
    /// The pieces in lower case, end to end.
    lower: String,
    /// The last is empty, and follows the text.
    pieces: Vec<Piece>,
}

/// For each piece, the farthest end that the rest of a pattern reaches from there.
type Ends = Vec<Option<usize>>;

fn edge_before(plain: &PlainText, index: usize) -> Edge {
    let word = |index: usize| plain.words.get(index).map_or("", |word| word.of(&plain.text));
    let touches =
        |index: usize| index > 0 && plain.words.get(index).is_some_and(|one| one.start == plain.words[index - 1].end);
    let joins_a_number = |hyphen: usize| {
        let is_between = word(hyphen) == "-" && touches(hyphen) && touches(hyphen + 1);
        is_between && word(hyphen - 1).ends_with(char::is_alphabetic) && word(hyphen + 1).starts_with(char::is_numeric)
    };
    if !touches(index) {
        let is_spaced = index > 0 && plain.text[..plain.words[index].start].ends_with(' ');
        return if is_spaced { Edge::Space } else { Edge::Paragraph };
    }
    let ends_an_initial = word(index) == "." && matches!(word(index - 1).as_bytes(), [b'A'..=b'Z']);
    match plain.boundaries.can_start(index) {
        false => Edge::Bound,
        true if ends_an_initial || joins_a_number(index) || joins_a_number(index - 1) => Edge::Open,
        true => Edge::Touching,
    }
}

impl<'a> TokenText<'a> {
    pub fn new(plain: &'a PlainText) -> Self {
        let mut text = Self { plain, lower: String::new(), pieces: Vec::new() };
        for (index, &word) in plain.words.iter().enumerate() {
            let unit = word.of(&plain.text).trim_start_matches(|c: char| c.is_ascii_digit());
            let (cut, edge) = (word.end - unit.len(), edge_before(plain, index));
            if cut > word.start && (1..=LONGEST_UNIT).contains(&unit.len()) && unit.chars().all(char::is_alphabetic) {
                text.push(ByteSpan { end: cut, ..word }, index, edge);
                text.push(ByteSpan { start: cut, ..word }, index, Edge::Open);
            } else {
                text.push(word, index, edge);
            }
        }
        text.push(ByteSpan { start: 0, end: 0 }, plain.words.len(), Edge::Paragraph);
        text
    }

    fn push(&mut self, span: ByteSpan, word: usize, edge: Edge) {
        let start = self.lower.len();
        self.lower.push_str(&span.of(&self.plain.text).to_lowercase());
        self.pieces.push(Piece { span, lower: ByteSpan { start, end: self.lower.len() }, word, edge });
    }

    /// Each word and each piece, and the empty string.
    pub fn lower_case_words(&self) -> impl Iterator<Item = &str> {
        let split_words = self.pieces.windows(2).filter(|pair| pair[0].word == pair[1].word);
        let split_words = split_words.map(|pair| &self.lower[pair[0].lower.start..pair[1].lower.end]);
        self.pieces.iter().map(|piece| piece.lower.of(&self.lower)).chain(split_words)
    }

    /// As runs of words.
    pub fn search(&self, pattern: &TokenPattern) -> Vec<Range<usize>> {
        let starts_a_word = |index: usize| index == 0 || self.pieces[index - 1].word < self.pieces[index].word;
        let (mut found, mut start) = (Vec::new(), 0);
        for end in (1..self.pieces.len()).filter(|&end| self.pieces[end].edge == Edge::Paragraph) {
            let can_end =
                |end| end > start && starts_a_word(end) && self.plain.boundaries.can_end(self.pieces[end - 1].word);
            let mut ends = Ends::from_iter((start..=end).map(|end| can_end(end).then_some(end)));
            for part in pattern.0.iter().rev() {
                ends = self.before(part, start, ends);
            }
            for (first, end) in (start..).zip(ends) {
                let end = end.filter(|&end| end > first && starts_a_word(first));
                found.extend(end.map(|end| self.pieces[first].word..self.pieces[end].word));
            }
            start = end;
        }
        found
    }

    /// The ends from before `part`, given those from after it. The first is that of the piece at `start`.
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
        for (next, &end) in ends.iter().enumerate().skip(at + 1).take(MOST_PIECES_IN_A_TOKEN) {
            if end > farthest && self.fits(part, start + at..start + next, is_indivisible) {
                farthest = end;
            }
            match self.pieces[start + next].edge {
                Edge::Bound | Edge::Open => {}
                Edge::Touching => is_indivisible = false,
                Edge::Space | Edge::Paragraph => break,
            }
        }
        farthest
    }

    fn fits(&self, part: &Part, run: Range<usize>, is_indivisible: bool) -> bool {
        let (first, last) = (&self.pieces[run.start], &self.pieces[run.end - 1]);
        let (text, lower) =
            (&self.plain.text[first.span.start..last.span.end], &self.lower[first.lower.start..last.lower.end]);
        let is_spelt_out = !part.is_negated && part.tests.iter().any(|test| matches!(test, Test::In(..)));
        let is_whole = first.edge != Edge::Bound && self.pieces[run.end].edge != Edge::Bound;
        let may_be_longer = || {
            // The punctuation around a word is never a part of it.
            let has_its_ends = text.starts_with(|c: char| c.is_alphanumeric() || "#@$".contains(c))
                && text.ends_with(char::is_alphanumeric);
            has_its_ends && !part.is_negated && part.tests.iter().any(Test::sets_its_extent)
        };
        let is_a_token = is_spelt_out || (is_whole && (is_indivisible || may_be_longer()));
        let token = Token { text, lower, is_indivisible };
        is_a_token && part.tests.iter().all(|test| test.holds(&token)) != part.is_negated
    }
}
