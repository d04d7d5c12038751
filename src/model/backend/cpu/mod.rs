//! The operations by our kernels, on all cores. Sums are taken in a fixed order, so that a seed reproduces a run.

mod buffers;

use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

pub use self::buffers::Buffer;
use self::buffers::Pool;
use super::{AddNorm, Affine, Operations};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::kernels::steps::{self, Norm};
use crate::kernels::{Matrix, Products};
use crate::model::{read_values, write_values};
use crate::runtime::cores;

/// Rows that one thread takes at a time.
const BAND: usize = 32;

pub struct Fused {
    pub(super) products: Products,
    pub(super) pool: Pool,
}

impl Fused {
    pub(super) fn new(products: Products) -> Self {
        Self { products, pool: Pool::default() }
    }

    /// It holds whatever its last user left.
    pub fn matrix(&self, rows: usize, width: usize) -> Buffer {
        self.pool.take(rows, width)
    }

    fn rows_at(&self, values: &[f32], width: usize, indices: &[u32]) -> Buffer {
        let mut out = self.pool.take(indices.len(), width);
        let rows = out.par_chunks_mut(width).zip(indices).with_min_len(BAND);
        rows.for_each(|(out, &index)| out.copy_from_slice(&values[index as usize * width..][..width]));
        out
    }

    /// Rows of `width` for all tokens, each sequence's filled by `fill`.
    fn by_sequence(
        &self,
        all: &[Range<usize>],
        width: usize,
        fill: impl Fn(&Range<usize>, &mut [f32]) + Sync,
    ) -> Buffer {
        let mut out = self.pool.take(all.last().map_or(0, |last| last.end), width);
        let mut rest = &mut out[..];
        let parts: Vec<_> = all.iter().filter_map(|tokens| rest.split_off_mut(..tokens.len() * width)).collect();
        parts.into_par_iter().zip(all).with_max_len(1).for_each(|(part, tokens)| {
            cores::give_way();
            fill(tokens, part);
        });
        out
    }
}

/// Changes `x` band by band, given the same band of `other`.
fn change(mut x: Buffer, other: &Buffer, step: impl Fn(&mut [f32], &[f32]) + Sync) -> Result<Buffer> {
    let band = BAND * x.width;
    x.par_chunks_mut(band).zip(other.par_chunks(band)).for_each(|(x, other)| step(x, other));
    Ok(x)
}

fn store_total<'a>(into: &Tensor, parts: impl Iterator<Item = &'a Vec<f32>>) -> Result<()> {
    write_values(into, |total| {
        total.fill(0.0);
        parts.for_each(|part| steps::add(total, part));
        Ok(())
    })
}

fn read_layer<T>(layer: Affine, read: impl FnOnce(&[f32], &[f32]) -> T) -> Result<T> {
    let bias = layer.bias.to_vec1()?;
    read_values(layer.weight, |weight| Ok(read(weight, &bias)))
}

impl Operations for Fused {
    type Rows = Buffer;
    type Sequences = (Vec<Range<usize>>, Heads);
    /// The queries, keys and values.
    type Attention = Buffer;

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

    fn pick(&self, x: &Buffer, indices: &[u32]) -> Result<Buffer> {
        Ok(self.rows_at(x, x.width, indices))
    }

    fn pick_backward(&self, above: &Buffer, indices: &[u32], rows: usize) -> Result<Buffer> {
        let (width, mut out) = (above.width, self.pool.take(rows, above.width));
        out.par_chunks_mut(BAND * width).enumerate().for_each(|(band, out)| {
            out.fill(0.0);
            let picks = above.chunks_exact(width).zip(indices);
            for (above, &index) in picks.filter(|&(_, &index)| index as usize / BAND == band) {
                steps::add(&mut out[index as usize % BAND * width..], above);
            }
        });
        Ok(out)
    }

    fn add(&self, x: Buffer, other: &Buffer) -> Result<Buffer> {
        change(x, other, steps::add)
    }

    fn multiply(&self, x: Buffer, other: &Buffer) -> Result<Buffer> {
        change(x, other, |x, other| x.iter_mut().zip(other).for_each(|(x, other)| *x *= other))
    }

    fn dropout(&self, mut x: Buffer, mask: Option<Mask>) -> Result<Buffer> {
        if let Some(mask) = mask {
            let band = BAND * x.width;
            x.par_chunks_mut(band).enumerate().for_each(|(index, x)| mask.apply(index * band, x));
        }
        Ok(x)
    }

    fn tanh(&self, mut x: Buffer) -> Result<Buffer> {
        let zeros = vec![0.0; BAND * x.width];
        x.par_chunks_mut(zeros.len()).for_each(|x| steps::add_and_tanh(x, &zeros, &zeros, &zeros));
        Ok(x)
    }

