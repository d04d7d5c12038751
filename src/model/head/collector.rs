//! Gathers the spans of one batch that are worth decoding.

use super::decoding::SpanLogits;
use super::neighbours::Neighbours;
use crate::model::input::QueryWindow;
use crate::model::{Query, WordSpan};
use crate::text::ByteSpan;

/// A back end gives it the spans that pass [`super::decoding::PRUNING_THRESHOLD`], and those that are wanted anyway.
pub struct SpanCollector<'a> {
    queries: &'a [Query<'a>],
    neighbours: &'a Neighbours,
    /// For each word of the batch, the index of its query and its place in that text.
    words: Vec<(usize, ByteSpan)>,
    /// Each with the index of its query.
    collected: Vec<(usize, SpanLogits)>,
}

impl<'a> SpanCollector<'a> {
    /// For the batch that is made of `windows`.
    pub fn new(windows: &[QueryWindow], queries: &'a [Query<'a>], neighbours: &'a Neighbours) -> Self {
        let mut words = Vec::with_capacity(windows.iter().map(|one| one.window.words().len()).sum());
        for QueryWindow { query, window } in windows {
            words.extend(window.words().iter().map(|&word| (*query, word)));
        }
        Self { queries, neighbours, words, collected: Vec::new() }
    }

    #[inline]
    pub fn is_wanted(&self, span: WordSpan) -> bool {
        let (query, bytes) = self.locate(span);
        self.queries[query].wanted.binary_search(&bytes).is_ok()
    }

    /// If not, [`Self::push`] may be given an empty state.
    pub fn needs_states(&self) -> bool {
        !self.neighbours.is_empty()
    }

    pub fn push(&mut self, span: WordSpan, logits: &[f32], state: &[f32]) {
        let (query, bytes) = self.locate(span);
        let mut span = SpanLogits::new(bytes, logits);
        self.neighbours.vote(state, &mut span.margins);
        self.collected.push((query, span));
    }

    /// Each span comes with the index of its query.
    pub fn finish(self) -> Vec<(usize, SpanLogits)> {
        self.collected
    }

    #[inline]
    fn locate(&self, span: WordSpan) -> (usize, ByteSpan) {
        let (query, first) = self.words[span.first];
        let (_, last) = self.words[span.last];
        (query, ByteSpan { start: first.start, end: last.end })
    }
}
