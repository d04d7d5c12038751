//! The forward blocks. In `bf16`, a layer that is not trained is seven operations.

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::{Gpu, SpanRows, norm_of, values_of};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::kernels::gpu::{Attended, Lookup, Operation, Sequences};
use crate::model::backend::{Embeddings, Forward, Layer, LayerNorm, OutputRows, Parameter};
use crate::model::head::collector::SpanCollector;
use crate::model::head::decoding::PRUNING_THRESHOLD;
use crate::model::{Batch, NO_ENTITY, WordSpan};

pub struct SavedAddNorm {
    pub(super) input: Tensor,
    /// The layer norm's input, if the layer is trained.
    pub(super) sum: Option<Tensor>,
    pub(super) mask: Option<Mask>,
}

pub struct SavedGelu {
    pub(super) input: Tensor,
    /// If the layer is trained.
    pub(super) preactivation: Option<Tensor>,
}

pub struct SavedSpans {
    pub(super) pairs: Tensor,
    pub(super) states: Tensor,
}

impl Gpu {
    fn linear(&self, input: &Tensor, layer: &Layer) -> Result<Tensor> {
        layer.before_forward(|| Ok(input.to_dtype(DType::F32)?))?;
        self.run(Operation::Linear, |on| on.linear(input, values_of(layer)))
    }

    fn gather(&self, table: &Tensor, rows: &[u32]) -> Result<Tensor> {
        self.run(Operation::Gather, |on| on.gather(Lookup { table, rows }, None))
    }
}

impl Forward for Gpu {
    type TokenTable = Parameter;
    type Table = Parameter;
    type Linear = Layer;
    type Norm = LayerNorm;
    type ClassLayer = Layer;

    type Rows = Tensor;
    type Operand = Tensor;
    type Qkv = Tensor;
    type AttentionPlan = Sequences;

    /// The input.
    type SavedQkv = Tensor;
    type SavedAttention = Attended;
    type SavedAddNorm = SavedAddNorm;
    type SavedGelu = SavedGelu;
    type SavedSpans = SavedSpans;

    fn embed(&self, batch: &Batch, embeddings: &Embeddings<Self>, dropout: Option<Mask>) -> Result<Tensor> {
        let positions: Vec<u32> = batch.positions().map(|position| position as u32).collect();
        let tokens = Lookup { table: &embeddings.tokens.value, rows: &batch.tokens };
        let positions = Lookup { table: &embeddings.positions.value, rows: &positions };
        self.run(Operation::Embed, |on| on.embed(tokens, positions, norm_of(&embeddings.norm, dropout)))
    }

    fn qkv(&self, input: &Tensor, layer: &Layer) -> Result<(Tensor, Tensor)> {
        Ok((self.linear(input, layer)?, input.clone()))
    }

    fn plan_attention(&self, batch: &Batch, heads: Heads) -> Result<Sequences> {
        #[cfg(test)]
        if batch.tokens.len() > self.memory_tokens {
            return Err(crate::model::testing::out_of_memory().into());
        }
        Ok(Sequences::new(&batch.sequences, heads))
    }

    fn attention(
        &self,
        qkv: Tensor,
        batch: &Batch,
        plan: &Sequences,
        output: OutputRows,
        _next: &Layer,
    ) -> Result<(Tensor, Attended)> {
        let attended = self.run(Operation::Attention, |on| on.attend(&qkv, plan))?;
        let rows = match output {
            OutputRows::AllTokens => attended.output.clone(),
            OutputRows::FirstTokens => self.gather(&attended.output, &batch.starts)?,
        };
        Ok((rows, attended))
    }

    fn first_tokens(&self, tokens: Tensor, batch: &Batch) -> Result<Tensor> {
        self.gather(&tokens, &batch.starts)
    }

