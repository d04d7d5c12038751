//! Our kernels as nodes of candle's graph.

use std::ops::Range;

use candle_core::{CpuStorage, CustomOp1, CustomOp3, Device, Layout, Result, Shape, Tensor};
use rayon::prelude::*;

use crate::kernels::attention::Heads;
use crate::kernels::steps::{self, Norm};
use crate::kernels::{Matrix, Products};
use crate::model::weights::{contiguous, read_values};

type Output = Result<(CpuStorage, Shape)>;
type Gradients = Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)>;

/// Values that one thread takes at a time.
const CHUNK: usize = 1 << 14;

fn shaped_as(tensor: &Tensor, values: Vec<f32>) -> Result<Option<Tensor>> {
    Tensor::from_vec(values, tensor.shape(), &Device::Cpu).map(Some)
}

fn read_both<T>(a: &Tensor, b: &Tensor, read: impl FnOnce(&[f32], &[f32]) -> T) -> Result<T> {
    read_values(a, |a| read_values(b, |b| Ok(read(a, b))))
}

fn bias_gradient(bias: &Tensor, from_above: &Tensor) -> Result<Option<Tensor>> {
    read_values(from_above, |rows| shaped_as(bias, steps::column_sums(rows, bias.elem_count())))
}

pub struct Linear(pub Products);

impl CustomOp3 for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn cpu_fwd(&self, x: &CpuStorage, xs: &Layout, w: &CpuStorage, ws: &Layout, b: &CpuStorage, bs: &Layout) -> Output {
        let ((rows, inputs), bias) = (xs.shape().dims2()?, contiguous(b, bs)?);
        let weight = Matrix::new(contiguous(w, ws)?, inputs).transposed();
        let out = self.0.multiply(Matrix::new(contiguous(x, xs)?, inputs), weight, Some(bias));
        Ok((CpuStorage::F32(out), (rows, bias.len()).into()))
    }

    fn bwd(&self, x: &Tensor, weight: &Tensor, bias: &Tensor, _: &Tensor, from_above: &Tensor) -> Gradients {
        let (outputs, inputs) = weight.dims2()?;
        let gradient = |wanted: &Tensor, other: &Tensor, orient: fn(Matrix) -> Matrix| {
            if !wanted.track_op() {
                return Ok(None);
            }
            let product = read_both(from_above, other, |from_above, other| {
                self.0.multiply(orient(Matrix::new(from_above, outputs)), Matrix::new(other, inputs), None)
            });
            shaped_as(wanted, product?)
        };
        Ok((gradient(x, weight, |m| m)?, gradient(weight, x, |m| m.transposed())?, bias_gradient(bias, from_above)?))
    }
}

pub struct LayerNorm {
    pub epsilon: f32,
}

impl CustomOp3 for LayerNorm {
    fn name(&self) -> &'static str {
        "layer_norm"
    }

    fn cpu_fwd(&self, x: &CpuStorage, xs: &Layout, w: &CpuStorage, ws: &Layout, b: &CpuStorage, bs: &Layout) -> Output {
        let norm = Norm { weight: contiguous(w, ws)?, bias: contiguous(b, bs)?, epsilon: self.epsilon };
        let (x, width) = (contiguous(x, xs)?, norm.weight.len());
        let mut out = vec![0.0; x.len()];
        out.par_chunks_mut(width).zip(x.par_chunks(width)).for_each(|(out, x)| steps::add_and_norm(out, x, norm));
        Ok((CpuStorage::F32(out), xs.shape().clone()))
    }

    fn bwd(&self, x: &Tensor, weight: &Tensor, bias: &Tensor, _: &Tensor, from_above: &Tensor) -> Gradients {
        let width = weight.elem_count();
        let (mut gradient, mut weight_gradient) = (from_above.flatten_all()?.to_vec1()?, vec![0.0; width]);
        read_both(x, weight, |x, weight| {
            let norm = Norm { weight, bias: &[], epsilon: self.epsilon };
            for (x, gradient) in x.chunks_exact(width).zip(gradient.chunks_exact_mut(width)) {
                steps::norm_backward(x, norm, gradient, &mut weight_gradient);
            }
        })?;
        Ok((shaped_as(x, gradient)?, shaped_as(weight, weight_gradient)?, bias_gradient(bias, from_above)?))
    }
}

pub struct Gelu;

impl CustomOp1 for Gelu {
    fn name(&self) -> &'static str {
        "gelu"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Output {
        let x = contiguous(x, layout)?;
        let mut out = vec![0.0; x.len()];
        out.par_chunks_mut(CHUNK).zip(x.par_chunks(CHUNK)).for_each(|(out, x)| steps::gelu(x, out));
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, from_above: &Tensor) -> Result<Option<Tensor>> {
        let mut gradient = vec![0.0; x.elem_count()];
        read_both(x, from_above, |x, from_above| {
            let chunks = (x.par_chunks(CHUNK), from_above.par_chunks(CHUNK), gradient.par_chunks_mut(CHUNK));
            chunks.into_par_iter().for_each(|(x, from_above, gradient)| {
                gradient.copy_from_slice(from_above);
                steps::gelu_backward(x, gradient);
            });
        })?;
        shaped_as(x, gradient)
    }
}

pub struct Attention {
    pub sequences: Vec<Range<usize>>,
    pub heads: Heads,
}

impl Attention {
    /// Rows of `width` for all tokens, each sequence's filled by `fill`, on all cores.
    fn by_sequence(&self, width: usize, fill: impl Fn(&Range<usize>, &mut [f32]) + Sync) -> Vec<f32> {
        let mut out = vec![0.0; self.sequences.last().map_or(0, |last| last.end) * width];
        let mut rest = &mut out[..];
        let parts: Vec<_> = self.sequences.iter().filter_map(|rows| rest.split_off_mut(..rows.len() * width)).collect();
        parts.into_par_iter().zip(&self.sequences).for_each(|(part, rows)| fill(rows, part));
        out
    }
}

fn rows<'a>(values: &'a [f32], rows: &Range<usize>, width: usize) -> &'a [f32] {
    &values[rows.start * width..rows.end * width]
}

impl CustomOp1 for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn cpu_fwd(&self, qkv: &CpuStorage, layout: &Layout) -> Output {
        let (qkv, width) = (contiguous(qkv, layout)?, self.heads.width);
        let out = self
            .by_sequence(width, |tokens, out| self.heads.forward(rows(qkv, tokens, 3 * width), out, &mut Vec::new()));
        Ok((CpuStorage::F32(out), (layout.dims()[0], width).into()))
    }

    fn bwd(&self, qkv: &Tensor, _: &Tensor, from_above: &Tensor) -> Result<Option<Tensor>> {
        let width = self.heads.width;
        let gradient = read_both(qkv, from_above, |qkv, from_above| {
            self.by_sequence(3 * width, |tokens, gradient| {
                self.heads.backward(rows(qkv, tokens, 3 * width), rows(from_above, tokens, width), gradient);
            })
        });
        shaped_as(qkv, gradient?)
    }
}
