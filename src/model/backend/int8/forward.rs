//! The blocks of the transformer and of the span head.

use anyhow::Result;

use super::scratch::{
    INDICES, OPERAND, QKV, Rows, SPAN_ENDS, SPAN_STARTS, SPAN_STATES, STATES, Scratch, TEMPORARY_A, TEMPORARY_B,
};
use super::weights::{Affine, LayerNorm, TokenTable};
use super::{Int8, linear, linear_activation, quantise};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::kernels::{Int8Linear, Int8Rows, Matrix, multiply_f32, rowwise};
use crate::model::backend::{Embeddings, Forward, OutputRows};
use crate::model::head::collector::SpanCollector;
use crate::model::head::decoding::PRUNING_THRESHOLD;
use crate::model::{Batch, NO_ENTITY, WordSpan};

impl Forward for Int8 {
    /// Few enough for their states to stay in the cache.
    const SPANS_PER_CHUNK: usize = 192;

    type TokenTable = TokenTable;
    type Table = Vec<f32>;
    type Linear = Int8Linear;
    type Norm = LayerNorm;
    type ClassLayer = Affine;

    type Rows = Rows;
    type Operand = Scratch<Int8Rows>;
    type Qkv = Rows;
    type AttentionPlan = Heads;

    type SavedQkv = ();
    type SavedAttention = ();
    type SavedAddNorm = ();
    type SavedGelu = ();
    type SavedSpans = ();

    fn embed(&self, batch: &Batch, embeddings: &Embeddings<Self>, _dropout: Option<Mask>) -> Result<Rows> {
        let norm = embeddings.norm.view();
        let width = norm.weight.len();
        let mut states = Rows::take(&STATES, batch.tokens.len(), width);
        for ((state, &token), position) in states.rows_mut().zip(&batch.tokens).zip(batch.positions()) {
            embeddings.tokens.read_row(token as usize, state);
            rowwise::add(state, &embeddings.positions[position * width..][..width]);
            rowwise::normalise(state, norm);
        }
        Ok(states)
    }

    fn qkv(&self, input: &Rows, layer: &Int8Linear) -> Result<(Rows, ())> {
        Ok((linear(&mut quantise(input, layer), layer, &QKV), ()))
    }

    fn plan_attention(&self, _batch: &Batch, heads: Heads) -> Result<Heads> {
        Ok(heads)
    }

    fn attention(
        &self,
        qkv: Rows,
        batch: &Batch,
        heads: &Heads,
        output: OutputRows,
        next: &Int8Linear,
    ) -> Result<(Self::Operand, ())> {
        let mut operand = Scratch::take(&OPERAND);
        next.begin(&mut operand, if output == OutputRows::AllTokens { batch.tokens.len() } else { batch.words() });
        let mut queries = Scratch::take(&INDICES);
        let mut workspace = Scratch::take(&TEMPORARY_A);
        let mut done = 0;
        for sequence in &batch.sequences {
            queries.clear();
            match output {
                OutputRows::AllTokens => queries.extend(0..sequence.len()),
                OutputRows::FirstTokens => {
                    let starts = batch.starts[done..].iter().map(|&token| token as usize - sequence.start);
                    queries.extend(starts.take_while(|&token| token < sequence.len()));
                }
            }
            let mut attended = Rows::take(&TEMPORARY_B, queries.len(), heads.width);
            heads.forward_at(qkv.rows_in(sequence), &queries, &mut attended, &mut workspace);
            for values in attended.chunks_exact(heads.width) {
                next.quantise(&mut operand, done, 0, values);
                done += 1;
            }
        }
        Ok((operand, ()))
    }

    fn first_tokens(&self, mut tokens: Rows, batch: &Batch) -> Result<Rows> {
        let width = tokens.width();
        for (word, &token) in batch.starts.iter().enumerate() {
            let start = token as usize * width;
            tokens.copy_within(start..start + width, word * width);
        }
        tokens.truncate(batch.words());
        Ok(tokens)
    }

    fn linear_add_norm(
        &self,
        mut input: Self::Operand,
        layer: &Int8Linear,
        mut residual: Rows,
        norm: &LayerNorm,
        _dropout: Option<Mask>,
    ) -> Result<(Rows, ())> {
        let width = residual.width();
        let sums = &mut residual[..];
        layer.apply(&mut input, |row, column, values| rowwise::add(&mut sums[row * width + column..], values));
        for sum in residual.rows_mut() {
            rowwise::normalise(sum, norm.view());
        }
        Ok((residual, ()))
    }

    fn linear_gelu(&self, input: &Rows, layer: &Int8Linear, next: &Int8Linear) -> Result<(Self::Operand, ())> {
        Ok((linear_activation(&mut quantise(input, layer), layer, rowwise::approximate_gelu, next), ()))
    }

    fn boundaries(&self, words: &Rows, [start, end]: &[Int8Linear; 2]) -> Result<[Rows; 2]> {
        let starts = linear(&mut quantise(words, start), start, &SPAN_STARTS);
        let ends = linear(&mut quantise(words, end), end, &SPAN_ENDS);
        Ok([starts, ends])
    }

    fn span_pairs(&self, words: &Rows, spans: &[WordSpan], next: &Int8Linear) -> Result<Self::Operand> {
        let mut operand = Scratch::take(&OPERAND);
        next.begin(&mut operand, spans.len());
        let mut pair = Rows::take(&TEMPORARY_A, 1, words.width());
        let pair = &mut pair[..];
        for (row, span) in spans.iter().enumerate() {
            rowwise::product(words.row(span.first), words.row(span.last), pair);
            next.quantise(&mut operand, row, 0, pair);
        }
        Ok(operand)
    }

    fn span_states(
        &self,
        mut pairs: Self::Operand,
        layer: &Int8Linear,
        [starts, ends]: &[Rows; 2],
        lengths: &Vec<f32>,
        spans: &[WordSpan],
    ) -> Result<(Rows, ())> {
        let mut states = linear(&mut pairs, layer, &SPAN_STATES);
        let width = states.width();
        for (state, span) in states.rows_mut().zip(spans) {
            let length = &lengths[(span.last - span.first) * width..][..width];
            rowwise::add_and_tanh(state, starts.row(span.first), ends.row(span.last), length);
        }
        Ok((states, ()))
    }

    fn classify(&self, states: &Rows, layer: &Affine, spans: &[WordSpan], collector: &mut SpanCollector) -> Result<()> {
        let classes = layer.bias.len();
        let weight = Matrix::new(&layer.weight, states.width()).transposed();
        let mut logits = Rows::take(&TEMPORARY_A, spans.len(), classes);
        multiply_f32(Matrix::new(states, states.width()), weight, 1.0, &mut logits, classes);
        for (logit, bias) in logits.iter_mut().zip(layer.bias.iter().cycle()) {
            *logit += bias;
        }
        let mut probabilities = Rows::take(&TEMPORARY_B, spans.len(), classes);
        probabilities.copy_from_slice(&logits);
        rowwise::softmax(&mut probabilities, classes);

        for (row, &span) in spans.iter().enumerate() {
            let is_unlikely = probabilities.row(row)[NO_ENTITY] > PRUNING_THRESHOLD;
            if !is_unlikely || collector.is_wanted(span) {
                collector.push(span, logits.row(row), states.row(row));
            }
        }
        Ok(())
    }
}
