//! Each operation as one cuBLASLt product, or one or two of the kernels in `source`.

mod arguments;

use std::sync::Arc;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};

use self::arguments::{check_rows, for_rows, for_values, or_null, size_for_norm, size_of};
use super::launch::Argument::{self, Float, Null, Number, Read, Write};
use super::launch::{Runner, Unsupported, VECTOR, WARPS, check_size, require};
use super::product::{Epilogue, Operand, Product};
use super::segments::Segments;
use super::{AdamState, Affine, Attended, Lookup, Norm, Operations, Sequences};
use crate::kernels::adam::{MOMENTUM, SQUARE_MOMENTUM, Step};
use crate::kernels::dropout::Mask;

/// A long sum is split among this many blocks, or slices of rows, whose results a second kernel adds up.
const MAX_PARTS: usize = 256;

pub struct Fused {
    runner: Arc<dyn Runner>,
    device: Device,
    dtype: DType,
}

impl Fused {
    pub fn new(runner: Arc<dyn Runner>, device: Device, dtype: DType) -> Self {
        Self { runner, device, dtype }
    }

    fn elementwise(&self, kernel: &'static str, inputs: &[&Tensor]) -> Result<Tensor> {
        let (rows, width) = size_of(inputs[0])?;
        let inputs = inputs.iter().map(|x| self.input(x, &[rows, width])).collect::<Result<Vec<_>>>()?;
        let out = self.values((rows, width))?;
        self.launch(kernel, for_values(rows * width), &[&inputs, &[Write(&out), Number(rows * width)]])?;
        Ok(out)
    }

    fn sum_partials(&self, partials: &Tensor, into: &Tensor) -> Result<()> {
        let (rows, width) = partials.dims2()?;
        check_size(into, self.dtype, &[width])?;
        self.launch("sum_partials", [width / VECTOR, 1], &[&[Read(partials), Write(into), Number(rows), Number(width)]])
    }

    fn norm_layer<'a>(&self, norm: Norm<'a>, width: usize) -> Result<[Argument<'a>; 2]> {
        Ok([self.input(norm.layer.weight, &[width])?, self.input(norm.layer.bias, &[width])?])
    }
}

/// What each kernel of `norm.cuh` ends in.
fn norm_sizes(norm: Norm, rows: usize, width: usize) -> [Argument<'static>; 6] {
    let [offset, threshold, scale] = Argument::of_mask(norm.mask);
    [Number(rows), Number(width), Float(norm.epsilon), offset, threshold, scale]
}

impl Operations for Fused {
    fn linear(&self, x: &Tensor, layer: Affine) -> Result<Tensor> {
        self.product(Operand::of(x), Operand::transposed(layer.weight), Epilogue::Bias(layer.bias))
    }

    fn linear_gelu(&self, x: &Tensor, layer: Affine) -> Result<Tensor> {
        if self.dtype == DType::F32 {
            return self.gelu(&self.linear(x, layer)?);
        }
        self.product(Operand::of(x), Operand::transposed(layer.weight), Epilogue::BiasGelu(layer.bias))
    }

    fn input_gradient(&self, grad: &Tensor, weight: &Tensor, plus: Option<&Tensor>) -> Result<Tensor> {
        self.product(Operand::of(grad), Operand::of(weight), plus.map_or(Epilogue::None, Epilogue::Add))
    }

    fn weight_gradient(&self, grad: &Tensor, x: &Tensor, into: &Tensor) -> Result<()> {
        self.runner.multiply(&Product::new(Operand::transposed(grad), Operand::of(x), Epilogue::None, into)?)
    }

    fn bias_gradient(&self, grad: &Tensor, into: &Tensor) -> Result<()> {
        let (rows, width) = size_of(grad)?;
        let slices = rows.div_ceil(4).min(MAX_PARTS);
        let partials = self.floats((slices, width))?;
        let tensors = [self.input(grad, &[rows, width])?, Write(&partials)];
        let sizes = [rows * width, slices, width].map(Number);
        self.launch("partial_column_sums", for_values(slices * width), &[&tensors, &sizes])?;
        self.sum_partials(&partials, into)
    }

    fn gelu(&self, x: &Tensor) -> Result<Tensor> {
        self.elementwise("gelu", &[x])
    }

    fn gelu_backward(&self, grad: &Tensor, x: &Tensor) -> Result<Tensor> {
        self.elementwise("gelu_backward", &[grad, x])
    }

    fn tanh_backward(&self, grad: &Tensor, output: &Tensor) -> Result<Tensor> {
        self.elementwise("tanh_backward", &[grad, output])
    }

