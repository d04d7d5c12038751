//! Runs an operation on made-up inputs, in each way that the network uses it.

use anyhow::Result;
use candle_core::{DType, Device, Shape, Tensor};

use super::{AdamState, Affine, Lookup, Norm, Operation, Operations, Sequences};
use crate::kernels::adam::Step;
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;

const MASK: Mask = Mask { rate: 0.1, offset: 4056 };
const CLASSES: usize = 5;
/// Of a table that is looked up.
const TABLE_ROWS: usize = 23;
/// An input starts this many values into its buffer, as a weight does in the optimiser's.
const OFFSET: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Of the sequences. Every matrix has a row for each of their tokens.
    pub lengths: &'static [usize],
    pub width: usize,
    pub heads: usize,
}

/// Inputs are `rounded` to the precision that is checked, so that a version which `stored` more sees the same values.
pub struct Sample<'a> {
    pub sizes: Sizes,
    pub device: &'a Device,
    pub rounded: DType,
    pub stored: DType,
}

/// From 0 to 1.
fn uniform(seed: u32, index: usize) -> f32 {
    let mut bits = (index as u32).wrapping_add(seed << 24).wrapping_mul(0x2c1b_3c6d);
    bits = (bits ^ bits >> 15).wrapping_mul(0x297a_2d39);
    ((bits ^ bits >> 15) >> 8) as f32 / (1 << 24) as f32
}

