//! The operations composed of candle's, in `bf16` or `f32`, on any device. Nothing here waits for the device.

pub mod device;
pub mod padded;

use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::Range;

use candle_core::{DType, Device, Result, Tensor, bail};
use parking_lot::Mutex;

use self::padded::{Attended, Padded};
use super::{AddNorm, Affine, Operations};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::{self, Mask};

/// Picked rows whose gradients are summed by one product.
const PICKS_AT_A_TIME: usize = 8192;

pub struct Composed {
    pub(super) device: Device,
    pub(super) dtype: DType,
    /// For each share of dropout, the factors from the first draw on. A mask is a view, and costs no kernel.
    factors: Mutex<Vec<(f32, Tensor)>>,
    /// A batch of more tokens runs out of memory, and one of half as many midway through its backward pass.
    #[cfg(test)]
    pub memory_tokens: usize,
}

impl Composed {
    pub fn new(device: Device, dtype: DType) -> Self {
        Self {
            device,
            dtype,
            factors: Mutex::default(),
            #[cfg(test)]
            memory_tokens: usize::MAX,
        }
    }

    pub(super) fn factors(&self, mask: Mask, (rows, width): (usize, usize)) -> Result<Tensor> {
        let (mut tables, count) = (self.factors.lock(), rows * width);
        tables.retain(|(share, table)| *share != mask.share || table.elem_count() >= dropout::PLACES + count);
        let table = match tables.iter().find(|(share, _)| *share == mask.share) {
            Some((_, table)) => table.clone(),
            None => {
                let factors = Mask { first_draw: 0, ..mask }.factors(dropout::PLACES + 2 * count);
                let table = Tensor::new(factors, &self.device)?.to_dtype(self.dtype)?;
                tables.push((mask.share, table.clone()));
                table
            }
        };
        table.narrow(0, mask.first_draw, count)?.reshape((rows, width))
    }
}

/// A thread can free GPU memory only once it has used the device, so an owner drops this before its tensors.
impl Drop for Composed {
    fn drop(&mut self) {
        if let Err(error) = self.device.synchronize() {
            tracing::warn!("the GPU's memory may not be freed: {error}");
        }
    }
}

/// The CPU has no product of `bf16`, and rounds a sum after each term. Widened, it sums as a GPU does.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    if x.device().is_cpu() { x.to_dtype(DType::F32) } else { Ok(x.clone()) }
}

pub(super) fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    for operand in [left, right] {
        // The CPU would take any strides, and so hide from the tests what fails on a GPU.
        if !operand.is_contiguous() && !operand.t()?.is_contiguous() {
            bail!("a GPU cannot multiply a matrix with the layout {:?}", operand.layout());
        }
    }
    widened(left)?.matmul(&widened(right)?)?.to_dtype(left.dtype())
}

/// By a product, since candle's sum down a column reads one value from each cache line.
fn store_column_sums(x: &Tensor, into: &Tensor) -> Result<()> {
    let ones = Tensor::ones((1, x.dim(0)?), x.dtype(), x.device())?;
    into.slice_set(&product(&ones, x)?.squeeze(0)?.to_dtype(into.dtype())?, 0, 0)
}

impl Operations for Composed {
    type Rows = Tensor;
    type Sequences = Padded;
    type Attention = Attended;

    fn import(&self, matrix: &Tensor) -> Result<Tensor> {
        matrix.detach().to_dtype(self.dtype)?.contiguous()
    }

    fn export(&self, x: &Tensor) -> Result<Tensor> {
        x.to_dtype(DType::F32)
    }

    fn look_up(&self, table: &Tensor, indices: &[u32]) -> Result<Tensor> {
        table.index_select(&Tensor::new(indices, &self.device)?, 0)
    }

    fn pick(&self, x: &Tensor, indices: &[u32]) -> Result<Tensor> {
        self.look_up(x, indices)
    }

