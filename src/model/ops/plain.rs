//! Operations composed of candle's primitives. Its own fused layer norm and softmax have no gradient.

use std::ops::Range;

use candle_core::{D, Result, Tensor};

use crate::kernels::attention::Heads;

pub fn norm(x: &Tensor, weight: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    let centred = x.broadcast_sub(&x.mean_keepdim(1)?)?;
    let deviation = (centred.sqr()?.mean_keepdim(1)? + f64::from(epsilon))?.sqrt()?;
    centred.broadcast_div(&deviation)?.broadcast_mul(weight)?.broadcast_add(bias)
}

/// Pads the sequences to one length for this step alone, so that it is two batched products.
pub fn attention(qkv: &Tensor, sequences: &[Range<usize>], heads: Heads) -> Result<Tensor> {
    let (count, length) = (sequences.len(), sequences.iter().map(Range::len).max().unwrap_or(0));
    let (mut padded, mut mask, mut real) = (Vec::new(), Vec::new(), Vec::new());
    for sequence in sequences {
        real.extend((padded.len()..).take(sequence.len()).map(|row| row as u32));
        padded.extend((sequence.start..).take(length).map(|row| row.min(sequence.end - 1) as u32));
        mask.extend((0..length).map(|token| if token < sequence.len() { 0.0 } else { -1e4_f32 }));
    }
    let device = qkv.device();
    let qkv =
        qkv.index_select(&Tensor::new(padded, device)?, 0)?.reshape((count, length, 3, heads.count, heads.size()))?;
    let part = |part| qkv.narrow(2, part, 1)?.squeeze(2)?.transpose(1, 2)?.contiguous();
    let scores = (part(0)?.matmul(&part(1)?.t()?)? * f64::from(heads.scale()))?;
    let scores = scores.broadcast_add(&Tensor::from_vec(mask, (count, 1, 1, length), device)?)?;
    let weights = scores.broadcast_sub(&scores.detach().max_keepdim(D::Minus1)?)?.exp()?;
    let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?;
    let mixed = weights.matmul(&part(2)?)?.transpose(1, 2)?.reshape((count * length, heads.width))?;
    mixed.index_select(&Tensor::new(real, device)?, 0)
}
