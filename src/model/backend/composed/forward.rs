//! The forward blocks, composed of primitives.

use std::rc::Rc;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::{AddNorm, Affine, Primitives, boundary_indices, length_indices};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::model::backend::{Embeddings, Forward, Layer, LayerNorm, OutputRows, Parameter};
use crate::model::head::collector::SpanCollector;
use crate::model::head::decoding::PRUNING_THRESHOLD;
use crate::model::{Batch, NO_ENTITY, WordSpan};

pub struct SavedAddNorm<M> {
    pub(super) input: Rc<M>,
    /// The layer norm's input.
    pub(super) sum: M,
    pub(super) mask: Option<Mask>,
}

pub struct SavedGelu<M> {
    pub(super) input: Rc<M>,
    pub(super) preactivation: M,
}

pub struct SavedSpans<M> {
    pub(super) pairs: Rc<M>,
    pub(super) states: Rc<M>,
}

pub fn linear<P: Primitives>(backend: &P, input: &P::Matrix, layer: &Layer) -> Result<P::Matrix> {
    layer.before_forward(|| Ok(backend.export(input)?))?;
    Ok(backend.linear(input, Affine::values(layer))?)
}

impl<P: Primitives> Forward for P {
    type TokenTable = Parameter;
    type Table = Parameter;
    type Linear = Layer;
    type Norm = LayerNorm;
    type ClassLayer = Layer;

    // A block's output is shared with the blocks that save it.
    type Rows = Rc<P::Matrix>;
    type Operand = Rc<P::Matrix>;
    type Qkv = P::Matrix;
    type AttentionPlan = P::Sequences;

    /// The input.
    type SavedQkv = Rc<P::Matrix>;
    type SavedAttention = P::Attended;
    type SavedAddNorm = SavedAddNorm<P::Matrix>;
    type SavedGelu = SavedGelu<P::Matrix>;
    type SavedSpans = SavedSpans<P::Matrix>;

    fn embed(&self, batch: &Batch, embeddings: &Embeddings<Self>, dropout: Option<Mask>) -> Result<Self::Rows> {
        let positions: Vec<u32> = batch.positions().map(|position| position as u32).collect();
        let tokens = self.look_up(&embeddings.tokens.value, &batch.tokens)?;
        let positions = self.look_up(&embeddings.positions.value, &positions)?;
        let [_, embedded] = self.add_norm(tokens, &positions, AddNorm::new(&embeddings.norm, None))?;
        Ok(Rc::new(self.dropout(embedded, dropout)?))
    }

    fn qkv(&self, input: &Self::Rows, layer: &Layer) -> Result<(Self::Qkv, Self::SavedQkv)> {
        Ok((linear(self, input, layer)?, input.clone()))
    }

    fn plan_attention(&self, batch: &Batch, heads: Heads) -> Result<Self::AttentionPlan> {
        Ok(self.sequences(&batch.sequences, heads)?)
    }

    fn attention(
        &self,
        qkv: Self::Qkv,
        batch: &Batch,
        plan: &Self::AttentionPlan,
        output: OutputRows,
        _next: &Layer,
    ) -> Result<(Self::Operand, Self::SavedAttention)> {
        let (mut attended, saved) = self.attend(qkv, plan)?;
        if output == OutputRows::FirstTokens {
            attended = self.gather(&attended, &batch.starts)?;
        }
        Ok((Rc::new(attended), saved))
    }

    fn first_tokens(&self, tokens: Self::Rows, batch: &Batch) -> Result<Self::Rows> {
        Ok(Rc::new(self.gather(&tokens, &batch.starts)?))
    }

    fn linear_add_norm(
        &self,
        input: Self::Operand,
        layer: &Layer,
        residual: Self::Rows,
        norm: &LayerNorm,
        dropout: Option<Mask>,
    ) -> Result<(Self::Rows, Self::SavedAddNorm)> {
        let update = linear(self, &input, layer)?;
        let [sum, output] = self.add_norm(update, &residual, AddNorm::new(norm, dropout))?;
        Ok((Rc::new(output), SavedAddNorm { input, sum, mask: dropout }))
    }

    fn linear_gelu(
        &self,
        input: &Self::Rows,
        layer: &Layer,
        _next: &Layer,
    ) -> Result<(Self::Operand, Self::SavedGelu)> {
        let preactivation = linear(self, input, layer)?;
        let output = self.gelu(&preactivation)?;
        Ok((Rc::new(output), SavedGelu { input: input.clone(), preactivation }))
    }

    fn boundaries(&self, words: &Self::Rows, [start, end]: &[Layer; 2]) -> Result<[Self::Rows; 2]> {
        Ok([linear(self, words, start)?, linear(self, words, end)?].map(Rc::new))
    }

    fn span_pairs(&self, words: &Self::Rows, spans: &[WordSpan], _next: &Layer) -> Result<Self::Operand> {
        let [firsts, lasts] = boundary_indices(spans);
        Ok(Rc::new(self.multiply(self.gather(words, &firsts)?, &self.gather(words, &lasts)?)?))
    }

    fn span_states(
        &self,
        pairs: Self::Operand,
        layer: &Layer,
        boundaries: &[Self::Rows; 2],
        lengths: &Parameter,
        spans: &[WordSpan],
    ) -> Result<(Self::Rows, Self::SavedSpans)> {
        let mut sum = linear(self, &pairs, layer)?;
        for (boundary, indices) in boundaries.iter().zip(boundary_indices(spans)) {
            sum = self.add(sum, &self.gather(boundary, &indices)?)?;
        }
        sum = self.add(sum, &self.look_up(&lengths.value, &length_indices(spans))?)?;
        let states = Rc::new(self.tanh(sum)?);
        Ok((states.clone(), SavedSpans { pairs, states }))
    }

    fn classify(
        &self,
        states: &Self::Rows,
        layer: &Layer,
        spans: &[WordSpan],
        collector: &mut SpanCollector,
    ) -> Result<()> {
        let states = self.export(states)?;
        let weight = layer.weight.value.to_dtype(DType::F32)?;
        let logits = states.matmul(&weight.t()?)?.broadcast_add(&layer.bias.value.to_dtype(DType::F32)?)?;
        let no_entity = candle_nn::ops::softmax_last_dim(&logits)?.narrow(1, NO_ENTITY, 1)?;
        let is_unlikely = no_entity.gt(PRUNING_THRESHOLD)?.flatten_all()?.to_vec1::<u8>()?;

        let is_kept = |row: usize| is_unlikely[row] == 0 || collector.is_wanted(spans[row]);
        let kept: Vec<usize> = (0..spans.len()).filter(|&row| is_kept(row)).collect();
        if kept.is_empty() {
            return Ok(());
        }
        let indices = Tensor::from_iter(kept.iter().map(|&row| row as u32), states.device())?;
        let fetch = |all: &Tensor| all.index_select(&indices, 0)?.to_vec2::<f32>();
        let logits = fetch(&logits)?;
        let states = if collector.needs_states() { fetch(&states)? } else { vec![Vec::new(); kept.len()] };
        for (index, row) in kept.into_iter().enumerate() {
            collector.push(spans[row], &logits[index], &states[index]);
        }
        Ok(())
    }
}
