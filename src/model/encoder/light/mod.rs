//! The encoder `light`: the small network of "User-in-the-Loop Named Entity Recognition by Counterfactual Learning".
//!
//! A word is its characters, convolved and max-pooled, beside an embedding: rows picked by hashes of its spelling,
//! plus the teacher's embeddings of its tokens if it has a teacher. A convolution over the words and an LSTM in each
//! direction then give the states that the span head reads.

mod embedding;
mod features;
mod init;
mod pass;
mod pca;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use embedding::WordEmbedder;
pub use features::Features;
pub use init::light_encoder;
pub use pass::LightEncoder;

use crate::kernels::lstm::GATES;

pub const LIGHT: &str = "light";

/// The kernel sizes of the two convolutions.
pub const CHARACTER_KERNEL: usize = 3;
pub const WORD_KERNEL: usize = 5;

/// The names of its tensors and layers.
pub mod names {
    /// The teacher's, which stay as they are.
    pub const PIECES: &str = "embeddings.words";
    pub const HASHED: &str = "light.hashed";
    /// For each character and each place in the kernel, what it adds to each channel: an embedding and a convolution
    /// in one table.
    pub const CHARACTERS: &str = "light.characters";
    pub const CONVOLUTION: &str = "light.convolution";
    pub const GATES: &str = "light.gates";
    pub const RECURRENT: &str = "light.recurrent";
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sizes {
    pub hashed_rows: usize,
    /// Each of a word's hashes fills an equal part.
    pub embedding_width: usize,
    pub character_rows: usize,
    pub character_channels: usize,
    pub word_channels: usize,
}

impl Sizes {
    pub fn input_width(&self) -> usize {
        self.embedding_width + self.character_channels
    }

    pub fn are_valid(&self, width: usize) -> bool {
        let all = [self.hashed_rows, self.embedding_width, self.character_channels, self.word_channels, width];
        all.iter().all(|size| (1..1 << 24).contains(size))
            && (features::FIRST_CHARACTER + 1..=usize::from(u16::MAX)).contains(&self.character_rows)
            && self.embedding_width.is_multiple_of(features::HASHES)
            && width.is_multiple_of(2)
    }

    /// Name, outputs and inputs of each linear layer, for states of `width`.
    pub fn layers(&self, width: usize) -> Vec<(String, usize, usize)> {
        vec![
            (names::CONVOLUTION.into(), self.word_channels, WORD_KERNEL * self.input_width()),
            (names::GATES.into(), GATES * width, self.word_channels),
        ]
    }

    /// Its other tensors, with a teacher's `vocabulary` or with none.
    pub fn tables(&self, vocabulary: usize, width: usize) -> Vec<(String, Vec<usize>)> {
        let mut tables = vec![
            (names::HASHED.into(), vec![self.hashed_rows, self.embedding_width / features::HASHES]),
            (names::CHARACTERS.into(), vec![self.character_rows * CHARACTER_KERNEL, self.character_channels]),
            (names::RECURRENT.into(), vec![width, GATES * width / 2]),
        ];
        tables.extend((vocabulary > 0).then(|| (names::PIECES.into(), vec![vocabulary, self.embedding_width])));
        tables
    }
}
