//! Turns a text into overlapping windows, as a transformer or the light encoder reads them.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use tokenizers::Tokenizer;

use super::spelling::Spelling;
use super::window::Numbered;
use super::word_cache::WordCache;
use super::{Augmentation, Window};
use crate::model::Query;
use crate::model::encoder::light::{Features, Sizes};
use crate::model::shape::{Encoder, Shape};
use crate::text::{self, ByteSpan};

/// Attention's cost grows with the square of this, and its use for a name's type does not.
const MAX_TOKENS: usize = 256;
/// A word's state is that of its first token, so the rest of a very long one adds nothing but cost.
const MAX_WORD_CHARS: usize = 64;
/// Fewer are split on the calling thread, which spares them the queue behind the model's work.
const TEXTS_PER_TASK: usize = 16;

pub struct Splitter {
    reader: Reader,
    spelling: Spelling,
    /// Tokens of words in a passage.
    room: usize,
    max_span_words: usize,
}

enum Reader {
    Transformer(Vocabulary, WordCache<Arc<[u32]>>),
    /// With its teacher's vocabulary.
    Light(Option<Vocabulary>, WordCache<Features>, Sizes),
}

struct Vocabulary {
    tokenizer: Tokenizer,
    opening: u32,
    closing: u32,
    /// For a word that the tokenizer removes, which still needs a state.
    filler: u32,
    mask: u32,
}

impl Vocabulary {
    fn new(tokenizer_json: &str, shape: &Shape) -> Result<Self> {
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
        let mask = special(["[MASK]", "<mask>"]).unwrap_or(filler);
        Ok(Self { tokenizer, opening, closing, filler, mask })
    }

    /// `word` comes with the space before it, if it has one.
    fn pieces(&self, word: &str, most: usize) -> Result<Arc<[u32]>> {
        let encoding = self.tokenizer.encode_fast(text::readable(word).as_ref(), false);
        Ok(match encoding.map_err(|error| anyhow!("the tokenizer failed: {error}"))?.get_ids() {
            [] => [self.filler].into(),
            ids => ids[..ids.len().min(most)].into(),
        })
    }

    /// Whatever its spacing. A word in capitals is read as a name would be written, where that takes fewer tokens.
    fn pieces_alone(&self, word: &str) -> Result<Arc<[u32]>> {
        let pieces = self.pieces(&format!(" {word}"), usize::MAX)?;
        let Some((second, _)) = word.char_indices().nth(1) else { return Ok(pieces) };
        if pieces.len() == 1 || word.chars().count() <= 3 || !word.chars().all(char::is_uppercase) {
            return Ok(pieces);
        }
        let as_name = self.pieces(&format!(" {}{}", &word[..second], word[second..].to_lowercase()), usize::MAX)?;
        Ok(if as_name.len() < pieces.len() { as_name } else { pieces })
    }
}

fn letters_of(word: ByteSpan, text: &str) -> &str {
    let letters = word.of(text);
    letters.char_indices().nth(MAX_WORD_CHARS).map_or(letters, |(end, _)| &letters[..end])
}

impl Splitter {
    pub fn new(tokenizer_json: Option<&str>, shape: &Shape) -> Result<Self> {
        let vocabulary = tokenizer_json.map(|json| Vocabulary::new(json, shape)).transpose()?;
        let spelling = Spelling::new(vocabulary.as_ref().map(|vocabulary| &vocabulary.tokenizer), shape);
        let (reader, room) = match shape.encoder {
            Encoder::Light { light } => (Reader::Light(vocabulary, WordCache::new(), light), MAX_TOKENS),
            Encoder::Transformer(sizes) => (
                Reader::Transformer(vocabulary.context("a transformer needs a tokenizer")?, WordCache::new()),
                sizes.positions.min(MAX_TOKENS).saturating_sub(2),
            ),
        };
        let max_span_words = shape.max_span_words;
        ensure!(
            room / 2 >= max_span_words,
            "spans of {max_span_words} words do not fit twice in windows of {room} tokens"
        );
        Ok(Self { reader, spelling, room, max_span_words })
    }

