//! Turns a text into overlapping windows, as a transformer or the light encoder reads them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use quick_cache::sync::Cache;
use rayon::prelude::*;

use super::spelling::Spelling;
use super::vocabulary::Vocabulary;
use super::{Augmentation, QueryWindow, Window};
use crate::model::encoder::light::{Features, Sizes};
use crate::model::{Encoder, Query, Shape};
use crate::text::{self, ByteSpan};

/// Attention's cost grows with the square of this, and its use for a name's type does not.
const MAX_TOKENS: usize = 256;
/// A word's state is that of its first token, so the rest of a very long one adds nothing but cost.
const MAX_WORD_CHARS: usize = 64;
const CACHED_WORDS: usize = 1 << 16;
/// Fewer are split on the calling thread, which spares them the queue behind the model's work.
const TEXTS_PER_TASK: usize = 16;

pub struct Splitter {
    input: EncoderInput,
    spelling: Spelling,
    /// The tokens of words that a window holds.
    capacity: usize,
    max_span_words: usize,
}

enum EncoderInput {
    Tokens(WordTokenizer),
    Features(FeatureExtractor),
}

/// For a transformer.
struct WordTokenizer {
    vocabulary: Vocabulary,
    cache: Cache<String, Arc<[u32]>>,
}

/// For the light encoder.
struct FeatureExtractor {
    /// Its teacher's.
    vocabulary: Option<Vocabulary>,
    sizes: Sizes,
    cache: Cache<String, Features>,
}

impl FeatureExtractor {
    fn features(&self, word: &str) -> Result<Features> {
        self.cache.get_or_insert_with(word, || {
            let pieces = match &self.vocabulary {
                Some(vocabulary) => vocabulary.pieces_without_context(word)?,
                None => Arc::default(),
            };
            Ok(Features::of(&text::readable(word), &pieces, &self.sizes))
        })
    }
}

/// Which of a text's words a window holds, and which of those it owns.
struct Extent {
    words: Range<usize>,
    owned: Range<usize>,
}

fn truncated(word: &str) -> &str {
    word.char_indices().nth(MAX_WORD_CHARS).map_or(word, |(end, _)| &word[..end])
}

impl Splitter {
    pub fn new(tokenizer_json: Option<&str>, shape: &Shape) -> Result<Self> {
        let vocabulary = tokenizer_json.map(|json| Vocabulary::new(json, shape)).transpose()?;
        let spelling = Spelling::new(vocabulary.as_ref().map(|vocabulary| &vocabulary.tokenizer));
        let (input, capacity) = match shape.encoder {
            Encoder::Light { light } => {
                let extractor = FeatureExtractor { vocabulary, sizes: light, cache: Cache::new(CACHED_WORDS) };
                (EncoderInput::Features(extractor), MAX_TOKENS)
            }
            Encoder::Transformer(sizes) => {
                let vocabulary = vocabulary.context("a transformer needs a tokenizer")?;
                let tokenizer = WordTokenizer { vocabulary, cache: Cache::new(CACHED_WORDS) };
                (EncoderInput::Tokens(tokenizer), sizes.positions.min(MAX_TOKENS).saturating_sub(2))
            }
        };
        let max_span_words = shape.max_span_words;
        ensure!(
            capacity / 2 >= max_span_words,
            "spans of {max_span_words} words do not fit twice in windows of {capacity} tokens"
        );
        Ok(Self { input, spelling, capacity, max_span_words })
    }

    pub fn words(&self, text: &str) -> Vec<ByteSpan> {
        self.spelling.words(text)
    }

    /// `augment` is asked about each word, in order.
    pub fn split(&self, text: &str, augment: impl FnMut(ByteSpan) -> Augmentation) -> Result<Vec<Window>> {
        match &self.input {
            EncoderInput::Tokens(tokenizer) => self.split_into_tokens(tokenizer, text, augment),
            EncoderInput::Features(extractor) => self.split_into_features(extractor, text, augment),
        }
    }

    /// Works on all cores. The queries are numbered from `first`.
    pub(in crate::model) fn split_all(&self, queries: &[Query], first: usize) -> Result<Vec<QueryWindow>> {
        let tasks = queries.par_iter().with_min_len(TEXTS_PER_TASK);
        let texts: Vec<_> = tasks.map(|query| self.split_for_scoring(query.text)).collect::<Result<_>>()?;
        let mut all = Vec::with_capacity(texts.len());
        for (windows, query) in texts.into_iter().zip(first..) {
            all.extend(windows.into_iter().map(|window| QueryWindow { query, window }));
        }
        Ok(all)
    }

    /// In a long text, a window of nothing but punctuation or emoji holds no name, and is the costliest kind to read.
    fn split_for_scoring(&self, text: &str) -> Result<Vec<Window>> {
        let mut windows = self.split(text, |_| Augmentation::None)?;
        if windows.len() > 1 {
            windows.retain(|window| window.words().iter().any(|word| word.of(text).contains(char::is_alphanumeric)));
        }
        Ok(windows)
    }

