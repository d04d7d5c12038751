//! The single operations, each shared among the cores by rows.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::Cpu;
use super::buffers::Buffer;
use crate::kernels::Matrix;
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::kernels::rowwise::{self, Norm};
use crate::model::backend::composed::{AddNorm, Affine, Primitives};
use crate::model::{read_values, write_values};
use crate::runtime::cores;

const ROWS_PER_TASK: usize = 32;

pub struct Sequences {
    tokens: Vec<Range<usize>>,
    heads: Heads,
}

impl Cpu {
    fn rows_at(&self, values: &[f32], width: usize, indices: &[u32]) -> Buffer {
        let mut out = self.pool.take(indices.len(), width);
        let rows = out.par_chunks_mut(width).zip(indices).with_min_len(ROWS_PER_TASK);
        rows.for_each(|(out, &index)| out.copy_from_slice(&values[index as usize * width..][..width]));
        out
    }

    /// Rows of `width` for all tokens, each sequence's filled by `fill`.
    fn map_sequences(
        &self,
        sequences: &[Range<usize>],
        width: usize,
        fill: impl Fn(&Range<usize>, &mut [f32]) + Sync,
    ) -> Buffer {
        let tokens = sequences.last().map_or(0, |last| last.end);
        let mut out = self.pool.take(tokens, width);
        out.split_sequences(sequences).into_par_iter().zip(sequences).with_max_len(1).for_each(|(rows, tokens)| {
            cores::give_way();
            fill(tokens, rows);
        });
        out
    }
}

/// Changes `x` some rows at a time, given the same rows of `other`.
fn zip_rows(mut x: Buffer, other: &Buffer, change: impl Fn(&mut [f32], &[f32]) + Sync) -> Result<Buffer> {
    let chunk = ROWS_PER_TASK * x.width;
    x.par_chunks_mut(chunk).zip(other.par_chunks(chunk)).for_each(|(x, other)| change(x, other));
    Ok(x)
}

/// Overwrites `into` with the sum of `parts`, added in their order.
fn store_sum(into: &Tensor, parts: &[Vec<f32>]) -> Result<()> {
    write_values(into, |sum| {
        sum.fill(0.0);
        for part in parts {
            rowwise::add(sum, part);
        }
        Ok(())
    })
}

fn read_layer<T>(layer: Affine, read: impl FnOnce(&[f32], &[f32]) -> T) -> Result<T> {
    let bias = layer.bias.to_vec1()?;
    read_values(layer.weight, |weight| Ok(read(weight, &bias)))
}

/// Turns `grad` into the gradient of the norm's `input`, and returns these rows' share in those of its weight and bias.
fn norm_backward(grad: &mut [f32], input: &[f32], norm: Norm) -> (Vec<f32>, Vec<f32>) {
    let width = norm.weight.len();
    let grad_bias = rowwise::column_sums(grad, width);
    let mut grad_weight = vec![0.0; width];
    for (grad, input) in grad.chunks_exact_mut(width).zip(input.chunks_exact(width)) {
        rowwise::norm_backward(input, norm, grad, &mut grad_weight);
    }
    (grad_weight, grad_bias)
}

impl Primitives for Cpu {
    type Matrix = Buffer;
    type Sequences = Sequences;
    /// The queries, keys and values.
    type Attended = Buffer;

    fn import(&self, matrix: &Tensor) -> Result<Buffer> {
        let mut out = self.pool.take(matrix.dim(0)?, matrix.dim(1)?);
        read_values(matrix, |values| {
            out.copy_from_slice(values);
            Ok(out)
        })
    }

    fn export(&self, x: &Buffer) -> Result<Tensor> {
        Tensor::from_slice(x, (x.rows, x.width), &Device::Cpu)
    }

    fn look_up(&self, table: &Tensor, indices: &[u32]) -> Result<Buffer> {
        read_values(table, |values| Ok(self.rows_at(values, table.dim(1)?, indices)))
    }

    fn gather(&self, x: &Buffer, indices: &[u32]) -> Result<Buffer> {
        Ok(self.rows_at(x, x.width, indices))
    }

    fn scatter_add(&self, grad: &Buffer, indices: &[u32], rows: usize) -> Result<Buffer> {
        let width = grad.width;
        let mut out = self.pool.take(rows, width);
        out.par_chunks_mut(ROWS_PER_TASK * width).enumerate().for_each(|(task, out)| {
            out.fill(0.0);
            for (grad, &index) in grad.chunks_exact(width).zip(indices) {
                if index as usize / ROWS_PER_TASK == task {
                    rowwise::add(&mut out[index as usize % ROWS_PER_TASK * width..], grad);
                }
            }
        });
        Ok(out)
    }

    fn add(&self, x: Buffer, other: &Buffer) -> Result<Buffer> {
        zip_rows(x, other, rowwise::add)
    }

    fn multiply(&self, x: Buffer, other: &Buffer) -> Result<Buffer> {
        zip_rows(x, other, |x, other| {
            for (x, other) in x.iter_mut().zip(other) {
                *x *= other;
            }
        })
    }

