//! Lines, words, folding and offset units. Knows nothing of the rest of the crate.

mod boundaries;
mod compression;
pub mod corpus;
mod encoding;
mod fold;
mod gaps;
pub mod json;
mod korean;
mod language;
mod lines;
mod links;
mod markup;
mod offsets;
pub mod short_forms;
pub mod table;
mod words;

use serde::{Deserialize, Serialize};

pub use boundaries::{Boundaries, is_clitic, is_joiner};
pub use compression::{decompressed, extension, is_compressed};
pub use fold::{caseless, comparable, fold, readable, without_greek_accents};
pub use gaps::{Gap, continued_word, gap, touches};
pub use language::{languages, other_language};
pub use lines::Lines;
pub use markup::without_markup;
pub use offsets::{CodePointSpan, Offsets};
pub use words::{is_unspaced, words};

/// A range of UTF-8 bytes in the text as received, end exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ByteSpan {
    pub start: usize,
    pub end: usize,
}

impl ByteSpan {
    pub fn of(self, text: &str) -> &str {
        &text[self.start..self.end]
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}
