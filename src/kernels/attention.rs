//! Self-attention within one sequence. A row of `qkv` is a token's queries, then keys, then values.
//!
//! Sequences lie end to end with no padding and never see each other, so there is no mask.

use super::attend;
use super::float::{Matrix, multiply};
use super::steps::{softmax, sum_of};

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub count: usize,
    /// Of all heads together.
    pub width: usize,
}

impl Heads {
    pub fn size(self) -> usize {
        self.width / self.count
    }

    pub fn scale(self) -> f32 {
        1.0 / (self.size() as f32).sqrt()
    }

    /// One head's queries, keys and values.
    fn parts(self, qkv: &[f32], head: usize) -> [Matrix<'_>; 3] {
        let tokens = qkv.len() / (3 * self.width);
        let part = |part: usize| &qkv[part * self.width + head * self.size()..];
        [0, 1, 2].map(|index| Matrix::strided(part(index), tokens, self.size(), 3 * self.width))
    }

    pub fn forward(self, qkv: &[f32], out: &mut [f32], scratch: &mut Vec<f32>) {
        self.forward_at(qkv, &Vec::from_iter(0..qkv.len() / (3 * self.width)), out, scratch);
    }

    /// Gives `out` a row for each of the `wanted` tokens alone.
    pub fn forward_at(self, qkv: &[f32], wanted: &[usize], out: &mut [f32], scratch: &mut Vec<f32>) {
        for head in (0..self.count).filter(|_| !wanted.is_empty()) {
            let out = &mut out[head * self.size()..];
            attend::head(self.parts(qkv, head), wanted, self.scale(), out, self.width, scratch);
        }
    }

    pub fn backward(self, qkv: &[f32], out_gradient: &[f32], qkv_gradient: &mut [f32]) {
        let tokens = out_gradient.len() / self.width;
        let (mut weights, mut scores) = (vec![0.0; tokens * tokens], vec![0.0; tokens * tokens]);
        for head in 0..self.count {
            let [queries, keys, values] = self.parts(qkv, head);
            multiply(queries, keys.transposed(), self.scale(), &mut weights, tokens);
            softmax(&mut weights, tokens);
            let from_above = Matrix::strided(&out_gradient[head * self.size()..], tokens, self.size(), self.width);
            multiply(from_above, values.transposed(), 1.0, &mut scores, tokens);
            for (scores, weights) in scores.chunks_exact_mut(tokens).zip(weights.chunks_exact(tokens)) {
                let expected = sum_of(scores, weights, |score, weight| score * weight);
                scores.iter_mut().zip(weights).for_each(|(score, weight)| *score = (*score - expected) * weight);
            }
            let (scores, weights) = (Matrix::new(&scores, tokens), Matrix::new(&weights, tokens));
            let parts = [
                (scores, keys, self.scale()),
                (scores.transposed(), queries, self.scale()),
                (weights.transposed(), from_above, 1.0),
            ];
            for (part, (left, right, scale)) in parts.into_iter().enumerate() {
                multiply(
                    left,
                    right,
                    scale,
                    &mut qkv_gradient[part * self.width + head * self.size()..],
                    3 * self.width,
                );
            }
        }
    }
}
