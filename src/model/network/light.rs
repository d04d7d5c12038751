//! The light encoder, forward and backward. It runs on the CPU alone, so it is written on our kernels' buffers.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::pass::Pass;
use crate::kernels::dropout::Mask;
use crate::kernels::lstm::{GATES, Lstm, reading_order};
use crate::kernels::{Matrix, multiply_f32, steps};
use crate::model::backend::{Buffer, Fused, Operations};
use crate::model::encoder::light::{Inputs, Sizes, WORD_WINDOW, names};
use crate::model::{Batch, read_values, write_values};

const INPUT_DROPOUT: f32 = 0.25;
const CHANNEL_DROPOUT: f32 = 0.125;
const WORDS_PER_TASK: usize = 32;

/// What the backward pass needs.
pub struct Tape {
    sizes: Sizes,
    masks: [Option<Mask>; 2],
    windows: Buffer,
    channels: Buffer,
    gates: Buffer,
    cells: Buffer,
    /// For each direction, the state that each word's step began with.
    earlier: [Buffer; 2],
}

/// The rows of `x` for each sequence.
fn by_sequence<'a>(x: &'a mut Buffer, sequences: &[Range<usize>]) -> Vec<&'a mut [f32]> {
    let (width, mut rest) = (x.width, &mut x[..]);
    sequences.iter().filter_map(|words| rest.split_off_mut(..words.len() * width)).collect()
}

/// For each word, the rows around it that lie in its sequence, and the place of the first in its window.
fn windows(batch: &Batch) -> impl Iterator<Item = (Range<usize>, usize)> {
    batch.sequences.iter().flat_map(|words| {
        words.clone().map(|word| {
            let first = word.saturating_sub(WORD_WINDOW / 2).max(words.start);
            (first..words.end.min(word + WORD_WINDOW / 2 + 1), first + WORD_WINDOW / 2 - word)
        })
    })
}