    fn dropout_factors(&self, mask: Mask, size: (usize, usize)) -> Result<Tensor> {
        let out = self.floats(size)?;
        let (rows, width) = size_of(&out)?;
        let mask = Argument::of_mask(Some(mask));
        self.launch("dropout_factors", for_values(rows * width), &[&[Write(&out), Number(rows * width)], &mask])?;
        Ok(out)
    }

    fn embed(&self, tokens: Lookup, positions: Lookup, norm: Norm) -> Result<Tensor> {
        let (rows, width) = (tokens.rows.len(), size_for_norm(tokens.table)?.1);
        let (tokens, positions) = (self.upload(tokens, (rows, width))?, self.upload(positions, (rows, width))?);
        let out = self.values((rows, width))?;
        let inputs = [tokens.arguments(), positions.arguments(), self.norm_layer(norm, width)?].concat();
        self.launch("embed", for_rows(rows), &[&inputs, &[Write(&out)], &norm_sizes(norm, rows, width)])?;
        Ok(out)
    }

    fn add_norm(
        &self,
        update: &Tensor,
        residual: &Tensor,
        norm: Norm,
        keeps: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (rows, width) = size_for_norm(update)?;
        let out = self.values((rows, width))?;
        let sum = keeps.then(|| self.values((rows, width))).transpose()?;
        let inputs = [self.input(update, &[rows, width])?, self.input(residual, &[rows, width])?];
        let (layer, outputs) = (self.norm_layer(norm, width)?, [Write(&out), sum.as_ref().map_or(Null, Write)]);
        self.launch("add_norm", for_rows(rows), &[&inputs, &layer, &outputs, &norm_sizes(norm, rows, width)])?;
        Ok((out, sum))
    }

    fn add_norm_backward(&self, grad: &Tensor, sum: &Tensor, norm: Norm, into: Affine) -> Result<[Tensor; 2]> {
        let (rows, width) = size_for_norm(grad)?;
        let blocks = rows.div_ceil(WARPS).min(MAX_PARTS);
        let [grad_update, grad_residual] = [self.values((rows, width))?, self.values((rows, width))?];
        let [of_weight, of_bias] = [self.floats((blocks * WARPS, width))?, self.floats((blocks * WARPS, width))?];
        let [weight, _] = self.norm_layer(norm, width)?;
        let inputs = [self.input(grad, &[rows, width])?, self.input(sum, &[rows, width])?, weight];
        let outputs = [&grad_update, &grad_residual, &of_weight, &of_bias].map(Write);
        self.launch("add_norm_backward", [blocks, 1], &[&inputs, &outputs, &norm_sizes(norm, rows, width)])?;
        self.sum_partials(&of_weight, into.weight)?;
        self.sum_partials(&of_bias, into.bias)?;
        Ok([grad_update, grad_residual])
    }

    fn attend(&self, qkv: &Tensor, sequences: &Sequences) -> Result<Attended> {
        let (tokens, heads) = (qkv.dim(0)?, sequences.heads);
        let (tiles, blocks, sizes) = self.tiles(sequences, tokens)?;
        let (output, log_sums) = (self.values((tokens, heads.width))?, self.floats((tokens, heads.count))?);
        let tensors = [self.input(qkv, &[tokens, 3 * heads.width])?, tiles, Write(&output), Write(&log_sums)];
        self.launch("attention", blocks, &[&tensors, &sizes])?;
        Ok(Attended { output, qkv: qkv.clone(), log_sums: Some(log_sums) })
    }

    fn attend_backward(&self, grad: &Tensor, attended: &Attended, sequences: &Sequences) -> Result<Tensor> {
        let (tokens, heads) = (grad.dim(0)?, sequences.heads);
        let (tiles, blocks, sizes) = self.tiles(sequences, tokens)?;
        let log_sums = attended.log_sums.as_ref().context(Unsupported)?;
        check_size(log_sums, DType::F32, &[tokens, heads.count])?;
        let qkv = self.input(&attended.qkv, &[tokens, 3 * heads.width])?;
        let output = self.input(&attended.output, &[tokens, heads.width])?;
        let grad = self.input(grad, &[tokens, heads.width])?;
        let (grad_qkv, expected) = (self.values((tokens, 3 * heads.width))?, self.floats((tokens, heads.count))?);

        let tensors = [qkv, tiles, output, grad, Read(log_sums), Write(&expected), Write(&grad_qkv)];
        self.launch("attention_backward_queries", blocks, &[&tensors, &sizes])?;
        let tensors = [qkv, tiles, grad, Read(log_sums), Read(&expected), Write(&grad_qkv)];
        self.launch("attention_backward_keys", blocks, &[&tensors, &sizes])?;
        Ok(grad_qkv)
    }

