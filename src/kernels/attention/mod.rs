//! Self-attention within one sequence. A row of `qkv` is a token's queries, then keys, then values.
//!
//! Sequences lie end to end with no padding and never see each other, so there is no mask.

mod head;

use crate::kernels::rowwise::{softmax, sum_of};
use crate::kernels::{Matrix, multiply_f32};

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

    pub fn forward(self, qkv: &[f32], out: &mut [f32]) {
        let all_tokens: Vec<usize> = (0..qkv.len() / (3 * self.width)).collect();
        self.forward_at(qkv, &all_tokens, out, &mut Vec::new());
    }

    /// Gives `out` a row for each of the `wanted` tokens alone.
    pub fn forward_at(self, qkv: &[f32], wanted: &[usize], out: &mut [f32], scratch: &mut Vec<f32>) {
        if wanted.is_empty() {
            return;
        }
        for head in 0..self.count {
            let out = &mut out[head * self.size()..];
            head::forward(self.parts(qkv, head), wanted, self.scale(), out, self.width, scratch);
        }
    }

    /// Computes the attention weights again, which costs less than keeping them.
    pub fn backward(self, qkv: &[f32], grad_out: &[f32], grad_qkv: &mut [f32]) {
        let tokens = grad_out.len() / self.width;
        let mut weights = vec![0.0; tokens * tokens];
        let mut grad_scores = vec![0.0; tokens * tokens];
        for head in 0..self.count {
            let [queries, keys, values] = self.parts(qkv, head);
            multiply_f32(queries, keys.transposed(), self.scale(), &mut weights, tokens);
            softmax(&mut weights, tokens);

            let grad_out = Matrix::strided(&grad_out[head * self.size()..], tokens, self.size(), self.width);
            multiply_f32(grad_out, values.transposed(), 1.0, &mut grad_scores, tokens);
            for (grad, weights) in grad_scores.chunks_exact_mut(tokens).zip(weights.chunks_exact(tokens)) {
                softmax_backward(grad, weights);
            }

            let grad_scores = Matrix::new(&grad_scores, tokens);
            let mut write = |part: usize, left: Matrix, right: Matrix, scale: f32| {
                let out = &mut grad_qkv[part * self.width + head * self.size()..];
                multiply_f32(left, right, scale, out, 3 * self.width);
            };
            write(0, grad_scores, keys, self.scale());
            write(1, grad_scores.transposed(), queries, self.scale());
            write(2, Matrix::new(&weights, tokens).transposed(), grad_out, 1.0);
        }
    }
}

/// Turns the gradient of a softmax's `output` into that of its input.
fn softmax_backward(grad: &mut [f32], output: &[f32]) {
    let expected = sum_of(grad, output, |grad, output| grad * output);
    for (grad, output) in grad.iter_mut().zip(output) {
        *grad = (*grad - expected) * output;
    }
}
