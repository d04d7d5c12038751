//! Passages, which are the windows of a text that an encoder reads, and batches of them.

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

/// How training shows a word to the encoder.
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
    pub(in crate::model) tokens: Vec<u32>,
    /// For the light encoder, whose tokens are words.
    pub(in crate::model) features: Vec<Features>,
    words: Vec<ByteSpan>,
    /// Each word's first token.
    pub(in crate::model) starts: Vec<u32>,
    /// This passage answers for the spans that start at these words. The others are context.
    owned: Range<usize>,
    max_span_words: usize,
}

impl Window {
    /// With nothing yet for an encoder to read.
    pub(in crate::model) fn new(words: Vec<ByteSpan>, owned: Range<usize>, max_span_words: usize) -> Self {
        let starts = Vec::with_capacity(words.len());
        Self { tokens: Vec::new(), features: Vec::new(), words, starts, owned, max_span_words }
    }

    pub fn tokens(&self) -> usize {
        self.tokens.len() + self.features.len()
    }

    pub fn owned_words(&self) -> usize {
        self.owned.len()
    }

    /// Summed over a text's passages, this counts each token once.
    pub fn owned_tokens(&self) -> usize {
        let start = if self.owned.start == 0 { 0 } else { self.starts[self.owned.start] as usize };
        self.starts.get(self.owned.end).map_or(self.tokens(), |&end| end as usize) - start
    }

    /// Over a text's passages, this gives every span once, in order.
    pub fn spans(&self) -> impl Iterator<Item = WordSpan> {
        let from = |first| {
            (first..self.words.len().min(first + self.max_span_words)).map(move |last| WordSpan { first, last })
        };
        self.owned.clone().flat_map(from)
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

/// A passage, with the index of its query.
pub(in crate::model) type Numbered = (usize, Window);

/// Passages laid end to end, with no padding.
#[derive(Default)]
pub struct Batch {
    pub(in crate::model) tokens: Vec<u32>,
    pub(in crate::model) features: Vec<Features>,
    /// Each passage's tokens.
    pub(in crate::model) sequences: Vec<Range<usize>>,
    /// Each word's first token.
    pub(in crate::model) starts: Vec<u32>,
    pub(in crate::model) spans: Vec<WordSpan>,
}

impl Batch {
    pub(in crate::model) fn words(&self) -> usize {
        self.starts.len()
    }

    pub fn push(&mut self, passage: &Window, spans: impl IntoIterator<Item = WordSpan>) {
        let (token, word) = (self.sequences.last().map_or(0, |last| last.end), self.words());
        self.tokens.extend(&passage.tokens);
        self.features.extend(&passage.features);
        self.sequences.push(token..token + passage.tokens());
        self.starts.extend(passage.starts.iter().map(|start| start + token as u32));
        self.spans.extend(spans.into_iter().map(|span| WordSpan { first: word + span.first, last: word + span.last }));
    }
}
