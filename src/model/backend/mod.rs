//! The operations that the network is made of, each with a backward pass derived by hand, in two implementations.

mod cpu;
pub mod gpu;
pub mod int8;

use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor};

pub use cpu::{Buffer, Fused};
pub use gpu::Composed;
pub use gpu::device::is_out_of_memory;

use crate::kernels::Products;
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;

/// Where and how the network's arithmetic is done.
pub enum ComputeBackend {
    /// Our kernels, on the CPU.
    Fused(Fused),
    /// candle's operations: the GPU's path, which tests run on the CPU.
    Composed(Composed),
}

impl ComputeBackend {
    pub fn cpu(products: Products) -> Self {
        Self::Fused(Fused::new(products))
    }

    pub fn gpu(device: Device, dtype: DType) -> Self {
        Self::Composed(Composed::new(device, dtype))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Fused(fused) => fused.products.name(),
            Self::Composed(composed) if composed.dtype == DType::BF16 => "GPU bf16",
            Self::Composed(_) => "GPU f32",
        }
    }

    /// Whether its tensors are `f32` in main memory, which our kernels may change in place.
    pub fn is_cpu(&self) -> bool {
        matches!(self, Self::Fused(_))
    }

    pub fn device(&self) -> &Device {
        match self {
            Self::Fused(_) => &Device::Cpu,
            Self::Composed(composed) => &composed.device,
        }
    }

    /// Of the weights that it reads and the gradients that it writes.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Fused(_) => DType::F32,
            Self::Composed(composed) => composed.dtype,
        }
    }

    /// Whether attention pads a batch's sequences to the longest, so that they had better be of like length.
    pub fn pads(&self) -> bool {
        matches!(self, Self::Composed(_))
    }

    /// How many of the sequences with these `lengths` make a batch of at most `budget` tokens. At least one.
    pub fn count_fitting(&self, lengths: impl Iterator<Item = usize>, budget: usize) -> usize {
        self.running_sizes(lengths).take_while(|&size| size <= budget).count().max(1)
    }

    /// The tokens in a batch, padding included, as each sequence is added.
    pub(super) fn running_sizes(&self, lengths: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        lengths.zip(1..).scan((0, 0), |(sum, longest), (length, count)| {
            (*sum, *longest) = (*sum + length, length.max(*longest));
            Some(if self.pads() { gpu::padded::length(*longest) * count } else { *sum })
        })
    }

    /// A weight from the host, as the operations read it.
    pub fn place(&self, weight: &Tensor) -> Result<Tensor> {
        match self {
            Self::Fused(_) => Ok(weight.clone()),
            // Moving a view would move all of the buffer behind it.
            Self::Composed(_) => weight.force_contiguous()?.to_device(self.device())?.to_dtype(self.dtype()),
        }
    }

    /// Frees the memory that is kept from step to step.
    pub fn release_memory(&self) {
        if let Self::Fused(fused) = self {
            fused.pool.clear();
        }
    }

    /// `mask` as a matrix of `f32`.
    pub(super) fn factors(&self, mask: Mask, (rows, width): (usize, usize)) -> Result<Tensor> {
        match self {
            Self::Fused(_) => Tensor::from_vec(mask.factors(rows * width), (rows, width), &Device::Cpu),
            Self::Composed(composed) => composed.factors(mask, (rows, width))?.to_dtype(DType::F32),
        }
    }
}

/// A layer's weight and bias, or the places for their gradients.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: &'a Tensor,
    pub bias: &'a Tensor,
}

#[derive(Clone, Copy)]
pub struct AddNorm<'a> {
    pub mask: Option<Mask>,
    pub norm: Affine<'a>,
    pub epsilon: f32,
}

/// `above` is always the gradient of an operation's output. A weight's gradient overwrites the place `into`.
pub trait Operations {
    /// A matrix with a row for each token, word or span.
    type Rows;
    /// What attention needs to know of a batch.
    type Sequences;
    /// What attention keeps for its backward pass.
    type Attention;

    fn import(&self, matrix: &Tensor) -> Result<Self::Rows>;
    fn export(&self, x: &Self::Rows) -> Result<Tensor>;

    fn look_up(&self, table: &Tensor, indices: &[u32]) -> Result<Self::Rows>;
    fn pick(&self, x: &Self::Rows, indices: &[u32]) -> Result<Self::Rows>;
    /// The gradient of the `rows` rows that were picked from.
    fn pick_backward(&self, above: &Self::Rows, indices: &[u32], rows: usize) -> Result<Self::Rows>;

    fn add(&self, x: Self::Rows, other: &Self::Rows) -> Result<Self::Rows>;
    fn multiply(&self, x: Self::Rows, other: &Self::Rows) -> Result<Self::Rows>;
    fn dropout(&self, x: Self::Rows, mask: Option<Mask>) -> Result<Self::Rows>;

    fn tanh(&self, x: Self::Rows) -> Result<Self::Rows>;
    fn tanh_backward(&self, above: Self::Rows, output: &Self::Rows) -> Result<Self::Rows>;

    fn gelu(&self, x: &Self::Rows) -> Result<Self::Rows>;
    fn gelu_backward(&self, above: Self::Rows, x: &Self::Rows) -> Result<Self::Rows>;

    fn linear(&self, x: &Self::Rows, layer: Affine) -> Result<Self::Rows>;
    fn linear_backward(&self, above: &Self::Rows, weight: &Tensor) -> Result<Self::Rows>;
    fn linear_gradients(&self, above: &Self::Rows, x: &Self::Rows, into: Affine) -> Result<()>;

    /// The sum `dropout(update) + residual`, and its layer norm.
    fn add_norm(&self, update: Self::Rows, residual: &Self::Rows, step: AddNorm) -> Result<[Self::Rows; 2]>;
    /// The gradients of the update and of the residual.
    fn add_norm_backward(
        &self,
        above: Self::Rows,
        sum: Self::Rows,
        step: AddNorm,
        into: Affine,
    ) -> Result<[Self::Rows; 2]>;

    fn sequences(&self, tokens: &[Range<usize>], heads: Heads) -> Result<Self::Sequences>;
    fn attention(&self, qkv: Self::Rows, sequences: &Self::Sequences) -> Result<(Self::Rows, Self::Attention)>;
    fn attention_backward(
        &self,
        above: &Self::Rows,
        kept: Self::Attention,
        sequences: &Self::Sequences,
    ) -> Result<Self::Rows>;
}