    pub fn words(&self, text: &str) -> Vec<ByteSpan> {
        self.spelling.words(text)
    }

    pub fn split(&self, text: &str, mut disguise: impl FnMut(ByteSpan) -> Augmentation) -> Result<Vec<Window>> {
        let words = self.words(text);
        match &self.reader {
            Reader::Transformer(vocabulary, cache) => {
                let mut spelt = String::new();
                let mut pieces_of = |(index, &word): (usize, &ByteSpan)| {
                    spelt.clear();
                    spelt.extend(self.spelling.is_spaced(text, &words, index).then_some(' '));
                    match disguise(word) {
                        Augmentation::None => spelt.push_str(letters_of(word, text)),
                        Augmentation::Capitals => spelt.push_str(&letters_of(word, text).to_uppercase()),
                        Augmentation::Masked => return Ok([vocabulary.mask].into()),
                    }
                    // The longest span then fills at most half a window, so that windows always advance.
                    cache.get_or_make(&spelt, || vocabulary.pieces(&spelt, self.room / 2 / self.max_span_words))
                };
                let pieces: Vec<_> = words.iter().enumerate().map(&mut pieces_of).collect::<Result<_>>()?;
                Ok(self.passages(&words, pieces.iter().map(|pieces| pieces.len()), |passage, range| {
                    passage.tokens.push(vocabulary.opening);
                    for pieces in &pieces[range] {
                        passage.starts.push(passage.tokens.len() as u32);
                        passage.tokens.extend_from_slice(pieces);
                    }
                    passage.tokens.push(vocabulary.closing);
                }))
            }
            Reader::Light(vocabulary, cache, sizes) => {
                let make = |letters: &str| {
                    let pieces = vocabulary.as_ref().map(|vocabulary| vocabulary.pieces_alone(letters)).transpose()?;
                    Ok(Features::of(&text::readable(letters), pieces.as_deref().unwrap_or_default(), sizes))
                };
                let read = |letters: &str| cache.get_or_make(letters, || make(letters));
                let features_of = |&word: &ByteSpan| match disguise(word) {
                    Augmentation::None => read(letters_of(word, text)),
                    Augmentation::Capitals => read(&letters_of(word, text).to_uppercase()),
                    Augmentation::Masked => {
                        read(letters_of(word, text)).map(|known| known.as_if_unseen(word.start + text.len(), sizes))
                    }
                };
                let features: Vec<_> = words.iter().map(features_of).collect::<Result<_>>()?;
                Ok(self.passages(&words, words.iter().map(|_| 1), |passage, range| {
                    passage.starts.extend(0..range.len() as u32);
                    passage.features.extend_from_slice(&features[range]);
                }))
            }
        }
    }

    /// `lengths` are those of the words, in tokens. `fill` gives a passage what the encoder reads of its words.
    fn passages(
        &self,
        words: &[ByteSpan],
        lengths: impl Iterator<Item = usize>,
        fill: impl Fn(&mut Window, Range<usize>),
    ) -> Vec<Window> {
        let passage = |(range, owned): (Range<usize>, Range<usize>)| {
            let owned = owned.start - range.start..owned.end - range.start;
            let mut passage = Window::new(words[range.clone()].to_vec(), owned, self.max_span_words);
            fill(&mut passage, range);
            passage
        };
        windows(&lengths.collect::<Vec<_>>(), self.room, self.max_span_words).into_iter().map(passage).collect()
    }

    /// Works on all cores. The queries are numbered from `first`.
    pub(in crate::model) fn split_all(&self, queries: &[Query], first: usize) -> Result<Vec<Numbered>> {
        let split: Vec<_> = queries
            .par_iter()
            .with_min_len(TEXTS_PER_TASK)
            .map(|query| self.split(query.text, |_| Augmentation::None))
            .collect::<Result<_>>()?;
        Ok(split
            .into_iter()
            .zip(first..)
            .flat_map(|(all, query)| all.into_iter().map(move |one| (query, one)))
            .collect())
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
