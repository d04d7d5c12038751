//! Finds a fixed set of names, in any case and spacing, with Aho-Corasick over the numbers of their words.
//!
//! Over bytes, the automaton would have a state for each letter of the list, and take a cache miss for each of a text.

use std::ops::Range;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton as _;
use aho_corasick::nfa::contiguous::NFA;
use anyhow::{Context, Result};
use hashbrown::HashTable;

use super::Tokens;
use crate::text::{Gap, words};

const NONE: u32 = u32::MAX;
/// Numbers below the first take two bytes, those below the second three, and the others five. Each byte is a state, and
/// common words tend to come early.
const TWO_BYTES: u32 = 0x50 << 7;
const THREE_BYTES: u32 = 0x28 << 14;

pub struct Automaton {
    /// Those of the names, sorted. A name's place here is its number.
    pub keys: Vec<u64>,
    words: HashTable<Word>,
    /// For the names of several words.
    phrases: NFA,
    /// For each of its patterns, the name's number and how many words it has.
    patterns: Vec<(u32, u32)>,
}

struct Word {
    key: u64,
    /// Twice its number, plus one if a phrase begins with it. [`NONE`] if no phrase has it.
    code: u32,
    /// The name that is this word alone, or [`NONE`].
    name: u32,
}

/// Only a number's first byte has its high bit set, so no match can begin or end within a number.
fn bytes_of(number: u32) -> impl Iterator<Item = u8> {
    let (first, others) = match number {
        ..TWO_BYTES => (0x80 + (number >> 7), 1),
        TWO_BYTES..THREE_BYTES => (0xd0 + (number >> 14), 2),
        THREE_BYTES.. => (0xf8 + (number >> 28), 4),
    };
    [first as u8].into_iter().chain((0..others).rev().map(move |place| (number >> (7 * place)) as u8 & 0x7f))
}

/// The allocator keeps what is freed for a while, and that would add to the peak of a large build.
fn release_memory(phrases: usize) {
    if phrases > 100_000 {
        mimalloc::collect(true);
    }
}

impl Automaton {
    /// `names` are sorted by their keys, and each key comes once.
    pub fn new(names: Vec<(u64, &str)>) -> Result<Self> {
        let (mut table, mut numbered) = (HashTable::<Word>::new(), 0);
        let (mut bytes, mut phrases) = (Vec::new(), Vec::new());
        for (name, (_, surface)) in (0..).zip(&names) {
            let (tokens, start) = (Tokens::of_name(surface, &words(surface)).0, bytes.len());
            for (place, token) in tokens.iter().enumerate() {
                let entry = table.entry(token.key, |word| word.key == token.key, |word| word.key);
                let word = entry.or_insert(Word { key: token.key, code: NONE, name: NONE }).into_mut();
                if tokens.len() == 1 {
                    word.name = name;
                    continue;
                }
                if word.code == NONE {
                    word.code = 2 * numbered;
                    numbered += 1;
                }
                word.code |= u32::from(place == 0);
                bytes.extend(bytes_of(word.code / 2));
            }
            if tokens.len() > 1 {
                phrases.push((start..bytes.len(), name, tokens.len() as u32));
            }
        }
        let keys = names.iter().map(|&(key, _)| key).collect();
        drop(names);
        release_memory(phrases.len());

        // The builder keeps a state's transitions in a sorted linked list, and so each new one goes to its head.
        phrases.sort_unstable_by(|a, b| bytes[b.0.clone()].cmp(&bytes[a.0.clone()]));
        let patterns = Vec::from_iter(phrases.iter().map(|&(_, name, words)| (name, words)));
        let mut builder = aho_corasick::nfa::noncontiguous::Builder::new();
        let first_form = builder.prefilter(false).dense_depth(2).build(phrases.into_iter().map(|one| &bytes[one.0]));
        drop(bytes);
        release_memory(patterns.len());
        let phrases = first_form.and_then(|nfa| NFA::builder().dense_depth(2).build_from_noncontiguous(&nfa));
        Ok(Self { keys, words: table, phrases: phrases.context("the lists have too many words")?, patterns })
    }

    /// Gives `found` the number and the tokens of every name, also of those that overlap.
    pub fn search(&self, tokens: &Tokens, mut found: impl FnMut(usize, Range<usize>)) {
        let nfa = &self.phrases;
        let start = nfa.start_state(Anchored::No).expect("an NFA searches in both ways");
        let mut state = start;
        for (index, token) in tokens.0.iter().enumerate() {
            let word = self.words.find(token.key, |word| word.key == token.key);
            let (code, name) = word.map_or((NONE, NONE), |word| (word.code, word.name));
            if name != NONE {
                found(name as usize, index..index + 1);
            }
            if code == NONE || token.gap == Gap::Paragraph {
                state = start;
            }
            if code == NONE || (state == start && code & 1 == 0) {
                continue;
            }
            state = bytes_of(code / 2).fold(state, |state, byte| nfa.next_state(Anchored::No, state, byte));
            if nfa.is_match(state) {
                for place in 0..nfa.match_len(state) {
                    let (name, words) = self.patterns[nfa.match_pattern(state, place).as_usize()];
                    found(name as usize, index + 1 - words as usize..index + 1);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_numbers_bytes_begin_anothers() {
        let numbers = [
            0,
            1,
            127,
            128,
            TWO_BYTES - 1,
            TWO_BYTES,
            1 << 14,
            THREE_BYTES - 1,
            THREE_BYTES,
            1 << 21,
            1 << 28,
            (1 << 31) - 2,
        ];
        let all = numbers.map(|number| Vec::from_iter(bytes_of(number)));
        for (index, bytes) in all.iter().enumerate() {
            assert!(bytes[0] >= 0x80 && bytes[1..].iter().all(|&byte| byte < 0x80));
            assert!(all[..index].iter().all(|other| !bytes.starts_with(other)));
        }
    }
}