    /// By a product with ones and zeros, since candle's `index_add` takes the rows one by one and sums in `bf16`.
    fn pick_backward(&self, above: &Tensor, indices: &[u32], rows: usize) -> Result<Tensor> {
        let numbers = Tensor::arange(0, rows as u32, &self.device)?.unsqueeze(1)?;
        let mut sums = Tensor::zeros((rows, above.dim(1)?), self.dtype, &self.device)?;
        for (index, indices) in indices.chunks(PICKS_AT_A_TIME).enumerate() {
            let picks = numbers.broadcast_eq(&Tensor::new(indices, &self.device)?)?.to_dtype(self.dtype)?;
            sums = (sums + product(&picks, &above.narrow(0, index * PICKS_AT_A_TIME, indices.len())?)?)?;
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
        self.factors(mask, x.dims2()?)? * x
    }

    fn tanh(&self, x: Tensor) -> Result<Tensor> {
        x.tanh()
    }

    fn tanh_backward(&self, above: Tensor, output: &Tensor) -> Result<Tensor> {
        above * output.sqr()?.affine(-1.0, 1.0)?
    }

    fn gelu(&self, x: &Tensor) -> Result<Tensor> {
        x.gelu_erf()
    }

    fn gelu_backward(&self, above: Tensor, x: &Tensor) -> Result<Tensor> {
        let below = (x * FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?;
        let density = x.sqr()?.affine(-0.5, -0.5 * TAU.ln())?.exp()?;
        above * (below + (x * density)?)?
    }

    fn linear(&self, x: &Tensor, layer: Affine) -> Result<Tensor> {
        product(x, &layer.weight.t()?)?.broadcast_add(layer.bias)
    }

    fn linear_backward(&self, above: &Tensor, weight: &Tensor) -> Result<Tensor> {
        product(above, weight)
    }

    fn linear_gradients(&self, above: &Tensor, x: &Tensor, into: Affine) -> Result<()> {
        store_column_sums(above, into.bias)?;
        into.weight.slice_set(&product(&above.t()?, x)?, 0, 0)
    }

    fn add_norm(&self, update: Tensor, residual: &Tensor, step: AddNorm) -> Result<[Tensor; 2]> {
        let sum = (self.dropout(update, step.mask)? + residual)?;
        let out = candle_nn::ops::layer_norm(&sum, step.norm.weight, step.norm.bias, step.epsilon)?;
        Ok([sum, out])
    }

    /// In `f32`, because its terms nearly cancel.
    fn add_norm_backward(&self, above: Tensor, sum: Tensor, step: AddNorm, into: Affine) -> Result<[Tensor; 2]> {
        store_column_sums(&above, into.bias)?;
        let (above, sum) = (self.export(&above)?, self.export(&sum)?);
        let centred = sum.broadcast_sub(&sum.mean_keepdim(1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(1)? + f64::from(step.epsilon))?.sqrt()?;
        let unit = centred.broadcast_div(&deviation)?;
        store_column_sums(&(&above * &unit)?, into.weight)?;

        let of_unit = above.broadcast_mul(&self.export(step.norm.weight)?)?;
        let tilt = unit.broadcast_mul(&(&of_unit * &unit)?.mean_keepdim(1)?)?;
        let of_sum = (of_unit.broadcast_sub(&of_unit.mean_keepdim(1)?)? - tilt)?.broadcast_div(&deviation)?;
        let of_sum = of_sum.to_dtype(self.dtype)?;
        Ok([self.dropout(of_sum.clone(), step.mask)?, of_sum])
    }

    fn sequences(&self, tokens: &[Range<usize>], heads: Heads) -> Result<Padded> {
        #[cfg(test)]
        if tokens.last().is_some_and(|last| last.end > self.memory_tokens) {
            return Err(crate::model::testing::out_of_memory());
        }
        Padded::new(tokens, heads, self.dtype, &self.device)
    }

    fn attention(&self, qkv: Tensor, sequences: &Padded) -> Result<(Tensor, Attended)> {
        sequences.attend(&qkv)
    }

    fn attention_backward(&self, above: &Tensor, kept: Attended, sequences: &Padded) -> Result<Tensor> {
        #[cfg(test)]
        if 2 * above.dim(0)? > self.memory_tokens {
            return Err(crate::model::testing::out_of_memory());
        }
        sequences.backward(above, kept)
    }
}