impl Pass<'_, Fused> {
    fn with_tables<T>(&self, sizes: &Sizes, work: impl FnOnce(Inputs) -> candle_core::Result<T>) -> Result<T> {
        let (hashed, characters) = (self.weights.get(names::HASHED)?, self.weights.get(names::CHARACTERS)?);
        Ok(read_values(hashed, |hashed| {
            read_values(characters, |characters| work(Inputs { sizes, hashed, characters }))
        })?)
    }

    fn with_lstm(&self, work: impl FnOnce(Lstm)) -> Result<()> {
        let width = self.shape.width / 2;
        Ok(read_values(self.weights.get(names::RECURRENT)?, |recurrent| {
            work(Lstm { recurrent, width });
            Ok(())
        })?)
    }

    fn read_words(&self, sizes: &Sizes, batch: &Batch) -> Result<Buffer> {
        let mut inputs = self.ops.matrix(batch.words(), sizes.input_width());
        let mut write = |tables: Inputs, pieces: &[f32]| {
            let rows = inputs.par_chunks_mut(sizes.input_width()).zip(&batch.features).with_min_len(WORDS_PER_TASK);
            rows.for_each(|(row, word)| {
                tables.write(word, row, |token, sum| steps::add(sum, &pieces[token * sum.len()..]))
            });
            Ok(())
        };
        self.with_tables(sizes, |tables| match self.weights.get(names::PIECES) {
            Ok(pieces) => read_values(pieces, |pieces| write(tables, pieces)),
            Err(_) => write(tables, &[]),
        })?;
        Ok(inputs)
    }

    /// A state for each word.
    pub fn encode_lightly(&self, sizes: Sizes, batch: &Batch) -> Result<(Buffer, Tape)> {
        let (ops, words, width) = (self.ops, batch.words(), self.shape.width);
        let masks = [INPUT_DROPOUT, CHANNEL_DROPOUT].map(|share| self.mask_of(share));
        let inputs = ops.dropout(self.read_words(&sizes, batch)?, masks[0])?;
        let mut joined = ops.matrix(words, WORD_WINDOW * inputs.width);
        joined.fill(0.0);
        for (window, (rows, place)) in joined.chunks_exact_mut(WORD_WINDOW * inputs.width).zip(windows(batch)) {
            let rows = inputs.rows_in(&rows);
            window[place * inputs.width..][..rows.len()].copy_from_slice(rows);
        }
        let mut channels = self.linear(names::CONVOLUTION, &joined)?;
        steps::relu(&mut channels);
        let channels = ops.dropout(channels, masks[1])?;

        let mut gates = self.linear(names::GATES, &channels)?;
        let (mut cells, mut states) = (ops.matrix(words, width), ops.matrix(words, width));
        let [all_gates, all_cells, all_states] =
            [&mut gates, &mut cells, &mut states].map(|x| by_sequence(x, &batch.sequences));
        let sequences = (all_gates, all_cells, all_states).into_par_iter();
        self.with_lstm(|lstm| sequences.for_each(|(gates, cells, states)| lstm.forward(gates, cells, states)))?;

        let earlier = [0, 1].map(|direction| {
            let mut earlier = ops.matrix(words, width / 2);
            earlier.fill(0.0);
            for (rows, sequence) in by_sequence(&mut earlier, &batch.sequences).into_iter().zip(&batch.sequences) {
                for (word, before) in
                    reading_order(sequence.len(), direction).filter_map(|(word, before)| Some((word, before?)))
                {
                    steps::add(
                        &mut rows[word * width / 2..][..width / 2],
                        &states[(2 * (sequence.start + before) + direction) * width / 2..],
                    );
                }
            }
            earlier
        });
        Ok((states, Tape { sizes, masks, windows: joined, channels, gates, cells, earlier }))
    }

    pub fn encode_lightly_backward(&self, above: Buffer, tape: Tape, batch: &Batch) -> Result<()> {
        let (ops, gradients, width) = (self.ops, self.gradients()?, self.shape.width);
        let mut of_sums = ops.matrix(batch.words(), GATES * width);
        let sequences = by_sequence(&mut of_sums, &batch.sequences).into_par_iter().zip(&batch.sequences);
        self.with_lstm(|lstm| {
            sequences.for_each(|(of_sums, words)| {
                lstm.backward(tape.gates.rows_in(words), tape.cells.rows_in(words), above.rows_in(words), of_sums);
            });
        })?;
        write_values(gradients.get(names::RECURRENT)?, |gradient| {
            let gates = GATES * width / 2;
            gradient.par_chunks_mut(gates * width / 2).zip(&tape.earlier).enumerate().for_each(
                |(direction, (gradient, earlier))| {
                    let of_sums = Matrix::strided(&of_sums[direction * gates..], batch.words(), gates, 2 * gates);
                    multiply_f32(earlier.matrix().transposed(), of_sums, 1.0, gradient, gates);
                },
            );
            Ok(())
        })?;

        let mut of_channels =
            ops.dropout(self.linear_backward(names::GATES, &of_sums, &tape.channels)?, tape.masks[1])?;
        of_channels.iter_mut().zip(&*tape.channels).for_each(|(gradient, &value)| *gradient *= f32::from(value > 0.0));
        let of_windows = self.linear_backward(names::CONVOLUTION, &of_channels, &tape.windows)?;
        let input_width = tape.sizes.input_width();
        let mut of_inputs = ops.matrix(batch.words(), input_width);
        of_inputs.fill(0.0);
        for (window, (rows, place)) in of_windows.chunks_exact(of_windows.width).zip(windows(batch)) {
            steps::add(
                &mut of_inputs[rows.start * input_width..rows.end * input_width],
                &window[place * input_width..],
            );
        }
        let of_inputs = ops.dropout(of_inputs, tape.masks[0])?;

        let (of_hashed, of_characters) = (gradients.get(names::HASHED)?, gradients.get(names::CHARACTERS)?);
        // One at a time, since the two may lie in one buffer.
        let mut characters = vec![0.0; of_characters.elem_count()];
        self.with_tables(&tape.sizes, |tables| {
            write_values(of_hashed, |hashed| {
                hashed.fill(0.0);
                for (word, of_row) in batch.features.iter().zip(of_inputs.chunks_exact(input_width)) {
                    tables.backward(word, of_row, hashed, &mut characters);
                }
                Ok(())
            })
        })?;
        Ok(write_values(of_characters, |gradient| {
            gradient.copy_from_slice(&characters);
            Ok(())
        })?)
    }
}