    fn gather(&self, from: Lookup, factors: Option<Lookup>) -> Result<Tensor> {
        let (rows, width) = (from.rows.len(), size_of(from.table)?.1);
        let from = self.upload(from, (rows, width))?;
        let factors = factors.map(|factors| self.upload(factors, (rows, width))).transpose()?;
        let out = self.values((rows, width))?;
        let rest = [Write(&out), Number(rows * width), Number(width)];
        self.launch("gather", for_values(rows * width), &[&from.arguments(), &or_null(factors.as_ref()), &rest])?;
        Ok(out)
    }

    fn scatter_add(&self, grad: &Tensor, rows: &[u32], factors: Option<Lookup>, count: usize) -> Result<Tensor> {
        let (gathered, width) = size_of(grad)?;
        check_size(grad, self.dtype, &[gathered, width])?;
        check_rows(rows, gathered, count)?;
        let mut factors = factors.map(|factors| self.upload(factors, (gathered, width))).transpose()?;
        let mut terms = grad.clone();
        for Segments { starts, members } in Segments::stages(rows, count) {
            let sums = self.values((starts.len() - 1, width))?;
            let [starts, members] = [Tensor::new(starts, &self.device)?, Tensor::new(members, &self.device)?];
            let inputs = [&terms, &starts, &members].map(Read);
            let rest = [Write(&sums), Number(sums.elem_count()), Number(width)];
            self.launch("segment_sums", for_values(sums.elem_count()), &[&inputs, &or_null(factors.as_ref()), &rest])?;
            terms = sums;
            factors = None;
        }
        Ok(terms)
    }

    fn span_states(&self, products: &Tensor, terms: [Lookup; 3]) -> Result<Tensor> {
        let (spans, width) = size_of(products)?;
        let [starts, ends, lengths] = terms.map(|term| self.upload(term, (spans, width)));
        let terms = [starts?, ends?, lengths?];
        let terms = terms.each_ref().map(|term| term.arguments()).concat();
        let out = self.values((spans, width))?;
        let (products, rest) = (self.input(products, &[spans, width])?, [spans * width, width].map(Number));
        self.launch("span_states", for_values(spans * width), &[&[products], &terms, &[Write(&out)], &rest])?;
        Ok(out)
    }

    fn classify(&self, states: &Tensor, layer: Affine, chosen: usize) -> Result<[Tensor; 2]> {
        let ((spans, width), classes) = (size_of(states)?, layer.bias.dim(0)?);
        let (logits, probabilities) = (self.floats((spans, classes))?, self.floats(spans)?);
        let tensors = [
            self.input(states, &[spans, width])?,
            self.input(layer.weight, &[classes, width])?,
            self.input(layer.bias, &[classes])?,
            Write(&logits),
            Write(&probabilities),
        ];
        self.launch("classify", for_rows(spans), &[&tensors, &[spans, width, classes, chosen].map(Number)])?;
        Ok([logits, probabilities])
    }

    fn sum_of_squares(&self, x: &Tensor) -> Result<Tensor> {
        let count = x.elem_count();
        require(count.is_multiple_of(VECTOR))?;
        let blocks = for_values(count)[0].min(4 * MAX_PARTS);
        let sums = self.floats(blocks * WARPS)?;
        self.launch("sums_of_squares", [blocks, 1], &[&[self.input(x, &[count])?, Write(&sums), Number(count)]])?;
        Ok(sums.sum_all()?)
    }

    fn adam_step(&self, gradient: &Tensor, state: &AdamState, step: Step) -> Result<AdamState> {
        let count = gradient.elem_count();
        require(count.is_multiple_of(VECTOR))?;
        let buffers = [&state.weights, &state.mean, &state.square, &state.average];
        buffers.iter().try_for_each(|buffer| check_size(buffer, DType::F32, &[count]))?;
        let gradient = self.input(gradient, &[count])?;
        let Step { clip, rate, epsilon, retained, blend } = step;
        let factors = [MOMENTUM, SQUARE_MOMENTUM, clip, rate, epsilon, retained, blend].map(Float);
        self.launch("adam_step", for_values(count), &[&[gradient], &buffers.map(Write), &[Number(count)], &factors])?;
        Ok(state.clone())
    }
}
