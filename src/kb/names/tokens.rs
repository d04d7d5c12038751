//! A text or a name as hashes of its words, so that any run of them is compared in constant time.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::text::{self, ByteSpan, Gap};

const BASE: u32 = 0x9e37_79b1;

/// What tells apart the spellings that have the same words in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    /// Of the words in their own case.
    pub spelling: u32,
    pub spacing: u32,
    /// Of Greek accents; 0 where there are none.
    pub accents: u32,
}

impl Fingerprint {
    fn combined(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            spelling: combine(self.spelling, other.spelling),
            spacing: combine(self.spacing, other.spacing),
            accents: combine(self.accents, other.accents),
        }
    }
}

pub struct Token {
    /// The same in any case.
    pub key: u64,
    pub words: Range<usize>,
    pub gap: Gap,
    /// Of all tokens up to this one.
    running: Fingerprint,
}

pub struct Tokens(pub Vec<Token>);

/// A word's key, and its part in a fingerprint.
pub fn hash(word: &str) -> (u64, Fingerprint) {
    let bytes = word.as_bytes();
    if bytes.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'\''..=b';')) {
        let key = xxh3_64(bytes);
        return (key, Fingerprint { spelling: key as u32, ..Fingerprint::default() });
    }
    let word = text::comparable(word);
    let spelling = xxh3_64(word.as_bytes()) as u32;
    let mut short = [0; 32];
    if let Some(lower) = short.get_mut(..word.len()).filter(|_| word.is_ascii()) {
        lower.copy_from_slice(word.as_bytes());
        lower.make_ascii_lowercase();
        return (xxh3_64(lower), Fingerprint { spelling, ..Fingerprint::default() });
    }
    let caseless = text::caseless(&word);
    let key = xxh3_64(caseless.as_bytes());
    match text::without_greek_accents(&caseless) {
        Some(bare) => {
            // Capitals keep some accents and drop others.
            let accents = if word.contains(char::is_lowercase) { key as u32 } else { 0 };
            (xxh3_64(bare.as_bytes()), Fingerprint { spelling, spacing: 0, accents })
        }
        None => (key, Fingerprint { spelling, ..Fingerprint::default() }),
    }
}

impl Tokens {
    /// One for each word.
    pub fn of(text: &str, words: &[ByteSpan]) -> Self {
        let mut tokens = Self(Vec::with_capacity(words.len()));
        for (index, word) in words.iter().enumerate() {
            tokens.push(word.of(text), index..index + 1, gap_before(text, words, index));
        }
        tokens
    }

    /// With the words joined that may be parts of one, if there are any.
    pub fn joined(text: &str, words: &[ByteSpan]) -> Option<Self> {
        if text.bytes().fold(true, |is_plain, byte| is_plain & byte.is_ascii() & !matches!(byte, b'\n' | b'<' | b'&')) {
            return None;
        }
        let earlier_part = |index| text::continued_word(text, words, index);
        let joins = Vec::from_iter((1..words.len()).filter_map(|index| Some((earlier_part(index)?, index))));
        if joins.is_empty() {
            return None;
        }
        let (mut tokens, mut joins, mut first) = (Self(Vec::with_capacity(words.len())), joins.iter().peekable(), 0);
        while first < words.len() {
            let (mut word, mut last) = (text::readable(words[first].of(text)), first);
            while let Some(&(_, later)) = joins.next_if(|&&(earlier, _)| earlier == last) {
                word.to_mut().push_str(&text::readable(words[later].of(text)));
                last = later;
            }
            tokens.push(&word, first..last + 1, gap_before(text, words, first));
            first = last + 1;
        }
        Some(tokens)
    }

    pub fn of_name(name: &str, words: &[ByteSpan]) -> Self {
        Self::joined(name, words).unwrap_or_else(|| Self::of(name, words))
    }

    #[inline]
    fn push(&mut self, word: &str, words: Range<usize>, gap: Gap) {
        let (key, own) = hash(word);
        let own = Fingerprint { spacing: u32::from(gap != Gap::None), ..own };
        let before = self.0.last().map(|token| token.running).unwrap_or_default();
        let running = before.combined(own, |before, own| before.wrapping_mul(BASE).wrapping_add(own));
        self.0.push(Token { key, words, gap, running });
    }

    /// The same for a name in any case and spacing.
    pub fn key(&self) -> u64 {
        self.0.iter().fold(0, |key, token| xxh3_64(bytemuck::bytes_of(&[key, token.key])))
    }

    pub fn fingerprint(&self, run: Range<usize>) -> Fingerprint {
        let since = |start: usize| {
            let before = start.checked_sub(1).map(|index| self.0[index].running).unwrap_or_default();
            let shift = BASE.wrapping_pow((run.end - start) as u32);
            self.0[run.end - 1].running.combined(before, |all, before| all.wrapping_sub(before.wrapping_mul(shift)))
        };
        // The space before the first word is no part of the run.
        Fingerprint { spacing: since(run.start + 1).spacing, ..since(run.start) }
    }
}

#[inline]
fn gap_before(text: &str, words: &[ByteSpan], index: usize) -> Gap {
    if index == 0 { Gap::None } else { text::gap(text, words, index) }
}
