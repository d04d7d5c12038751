//! What the light encoder knows of a word. Stored models depend on every detail here.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Sizes;

/// Of the word in lower case, of the word as it is, of its start, of its end, and of its shape.
pub const HASHES: usize = 5;
/// The first of those, which name the word itself.
const OWN_HASHES: usize = 2;
const AFFIX: usize = 3;
/// A longer word is read by its two ends.
const MOST_CHARACTERS: usize = 14;
const MOST_PIECES: usize = 8;
/// The rows before it stand for a word's start and its end.
pub const FIRST_CHARACTER: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Features {
    pub hashes: [u32; HASHES],
    characters: [u16; MOST_CHARACTERS + 2],
    pieces: [u32; MOST_PIECES],
    counts: [u8; 2],
}

impl Features {
    /// `pieces` are the teacher's tokens for `word`, if there is a teacher.
    pub fn of(word: &str, pieces: &[u32], sizes: &Sizes) -> Self {
        let (lower, pieces) = (word.to_lowercase(), &pieces[..pieces.len().min(MOST_PIECES)]);
        let start = lower.char_indices().nth(AFFIX).map_or(&lower[..], |(end, _)| &lower[..end]);
        let end = lower.char_indices().nth_back(AFFIX - 1).map_or(&lower[..], |(start, _)| &lower[start..]);
        let parts = [&lower[..], word, start, end, &shape(word, pieces.len())];
        let row = |kind: usize| xxh3_64_with_seed(parts[kind].as_bytes(), kind as u64) % sizes.hashed_rows as u64;

        let count = word.chars().count();
        let is_read = |&(at, _): &(usize, char)| at < MOST_CHARACTERS / 2 || at + MOST_CHARACTERS / 2 >= count;
        let rows = sizes.character_rows - FIRST_CHARACTER;
        let read = word.chars().enumerate().filter(is_read).map(|(_, c)| (FIRST_CHARACTER + c as usize % rows) as u16);
        let mut features = Self {
            hashes: std::array::from_fn(|kind| row(kind) as u32),
            characters: [0; MOST_CHARACTERS + 2],
            pieces: [0; MOST_PIECES],
            counts: [count.min(MOST_CHARACTERS) as u8 + 2, pieces.len() as u8],
        };
        features.characters[1..].iter_mut().zip(read.chain([1])).for_each(|(place, row)| *place = row);
        features.pieces[..pieces.len()].copy_from_slice(pieces);
        features
    }

    /// As a word would look that training has never shown: its own rows hold what was learned for other words.
    pub fn as_if_unseen(mut self, salt: usize, sizes: &Sizes) -> Self {
        for row in &mut self.hashes[..OWN_HASHES] {
            *row = (xxh3_64_with_seed(&row.to_le_bytes(), salt as u64) % sizes.hashed_rows as u64) as u32;
        }
        self
    }

    /// Between the rows for its start and its end.
    pub fn characters(&self) -> &[u16] {
        &self.characters[..self.counts[0].into()]
    }

    pub fn pieces(&self) -> &[u32] {
        &self.pieces[..self.counts[1].into()]
    }
}

/// "McCain2" is `XxXxxxd`. How many tokens the teacher needs for a word says how rare it is.
fn shape(word: &str, pieces: usize) -> String {
    const LONGEST_RUN: usize = 3;
    let class = |c: char| match c {
        _ if c.is_uppercase() => 'X',
        _ if c.is_numeric() => 'd',
        _ if c.is_alphabetic() => 'x',
        _ => c,
    };
    let (mut shape, mut run) = (String::with_capacity(word.len() + 1), 0);
    for class in word.chars().map(class) {
        run = if shape.ends_with(class) { run + 1 } else { 1 };
        shape.extend((run <= LONGEST_RUN).then_some(class));
    }
    shape.push(char::from(b'0' + pieces.min(4) as u8));
    shape
}