    fn split_into_tokens(
        &self,
        WordTokenizer { vocabulary, cache }: &WordTokenizer,
        text: &str,
        mut augment: impl FnMut(ByteSpan) -> Augmentation,
    ) -> Result<Vec<Window>> {
        // The longest span then fills at most half a window, so that windows always advance.
        let max_pieces = self.capacity / 2 / self.max_span_words;
        let words = self.words(text);
        let mut pieces: Vec<Arc<[u32]>> = Vec::with_capacity(words.len());
        let mut spelt = String::new();
        for (index, &word) in words.iter().enumerate() {
            spelt.clear();
            if self.spelling.is_spaced(text, &words, index) {
                spelt.push(' ');
            }
            let shown = text::without_markup(word.of(text));
            match augment(word) {
                Augmentation::None => spelt.push_str(truncated(&shown)),
                Augmentation::Capitals => spelt.push_str(&truncated(&shown).to_uppercase()),
                Augmentation::Masked => {
                    pieces.push([vocabulary.mask].into());
                    continue;
                }
            }
            pieces.push(cache.get_or_insert_with(spelt.as_str(), || vocabulary.pieces(&spelt, max_pieces))?);
        }

        let lengths: Vec<usize> = pieces.iter().map(|pieces| pieces.len()).collect();
        let mut windows = Vec::new();
        for extent in cut_windows(&lengths, self.capacity, self.max_span_words) {
            let mut window = self.empty_window(&words, &extent);
            window.tokens.push(vocabulary.opening);
            for pieces in &pieces[extent.words] {
                window.starts.push(window.tokens.len() as u32);
                window.tokens.extend_from_slice(pieces);
            }
            window.tokens.push(vocabulary.closing);
            windows.push(window);
        }
        Ok(windows)
    }

    fn split_into_features(
        &self,
        extractor: &FeatureExtractor,
        text: &str,
        mut augment: impl FnMut(ByteSpan) -> Augmentation,
    ) -> Result<Vec<Window>> {
        let words = self.words(text);
        let mut features = Vec::with_capacity(words.len());
        for &word in &words {
            let shown = text::without_markup(word.of(text));
            let letters = truncated(&shown);
            features.push(match augment(word) {
                Augmentation::None => extractor.features(letters)?,
                Augmentation::Capitals => extractor.features(&letters.to_uppercase())?,
                Augmentation::Masked => {
                    extractor.features(letters)?.as_if_unseen(word.start + text.len(), &extractor.sizes)
                }
            });
        }

        let mut windows = Vec::new();
        for extent in cut_windows(&vec![1; words.len()], self.capacity, self.max_span_words) {
            let mut window = self.empty_window(&words, &extent);
            window.starts.extend(0..extent.words.len() as u32);
            window.features.extend_from_slice(&features[extent.words]);
            windows.push(window);
        }
        Ok(windows)
    }

    fn empty_window(&self, words: &[ByteSpan], extent: &Extent) -> Window {
        let first = extent.words.start;
        let owned = extent.owned.start - first..extent.owned.end - first;
        Window::new(words[extent.words.clone()].to_vec(), owned, self.max_span_words)
    }
}

/// How many of the first `lengths` sum to `capacity` at most.
fn count_fitting<'a>(lengths: impl Iterator<Item = &'a usize>, capacity: usize) -> usize {
    let mut total = 0;
    let fitting = lengths.take_while(|&length| {
        total += length;
        total <= capacity
    });
    fitting.count()
}

/// `lengths` are those of the words, in tokens.
fn cut_windows(lengths: &[usize], capacity: usize, max_span_words: usize) -> Vec<Extent> {
    let context_before = |end: usize| count_fitting(lengths[..end].iter().rev(), capacity / 10);
    let mut extents = Vec::new();
    let mut next = 0;
    while next < lengths.len() {
        let start = next - context_before(next);
        let end = start + count_fitting(lengths[start..].iter(), capacity);
        let owned_end = if end == lengths.len() { end } else { end - context_before(end).max(max_span_words - 1) };
        extents.push(Extent { words: start..end, owned: next..owned_end });
        next = owned_end;
    }
    extents
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_span_lies_whole_in_the_one_window_that_owns_it() {
        for seed in 0..500 {
            let mut rng = StdRng::seed_from_u64(seed);
            let max_span_words = rng.random_range(1..12);
            let capacity = rng.random_range(2 * max_span_words..255);
            let longest = capacity / 2 / max_span_words;
            let words = rng.random_range(0..900);
            let shortest = rng.random_range(1..=longest);
            let lengths: Vec<usize> = (0..words).map(|_| rng.random_range(shortest..=longest)).collect();
            let mut next = 0;
            for Extent { words: range, owned } in cut_windows(&lengths, capacity, max_span_words) {
                assert!(lengths[range.clone()].iter().sum::<usize>() <= capacity, "seed {seed}");
                assert!(range.start <= owned.start && owned.start == next && !owned.is_empty(), "seed {seed}");
                assert!(range.end >= words.min(owned.end - 1 + max_span_words), "seed {seed}");
                next = owned.end;
            }
            assert_eq!(next, words, "seed {seed}");
        }
    }
}
