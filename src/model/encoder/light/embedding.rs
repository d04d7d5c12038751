//! From a word's features to the row that the convolution reads, and from that row's gradient back to the tables.

use multiversion::multiversion;

use super::features::HASHES;
use super::{CHARACTER_KERNEL, Features, Sizes};
use crate::kernels::rowwise;

/// The tables that are trained. The teacher's embeddings are left to the caller, who may hold them in any precision.
#[derive(Clone, Copy)]
pub struct WordEmbedder<'a> {
    pub sizes: &'a Sizes,
    pub hashed: &'a [f32],
    pub characters: &'a [f32],
}

impl WordEmbedder<'_> {
    /// Fills `row`. `add_piece` adds one of the teacher's embeddings to a slice.
    pub fn forward(&self, word: &Features, row: &mut [f32], mut add_piece: impl FnMut(usize, &mut [f32])) {
        let (embedding, channels) = row.split_at_mut(self.sizes.embedding_width);
        embedding.fill(0.0);
        for &piece in word.pieces() {
            add_piece(piece as usize, embedding);
        }
        if word.pieces().len() > 1 {
            // The sum is then as long as one embedding.
            let scale = (word.pieces().len() as f32).sqrt().recip();
            embedding.iter_mut().for_each(|x| *x *= scale);
        }
        let part = embedding.len() / HASHES;
        for (embedding, row) in embedding.chunks_exact_mut(part).zip(word.hashes) {
            rowwise::add(embedding, &self.hashed[row as usize * part..]);
        }
        max_pool(self.characters, word.characters(), channels);
    }

    /// Adds to the tables' gradients, given that of the word's row.
    pub fn backward(&self, word: &Features, grad_row: &[f32], grad_hashed: &mut [f32], grad_characters: &mut [f32]) {
        let (grad_embedding, grad_channels) = grad_row.split_at(self.sizes.embedding_width);
        let part = grad_embedding.len() / HASHES;
        let channels = grad_channels.len();
        for (grad, row) in grad_embedding.chunks_exact(part).zip(word.hashes) {
            rowwise::add(&mut grad_hashed[row as usize * part..], grad);
        }
        let mut pooled = vec![0.0; channels];
        max_pool(self.characters, word.characters(), &mut pooled);
        for trigram in word.characters().array_windows() {
            let [a, b, c] = starts(trigram, channels);
            for (at, pooled) in pooled.iter_mut().enumerate() {
                let sum = self.characters[a + at] + self.characters[b + at] + self.characters[c + at];
                if *pooled > 0.0 && sum == *pooled {
                    for start in [a, b, c] {
                        grad_characters[start + at] += grad_channels[at];
                    }
                    // A trigram that comes twice counts once.
                    *pooled = 0.0;
                }
            }
        }
    }
}

/// Where the table has each character of `trigram`, for its place in it.
#[inline(always)]
fn starts(trigram: &[u16; CHARACTER_KERNEL], channels: usize) -> [usize; CHARACTER_KERNEL] {
    std::array::from_fn(|place| (usize::from(trigram[place]) * CHARACTER_KERNEL + place) * channels)
}

/// Each channel's largest sum over the trigrams, and no less than 0.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn max_pool(table: &[f32], characters: &[u16], pooled: &mut [f32]) {
    pooled.fill(0.0);
    for trigram in characters.array_windows() {
        let [a, b, c] = starts(trigram, pooled.len()).map(|start| &table[start..][..pooled.len()]);
        for (at, pooled) in pooled.iter_mut().enumerate() {
            let sum = a[at] + b[at] + c[at];
            *pooled = if sum > *pooled { sum } else { *pooled };
        }
    }
}
