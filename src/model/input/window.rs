//! A window: the stretch of a text's tokens that an encoder reads as one sequence.

use std::ops::Range;

use crate::model::encoder::light::Features;
use crate::text::ByteSpan;

/// Words from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WordSpan {
    pub first: usize,
    pub last: usize,
}

impl WordSpan {
    pub fn words(self) -> usize {
        self.last + 1 - self.first
    }

    pub fn contains(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }
}

/// How training alters a word before it is shown to the encoder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Augmentation {
    None,
    Capitals,
    /// The light encoder still sees how it is spelt.
    Masked,
}

#[derive(Debug)]
pub struct Window {
    /// For a transformer.
    pub(super) tokens: Vec<u32>,
    /// For the light encoder, whose tokens are words.
    pub(super) features: Vec<Features>,
    words: Vec<ByteSpan>,
    /// Each word's first token.
    pub(super) starts: Vec<u32>,
    /// This window scores the spans that start at these words. The others are context.
    owned: Range<usize>,
    max_span_words: usize,
}

impl Window {
    /// With nothing yet for an encoder to read.
    pub(super) fn new(words: Vec<ByteSpan>, owned: Range<usize>, max_span_words: usize) -> Self {
        let starts = Vec::with_capacity(words.len());
        Self { tokens: Vec::new(), features: Vec::new(), words, starts, owned, max_span_words }
    }

    pub fn tokens(&self) -> usize {
        self.tokens.len() + self.features.len()
    }

    pub(in crate::model) fn words(&self) -> &[ByteSpan] {
        &self.words
    }

    /// Each word that it owns, with its tokens for a transformer.
    pub(in crate::model) fn tokens_by_word(&self) -> impl Iterator<Item = (ByteSpan, Range<usize>)> {
        let start = |index: usize| self.starts.get(index).map_or(self.tokens.len() - 1, |&start| start as usize);
        self.owned.clone().map(move |index| (self.words[index], start(index)..start(index + 1)))
    }

    pub fn owned_words(&self) -> usize {
        self.owned.len()
    }

    /// Summed over a text's windows, this counts each token once.
    pub fn owned_tokens(&self) -> usize {
        let start = if self.owned.start == 0 { 0 } else { self.starts[self.owned.start] as usize };
        self.starts.get(self.owned.end).map_or(self.tokens(), |&end| end as usize) - start
    }

    /// Over a text's windows, this gives every span once, in order.
    pub fn spans(&self) -> impl Iterator<Item = WordSpan> {
        self.owned.clone().flat_map(|first| {
            let end = self.words.len().min(first + self.max_span_words);
            (first..end).map(move |last| WordSpan { first, last })
        })
    }

    pub fn bytes(&self, span: WordSpan) -> ByteSpan {
        ByteSpan { start: self.words[span.first].start, end: self.words[span.last].end }
    }

    /// The span of the words that `bytes` touches, if it is one of [`Self::spans`].
    pub fn find(&self, bytes: ByteSpan) -> Option<WordSpan> {
        let first = self.words.partition_point(|word| word.end <= bytes.start);
        let last = self.words.partition_point(|word| word.start < bytes.end).checked_sub(1)?;
        let cut_short =
            last + 1 == self.words.len() && self.owned.end < self.words.len() && bytes.end > self.words[last].end;
        let fits = (first..first + self.max_span_words).contains(&last) && !cut_short;
        (self.owned.contains(&first) && fits).then_some(WordSpan { first, last })
    }
}

/// A window, with the index of the query whose text it is from.
pub struct QueryWindow {
    pub query: usize,
    pub window: Window,
}

impl QueryWindow {
    pub fn tokens(&self) -> usize {
        self.window.tokens()
    }
}
