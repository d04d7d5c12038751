//! What one forward pass reads.

use std::ops::Range;

use super::{QueryWindow, Window, WordSpan};
use crate::model::encoder::light::Features;

/// Windows packed end to end, with no padding, and the spans to score in them.
#[derive(Default)]
pub struct Batch {
    /// For a transformer.
    pub(in crate::model) tokens: Vec<u32>,
    /// For the light encoder, whose tokens are words.
    pub(in crate::model) features: Vec<Features>,
    /// Each window's tokens.
    pub(in crate::model) sequences: Vec<Range<usize>>,
    /// Each word's first token.
    pub(in crate::model) starts: Vec<u32>,
    pub(in crate::model) spans: Vec<WordSpan>,
}

impl Batch {
    pub(in crate::model) fn of_all_spans(windows: &[QueryWindow]) -> Self {
        let mut batch = Self::default();
        for QueryWindow { window, .. } in windows {
            batch.push(window, window.spans());
        }
        batch
    }

    pub fn push(&mut self, window: &Window, spans: impl IntoIterator<Item = WordSpan>) {
        let first_token = self.sequences.last().map_or(0, |last| last.end);
        let first_word = self.words();
        self.tokens.extend(&window.tokens);
        self.features.extend(&window.features);
        self.sequences.push(first_token..first_token + window.tokens());
        self.starts.extend(window.starts.iter().map(|start| start + first_token as u32));
        let shifted = |span: WordSpan| WordSpan { first: first_word + span.first, last: first_word + span.last };
        self.spans.extend(spans.into_iter().map(shifted));
    }

    pub(in crate::model) fn words(&self) -> usize {
        self.starts.len()
    }

    /// For a transformer, whose windows end with a token of no word.
    pub(in crate::model) fn tokens_by_word(&self) -> Vec<Range<usize>> {
        let mut starts = self.starts.iter().map(|&token| token as usize).peekable();
        let mut words = Vec::with_capacity(self.words());
        for sequence in &self.sequences {
            while let Some(start) = starts.next_if(|&token| token < sequence.end) {
                words.push(start..starts.peek().map_or(usize::MAX, |&next| next).min(sequence.end - 1));
            }
        }
        words
    }

    /// Each token's position in its window.
    pub(in crate::model) fn positions(&self) -> impl Iterator<Item = usize> {
        self.sequences.iter().flat_map(|tokens| 0..tokens.len())
    }
}
