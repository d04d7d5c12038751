//! Turns a text into overlapping windows of tokens, called passages, and passages into batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use tokenizers::Tokenizer;

use super::Query;
use super::shape::Shape;
use super::spelling::Spelling;
use crate::text::{self, ByteSpan};

/// Attention's cost grows with the square of this, and its use for a name's type does not.
const MAX_TOKENS: usize = 256;
/// A word's state is that of its first token, so the rest of a very long one adds nothing but cost.
const MAX_WORD_CHARS: usize = 64;
/// Fewer are split on the calling thread, which spares them the queue behind the model's work.
const TEXTS_PER_TASK: usize = 16;
const CACHED_WORDS: usize = 1 << 16;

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
pub enum Disguise {
    None,
    Capitals,
    Masked,
}

#[derive(Debug)]
pub struct Passage {
    tokens: Vec<u32>,
    words: Vec<ByteSpan>,
    /// Each word's first token.
    starts: Vec<u32>,
    /// This passage answers for the spans that start at these words. The others are context.
    owned: Range<usize>,
    max_span_words: usize,
}

impl Passage {
    pub fn tokens(&self) -> usize {
        self.tokens.len()
    }

    pub fn owned_words(&self) -> usize {
        self.owned.len()
    }

    /// Summed over a text's passages, this counts each token once.
    pub fn owned_tokens(&self) -> usize {
        let start = if self.owned.start == 0 { 0 } else { self.starts[self.owned.start] as usize };
        self.starts.get(self.owned.end).map_or(self.tokens.len(), |&end| end as usize) - start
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
pub(super) type Numbered = (usize, Passage);

/// Passages laid end to end, with no padding.
#[derive(Default)]
pub struct Batch {
    pub(super) tokens: Vec<u32>,
    /// Each passage's tokens.
    pub(super) sequences: Vec<Range<usize>>,
    /// Each word's first token.
    pub(super) starts: Vec<u32>,
    pub(super) spans: Vec<WordSpan>,
}

impl Batch {
    pub fn push(&mut self, passage: &Passage, spans: impl IntoIterator<Item = WordSpan>) {
        let (token, word) = (self.tokens.len(), self.starts.len());
        self.tokens.extend(&passage.tokens);
        self.sequences.push(token..self.tokens.len());
        self.starts.extend(passage.starts.iter().map(|start| start + token as u32));
        self.spans.extend(spans.into_iter().map(|span| WordSpan { first: word + span.first, last: word + span.last }));
    }
}

pub struct Splitter {
    tokenizer: Tokenizer,
    opening: u32,
    closing: u32,
    /// For a word that the tokenizer removes, which still needs a state.
    filler: u32,
    mask: u32,
    spelling: Spelling,
    /// Tokens of words in a passage.
    room: usize,
    max_span_words: usize,
    cache: RwLock<HashMap<Box<str>, Arc<[u32]>>>,
}

impl Splitter {
    pub fn new(tokenizer_json: &str, shape: &Shape) -> Result<Self> {
        let mut tokenizer: Tokenizer = tokenizer_json.parse().map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        // Its own cache lives on in each thread after the tokenizer is gone, and ours does the same job.
        let mut uncached = tokenizer.get_model().clone();
        uncached.resize_cache(0);
        tokenizer.with_model(uncached);
        let largest = tokenizer.get_vocab(true).into_values().max().unwrap_or(0) as usize;
        ensure!(
            largest < shape.vocabulary,
            "tokenizer.json has the id {largest}, but the encoder has {} tokens",
            shape.vocabulary
        );
        let special = |names: [&str; 2]| {
            let id = names.iter().find_map(|name| tokenizer.token_to_id(name));
            id.with_context(|| format!("tokenizer.json has neither {} nor {}", names[0], names[1]))
        };
        let (opening, closing) = (special(["[CLS]", "<s>"])?, special(["[SEP]", "</s>"])?);
        let filler = special(["[UNK]", "<unk>"]).unwrap_or(closing);
        let (mask, spelling) = (special(["[MASK]", "<mask>"]).unwrap_or(filler), Spelling::new(&tokenizer, shape));
        let (room, max_span_words) = (shape.positions.min(MAX_TOKENS).saturating_sub(2), shape.max_span_words);
        ensure!(
            room / 2 >= max_span_words,
            "spans of {max_span_words} words do not fit twice in windows of {room} tokens"
        );
        Ok(Self { tokenizer, opening, closing, filler, mask, spelling, room, max_span_words, cache: RwLock::default() })
    }

    pub fn words(&self, text: &str) -> Vec<ByteSpan> {
        self.spelling.words(text)
    }

    pub fn split(&self, text: &str, mut disguise: impl FnMut(ByteSpan) -> Disguise) -> Result<Vec<Passage>> {
        let (words, mut spelt) = (self.words(text), String::new());
        let mut pieces_of = |(index, &word): (usize, &ByteSpan)| {
            let letters = word.of(text);
            let letters = letters.char_indices().nth(MAX_WORD_CHARS).map_or(letters, |(end, _)| &letters[..end]);
            spelt.clear();
            spelt.extend(self.spelling.is_spaced(text, &words, index).then_some(' '));
            match disguise(word) {
                Disguise::None => spelt.push_str(letters),
                Disguise::Capitals => spelt.push_str(&letters.to_uppercase()),
                Disguise::Masked => return Ok([self.mask].into()),
            }
            self.pieces(&spelt)
        };
        let pieces: Vec<_> = words.iter().enumerate().map(&mut pieces_of).collect::<Result<_>>()?;
        let lengths: Vec<usize> = pieces.iter().map(|pieces| pieces.len()).collect();
        let passage = |(range, owned): (Range<usize>, Range<usize>)| {
            let (mut tokens, mut starts) = (vec![self.opening], Vec::with_capacity(range.len()));
            for pieces in &pieces[range.clone()] {
                starts.push(tokens.len() as u32);
                tokens.extend_from_slice(pieces);
            }
            tokens.push(self.closing);
            let owned = owned.start - range.start..owned.end - range.start;
            Passage { tokens, words: words[range].to_vec(), starts, owned, max_span_words: self.max_span_words }
        };
        Ok(windows(&lengths, self.room, self.max_span_words).into_iter().map(passage).collect())
    }

    /// Works on all cores. The queries are numbered from `first`.
    pub(super) fn split_all(&self, queries: &[Query], first: usize) -> Result<Vec<Numbered>> {
        let split: Vec<_> = queries
            .par_iter()
            .with_min_len(TEXTS_PER_TASK)
            .map(|query| self.split(query.text, |_| Disguise::None))
            .collect::<Result<_>>()?;
        Ok(split
            .into_iter()
            .zip(first..)
            .flat_map(|(all, query)| all.into_iter().map(move |one| (query, one)))
            .collect())
    }

    /// `word` comes with the space before it, if it has one.
    fn pieces(&self, word: &str) -> Result<Arc<[u32]>> {
        if let Some(pieces) = self.cache.read().unwrap_or_else(PoisonError::into_inner).get(word) {
            return Ok(pieces.clone());
        }
        let encoding = self.tokenizer.encode_fast(text::readable(word).as_ref(), false);
        let encoding = encoding.map_err(|error| anyhow!("the tokenizer failed: {error}"))?;
        let pieces: Arc<[u32]> = match encoding.get_ids() {
            [] => [self.filler].into(),
            // The longest span then fills at most half a window, so that windows always advance.
            ids => ids[..ids.len().min(self.room / 2 / self.max_span_words)].into(),
        };
        let mut cache = self.cache.write().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= CACHED_WORDS {
            cache.clear();
        }
        cache.insert(word.into(), pieces.clone());
        Ok(pieces)
    }
}

/// Each window's words and those it owns, given each word's length in tokens.
fn windows(lengths: &[usize], room: usize, max_span_words: usize) -> Vec<(Range<usize>, Range<usize>)> {
    fn fitting<'a>(lengths: impl Iterator<Item = &'a usize>, room: usize) -> usize {
        lengths.scan(room, |room, &length| room.checked_sub(length).map(|left| *room = left)).count()
    }
    let context_before = |end: usize| fitting(lengths[..end].iter().rev(), room / 10);
    let (mut windows, mut next) = (Vec::new(), 0);
    while next < lengths.len() {
        let start = next - context_before(next);
        let end = start + fitting(lengths[start..].iter(), room);
        let owned_end = if end == lengths.len() { end } else { end - context_before(end).max(max_span_words - 1) };
        windows.push((start..end, next..owned_end));
        next = owned_end;
    }
    windows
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
            let room = rng.random_range(2 * max_span_words..255);
            let (longest, words) = (room / 2 / max_span_words, rng.random_range(0..900));
            let shortest = rng.random_range(1..=longest);
            let lengths: Vec<usize> = (0..words).map(|_| rng.random_range(shortest..=longest)).collect();
            let mut next = 0;
            for (range, owned) in windows(&lengths, room, max_span_words) {
                assert!(lengths[range.clone()].iter().sum::<usize>() <= room, "seed {seed}");
                assert!(range.start <= owned.start && owned.start == next && !owned.is_empty(), "seed {seed}");
                assert!(range.end >= words.min(owned.end - 1 + max_span_words), "seed {seed}");
                next = owned.end;
            }
            assert_eq!(next, words, "seed {seed}");
        }
    }
}
