//! The backward blocks. A gradient that comes through a residual connection is added within the product.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};

use super::forward::{SavedAddNorm, SavedGelu, SavedSpans};
use super::{Gpu, SpanRows, norm_of};
use crate::kernels::gpu::{Affine, Attended, Lookup, Operation, Sequences};
use crate::model::backend::{Backward, Layer, LayerNorm, OutputRows, Parameter};
use crate::model::{Batch, WordSpan};
use crate::runtime::cores;

const NOT_TRAINED: &str = "the backward pass has reached a layer that is not trained";

impl Gpu {
    fn parameter_gradients(&self, grad: &Tensor, input: &Tensor, layer: &Layer) -> Result<()> {
        cores::give_way();
        self.run(Operation::BiasGradient, |on| on.bias_gradient(grad, layer.bias.gradient()?))?;
        self.run(Operation::WeightGradient, |on| on.weight_gradient(grad, input, layer.weight.gradient()?))
    }

    fn input_gradient(&self, grad: &Tensor, layer: &Layer, plus: Option<&Tensor>) -> Result<Tensor> {
        self.run(Operation::InputGradient, |on| on.input_gradient(grad, &layer.weight.value, plus))
    }

    /// Writes the gradients of the layer's parameters, and returns that of its `input`, `plus` another.
    fn linear_backward(&self, grad: &Tensor, input: &Tensor, layer: &Layer, plus: Option<&Tensor>) -> Result<Tensor> {
        self.parameter_gradients(grad, input, layer)?;
        self.input_gradient(grad, layer, plus)
    }

    fn scatter_add(&self, grad: &Tensor, rows: &[u32], factors: Option<Lookup>, count: usize) -> Result<Tensor> {
        self.run(Operation::ScatterAdd, |on| on.scatter_add(grad, rows, factors, count))
    }
}

impl Backward for Gpu {
    type Gradient = Tensor;

    fn to_tensor(&self, rows: &Tensor) -> Result<Tensor> {
        Ok(rows.to_dtype(DType::F32)?)
    }

    fn gradient_from_tensor(&self, grad: &Tensor) -> Result<Tensor> {
        Ok(grad.detach().to_dtype(self.dtype)?.contiguous()?)
    }

    fn qkv_backward_parameters(&self, grad: &Tensor, input: Tensor, layer: &Layer) -> Result<()> {
        self.parameter_gradients(grad, &input, layer)
    }

    fn qkv_backward_input(&self, grad: Tensor, layer: &Layer, grad_residual: Tensor) -> Result<Tensor> {
        self.input_gradient(&grad, layer, Some(&grad_residual))
    }

    fn attention_backward(
        &self,
        mut grad: Tensor,
        saved: Attended,
        batch: &Batch,
        plan: &Sequences,
        output: OutputRows,
    ) -> Result<Tensor> {
        #[cfg(test)]
        if 2 * batch.tokens.len() > self.memory_tokens {
            return Err(crate::model::testing::out_of_memory().into());
        }
        if output == OutputRows::FirstTokens {
            grad = self.first_tokens_backward(grad, batch)?;
        }
        self.run(Operation::Attention, |on| on.attend_backward(&grad, &saved, plan))
    }

    fn first_tokens_backward(&self, grad: Tensor, batch: &Batch) -> Result<Tensor> {
        self.scatter_add(&grad, &batch.starts, None, batch.tokens.len())
    }

    fn linear_add_norm_backward(
        &self,
        grad: Tensor,
        saved: SavedAddNorm,
        layer: &Layer,
        norm: &LayerNorm,
    ) -> Result<[Tensor; 2]> {
        let sum = saved.sum.context(NOT_TRAINED)?;
        let into = Affine { weight: norm.layer.weight.gradient()?, bias: norm.layer.bias.gradient()? };
        let norm = norm_of(norm, saved.mask);
        let [grad_update, grad_residual] =
            self.run(Operation::AddNormBackward, |on| on.add_norm_backward(&grad, &sum, norm, into))?;
        Ok([self.linear_backward(&grad_update, &saved.input, layer, None)?, grad_residual])
    }

    fn linear_gelu_backward(
        &self,
        grad: Tensor,
        saved: SavedGelu,
        layer: &Layer,
        grad_residual: Tensor,
    ) -> Result<Tensor> {
        let preactivation = saved.preactivation.context(NOT_TRAINED)?;
        let grad = self.run(Operation::GeluBackward, |on| on.gelu_backward(&grad, &preactivation))?;
        self.linear_backward(&grad, &saved.input, layer, Some(&grad_residual))
    }

    fn boundaries_backward(
        &self,
        [grad_starts, grad_ends]: [Tensor; 2],
        words: &Tensor,
        [start, end]: &[Layer; 2],
        [grad_firsts, grad_lasts]: [Tensor; 2],
    ) -> Result<Tensor> {
        let as_first = self.linear_backward(&grad_starts, words, start, Some(&grad_firsts))?;
        let as_last = self.linear_backward(&grad_ends, words, end, Some(&grad_lasts))?;
        Ok((as_first + as_last)?)
    }

    fn span_pairs_backward(
        &self,
        grad: Tensor,
        words: &Tensor,
        spans: &[WordSpan],
        word_count: usize,
    ) -> Result<[Tensor; 2]> {
        let SpanRows { firsts, lasts } = SpanRows::of(spans);
        let of_factor =
            |own, other| self.scatter_add(&grad, own, Some(Lookup { table: words, rows: other }), word_count);
        Ok([of_factor(&firsts, &lasts)?, of_factor(&lasts, &firsts)?])
    }

    fn span_states_backward(
        &self,
        grad: Tensor,
        saved: SavedSpans,
        layer: &Layer,
        lengths: &Parameter,
        batch: &Batch,
    ) -> Result<(Tensor, [Tensor; 2])> {
        let grad_sum = self.run(Operation::TanhBackward, |on| on.tanh_backward(&grad, &saved.states))?;
        let grad_pairs = self.linear_backward(&grad_sum, &saved.pairs, layer, None)?;
        let rows = SpanRows::of(&batch.spans);
        lengths.set_gradient(&self.scatter_add(&grad_sum, &rows.lengths(), None, lengths.value.dim(0)?)?)?;
        let grad_starts = self.scatter_add(&grad_sum, &rows.firsts, None, batch.words())?;
        let grad_ends = self.scatter_add(&grad_sum, &rows.lasts, None, batch.words())?;
        Ok((grad_pairs, [grad_starts, grad_ends]))
    }
}
