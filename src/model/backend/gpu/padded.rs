//! Attention as batched products, which need sequences of one length and each head's rows together.
//!
//! Only attention sees padding. One gather pads and transposes its input, and one undoes both for its output.

use std::cell::OnceCell;
use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};

use super::{product, widened};
use crate::kernels::attention::Heads;

/// Added to the score of a key that is padding. It is finite in `bf16`, and so is any sum with it.
const MASKED: f32 = -1e9;
/// `index_select` gives zeros for this index.
const PADDING: u32 = u32::MAX;

/// The fastest products need rows of a multiple of eight values.
pub fn length(longest: usize) -> usize {
    longest.next_multiple_of(8)
}

pub struct Padded {
    sequences: Vec<Range<usize>>,
    heads: Heads,
    length: usize,
    mask: Tensor,
    /// The gathers' indices, for one part and for three. Each is made once, and serves every layer.
    to_padded: [OnceCell<Tensor>; 2],
    to_packed: [OnceCell<Tensor>; 2],
}

pub struct Attended {
    qkv: Tensor,
    weights: Tensor,
}

fn gather(x: &Tensor, size: usize, kept: &OnceCell<Tensor>, make: impl FnOnce() -> Vec<u32>) -> Result<Tensor> {
    let indices = kept.get().map_or_else(|| Tensor::new(make(), x.device()), |indices| Ok(indices.clone()))?;
    x.reshape(((), size))?.index_select(kept.get_or_init(|| indices), 0)
}

impl Padded {
    pub fn new(sequences: &[Range<usize>], heads: Heads, dtype: DType, device: &Device) -> Result<Self> {
        let length = length(sequences.iter().map(Range::len).max().unwrap_or(0));
        let keys = sequences.iter().flat_map(|tokens| (0..length).map(|key| f32::from(key >= tokens.len()) * MASKED));
        let mask = Tensor::from_iter(keys, device)?.to_dtype(dtype)?.reshape((sequences.len(), 1, length))?;
        let (to_padded, to_packed) = Default::default();
        Ok(Self { sequences: sequences.to_vec(), heads, length, mask, to_padded, to_packed })
    }

    /// From `[token, part, head, value]` to `[part, sequence and head, position, value]`.
    fn pad(&self, x: &Tensor, parts: usize) -> Result<Tensor> {
        let (heads, size) = (self.heads.count, self.heads.size());
        let indices = || {
            let mut indices = Vec::new();
            for (part, tokens) in (0..parts).flat_map(|part| self.sequences.iter().map(move |tokens| (part, tokens))) {
                for head in 0..heads {
                    indices.extend(tokens.clone().map(|token| ((token * parts + part) * heads + head) as u32));
                    indices.resize(indices.len() + self.length - tokens.len(), PADDING);
                }
            }
            indices
        };
        gather(x, size, &self.to_padded[usize::from(parts > 1)], indices)?.reshape((parts, (), self.length, size))
    }

    /// Undoes [`Self::pad`].
    fn pack(&self, x: &Tensor, parts: usize) -> Result<Tensor> {
        let indices = || {
            let mut indices = Vec::new();
            for (sequence, tokens) in self.sequences.iter().enumerate() {
                for (position, part) in (0..tokens.len()).flat_map(|at| (0..parts).map(move |part| (at, part))) {
                    let first = (part * self.sequences.len() + sequence) * self.heads.count;
                    indices.extend((first..first + self.heads.count).map(|at| (at * self.length + position) as u32));
                }
            }
            indices
        };
        let packed = gather(x, self.heads.size(), &self.to_packed[usize::from(parts > 1)], indices)?;
        packed.reshape(((), parts * self.heads.width))
    }

    pub fn attend(&self, qkv: &Tensor) -> Result<(Tensor, Attended)> {
        let qkv = self.pad(qkv, 3)?;
        let scores = (product(&qkv.get(0)?, &qkv.get(1)?.t()?)? * f64::from(self.heads.scale()))?;
        let masked = scores.reshape((self.sequences.len(), (), self.length))?.broadcast_add(&self.mask)?;
        let weights = candle_nn::ops::softmax_last_dim(&widened(&masked)?)?;
        let weights = weights.to_dtype(qkv.dtype())?.reshape(scores.shape())?;
        Ok((self.pack(&product(&weights, &qkv.get(2)?)?, 1)?, Attended { qkv, weights }))
    }

    pub fn backward(&self, above: &Tensor, Attended { qkv, weights }: Attended) -> Result<Tensor> {
        let above = self.pad(above, 1)?.get(0)?;
        let of_weights = product(&above, &qkv.get(2)?.t()?)?;
        let expected = widened(&(&of_weights * &weights)?)?.sum_keepdim(2)?.to_dtype(qkv.dtype())?;
        let of_scores = ((of_weights.broadcast_sub(&expected)? * &weights)? * f64::from(self.heads.scale()))?;
        let parts = [
            product(&of_scores, &qkv.get(1)?)?,
            product(&of_scores.t()?, &qkv.get(0)?)?,
            product(&weights.t()?, &above)?,
        ];
        self.pack(&Tensor::cat(&parts, 0)?, 3)
    }
}
