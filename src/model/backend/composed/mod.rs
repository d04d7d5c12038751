//! The blocks, composed of single operations. A back end that fuses no block gets both halves by implementing
//! [`Primitives`].

mod backward;
mod forward;

use std::ops::Range;

use candle_core::{Result, Tensor};

pub use backward::linear_backward;
pub use forward::linear;

use super::{Layer, LayerNorm};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::model::WordSpan;

/// `grad` is always the gradient of an operation's output. The gradients of weights overwrite the tensors `into`.
pub trait Primitives {
    type Matrix;
    /// What attention needs to know of a batch.
    type Sequences;
    /// What attention saves for its backward pass.
    type Attended;

    fn import(&self, matrix: &Tensor) -> Result<Self::Matrix>;
    /// In `f32`.
    fn export(&self, x: &Self::Matrix) -> Result<Tensor>;

    fn look_up(&self, table: &Tensor, indices: &[u32]) -> Result<Self::Matrix>;
    fn gather(&self, x: &Self::Matrix, indices: &[u32]) -> Result<Self::Matrix>;
    /// The gradient of the `rows` rows that were gathered from.
    fn scatter_add(&self, grad: &Self::Matrix, indices: &[u32], rows: usize) -> Result<Self::Matrix>;

    fn add(&self, x: Self::Matrix, other: &Self::Matrix) -> Result<Self::Matrix>;
    fn multiply(&self, x: Self::Matrix, other: &Self::Matrix) -> Result<Self::Matrix>;
    fn dropout(&self, x: Self::Matrix, mask: Option<Mask>) -> Result<Self::Matrix>;

    fn tanh(&self, x: Self::Matrix) -> Result<Self::Matrix>;
    fn tanh_backward(&self, grad: Self::Matrix, output: &Self::Matrix) -> Result<Self::Matrix>;

    fn gelu(&self, x: &Self::Matrix) -> Result<Self::Matrix>;
    fn gelu_backward(&self, grad: Self::Matrix, x: &Self::Matrix) -> Result<Self::Matrix>;

    fn linear(&self, x: &Self::Matrix, layer: Affine) -> Result<Self::Matrix>;
    fn linear_backward_input(&self, grad: &Self::Matrix, weight: &Tensor) -> Result<Self::Matrix>;
    fn linear_backward_parameters(&self, grad: &Self::Matrix, x: &Self::Matrix, into: Affine) -> Result<()>;

    /// The sum `dropout(update) + residual`, and its layer norm.
    fn add_norm(&self, update: Self::Matrix, residual: &Self::Matrix, step: AddNorm) -> Result<[Self::Matrix; 2]>;
    /// The gradients of the update and of the residual.
    fn add_norm_backward(
        &self,
        grad: Self::Matrix,
        sum: Self::Matrix,
        step: AddNorm,
        into: Affine,
    ) -> Result<[Self::Matrix; 2]>;

    fn sequences(&self, tokens: &[Range<usize>], heads: Heads) -> Result<Self::Sequences>;
    fn attend(&self, qkv: Self::Matrix, sequences: &Self::Sequences) -> Result<(Self::Matrix, Self::Attended)>;
    fn attend_backward(
        &self,
        grad: &Self::Matrix,
        saved: Self::Attended,
        sequences: &Self::Sequences,
    ) -> Result<Self::Matrix>;
}

/// A layer's weight and bias, or their gradients.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: &'a Tensor,
    pub bias: &'a Tensor,
}

impl<'a> Affine<'a> {
    fn values(layer: &'a Layer) -> Self {
        Self { weight: &layer.weight.value, bias: &layer.bias.value }
    }

    fn gradients(layer: &'a Layer) -> anyhow::Result<Self> {
        Ok(Self { weight: layer.weight.gradient()?, bias: layer.bias.gradient()? })
    }
}

#[derive(Clone, Copy)]
pub struct AddNorm<'a> {
    pub mask: Option<Mask>,
    pub norm: Affine<'a>,
    pub epsilon: f32,
}

impl<'a> AddNorm<'a> {
    fn new(norm: &'a LayerNorm, mask: Option<Mask>) -> Self {
        Self { mask, norm: Affine::values(&norm.layer), epsilon: norm.epsilon }
    }
}

/// Each span's first word, and its last.
fn boundary_indices(spans: &[WordSpan]) -> [Vec<u32>; 2] {
    let firsts = spans.iter().map(|span| span.first as u32).collect();
    let lasts = spans.iter().map(|span| span.last as u32).collect();
    [firsts, lasts]
}

/// Each span's row among the embeddings of lengths.
fn length_indices(spans: &[WordSpan]) -> Vec<u32> {
    spans.iter().map(|span| (span.last - span.first) as u32).collect()
}
