//! The single operations, each as one or a few of candle's.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::Range;

use candle_core::{DType, Result, Tensor};

use super::attention::{Attended, Padded};
use super::{Gpu, product};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::model::backend::composed::{AddNorm, Affine, Primitives};

/// Gathered rows whose gradients are summed by one product.
const ROWS_PER_PRODUCT: usize = 8192;

/// By a product, since candle's sum down a column reads one value from each cache line.
fn store_column_sums(x: &Tensor, into: &Tensor) -> Result<()> {
    let ones = Tensor::ones((1, x.dim(0)?), x.dtype(), x.device())?;
    into.slice_set(&product(&ones, x)?.squeeze(0)?.to_dtype(into.dtype())?, 0, 0)
}

impl Primitives for Gpu {
    type Matrix = Tensor;
    type Sequences = Padded;
    type Attended = Attended;

    fn import(&self, matrix: &Tensor) -> Result<Tensor> {
        matrix.detach().to_dtype(self.dtype)?.contiguous()
    }

    fn export(&self, x: &Tensor) -> Result<Tensor> {
        x.to_dtype(DType::F32)
    }

    fn look_up(&self, table: &Tensor, indices: &[u32]) -> Result<Tensor> {
        table.index_select(&Tensor::new(indices, &self.device)?, 0)
    }

    fn gather(&self, x: &Tensor, indices: &[u32]) -> Result<Tensor> {
        self.look_up(x, indices)
    }

    /// By a product with ones and zeros, since candle's `index_add` takes the rows one by one and sums in `bf16`.
    fn scatter_add(&self, grad: &Tensor, indices: &[u32], rows: usize) -> Result<Tensor> {
        let numbers = Tensor::arange(0, rows as u32, &self.device)?.unsqueeze(1)?;
        let mut sums = Tensor::zeros((rows, grad.dim(1)?), self.dtype, &self.device)?;
        for (index, indices) in indices.chunks(ROWS_PER_PRODUCT).enumerate() {
            let one_hot = numbers.broadcast_eq(&Tensor::new(indices, &self.device)?)?.to_dtype(self.dtype)?;
            sums = (sums + product(&one_hot, &grad.narrow(0, index * ROWS_PER_PRODUCT, indices.len())?)?)?;
        }
        Ok(sums)
    }

    fn add(&self, x: Tensor, other: &Tensor) -> Result<Tensor> {
        x + other
    }

    fn multiply(&self, x: Tensor, other: &Tensor) -> Result<Tensor> {
        x * other
    }

    fn dropout(&self, x: Tensor, mask: Option<Mask>) -> Result<Tensor> {
        let Some(mask) = mask else { return Ok(x) };
        self.mask_factors(mask, x.dims2()?)? * x
    }

    fn tanh(&self, x: Tensor) -> Result<Tensor> {
        x.tanh()
    }

    fn tanh_backward(&self, grad: Tensor, output: &Tensor) -> Result<Tensor> {
        grad * output.sqr()?.affine(-1.0, 1.0)?
    }

    fn gelu(&self, x: &Tensor) -> Result<Tensor> {
        x.gelu_erf()
    }

    fn gelu_backward(&self, grad: Tensor, x: &Tensor) -> Result<Tensor> {
        let cdf = (x * FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?;
        let density = x.sqr()?.affine(-0.5, -0.5 * TAU.ln())?.exp()?;
        grad * (cdf + (x * density)?)?
    }

    fn linear(&self, x: &Tensor, layer: Affine) -> Result<Tensor> {
        product(x, &layer.weight.t()?)?.broadcast_add(layer.bias)
    }

    fn linear_backward_input(&self, grad: &Tensor, weight: &Tensor) -> Result<Tensor> {
        product(grad, weight)
    }

    fn linear_backward_parameters(&self, grad: &Tensor, x: &Tensor, into: Affine) -> Result<()> {
        store_column_sums(grad, into.bias)?;
        into.weight.slice_set(&product(&grad.t()?, x)?, 0, 0)
    }

    fn add_norm(&self, update: Tensor, residual: &Tensor, step: AddNorm) -> Result<[Tensor; 2]> {
        let sum = (self.dropout(update, step.mask)? + residual)?;
        let out = candle_nn::ops::layer_norm(&sum, step.norm.weight, step.norm.bias, step.epsilon)?;
        Ok([sum, out])
    }

    /// In `f32`, because its terms nearly cancel.
    fn add_norm_backward(&self, grad: Tensor, sum: Tensor, step: AddNorm, into: Affine) -> Result<[Tensor; 2]> {
        store_column_sums(&grad, into.bias)?;
        let grad = self.export(&grad)?;
        let sum = self.export(&sum)?;
        let centred = sum.broadcast_sub(&sum.mean_keepdim(1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(1)? + f64::from(step.epsilon))?.sqrt()?;
        let normalised = centred.broadcast_div(&deviation)?;
        store_column_sums(&(&grad * &normalised)?, into.weight)?;

        let grad_normalised = grad.broadcast_mul(&self.export(step.norm.weight)?)?;
        let projection = normalised.broadcast_mul(&(&grad_normalised * &normalised)?.mean_keepdim(1)?)?;
        let grad_sum = (grad_normalised.broadcast_sub(&grad_normalised.mean_keepdim(1)?)? - projection)?
            .broadcast_div(&deviation)?;
        let grad_sum = grad_sum.to_dtype(self.dtype)?;
        Ok([self.dropout(grad_sum.clone(), step.mask)?, grad_sum])
    }

    fn sequences(&self, tokens: &[Range<usize>], heads: Heads) -> Result<Padded> {
        #[cfg(test)]
        if tokens.last().is_some_and(|last| last.end > self.memory_tokens) {
            return Err(crate::model::testing::out_of_memory());
        }
        Padded::new(tokens, heads, self.dtype, &self.device)
    }

    fn attend(&self, qkv: Tensor, sequences: &Padded) -> Result<(Tensor, Attended)> {
        sequences.attend(&qkv)
    }

    fn attend_backward(&self, grad: &Tensor, saved: Attended, sequences: &Padded) -> Result<Tensor> {
        #[cfg(test)]
        if 2 * grad.dim(0)? > self.memory_tokens {
            return Err(crate::model::testing::out_of_memory());
        }
        sequences.backward(grad, saved)
    }
}
