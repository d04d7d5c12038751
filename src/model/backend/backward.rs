//! The backward half of a back end: for each block, its gradients, derived by hand.

use anyhow::Result;
use candle_core::Tensor;

use super::{Forward, Layer, LayerNorm, LightForward, OutputRows, Parameter, WordTables};
use crate::kernels::dropout::Mask;
use crate::model::{Batch, WordSpan};

/// `grad` is always the gradient of a block's output. A block overwrites the gradients of its own parameters, and
/// returns those of its inputs.
///
/// The optimiser and the losses work on candle's tensors. So such a back end reads its weights from those, and
/// converts the spans' states to one and their gradient from one.
pub trait Backward:
    Forward<TokenTable = Parameter, Table = Parameter, Linear = Layer, Norm = LayerNorm, ClassLayer = Layer>
{
    type Gradient;

    /// In `f32`, on the device.
    fn to_tensor(&self, rows: &Self::Rows) -> Result<Tensor>;

    fn gradient_from_tensor(&self, grad: &Tensor) -> Result<Self::Gradient>;

    /// The gradients of the layer's own parameters, which is where the lowest trained layer stops.
    fn qkv_backward_parameters(&self, grad: &Self::Gradient, saved: Self::SavedQkv, layer: &Layer) -> Result<()>;

    /// The gradient of the input, plus the one that reaches it through the residual connection.
    fn qkv_backward_input(
        &self,
        grad: Self::Gradient,
        layer: &Layer,
        grad_residual: Self::Gradient,
    ) -> Result<Self::Gradient>;

    fn attention_backward(
        &self,
        grad: Self::Gradient,
        saved: Self::SavedAttention,
        batch: &Batch,
        plan: &Self::AttentionPlan,
        output: OutputRows,
    ) -> Result<Self::Gradient>;

    fn first_tokens_backward(&self, grad: Self::Gradient, batch: &Batch) -> Result<Self::Gradient>;

    /// The gradients of the input and of the residual.
    fn linear_add_norm_backward(
        &self,
        grad: Self::Gradient,
        saved: Self::SavedAddNorm,
        layer: &Layer,
        norm: &LayerNorm,
    ) -> Result<[Self::Gradient; 2]>;

    /// The gradient of the input, plus the one that reaches it through the residual connection.
    fn linear_gelu_backward(
        &self,
        grad: Self::Gradient,
        saved: Self::SavedGelu,
        layer: &Layer,
        grad_residual: Self::Gradient,
    ) -> Result<Self::Gradient>;

    /// The gradient of the words, plus the two that reach them through the spans' pairs.
    fn boundaries_backward(
        &self,
        grads: [Self::Gradient; 2],
        words: &Self::Rows,
        layers: &[Layer; 2],
        grads_from_pairs: [Self::Gradient; 2],
    ) -> Result<Self::Gradient>;

    /// The gradients of the words as the spans' first, and as their last.
    fn span_pairs_backward(
        &self,
        grad: Self::Gradient,
        words: &Self::Rows,
        spans: &[WordSpan],
        word_count: usize,
    ) -> Result<[Self::Gradient; 2]>;

    /// The gradients of the pairs and of the two boundaries.
    fn span_states_backward(
        &self,
        grad: Self::Gradient,
        saved: Self::SavedSpans,
        layer: &Layer,
        lengths: &Parameter,
        batch: &Batch,
    ) -> Result<(Self::Gradient, [Self::Gradient; 2])>;
}

/// The same for the light encoder's blocks.
pub trait LightBackward: Backward + LightForward<Convolution = Layer> {
    fn embed_contexts_backward(
        &self,
        grad: Self::Gradient,
        batch: &Batch,
        tables: &WordTables<Self>,
        dropout: Option<Mask>,
    ) -> Result<()>;

    fn linear_relu_backward(
        &self,
        grad: Self::Gradient,
        saved: Self::SavedRelu,
        layer: &Layer,
    ) -> Result<Self::Gradient>;

    fn lstm_backward(
        &self,
        grad: Self::Gradient,
        saved: Self::SavedLstm,
        gates: &Layer,
        recurrent: &Parameter,
        batch: &Batch,
    ) -> Result<Self::Gradient>;
}
