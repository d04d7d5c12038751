//! Each operation as one or a few of candle's. They take any size, and run on the CPU too.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use parking_lot::Mutex;

use super::operations::get_or_make;
use super::padded::Padded;
use super::{AdamState, Affine, Attended, Lookup, Norm, Operations, Sequences};
use crate::kernels::adam::{MOMENTUM, SQUARE_MOMENTUM, Step};
use crate::kernels::dropout::{MAX_OFFSET, Mask};

/// Gathered rows whose gradients are summed by one product.
const ROWS_PER_PRODUCT: usize = 8192;
/// A GPU gives each sum to one block of threads, so a long one is first taken in rows of this many values.
const VALUES_PER_SUM: usize = 4096;

pub struct Plain {
    device: Device,
    dtype: DType,
    /// For each dropout rate, the factors from offset 0 on. A mask is a view, and costs no kernel.
    dropout_tables: Mutex<Vec<(f32, Tensor)>>,
}

/// The CPU has no product of `bf16`, and rounds a sum after each term. Widened, it sums as a GPU does.
pub fn widened(x: &Tensor) -> candle_core::Result<Tensor> {
    if x.device().is_cpu() { x.to_dtype(DType::F32) } else { Ok(x.clone()) }
}

pub fn product(left: &Tensor, right: &Tensor) -> candle_core::Result<Tensor> {
    for operand in [left, right] {
        // The CPU would take any strides, and so hide from the tests what fails on a GPU.
        if !operand.is_contiguous() && !operand.t()?.is_contiguous() {
            candle_core::bail!("a GPU cannot multiply a matrix with the layout {:?}", operand.layout());
        }
    }
    widened(left)?.matmul(&widened(right)?)?.to_dtype(left.dtype())
}

/// By a product, since candle's sum down a column reads one value from each cache line.
fn store_column_sums(x: &Tensor, into: &Tensor) -> Result<()> {
    let ones = Tensor::ones((1, x.dim(0)?), x.dtype(), x.device())?;
    Ok(into.slice_set(&product(&ones, x)?.squeeze(0)?.to_dtype(into.dtype())?, 0, 0)?)
}

fn look_up(Lookup { table, rows }: Lookup) -> Result<Tensor> {
    Ok(table.index_select(&Tensor::new(rows, table.device())?, 0)?)
}

fn multiplied(x: Tensor, factors: Option<Lookup>) -> Result<Tensor> {
    let Some(factors) = factors else { return Ok(x) };
    Ok((x * look_up(factors)?)?)
}

fn normalised(x: &Tensor, norm: Norm) -> Result<Tensor> {
    Ok(candle_nn::ops::layer_norm(x, norm.layer.weight, norm.layer.bias, norm.epsilon)?)
}

impl Plain {
    pub fn new(device: Device, dtype: DType) -> Self {
        Self { device, dtype, dropout_tables: Mutex::default() }
    }

    fn mask_factors(&self, mask: Mask, (rows, width): (usize, usize)) -> Result<Tensor> {
        let count = rows * width;
        let mut tables = self.dropout_tables.lock();
        tables.retain(|(rate, table)| *rate != mask.rate || table.elem_count() >= MAX_OFFSET + count);
        let table = match tables.iter().find(|(rate, _)| *rate == mask.rate) {
            Some((_, table)) => table.clone(),
            None => {
                let factors = Mask { offset: 0, ..mask }.factors(MAX_OFFSET + 2 * count);
                let table = Tensor::new(factors, &self.device)?.to_dtype(self.dtype)?;
                tables.push((mask.rate, table.clone()));
                table
            }
        };
        Ok(table.narrow(0, mask.offset, count)?.reshape((rows, width))?)
    }

    fn dropout(&self, x: &Tensor, mask: Option<Mask>) -> Result<Tensor> {
        let Some(mask) = mask else { return Ok(x.clone()) };
        Ok((self.mask_factors(mask, x.dims2()?)? * x)?)
    }

    fn padded<'a>(&self, sequences: &'a Sequences) -> Result<&'a Padded> {
        let make = || Padded::new(&sequences.tokens, sequences.heads, self.dtype, &self.device);
        Ok(get_or_make(&sequences.padded, make)?)
    }
}

impl Operations for Plain {
    fn linear(&self, x: &Tensor, layer: Affine) -> Result<Tensor> {
        Ok(product(x, &layer.weight.t()?)?.broadcast_add(layer.bias)?)
    }

    fn linear_gelu(&self, x: &Tensor, layer: Affine) -> Result<Tensor> {
        self.gelu(&self.linear(x, layer)?)
    }

    fn input_gradient(&self, grad: &Tensor, weight: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        let own = product(grad, weight)?;
        let Some(plus) = plus else { return Ok(own) };
        Ok((own + plus)?)
    }

    fn weight_gradient(&self, grad: &Tensor, x: &Tensor, into: &Tensor) -> Result<()> {
        Ok(into.slice_set(&product(&grad.t()?, x)?, 0, 0)?)
    }

    fn bias_gradient(&self, grad: &Tensor, into: &Tensor) -> Result<()> {
        store_column_sums(grad, into)
    }

