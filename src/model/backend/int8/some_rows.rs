//! Blocks that work on some of a batch's rows, for early exits.

use super::scratch::{ACTIVE_STATES, QKV, Rows, Scratch};
use super::{Int8, quantise_each};
use crate::kernels::{Int8Linear, Int8Rows, rowwise};

fn quantise_at(input: &Rows, rows: &[u32], layer: &Int8Linear) -> Scratch<Int8Rows> {
    quantise_each(rows.iter().map(|&row| input.row(row as usize)), layer)
}

impl Int8 {
    /// Queries, keys and values for the `active` rows, and keys and values for the `exited` ones. The rest is not set.
    pub fn qkv_at(&self, input: &Rows, layer: &Int8Linear, active: &[u32], exited: &[u32]) -> Rows {
        let width = layer.outputs();
        let mut output = Rows::take(&QKV, input.count(), width);
        let out = &mut output[..];
        for (rows, first_output) in [(active, 0), (exited, input.width())] {
            layer.apply_from(first_output, &mut quantise_at(input, rows, layer), |index, column, values| {
                out[rows[index] as usize * width + column..][..values.len()].copy_from_slice(values);
            });
        }
        output
    }

    /// `row += layer(row)` for each of `rows`.
    pub fn add_linear_at(&self, states: &mut Rows, rows: &[u32], layer: &Int8Linear) {
        let (mut operand, width) = (quantise_at(states, rows, layer), states.width());
        let states = &mut states[..];
        layer.apply(&mut operand, |index, column, values| {
            rowwise::add(&mut states[rows[index] as usize * width + column..], values);
        });
    }

    pub fn gather(&self, states: &Rows, rows: &[u32]) -> Rows {
        let mut gathered = Rows::take(&ACTIVE_STATES, rows.len(), states.width());
        gathered.rows_mut().zip(rows).for_each(|(out, &row)| out.copy_from_slice(states.row(row as usize)));
        gathered
    }

    /// Undoes [`Self::gather`].
    pub fn scatter(&self, gathered: &Rows, rows: &[u32], states: &mut Rows) {
        let width = states.width();
        for (values, &row) in gathered.chunks_exact(width).zip(rows) {
            states[row as usize * width..][..width].copy_from_slice(values);
        }
    }
}
