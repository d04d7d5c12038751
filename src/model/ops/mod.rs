//! The operations that the network is made of, each with a gradient.

mod fused;
mod plain;

use std::ops::Range;

use candle_core::{Result, Tensor};

use crate::kernels::Products;
use crate::kernels::attention::Heads;

#[derive(Clone, Copy, Debug)]
pub enum Ops {
    /// Our kernels, on the CPU.
    Fused(Products),
    /// candle's own operations, on any device. The kernels are tested against these.
    Plain,
}

impl Ops {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fused(products) => products.name(),
            Self::Plain => "candle f32",
        }
    }

    pub(super) fn linear(self, x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        match self {
            Self::Fused(products) => x.contiguous()?.apply_op3(weight, bias, fused::Linear(products)),
            Self::Plain => x.matmul(&weight.t()?)?.broadcast_add(bias),
        }
    }

    pub(super) fn gelu(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Fused(_) => x.apply_op1(fused::Gelu),
            Self::Plain => x.gelu_erf(),
        }
    }

    pub(super) fn norm(self, x: &Tensor, weight: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        match self {
            Self::Fused(_) => x.apply_op3(weight, bias, fused::LayerNorm { epsilon }),
            Self::Plain => plain::norm(x, weight, bias, epsilon),
        }
    }

    pub(super) fn attention(self, qkv: &Tensor, sequences: &[Range<usize>], heads: Heads) -> Result<Tensor> {
        match self {
            Self::Fused(_) => qkv.apply_op1(fused::Attention { sequences: sequences.to_vec(), heads }),
            Self::Plain => plain::attention(qkv, sequences, heads),
        }
    }
}
