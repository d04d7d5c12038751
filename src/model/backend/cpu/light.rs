//! The light encoder's blocks, forward and backward.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use rayon::prelude::*;

use super::Cpu;
use super::buffers::Buffer;
use crate::kernels::dropout::Mask;
use crate::kernels::lstm::{GATES, Lstm, reading_order};
use crate::kernels::{Matrix, multiply_f32, rowwise};
use crate::model::backend::composed::{Primitives, linear, linear_backward};
use crate::model::backend::{Layer, LightBackward, LightForward, Loader, Parameter, WordTables};
use crate::model::encoder::light::{WORD_KERNEL, WordEmbedder};
use crate::model::{Batch, read_values, write_values};

const WORDS_PER_TASK: usize = 32;

pub struct SavedRelu {
    input: Rc<Buffer>,
    output: Rc<Buffer>,
    mask: Option<Mask>,
}

pub struct SavedLstm {
    input: Rc<Buffer>,
    gates: Buffer,
    cells: Buffer,
    states: Rc<Buffer>,
}

/// The words around one word that lie in its sequence.
struct Context {
    words: Range<usize>,
    /// The place of the first of them under the convolution's kernel.
    offset: usize,
}

/// One for each word.
fn contexts(batch: &Batch) -> impl Iterator<Item = Context> {
    const REACH: usize = WORD_KERNEL / 2;
    batch.sequences.iter().flat_map(|sequence| {
        sequence.clone().map(|word| {
            let first = word.saturating_sub(REACH).max(sequence.start);
            Context { words: first..sequence.end.min(word + REACH + 1), offset: first + REACH - word }
        })
    })
}

fn with_embedder(
    tables: &WordTables<Cpu>,
    work: impl FnOnce(WordEmbedder) -> candle_core::Result<()>,
) -> candle_core::Result<()> {
    read_values(&tables.hashed.value, |hashed| {
        read_values(&tables.characters.value, |characters| {
            work(WordEmbedder { sizes: &tables.sizes, hashed, characters })
        })
    })
}

/// `width` is that of both directions together.
fn with_lstm(recurrent: &Parameter, width: usize, work: impl FnOnce(Lstm)) -> candle_core::Result<()> {
    read_values(&recurrent.value, |recurrent| {
        work(Lstm { recurrent, width: width / 2 });
        Ok(())
    })
}

impl Cpu {
    fn embed_words(&self, batch: &Batch, tables: &WordTables<Self>) -> Result<Buffer> {
        let width = tables.sizes.input_width();
        let mut embedded = self.pool.take(batch.words(), width);
        let mut embed_all = |embedder: WordEmbedder, pieces: &[f32]| {
            let add_piece = |token: usize, sum: &mut [f32]| rowwise::add(sum, &pieces[token * sum.len()..]);
            let rows = embedded.par_chunks_mut(width).zip(&batch.features).with_min_len(WORDS_PER_TASK);
            rows.for_each(|(row, word)| embedder.forward(word, row, add_piece));
            Ok(())
        };
        with_embedder(tables, |embedder| match &tables.pieces {
            Some(pieces) => read_values(&pieces.value, |pieces| embed_all(embedder, pieces)),
            None => embed_all(embedder, &[]),
        })?;
        Ok(embedded)
    }

    /// For each word, the state that its step began with in `direction`.
    fn previous_states(&self, states: &Buffer, batch: &Batch, direction: usize) -> Buffer {
        let width = states.width / 2;
        let mut previous = self.pool.zeros(batch.words(), width);
        for sequence in &batch.sequences {
            for (word, before) in reading_order(sequence.len(), direction) {
                let Some(before) = before else { continue };
                let state = &states[(2 * (sequence.start + before) + direction) * width..][..width];
                previous[(sequence.start + word) * width..][..width].copy_from_slice(state);
            }
        }
        previous
    }
}

impl LightForward for Cpu {
    type Convolution = Layer;
    type SavedRelu = SavedRelu;
    type SavedLstm = SavedLstm;

    fn load_convolution(loader: &impl Loader<Self>, name: &str, _next: &Layer) -> Result<Layer> {
        loader.linear(name)
    }