    fn linear_add_norm(
        &self,
        input: Tensor,
        layer: &Layer,
        residual: Tensor,
        norm: &LayerNorm,
        mask: Option<Mask>,
    ) -> Result<(Tensor, SavedAddNorm)> {
        let update = self.linear(&input, layer)?;
        let (norm, is_trained) = (norm_of(norm, mask), layer.is_trained());
        let (output, sum) = self.run(Operation::AddNorm, |on| on.add_norm(&update, &residual, norm, is_trained))?;
        Ok((output, SavedAddNorm { input, sum, mask }))
    }

    fn linear_gelu(&self, input: &Tensor, layer: &Layer, _next: &Layer) -> Result<(Tensor, SavedGelu)> {
        if layer.is_trained() {
            let preactivation = self.linear(input, layer)?;
            let output = self.run(Operation::Gelu, |on| on.gelu(&preactivation))?;
            return Ok((output, SavedGelu { input: input.clone(), preactivation: Some(preactivation) }));
        }
        layer.before_forward(|| Ok(input.to_dtype(DType::F32)?))?;
        let output = self.run(Operation::LinearGelu, |on| on.linear_gelu(input, values_of(layer)))?;
        Ok((output, SavedGelu { input: input.clone(), preactivation: None }))
    }

    fn boundaries(&self, words: &Tensor, [start, end]: &[Layer; 2]) -> Result<[Tensor; 2]> {
        Ok([self.linear(words, start)?, self.linear(words, end)?])
    }

    fn span_pairs(&self, words: &Tensor, spans: &[WordSpan], _next: &Layer) -> Result<Tensor> {
        let SpanRows { firsts, lasts } = SpanRows::of(spans);
        let [firsts, lasts] = [&firsts, &lasts].map(|rows| Lookup { table: words, rows });
        self.run(Operation::Gather, |on| on.gather(firsts, Some(lasts)))
    }

    fn span_states(
        &self,
        pairs: Tensor,
        layer: &Layer,
        [starts, ends]: &[Tensor; 2],
        lengths: &Parameter,
        spans: &[WordSpan],
    ) -> Result<(Tensor, SavedSpans)> {
        let products = self.linear(&pairs, layer)?;
        let rows = SpanRows::of(spans);
        let terms = [
            Lookup { table: starts, rows: &rows.firsts },
            Lookup { table: ends, rows: &rows.lasts },
            Lookup { table: &lengths.value, rows: &rows.lengths() },
        ];
        let states = self.run(Operation::SpanStates, |on| on.span_states(&products, terms))?;
        Ok((states.clone(), SavedSpans { pairs, states }))
    }

    /// Of the spans that are pruned, only one number comes back from the device.
    fn classify(
        &self,
        states: &Tensor,
        layer: &Layer,
        spans: &[WordSpan],
        collector: &mut SpanCollector,
    ) -> Result<()> {
        let [logits, no_entity] =
            self.run(Operation::Classify, |on| on.classify(states, values_of(layer), NO_ENTITY))?;
        // While the device is still at work.
        let is_wanted: Vec<bool> = spans.iter().map(|&span| collector.is_wanted(span)).collect();
        let mut kept = Vec::new();
        for ((row, no_entity), is_wanted) in (0_u32..).zip(no_entity.to_vec1::<f32>()?).zip(is_wanted) {
            // A NaN is kept, to be reported.
            let is_unlikely = no_entity > PRUNING_THRESHOLD;
            if is_wanted || !is_unlikely {
                kept.push(row);
            }
        }
        // A GPU cannot launch a kernel on nothing.
        if kept.is_empty() {
            return Ok(());
        }
        let logits = logits.index_select(&Tensor::new(&kept[..], &self.device)?, 0)?.to_vec2::<f32>()?;
        let states = match collector.needs_states() {
            true => self.gather(states, &kept)?.to_dtype(DType::F32)?.to_vec2()?,
            false => vec![Vec::new(); kept.len()],
        };
        for (index, row) in kept.into_iter().enumerate() {
            collector.push(spans[row as usize], &logits[index], &states[index]);
        }
        Ok(())
    }
}
