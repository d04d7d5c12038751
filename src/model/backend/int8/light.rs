//! The light encoder's blocks.

use anyhow::Result;

use super::scratch::{OPERAND, Rows, STATES, Scratch, TEMPORARY_A, TEMPORARY_B};
use super::{Int8, linear, linear_activation};
use crate::kernels::dropout::Mask;
use crate::kernels::lstm::{GATES, Lstm};
use crate::kernels::{Int8Linear, rowwise};
use crate::model::Batch;
use crate::model::backend::{LightForward, WordTables};
use crate::model::encoder::light::{WORD_KERNEL, WordEmbedder};

/// Rows of zeros at each end of a sequence, so that every word's context is one stretch of memory.
const PADDING: usize = WORD_KERNEL / 2;

impl LightForward for Int8 {
    type SavedRelu = ();
    type SavedLstm = ();

    fn embed_contexts(
        &self,
        batch: &Batch,
        tables: &WordTables<Self>,
        _dropout: Option<Mask>,
        next: &Int8Linear,
    ) -> Result<Self::Operand> {
        let embedder = WordEmbedder { sizes: &tables.sizes, hashed: &tables.hashed, characters: &tables.characters };
        let mut piece = Rows::take(&TEMPORARY_B, 1, tables.sizes.embedding_width);
        let mut add_piece = |token: usize, sum: &mut [f32]| {
            let Some(pieces) = &tables.pieces else { return };
            pieces.read_row(token, &mut piece);
            rowwise::add(sum, &piece);
        };

        let mut operand = Scratch::take(&OPERAND);
        next.begin(&mut operand, batch.words());
        for sequence in &batch.sequences {
            let end = PADDING + sequence.len();
            let mut embedded = Rows::take(&TEMPORARY_A, end + PADDING, tables.sizes.input_width());
            embedded.rows_in_mut(&(0..PADDING)).fill(0.0);
            embedded.rows_in_mut(&(end..end + PADDING)).fill(0.0);
            for (word, row) in batch.features[sequence.clone()].iter().zip(embedded.rows_mut().skip(PADDING)) {
                embedder.forward(word, row, &mut add_piece);
            }
            for (first, word) in sequence.clone().enumerate() {
                next.quantise(&mut operand, word, 0, embedded.rows_in(&(first..first + WORD_KERNEL)));
            }
        }
        Ok(operand)
    }

    fn linear_relu(
        &self,
        mut input: Self::Operand,
        layer: &Int8Linear,
        _dropout: Option<Mask>,
        next: &Int8Linear,
    ) -> Result<(Self::Operand, ())> {
        Ok((linear_activation(&mut input, layer, rowwise::relu, next), ()))
    }

    fn lstm(
        &self,
        mut input: Self::Operand,
        gates: &Int8Linear,
        recurrent: &Vec<f32>,
        batch: &Batch,
    ) -> Result<(Rows, ())> {
        let mut gates = linear(&mut input, gates, &TEMPORARY_A);
        let width = gates.width() / GATES;
        let lstm = Lstm { recurrent, width: width / 2 };
        let mut states = Rows::take(&STATES, batch.words(), width);
        for sequence in &batch.sequences {
            let mut cells = Rows::take(&TEMPORARY_B, sequence.len(), width);
            lstm.forward(gates.rows_in_mut(sequence), &mut cells, states.rows_in_mut(sequence));
        }
        Ok((states, ()))
    }
}
