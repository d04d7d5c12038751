//! The backward blocks, composed of primitives.

use anyhow::Result;
use candle_core::Tensor;

use super::{AddNorm, Affine, Primitives, boundary_indices, length_indices};
use crate::model::backend::{Backward, Layer, LayerNorm, OutputRows, Parameter};
use crate::model::{Batch, WordSpan};
use crate::runtime::cores;

/// Writes the gradients of the layer's parameters, and returns that of its `input`.
pub fn linear_backward<P: Primitives>(
    backend: &P,
    grad: &P::Matrix,
    input: &P::Matrix,
    layer: &Layer,
) -> Result<P::Matrix> {
    parameter_gradients(backend, grad, input, layer)?;
    input_gradient(backend, grad, layer)
}

fn parameter_gradients<P: Primitives>(backend: &P, grad: &P::Matrix, input: &P::Matrix, layer: &Layer) -> Result<()> {
    cores::give_way();
    Ok(backend.linear_backward_parameters(grad, input, Affine::gradients(layer)?)?)
}

fn input_gradient<P: Primitives>(backend: &P, grad: &P::Matrix, layer: &Layer) -> Result<P::Matrix> {
    cores::give_way();
    Ok(backend.linear_backward_input(grad, &layer.weight.value)?)
}

impl<P: Primitives> Backward for P {
    type Gradient = P::Matrix;

    fn to_tensor(&self, rows: &Self::Rows) -> Result<Tensor> {
        Ok(self.export(rows)?)
    }

    fn gradient_from_tensor(&self, grad: &Tensor) -> Result<P::Matrix> {
        Ok(self.import(grad)?)
    }

    fn qkv_backward_parameters(&self, grad: &P::Matrix, input: Self::SavedQkv, layer: &Layer) -> Result<()> {
        parameter_gradients(self, grad, &input, layer)
    }

    fn qkv_backward_input(&self, grad: P::Matrix, layer: &Layer, grad_residual: P::Matrix) -> Result<P::Matrix> {
        Ok(self.add(input_gradient(self, &grad, layer)?, &grad_residual)?)
    }

    fn attention_backward(
        &self,
        mut grad: P::Matrix,
        saved: Self::SavedAttention,
        batch: &Batch,
        plan: &Self::AttentionPlan,
        output: OutputRows,
    ) -> Result<P::Matrix> {
        if output == OutputRows::FirstTokens {
            grad = self.first_tokens_backward(grad, batch)?;
        }
        Ok(self.attend_backward(&grad, saved, plan)?)
    }

    fn first_tokens_backward(&self, grad: P::Matrix, batch: &Batch) -> Result<P::Matrix> {
        Ok(self.scatter_add(&grad, &batch.starts, batch.tokens.len())?)
    }

    fn linear_add_norm_backward(
        &self,
        grad: P::Matrix,
        saved: Self::SavedAddNorm,
        layer: &Layer,
        norm: &LayerNorm,
    ) -> Result<[P::Matrix; 2]> {
        let step = AddNorm::new(norm, saved.mask);
        let [grad_update, grad_residual] =
            self.add_norm_backward(grad, saved.sum, step, Affine::gradients(&norm.layer)?)?;
        Ok([linear_backward(self, &grad_update, &saved.input, layer)?, grad_residual])
    }

    fn linear_gelu_backward(
        &self,
        grad: P::Matrix,
        saved: Self::SavedGelu,
        layer: &Layer,
        grad_residual: P::Matrix,
    ) -> Result<P::Matrix> {
        let grad = self.gelu_backward(grad, &saved.preactivation)?;
        Ok(self.add(linear_backward(self, &grad, &saved.input, layer)?, &grad_residual)?)
    }

    fn boundaries_backward(
        &self,
        [grad_starts, grad_ends]: [P::Matrix; 2],
        words: &Self::Rows,
        [start, end]: &[Layer; 2],
        [grad_firsts, grad_lasts]: [P::Matrix; 2],
    ) -> Result<P::Matrix> {
        let as_first = self.add(linear_backward(self, &grad_starts, words, start)?, &grad_firsts)?;
        let as_last = self.add(linear_backward(self, &grad_ends, words, end)?, &grad_lasts)?;
        Ok(self.add(as_first, &as_last)?)
    }

    fn span_pairs_backward(
        &self,
        grad: P::Matrix,
        words: &Self::Rows,
        spans: &[WordSpan],
        word_count: usize,
    ) -> Result<[P::Matrix; 2]> {
        let [firsts, lasts] = boundary_indices(spans);
        let factor_gradient = |own: &[u32], other: &[u32]| {
            let for_each_span = self.multiply(self.gather(words, other)?, &grad)?;
            self.scatter_add(&for_each_span, own, word_count)
        };
        Ok([factor_gradient(&firsts, &lasts)?, factor_gradient(&lasts, &firsts)?])
    }

    fn span_states_backward(
        &self,
        grad: P::Matrix,
        saved: Self::SavedSpans,
        layer: &Layer,
        lengths: &Parameter,
        batch: &Batch,
    ) -> Result<(P::Matrix, [P::Matrix; 2])> {
        let grad_sum = self.tanh_backward(grad, &saved.states)?;
        let grad_lengths = self.scatter_add(&grad_sum, &length_indices(&batch.spans), lengths.value.dim(0)?)?;
        lengths.set_gradient(&self.export(&grad_lengths)?)?;

        let grad_pairs = linear_backward(self, &grad_sum, &saved.pairs, layer)?;
        let [firsts, lasts] = boundary_indices(&batch.spans);
        let grad_starts = self.scatter_add(&grad_sum, &firsts, batch.words())?;
        let grad_ends = self.scatter_add(&grad_sum, &lasts, batch.words())?;
        Ok((grad_pairs, [grad_starts, grad_ends]))
    }
}