    fn gelu(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.gelu_erf()?)
    }

    fn gelu_backward(&self, grad: &Tensor, x: &Tensor) -> Result<Tensor> {
        let cdf = (x * FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?;
        let density = x.sqr()?.affine(-0.5, -0.5 * TAU.ln())?.exp()?;
        Ok((grad * (cdf + (x * density)?)?)?)
    }

    fn tanh_backward(&self, grad: &Tensor, output: &Tensor) -> Result<Tensor> {
        Ok((grad * output.sqr()?.affine(-1.0, 1.0)?)?)
    }

    fn dropout_factors(&self, mask: Mask, size: (usize, usize)) -> Result<Tensor> {
        Ok(self.mask_factors(mask, size)?.to_dtype(DType::F32)?)
    }

    fn embed(&self, tokens: Lookup, positions: Lookup, norm: Norm) -> Result<Tensor> {
        self.dropout(&normalised(&(look_up(tokens)? + look_up(positions)?)?, norm)?, norm.mask)
    }

    fn add_norm(
        &self,
        update: &Tensor,
        residual: &Tensor,
        norm: Norm,
        keeps: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let sum = (self.dropout(update, norm.mask)? + residual)?;
        Ok((normalised(&sum, norm)?, keeps.then_some(sum)))
    }

    /// In `f32`, because its terms nearly cancel.
    fn add_norm_backward(&self, grad: &Tensor, sum: &Tensor, norm: Norm, into: Affine) -> Result<[Tensor; 2]> {
        store_column_sums(grad, into.bias)?;
        let grad = grad.to_dtype(DType::F32)?;
        let sum = sum.to_dtype(DType::F32)?;
        let centred = sum.broadcast_sub(&sum.mean_keepdim(1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(1)? + f64::from(norm.epsilon))?.sqrt()?;
        let normalised = centred.broadcast_div(&deviation)?;
        store_column_sums(&(&grad * &normalised)?, into.weight)?;

        let grad_normalised = grad.broadcast_mul(&norm.layer.weight.to_dtype(DType::F32)?)?;
        let projection = normalised.broadcast_mul(&(&grad_normalised * &normalised)?.mean_keepdim(1)?)?;
        let grad_sum = (grad_normalised.broadcast_sub(&grad_normalised.mean_keepdim(1)?)? - projection)?
            .broadcast_div(&deviation)?;
        let grad_sum = grad_sum.to_dtype(self.dtype)?;
        Ok([self.dropout(&grad_sum, norm.mask)?, grad_sum])
    }

    fn attend(&self, qkv: &Tensor, sequences: &Sequences) -> Result<Attended> {
        Ok(Attended { output: self.padded(sequences)?.attend(qkv)?, qkv: qkv.clone(), log_sums: None })
    }

    fn attend_backward(&self, grad: &Tensor, attended: &Attended, sequences: &Sequences) -> Result<Tensor> {
        Ok(self.padded(sequences)?.backward(grad, &attended.qkv)?)
    }

    fn gather(&self, from: Lookup, factors: Option<Lookup>) -> Result<Tensor> {
        multiplied(look_up(from)?, factors)
    }

    /// By a product with ones and zeros, since candle's `index_add` takes the rows one by one and sums in `bf16`.
    fn scatter_add(&self, grad: &Tensor, rows: &[u32], factors: Option<Lookup>, count: usize) -> Result<Tensor> {
        let grad = multiplied(grad.clone(), factors)?;
        let numbers = Tensor::arange(0, count as u32, &self.device)?.unsqueeze(1)?;
        let mut sums = Tensor::zeros((count, grad.dim(1)?), self.dtype, &self.device)?;
        for (index, rows) in rows.chunks(ROWS_PER_PRODUCT).enumerate() {
            let one_hot = numbers.broadcast_eq(&Tensor::new(rows, &self.device)?)?.to_dtype(self.dtype)?;
            sums = (sums + product(&one_hot, &grad.narrow(0, index * ROWS_PER_PRODUCT, rows.len())?)?)?;
        }
        Ok(sums)
    }

    fn span_states(&self, products: &Tensor, terms: [Lookup; 3]) -> Result<Tensor> {
        let mut sum = products.clone();
        for term in terms {
            sum = (sum + look_up(term)?)?;
        }
        Ok(sum.tanh()?)
    }

    fn classify(&self, states: &Tensor, layer: Affine, chosen: usize) -> Result<[Tensor; 2]> {
        let [states, weight, bias] = [states, layer.weight, layer.bias].map(|x| x.to_dtype(DType::F32));
        let logits = states?.matmul(&weight?.t()?)?.broadcast_add(&bias?)?;
        let probabilities = candle_nn::ops::softmax_last_dim(&logits)?.narrow(1, chosen, 1)?.flatten_all()?;
        Ok([logits, probabilities])
    }

    fn sum_of_squares(&self, x: &Tensor) -> Result<Tensor> {
        let padding = x.elem_count().next_multiple_of(VALUES_PER_SUM) - x.elem_count();
        let squares = x.to_dtype(DType::F32)?.sqr()?.pad_with_zeros(0, 0, padding)?;
        Ok(squares.reshape(((), VALUES_PER_SUM))?.sum(1)?.sum_all()?)
    }

    fn adam_step(&self, gradient: &Tensor, old: &AdamState, step: Step) -> Result<AdamState> {
        let mix = |old: &Tensor, kept: f32, new: &Tensor, share: f32| (old * f64::from(kept))? + new * f64::from(share);
        let gradient = gradient.to_dtype(DType::F32)?;
        let mean = mix(&old.mean, MOMENTUM, &gradient, (1.0 - MOMENTUM) * step.clip)?;
        let square = mix(&old.square, SQUARE_MOMENTUM, &gradient.sqr()?, (1.0 - SQUARE_MOMENTUM) * step.clip.powi(2))?;
        drop(gradient);
        let direction = (&mean / (square.sqrt()? + f64::from(step.epsilon))?)?;
        let weights = mix(&old.weights, step.retained, &direction, -step.rate)?;
        drop(direction);
        let average = (&old.average + ((&weights - &old.average)? * f64::from(step.blend))?)?;
        Ok(AdamState { weights, mean, square, average })
    }
}
