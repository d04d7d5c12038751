//! From a word's features to the row that the convolution reads, and from that row's gradient back to the tables.

use multiversion::multiversion;

use super::features::HASHES;
use super::{CHARACTER_WINDOW, Features, Sizes};
use crate::kernels::steps;

/// The tables that learn. The teacher's embeddings are left to the caller, who may hold them in any precision.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub sizes: &'a Sizes,
    pub hashed: &'a [f32],
    pub characters: &'a [f32],
}

impl Inputs<'_> {
    /// Fills `row`. `add_piece` adds one of the teacher's embeddings to a slice.
    pub fn write(&self, word: &Features, row: &mut [f32], mut add_piece: impl FnMut(usize, &mut [f32])) {
        let (embedding, channels) = row.split_at_mut(self.sizes.embedding_width);
        embedding.fill(0.0);
        word.pieces().iter().for_each(|&piece| add_piece(piece as usize, embedding));
        if word.pieces().len() > 1 {
            // The sum is then as long as one embedding.
            let scale = (word.pieces().len() as f32).sqrt().recip();
            embedding.iter_mut().for_each(|x| *x *= scale);
        }
        let part = embedding.len() / HASHES;
        for (embedding, row) in embedding.chunks_exact_mut(part).zip(word.hashes) {
            steps::add(embedding, &self.hashed[row as usize * part..]);
        }
        pool(self.characters, word.characters(), channels);
    }

    /// Adds to the tables' gradients, given that of the word's row.
    pub fn backward(&self, word: &Features, of_row: &[f32], of_hashed: &mut [f32], of_characters: &mut [f32]) {
        let (of_embedding, of_channels) = of_row.split_at(self.sizes.embedding_width);
        let (part, channels) = (of_embedding.len() / HASHES, of_channels.len());
        for (above, row) in of_embedding.chunks_exact(part).zip(word.hashes) {
            steps::add(&mut of_hashed[row as usize * part..], above);
        }
        let mut pooled = vec![0.0; channels];
        pool(self.characters, word.characters(), &mut pooled);
        for window in word.characters().array_windows() {
            let [a, b, c] = starts(window, channels);
            for (at, pooled) in pooled.iter_mut().enumerate() {
                if *pooled > 0.0
                    && self.characters[a + at] + self.characters[b + at] + self.characters[c + at] == *pooled
                {
                    [a, b, c].into_iter().for_each(|start| of_characters[start + at] += of_channels[at]);
                    // A window that comes twice counts once.
                    *pooled = 0.0;
                }
            }
        }
    }
}

/// Where the table has each character of `window`, for its place in it.
#[inline(always)]
fn starts(window: &[u16; CHARACTER_WINDOW], channels: usize) -> [usize; CHARACTER_WINDOW] {
    std::array::from_fn(|place| (usize::from(window[place]) * CHARACTER_WINDOW + place) * channels)
}

/// Each channel's largest sum over the windows, and no less than 0.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pool(table: &[f32], characters: &[u16], pooled: &mut [f32]) {
    pooled.fill(0.0);
    for window in characters.array_windows() {
        let [a, b, c] = starts(window, pooled.len()).map(|start| &table[start..][..pooled.len()]);
        for (at, pooled) in pooled.iter_mut().enumerate() {
            let sum = a[at] + b[at] + c[at];
            *pooled = if sum > *pooled { sum } else { *pooled };
        }
    }
}
