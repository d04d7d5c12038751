//! What the light encoder knows of a word. Stored models depend on every detail here.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Sizes;

/// Of the word in lower case, of the word as it is, of its start, of its end, and of its shape.
pub const HASHES: usize = 5;
/// The first of those, which name the word itself.
const OWN_HASHES: usize = 2;
const AFFIX: usize = 3;
/// A longer word is read by its two ends.
const MAX_CHARACTERS: usize = 14;
const MAX_PIECES: usize = 8;
// The rows of the characters' table.
const WORD_START: u16 = 0;
const WORD_END: u16 = 1;
pub const FIRST_CHARACTER: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features {
    pub hashes: [u32; HASHES],
    characters: [u16; MAX_CHARACTERS + 2],
    pieces: [u32; MAX_PIECES],
    character_count: u8,
    piece_count: u8,
}

impl Features {
    /// `pieces` are the teacher's tokens for `word`, if there is a teacher.
    pub fn of(word: &str, pieces: &[u32], sizes: &Sizes) -> Self {
        let pieces = &pieces[..pieces.len().min(MAX_PIECES)];
        let mut features = Self {
            hashes: hashed_rows(word, pieces.len(), sizes),
            characters: [0; MAX_CHARACTERS + 2],
            pieces: [0; MAX_PIECES],
            character_count: 0,
            piece_count: pieces.len() as u8,
        };
        features.pieces[..pieces.len()].copy_from_slice(pieces);

        let length = word.chars().count();
        let rows = sizes.character_rows - FIRST_CHARACTER;
        features.push_character(WORD_START);
        for (at, character) in word.chars().enumerate() {
            if at < MAX_CHARACTERS / 2 || at + MAX_CHARACTERS / 2 >= length {
                features.push_character((FIRST_CHARACTER + character as usize % rows) as u16);
            }
        }
        features.push_character(WORD_END);
        features
    }

    fn push_character(&mut self, row: u16) {
        self.characters[usize::from(self.character_count)] = row;
        self.character_count += 1;
    }

    /// As a word would look that training has never shown: its own rows hold what was learned for other words.
    pub fn as_if_unseen(mut self, salt: usize, sizes: &Sizes) -> Self {
        for row in &mut self.hashes[..OWN_HASHES] {
            *row = hashed_row(&row.to_le_bytes(), salt, sizes);
        }
        self
    }

    /// Between the rows for its start and its end.
    pub fn characters(&self) -> &[u16] {
        &self.characters[..self.character_count.into()]
    }

    pub fn pieces(&self) -> &[u32] {
        &self.pieces[..self.piece_count.into()]
    }
}

fn hashed_rows(word: &str, pieces: usize, sizes: &Sizes) -> [u32; HASHES] {
    let lower = word.to_lowercase();
    let prefix = lower.char_indices().nth(AFFIX).map_or(&lower[..], |(end, _)| &lower[..end]);
    let suffix = lower.char_indices().nth_back(AFFIX - 1).map_or(&lower[..], |(start, _)| &lower[start..]);
    let parts = [&lower[..], word, prefix, suffix, &shape(word, pieces)];
    std::array::from_fn(|kind| hashed_row(parts[kind].as_bytes(), kind, sizes))
}

fn hashed_row(bytes: &[u8], seed: usize, sizes: &Sizes) -> u32 {
    (xxh3_64_with_seed(bytes, seed as u64) % sizes.hashed_rows as u64) as u32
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
    let mut shape = String::with_capacity(word.len() + 1);
    let mut run = 0;
    for class in word.chars().map(class) {
        run = if shape.ends_with(class) { run + 1 } else { 1 };
        if run <= LONGEST_RUN {
            shape.push(class);
        }
    }
    shape.push(char::from(b'0' + pieces.min(4) as u8));
    shape
}
