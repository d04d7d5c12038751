//! A BERT-style transformer. A word's state is that of its first token.

use anyhow::Result;

use super::{Encode, EncodeBackward};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::model::backend::{Backward, Embeddings, Forward, Loader, OutputRows};
use crate::model::{Batch, Dropout, Shape, Transformer};

const DROPOUT: f32 = 0.1;

pub struct TransformerEncoder<B: Forward> {
    pub(super) heads: Heads,
    pub(super) embeddings: Embeddings<B>,
    pub(super) layers: Vec<TransformerLayer<B>>,
}

pub(super) struct TransformerLayer<B: Forward> {
    pub qkv: B::Linear,
    /// Attention's output projection.
    pub mix: B::Linear,
    mix_norm: B::Norm,
    up: B::Linear,
    down: B::Linear,
    down_norm: B::Norm,
    /// The head reads only each word's first token, so the top layer drops the others as soon as it can.
    pub output: OutputRows,
    is_trained: bool,
}

pub struct Tape<B: Forward> {
    plan: B::AttentionPlan,
    /// Of the layers that are trained, which are the top ones.
    layers: Vec<LayerTape<B>>,
}

pub(super) struct LayerTape<B: Forward> {
    qkv: B::SavedQkv,
    attention: B::SavedAttention,
    rest: FeedForwardTape<B>,
}

pub(super) struct FeedForwardTape<B: Forward> {
    mix: B::SavedAddNorm,
    up: B::SavedGelu,
    down: B::SavedAddNorm,
}

fn mask(dropout: Option<&Dropout>) -> Option<Mask> {
    dropout.map(|dropout| dropout.mask(DROPOUT))
}

impl<B: Forward> TransformerLayer<B> {
    pub fn forward(
        &self,
        backend: &B,
        batch: &Batch,
        plan: &B::AttentionPlan,
        mut states: B::Rows,
        dropout: Option<&Dropout>,
    ) -> Result<(B::Rows, LayerTape<B>)> {
        let (joined, qkv) = backend.qkv(&states, &self.qkv)?;
        let (attended, attention) = backend.attention(joined, batch, plan, self.output, &self.mix)?;
        if self.output == OutputRows::FirstTokens {
            states = backend.first_tokens(states, batch)?;
        }
        let (output, rest) = self.feed_forward(backend, attended, states, dropout)?;
        Ok((output, LayerTape { qkv, attention, rest }))
    }

    /// All that follows attention, in which no row sees another.
    pub fn feed_forward(
        &self,
        backend: &B,
        attended: B::Operand,
        residual: B::Rows,
        dropout: Option<&Dropout>,
    ) -> Result<(B::Rows, FeedForwardTape<B>)> {
        let (mixed, mix) = backend.linear_add_norm(attended, &self.mix, residual, &self.mix_norm, mask(dropout))?;
        let (hidden, up) = backend.linear_gelu(&mixed, &self.up, &self.down)?;
        let (output, down) = backend.linear_add_norm(hidden, &self.down, mixed, &self.down_norm, mask(dropout))?;
        Ok((output, FeedForwardTape { mix, up, down }))
    }
}

impl<B: Forward> TransformerEncoder<B> {
    pub fn load(shape: &Shape, sizes: Transformer, loader: &impl Loader<B>) -> Result<Self> {
        let embeddings = Embeddings {
            tokens: loader.token_table("embeddings.words")?,
            positions: loader.table("embeddings.positions")?,
            norm: loader.norm("embeddings.norm", sizes.norm_epsilon)?,
        };
        let mut layers = Vec::new();
        for number in 0..sizes.layers {
            let name = |part: &str| format!("layers.{number}.{part}");
            layers.push(TransformerLayer {
                qkv: loader.linear(&name("qkv"))?,
                mix: loader.linear(&name("mix"))?,
                mix_norm: loader.norm(&name("mix_norm"), sizes.norm_epsilon)?,
                up: loader.linear(&name("up"))?,
                down: loader.linear(&name("down"))?,
                down_norm: loader.norm(&name("down_norm"), sizes.norm_epsilon)?,
                output: if number + 1 == sizes.layers { OutputRows::FirstTokens } else { OutputRows::AllTokens },
                is_trained: loader.is_trained(&name("qkv")),
            });
        }
        Ok(Self { heads: Heads { count: sizes.heads, width: shape.width }, embeddings, layers })
    }
}

impl<B: Forward> Encode<B> for TransformerEncoder<B> {
    type Tape = Tape<B>;

    fn forward(&self, backend: &B, batch: &Batch, dropout: Option<&Dropout>) -> Result<(B::Rows, Tape<B>)> {
        self.forward_observed(backend, batch, dropout, |_, _| {})
    }
}

impl<B: Forward> TransformerEncoder<B> {
    /// `observe` is given each layer's number, from 1, and its output.
    pub fn forward_observed(
        &self,
        backend: &B,
        batch: &Batch,
        dropout: Option<&Dropout>,
        mut observe: impl FnMut(usize, &B::Rows),
    ) -> Result<(B::Rows, Tape<B>)> {
        let mut tape = Tape { plan: backend.plan_attention(batch, self.heads)?, layers: Vec::new() };
        let mut states = backend.embed(batch, &self.embeddings, mask(dropout))?;
        for (number, layer) in (1..).zip(&self.layers) {
            let (output, saved) = layer.forward(backend, batch, &tape.plan, states, dropout)?;
            if layer.is_trained {
                tape.layers.push(saved);
            }
            states = output;
            observe(number, &states);
        }
        Ok((states, tape))
    }
}

impl<B: Backward> EncodeBackward<B> for TransformerEncoder<B> {
    fn backward(&self, backend: &B, batch: &Batch, mut tape: Tape<B>, mut grad: B::Gradient) -> Result<()> {
        for layer in self.layers.iter().rev() {
            let Some(saved) = tape.layers.pop() else { break };
            let [grad_hidden, grad_residual] =
                backend.linear_add_norm_backward(grad, saved.rest.down, &layer.down, &layer.down_norm)?;
            let grad_mixed = backend.linear_gelu_backward(grad_hidden, saved.rest.up, &layer.up, grad_residual)?;
            let [grad_attended, mut grad_residual] =
                backend.linear_add_norm_backward(grad_mixed, saved.rest.mix, &layer.mix, &layer.mix_norm)?;
            let grad_qkv =
                backend.attention_backward(grad_attended, saved.attention, batch, &tape.plan, layer.output)?;
            backend.qkv_backward_parameters(&grad_qkv, saved.qkv, &layer.qkv)?;
            // Everything below is frozen.
            if tape.layers.is_empty() {
                break;
            }
            if layer.output == OutputRows::FirstTokens {
                grad_residual = backend.first_tokens_backward(grad_residual, batch)?;
            }
            grad = backend.qkv_backward_input(grad_qkv, &layer.qkv, grad_residual)?;
        }
        Ok(())
    }
}