impl Sample<'_> {
    fn rows(&self) -> usize {
        self.sizes.lengths.iter().sum()
    }

    fn random(&self, shape: impl Into<Shape>, spread: f32, seed: u32) -> Result<Tensor> {
        let shape = shape.into();
        let values = (0..OFFSET + shape.elem_count()).map(|index| spread * (2.0 * uniform(seed, index) - 0.9));
        let buffer = Tensor::from_iter(values, self.device)?.to_dtype(self.rounded)?.to_dtype(self.stored)?;
        Ok(buffer.narrow(0, OFFSET, shape.elem_count())?.reshape(shape)?)
    }

    fn matrix(&self, seed: u32) -> Result<Tensor> {
        self.random((self.rows(), self.sizes.width), 2.0, seed)
    }

    /// The first of a table's rows come up far more often than the others, and the last never.
    fn indices(&self, seed: u32) -> Vec<u32> {
        (0..self.rows()).map(|index| (uniform(seed, index).powi(3) * (TABLE_ROWS - 1) as f32) as u32).collect()
    }

    pub fn outputs(&self, operation: Operation, on: &dyn Operations) -> Result<Vec<Tensor>> {
        use Operation::*;
        let (rows, width) = (self.rows(), self.sizes.width);
        match operation {
            Linear | LinearGelu | InputGradient | WeightGradient | BiasGradient => self.of_product(operation, on),
            Embed | AddNorm | AddNormBackward => self.of_norm(operation, on),
            Gather | ScatterAdd | SpanStates => self.of_lookup(operation, on),
            Gelu => Ok(vec![on.gelu(&self.matrix(1)?)?]),
            GeluBackward => Ok(vec![on.gelu_backward(&self.matrix(1)?, &self.matrix(2)?)?]),
            TanhBackward => Ok(vec![on.tanh_backward(&self.matrix(1)?, &self.random((rows, width), 0.9, 2)?)?]),
            DropoutFactors => Ok(vec![on.dropout_factors(MASK, (rows, width))?]),
            Attention => self.of_attention(on),
            Classify => {
                let weight = self.random((CLASSES, width), (width as f32).sqrt().recip(), 2)?;
                let layer = Affine { weight: &weight, bias: &self.random(CLASSES, 1.0, 3)? };
                Ok(on.classify(&self.matrix(1)?, layer, 1)?.into())
            }
            SumOfSquares => Ok(vec![on.sum_of_squares(&self.random(rows * width, 1.0, 1)?)?]),
            AdamStep => self.of_adam(on),
        }
    }

    fn of_product(&self, operation: Operation, on: &dyn Operations) -> Result<Vec<Tensor>> {
        let inputs = self.sizes.width;
        let outputs = inputs.min(256) + 8;
        let weight = self.random((outputs, inputs), (inputs as f32).sqrt().recip(), 1)?;
        let bias = self.random(outputs, 1.0, 2)?;
        let (x, grad) = (self.matrix(3)?, self.random((self.rows(), outputs), 2.0, 4)?);
        let layer = Affine { weight: &weight, bias: &bias };
        Ok(match operation {
            Operation::Linear => vec![on.linear(&x, layer)?],
            Operation::LinearGelu => vec![on.linear_gelu(&x, layer)?],
            Operation::InputGradient => {
                vec![on.input_gradient(&grad, &weight, None)?, on.input_gradient(&grad, &weight, Some(&x))?, x]
            }
            // What these tensors held must be overwritten.
            Operation::WeightGradient => on.weight_gradient(&grad, &x, &weight).map(|()| vec![weight])?,
            _ => on.bias_gradient(&grad, &bias).map(|()| vec![bias])?,
        })
    }

    fn of_norm(&self, operation: Operation, on: &dyn Operations) -> Result<Vec<Tensor>> {
        let width = self.sizes.width;
        let (a, b) = (self.matrix(1)?, self.matrix(2)?);
        let layer = Affine { weight: &self.random(width, 1.0, 3)?, bias: &self.random(width, 1.0, 4)? };
        let mut outputs = Vec::new();
        for mask in [None, Some(MASK)] {
            // Large enough to show if it is left out.
            let norm = Norm { layer, epsilon: 0.25, mask };
            match operation {
                Operation::Embed => {
                    let tokens = Lookup { table: &self.random((TABLE_ROWS, width), 1.0, 5)?, rows: &self.indices(6) };
                    let positions = Lookup { table: &a, rows: &Vec::from_iter((0..self.rows() as u32).rev()) };
                    outputs.push(on.embed(tokens, positions, norm)?);
                }
                Operation::AddNorm => {
                    let (output, sum) = on.add_norm(&a, &b, norm, mask.is_some())?;
                    outputs.push(output);
                    outputs.extend(sum);
                }
                _ => {
                    let (weight, bias) = (self.random(width, 9.0, 5)?, self.random(width, 9.0, 6)?);
                    outputs.extend(on.add_norm_backward(&a, &b, norm, Affine { weight: &weight, bias: &bias })?);
                    outputs.extend([weight, bias]);
                }
            }
        }
        Ok(outputs)
    }

    fn of_lookup(&self, operation: Operation, on: &dyn Operations) -> Result<Vec<Tensor>> {
        let table = |seed| self.random((TABLE_ROWS, self.sizes.width), 0.5, seed);
        let a = Lookup { table: &table(1)?, rows: &self.indices(2) };
        let b = Lookup { table: &table(3)?, rows: &self.indices(4) };
        let c = Lookup { table: &table(5)?, rows: &self.indices(6) };
        let x = self.matrix(7)?;
        Ok(match operation {
            Operation::Gather => vec![on.gather(a, None)?, on.gather(a, Some(b))?],
            Operation::SpanStates => vec![on.span_states(&x, [a, b, c])?],
            _ => vec![on.scatter_add(&x, a.rows, None, TABLE_ROWS)?, on.scatter_add(&x, a.rows, Some(b), TABLE_ROWS)?],
        })
    }

    fn of_attention(&self, on: &dyn Operations) -> Result<Vec<Tensor>> {
        let Sizes { lengths, width, heads } = self.sizes;
        let mut tokens = Vec::new();
        let mut end = 0;
        for length in lengths {
            tokens.push(end..end + length);
            end += length;
        }
        let sequences = Sequences::new(&tokens, Heads { count: heads, width });
        let attended = on.attend(&self.random((end, 3 * width), 2.0, 1)?, &sequences)?;
        let grad_qkv = on.attend_backward(&self.matrix(2)?, &attended, &sequences)?;
        // Apart, so that each is measured against its own size.
        let mut outputs = grad_qkv.chunk(3, 1)?;
        outputs.push(attended.output);
        Ok(outputs)
    }

    fn of_adam(&self, on: &dyn Operations) -> Result<Vec<Tensor>> {
        let count = self.rows() * self.sizes.width;
        let buffer = |spread, seed| anyhow::Ok(self.random(count, spread, seed)?.to_dtype(DType::F32)?);
        let square = buffer(0.1, 3)?.sqr()?;
        let state = AdamState { weights: buffer(1.0, 1)?, mean: buffer(0.2, 2)?, square, average: buffer(1.0, 4)? };
        // Each factor is far enough from the others, and from 0 and 1, to show.
        let step = Step { clip: 0.7, rate: 0.2, epsilon: 0.05, retained: 0.8, blend: 0.3 };
        let AdamState { weights, mean, square, average } = on.adam_step(&self.random(count, 4.0, 5)?, &state, step)?;
        Ok(vec![weights, mean, square, average])
    }
}