    fn dropout(&self, mut x: Buffer, mask: Option<Mask>) -> Result<Buffer> {
        if let Some(mask) = mask {
            let chunk = ROWS_PER_TASK * x.width;
            x.par_chunks_mut(chunk).enumerate().for_each(|(task, x)| mask.apply(task * chunk, x));
        }
        Ok(x)
    }

    fn tanh(&self, mut x: Buffer) -> Result<Buffer> {
        let zeros = vec![0.0; ROWS_PER_TASK * x.width];
        x.par_chunks_mut(zeros.len()).for_each(|x| rowwise::add_and_tanh(x, &zeros, &zeros, &zeros));
        Ok(x)
    }

    fn tanh_backward(&self, grad: Buffer, output: &Buffer) -> Result<Buffer> {
        zip_rows(grad, output, |grad, output| {
            for (grad, y) in grad.iter_mut().zip(output) {
                *grad *= 1.0 - y * y;
            }
        })
    }

    fn gelu(&self, x: &Buffer) -> Result<Buffer> {
        zip_rows(self.pool.take(x.rows, x.width), x, |out, x| rowwise::gelu(x, out))
    }

    fn gelu_backward(&self, grad: Buffer, x: &Buffer) -> Result<Buffer> {
        zip_rows(grad, x, |grad, x| rowwise::gelu_backward(x, grad))
    }

    fn linear(&self, x: &Buffer, layer: Affine) -> Result<Buffer> {
        read_layer(layer, |weight, bias| {
            let mut out = self.pool.take(x.rows, bias.len());
            self.products.multiply(x.matrix(), Matrix::new(weight, x.width).transposed(), Some(bias), &mut out);
            out
        })
    }

    fn linear_backward_input(&self, grad: &Buffer, weight: &Tensor) -> Result<Buffer> {
        let mut out = self.pool.take(grad.rows, weight.dim(1)?);
        read_values(weight, |weight| {
            self.products.multiply(grad.matrix(), Matrix::new(weight, out.width), None, &mut out);
            Ok(out)
        })
    }

    fn linear_backward_parameters(&self, grad: &Buffer, x: &Buffer, into: Affine) -> Result<()> {
        let tasks = grad.par_chunks(ROWS_PER_TASK * grad.width);
        let bias_parts: Vec<_> = tasks.map(|rows| rowwise::column_sums(rows, grad.width)).collect();
        store_sum(into.bias, &bias_parts)?;
        write_values(into.weight, |grad_weight| {
            self.products.multiply(grad.matrix().transposed(), x.matrix(), None, grad_weight);
            Ok(())
        })
    }

    fn add_norm(&self, mut update: Buffer, residual: &Buffer, step: AddNorm) -> Result<[Buffer; 2]> {
        let width = update.width;
        let mut out = self.pool.take(update.rows, width);
        read_layer(step.norm, |weight, bias| {
            let rows = (update.par_chunks_mut(width), residual.par_chunks(width), out.par_chunks_mut(width));
            rows.into_par_iter().enumerate().with_min_len(ROWS_PER_TASK).for_each(|(row, (update, residual, out))| {
                if let Some(mask) = step.mask {
                    mask.apply(row * width, update);
                }
                rowwise::add(update, residual);
                out.copy_from_slice(update);
                rowwise::normalise(out, Norm { weight, bias, epsilon: step.epsilon });
            });
        })?;
        Ok([update, out])
    }

    fn add_norm_backward(&self, mut grad: Buffer, mut sum: Buffer, step: AddNorm, into: Affine) -> Result<[Buffer; 2]> {
        let chunk = ROWS_PER_TASK * sum.width;
        let (weight_parts, bias_parts): (Vec<_>, Vec<_>) = read_layer(step.norm, |weight, bias| {
            let tasks = grad.par_chunks_mut(chunk).zip(sum.par_chunks_mut(chunk)).enumerate();
            let parts = tasks.map(|(task, (grad, sum))| {
                let parts = norm_backward(grad, sum, Norm { weight, bias, epsilon: step.epsilon });
                // The sum is no longer needed, so the update's gradient takes its place.
                sum.copy_from_slice(grad);
                if let Some(mask) = step.mask {
                    mask.apply(task * chunk, sum);
                }
                parts
            });
            parts.unzip()
        })?;
        store_sum(into.weight, &weight_parts)?;
        store_sum(into.bias, &bias_parts)?;
        Ok([sum, grad])
    }

    fn sequences(&self, tokens: &[Range<usize>], heads: Heads) -> Result<Sequences> {
        Ok(Sequences { tokens: tokens.to_vec(), heads })
    }

    fn attend(&self, qkv: Buffer, Sequences { tokens, heads }: &Sequences) -> Result<(Buffer, Buffer)> {
        let attended = self.map_sequences(tokens, heads.width, |tokens, out| heads.forward(qkv.rows_in(tokens), out));
        Ok((attended, qkv))
    }

    fn attend_backward(&self, grad: &Buffer, qkv: Buffer, Sequences { tokens, heads }: &Sequences) -> Result<Buffer> {
        Ok(self.map_sequences(tokens, qkv.width, |tokens, grad_qkv| {
            heads.backward(qkv.rows_in(tokens), grad.rows_in(tokens), grad_qkv);
        }))
    }
}
