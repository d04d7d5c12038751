//! The text that patterns see: each word in its readable form, one space for any, and two line breaks after a paragraph.

use std::ops::Range;

use super::expression::{Expression, Position};
use crate::text::{self, Boundaries, ByteSpan, Gap};

pub struct PlainText<'a> {
    pub boundaries: Boundaries<'a>,
    pub text: String,
    /// The same words, in `text`.
    pub words: Vec<ByteSpan>,
    /// For each byte of `text`, and for its end.
    positions: Vec<Position>,
}

impl<'a> PlainText<'a> {
    pub fn new(boundaries: Boundaries<'a>) -> Self {
        let (mut text, mut words) = (String::with_capacity(boundaries.text.len()), Vec::new());
        for (index, word) in boundaries.words.iter().enumerate() {
            if index > 0 && !text::touches(boundaries.text, boundaries.words, index) {
                let ends_a_paragraph = text::gap(boundaries.text, boundaries.words, index) == Gap::Paragraph;
                text.push_str(if ends_a_paragraph { "\n\n" } else { " " });
            }
            let start = text.len();
            text.push_str(&text::readable(word.of(boundaries.text)));
            words.push(ByteSpan { start, end: text.len() });
        }
        let mut positions = vec![Position::default(); text.len() + 1];
        for (index, word) in words.iter().enumerate() {
            positions[word.start].is_start = true;
            positions[word.end].is_end = boundaries.can_end(index);
        }
        Self { boundaries, text, words, positions }
    }

    /// The longest match from each word.
    pub fn search(&self, expression: &Expression) -> Vec<Range<usize>> {
        let words_before = |offset: usize| self.words.partition_point(|word| word.start < offset);
        let found = expression.search(&self.text, true, |offset| self.positions[offset]).into_iter();
        found.filter(|(start, end)| start < end).map(|(start, end)| words_before(start)..words_before(end)).collect()
    }
}
