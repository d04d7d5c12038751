//! Attention as batched products, which need sequences of one length and each head's rows together.
//!
//! Only attention sees padding. One gather pads and transposes its input, and one undoes both for its output.

use std::cell::OnceCell;
use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};

use super::operations::get_or_make;
use super::plain::{product, widened};
use crate::kernels::attention::Heads;

/// Added to the score of a key that is padding. It is finite in `bf16`, and so is any sum with it.
const MASKED: f32 = -1e9;
/// `index_select` gives zeros for this index.
const PADDING: u32 = u32::MAX;

/// The fastest products need rows of a multiple of eight values.
pub fn padded_length(longest: usize) -> usize {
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

/// Gathers rows of `size` values. `make` gives the indices, unless they are `cached`.
fn gather(x: &Tensor, size: usize, cached: &OnceCell<Tensor>, make: impl FnOnce() -> Vec<u32>) -> Result<Tensor> {
    let indices = get_or_make(cached, || Tensor::new(make(), x.device()))?;
    x.reshape(((), size))?.index_select(indices, 0)
}

impl Padded {
    pub fn new(sequences: &[Range<usize>], heads: Heads, dtype: DType, device: &Device) -> Result<Self> {
        let length = padded_length(sequences.iter().map(Range::len).max().unwrap_or(0));
        let mut mask = Vec::with_capacity(sequences.len() * length);
        for tokens in sequences {
            mask.extend((0..length).map(|key| if key < tokens.len() { 0.0 } else { MASKED }));
        }
        let mask = Tensor::from_vec(mask, (sequences.len(), 1, length), device)?.to_dtype(dtype)?;
        let (to_padded, to_packed) = Default::default();
        Ok(Self { sequences: sequences.to_vec(), heads, length, mask, to_padded, to_packed })
    }

    /// From `[token, part, head, value]` to `[part, sequence and head, position, value]`.
    fn pad(&self, x: &Tensor, parts: usize) -> Result<Tensor> {
        let size = self.heads.size();
        let padded = gather(x, size, &self.to_padded[usize::from(parts > 1)], || self.padding_indices(parts))?;
        padded.reshape((parts, (), self.length, size))
    }

    /// Undoes [`Self::pad`].
    fn pack(&self, x: &Tensor, parts: usize) -> Result<Tensor> {
        let size = self.heads.size();
        let packed = gather(x, size, &self.to_packed[usize::from(parts > 1)], || self.packing_indices(parts))?;
        packed.reshape(((), parts * self.heads.width))
    }

    fn padding_indices(&self, parts: usize) -> Vec<u32> {
        let heads = self.heads.count;
        let mut indices = Vec::new();
        for part in 0..parts {
            for tokens in &self.sequences {
                for head in 0..heads {
                    indices.extend(tokens.clone().map(|token| ((token * parts + part) * heads + head) as u32));
                    indices.resize(indices.len() + self.length - tokens.len(), PADDING);
                }
            }
        }
        indices
    }

    fn packing_indices(&self, parts: usize) -> Vec<u32> {
        let heads = self.heads.count;
        let mut indices = Vec::new();
        for (sequence, tokens) in self.sequences.iter().enumerate() {
            for position in 0..tokens.len() {
                for part in 0..parts {
                    let first = (part * self.sequences.len() + sequence) * heads;
                    indices.extend((first..first + heads).map(|at| (at * self.length + position) as u32));
                }
            }
        }
        indices
    }

    /// From the padded queries and keys.
    fn weights(&self, qkv: &Tensor) -> Result<Tensor> {
        let scores = (product(&qkv.get(0)?, &qkv.get(1)?.t()?)? * f64::from(self.heads.scale()))?;
        let masked = scores.reshape((self.sequences.len(), (), self.length))?.broadcast_add(&self.mask)?;
        let weights = candle_nn::ops::softmax_last_dim(&widened(&masked)?)?;
        weights.to_dtype(qkv.dtype())?.reshape(scores.shape())
    }

    pub fn attend(&self, qkv: &Tensor) -> Result<Tensor> {
        let qkv = self.pad(qkv, 3)?;
        self.pack(&product(&self.weights(&qkv)?, &qkv.get(2)?)?, 1)
    }

    pub fn backward(&self, grad: &Tensor, qkv: &Tensor) -> Result<Tensor> {
        let qkv = self.pad(qkv, 3)?;
        let weights = self.weights(&qkv)?;
        let grad = self.pad(grad, 1)?.get(0)?;
        let grad_weights = product(&grad, &qkv.get(2)?.t()?)?;
        let expected = widened(&(&grad_weights * &weights)?)?.sum_keepdim(2)?.to_dtype(qkv.dtype())?;
        let grad_scores = ((grad_weights.broadcast_sub(&expected)? * &weights)? * f64::from(self.heads.scale()))?;
        let parts = [
            product(&grad_scores, &qkv.get(1)?)?,
            product(&grad_scores.t()?, &qkv.get(0)?)?,
            product(&weights.t()?, &grad)?,
        ];
        self.pack(&Tensor::cat(&parts, 0)?, 3)
    }
}