    fn embed_and_convolve(
        &self,
        batch: &Batch,
        tables: &WordTables<Self>,
        layer: &Layer,
        [input_dropout, dropout]: [Option<Mask>; 2],
        _next: &Layer,
    ) -> Result<(Rc<Buffer>, SavedRelu)> {
        let embedded = self.dropout(self.embed_words(batch, tables)?, input_dropout)?;
        let width = embedded.width;
        let mut out = self.pool.zeros(batch.words(), WORD_KERNEL * width);
        for (row, context) in out.chunks_exact_mut(WORD_KERNEL * width).zip(contexts(batch)) {
            let words = embedded.rows_in(&context.words);
            row[context.offset * width..][..words.len()].copy_from_slice(words);
        }
        let input = Rc::new(out);
        let mut output = linear(self, &input, layer)?;
        rowwise::relu(&mut output);
        let output = Rc::new(self.dropout(output, dropout)?);
        Ok((output.clone(), SavedRelu { input, output, mask: dropout }))
    }

    fn lstm(
        &self,
        input: Rc<Buffer>,
        gates: &Layer,
        recurrent: &Parameter,
        batch: &Batch,
    ) -> Result<(Rc<Buffer>, SavedLstm)> {
        let mut gates = linear(self, &input, gates)?;
        let width = gates.width / GATES;
        let mut cells = self.pool.take(batch.words(), width);
        let mut states = self.pool.take(batch.words(), width);
        let sequences = (
            gates.split_sequences(&batch.sequences),
            cells.split_sequences(&batch.sequences),
            states.split_sequences(&batch.sequences),
        );
        with_lstm(recurrent, width, |lstm| {
            sequences.into_par_iter().for_each(|(gates, cells, states)| lstm.forward(gates, cells, states));
        })?;
        let states = Rc::new(states);
        Ok((states.clone(), SavedLstm { input, gates, cells, states }))
    }
}

impl LightBackward for Cpu {
    fn embed_contexts_backward(
        &self,
        grad: Buffer,
        batch: &Batch,
        tables: &WordTables<Self>,
        dropout: Option<Mask>,
    ) -> Result<()> {
        let width = tables.sizes.input_width();
        let mut grad_words = self.pool.zeros(batch.words(), width);
        for (row, Context { words, offset }) in grad.chunks_exact(grad.width).zip(contexts(batch)) {
            rowwise::add(&mut grad_words[words.start * width..words.end * width], &row[offset * width..]);
        }
        let grad_words = self.dropout(grad_words, dropout)?;

        // The two gradients may lie in one buffer, so only one of them can be borrowed at a time.
        let mut grad_characters = vec![0.0; tables.characters.value.elem_count()];
        let hashed_gradient = tables.hashed.gradient()?;
        with_embedder(tables, |embedder| {
            write_values(hashed_gradient, |grad_hashed| {
                grad_hashed.fill(0.0);
                for (word, grad) in batch.features.iter().zip(grad_words.chunks_exact(width)) {
                    embedder.backward(word, grad, grad_hashed, &mut grad_characters);
                }
                Ok(())
            })
        })?;
        Ok(write_values(tables.characters.gradient()?, |place| {
            place.copy_from_slice(&grad_characters);
            Ok(())
        })?)
    }

    fn linear_relu_backward(&self, grad: Buffer, saved: SavedRelu, layer: &Layer) -> Result<Buffer> {
        let mut grad = self.dropout(grad, saved.mask)?;
        for (grad, &output) in grad.iter_mut().zip(saved.output.iter()) {
            *grad *= f32::from(output > 0.0);
        }
        linear_backward(self, &grad, &saved.input, layer)
    }

    fn lstm_backward(
        &self,
        grad: Buffer,
        SavedLstm { input, gates: gate_values, cells, states }: SavedLstm,
        gates: &Layer,
        recurrent: &Parameter,
        batch: &Batch,
    ) -> Result<Buffer> {
        let width = states.width;
        let mut grad_gates = self.pool.take(batch.words(), GATES * width);
        let sequences = grad_gates.split_sequences(&batch.sequences).into_par_iter().zip(&batch.sequences);
        with_lstm(recurrent, width, |lstm| {
            sequences.for_each(|(grad_gates, words)| {
                lstm.backward(gate_values.rows_in(words), cells.rows_in(words), grad.rows_in(words), grad_gates);
            });
        })?;

        let previous = [0, 1].map(|direction| self.previous_states(&states, batch, direction));
        // Of one direction.
        let columns = GATES * width / 2;
        write_values(recurrent.gradient()?, |grad_recurrent| {
            grad_recurrent.par_chunks_mut(columns * width / 2).enumerate().for_each(|(direction, out)| {
                let grad = Matrix::strided(&grad_gates[direction * columns..], batch.words(), columns, 2 * columns);
                multiply_f32(previous[direction].matrix().transposed(), grad, 1.0, out, columns);
            });
            Ok(())
        })?;
        linear_backward(self, &grad_gates, &input, gates)
    }
}