    fn tanh_backward(&self, above: Buffer, output: &Buffer) -> Result<Buffer> {
        change(above, output, |above, output| above.iter_mut().zip(output).for_each(|(x, y)| *x *= 1.0 - y * y))
    }

    fn gelu(&self, x: &Buffer) -> Result<Buffer> {
        change(self.pool.take(x.rows, x.width), x, |out, x| steps::gelu(x, out))
    }

    fn gelu_backward(&self, above: Buffer, x: &Buffer) -> Result<Buffer> {
        change(above, x, |above, x| steps::gelu_backward(x, above))
    }

    fn linear(&self, x: &Buffer, layer: Affine) -> Result<Buffer> {
        read_layer(layer, |weight, bias| {
            let mut out = self.pool.take(x.rows, bias.len());
            self.products.multiply(x.matrix(), Matrix::new(weight, x.width).transposed(), Some(bias), &mut out);
            out
        })
    }

    fn linear_backward(&self, above: &Buffer, weight: &Tensor) -> Result<Buffer> {
        let mut out = self.pool.take(above.rows, weight.dim(1)?);
        read_values(weight, |weight| {
            self.products.multiply(above.matrix(), Matrix::new(weight, out.width), None, &mut out);
            Ok(out)
        })
    }

    fn linear_gradients(&self, above: &Buffer, x: &Buffer, into: Affine) -> Result<()> {
        let bands = above.par_chunks(BAND * above.width);
        store_total(into.bias, bands.map(|rows| steps::column_sums(rows, above.width)).collect::<Vec<_>>().iter())?;
        write_values(into.weight, |gradient| {
            self.products.multiply(above.matrix().transposed(), x.matrix(), None, gradient);
            Ok(())
        })
    }

    fn add_norm(&self, mut update: Buffer, residual: &Buffer, step: AddNorm) -> Result<[Buffer; 2]> {
        let (width, mut out) = (update.width, self.pool.take(update.rows, update.width));
        read_layer(step.norm, |weight, bias| {
            let rows = (update.par_chunks_mut(width), residual.par_chunks(width), out.par_chunks_mut(width));
            rows.into_par_iter().enumerate().with_min_len(BAND).for_each(|(row, (update, residual, out))| {
                if let Some(mask) = step.mask {
                    mask.apply(row * width, update);
                }
                steps::add(update, residual);
                out.copy_from_slice(update);
                steps::normalise(out, Norm { weight, bias, epsilon: step.epsilon });
            });
        })?;
        Ok([update, out])
    }

    fn add_norm_backward(
        &self,
        mut above: Buffer,
        mut sum: Buffer,
        step: AddNorm,
        into: Affine,
    ) -> Result<[Buffer; 2]> {
        let (width, band) = (sum.width, BAND * sum.width);
        let parts: Vec<[Vec<f32>; 2]> = read_layer(step.norm, |weight, bias| {
            let norm = Norm { weight, bias, epsilon: step.epsilon };
            let backward = |(index, (above, sum)): (usize, (&mut [f32], &mut [f32]))| {
                let (mut of_weight, of_bias) = (vec![0.0; width], steps::column_sums(above, width));
                for (above, sum) in above.chunks_exact_mut(width).zip(sum.chunks_exact(width)) {
                    steps::norm_backward(sum, norm, above, &mut of_weight);
                }
                // The sum is no longer needed, so the update's gradient takes its place.
                sum.copy_from_slice(above);
                if let Some(mask) = step.mask {
                    mask.apply(index * band, sum);
                }
                [of_weight, of_bias]
            };
            above.par_chunks_mut(band).zip(sum.par_chunks_mut(band)).enumerate().map(backward).collect()
        })?;
        store_total(into.weight, parts.iter().map(|[of_weight, _]| of_weight))?;
        store_total(into.bias, parts.iter().map(|[_, of_bias]| of_bias))?;
        Ok([sum, above])
    }

    fn sequences(&self, tokens: &[Range<usize>], heads: Heads) -> Result<Self::Sequences> {
        Ok((tokens.to_vec(), heads))
    }

    fn attention(&self, qkv: Buffer, (all, heads): &Self::Sequences) -> Result<(Buffer, Buffer)> {
        let attend = |tokens: &_, out: &mut _| heads.forward(qkv.rows_in(tokens), out, &mut Default::default());
        Ok((self.by_sequence(all, heads.width, attend), qkv))
    }

    fn attention_backward(&self, above: &Buffer, qkv: Buffer, (all, heads): &Self::Sequences) -> Result<Buffer> {
        Ok(self
            .by_sequence(all, qkv.width, |tokens, out| heads.backward(qkv.rows_in(tokens), above.rows_in(tokens), out)))
    }
}
