//! The steps of a bidirectional LSTM over one sequence, forward and backward.
//!
//! A word's row has the forward direction's values and then the backward one's. A direction's gates are the input,
//! forget and output gates and then the candidate, each as wide as its state.

use std::ops::Range;

use multiversion::multiversion;

use super::rowwise::{sum_of, tanh};

pub const GATES: usize = 4;
/// Sums that stay in registers while a state passes by.
const BLOCK: usize = 64;

#[derive(Clone, Copy)]
pub struct Lstm<'a> {
    /// For each direction and each value of its state, what that adds to each of its gates.
    pub recurrent: &'a [f32],
    /// Of one direction's state.
    pub width: usize,
}

/// The words in the order that `direction` reads them, each with the one that it read before.
pub fn reading_order(words: usize, direction: usize) -> impl DoubleEndedIterator<Item = (usize, Option<usize>)> {
    let place = move |step: usize| if direction == 0 { step } else { words - 1 - step };
    (0..words).map(move |step| (place(step), step.checked_sub(1).map(place)))
}

impl Lstm<'_> {
    fn weights(&self, direction: usize) -> &[f32] {
        let size = GATES * self.width * self.width;
        &self.recurrent[direction * size..][..size]
    }

    /// `gates` comes with the inputs' part of each sum, and leaves with the gates' values.
    pub fn forward(&self, gates: &mut [f32], cells: &mut [f32], states: &mut [f32]) {
        let width = self.width;
        for direction in 0..2 {
            let at = |word: usize| (2 * word + direction) * width;
            for (word, before) in reading_order(states.len() / (2 * width), direction) {
                let gates = &mut gates[GATES * at(word)..][..GATES * width];
                match before {
                    Some(before) => {
                        add_products(&states[at(before)..][..width], self.weights(direction), gates);
                        cells.copy_within(at(before)..at(before) + width, at(word));
                    }
                    None => cells[at(word)..][..width].fill(0.0),
                }
                cell_forward(gates, &mut cells[at(word)..][..width], &mut states[at(word)..][..width]);
            }
        }
    }

    /// The states that [`Self::forward`] gives each of `sequences`. They take each step together, so that a block of
    /// weights is fetched once for all of them: the whole is too large for the first cache.
    pub fn forward_together(&self, gates: &mut [f32], sequences: &[Range<usize>], states: &mut [f32]) {
        let (width, all_gates) = (self.width, GATES * self.width);
        let blocks = || (0..all_gates).step_by(BLOCK).map(|first| first..all_gates.min(first + BLOCK));
        let longest = sequences.iter().map(Range::len).max().unwrap_or(0);
        let mut packed = Vec::with_capacity(width * all_gates);
        for direction in 0..2 {
            packed.clear();
            for block in blocks() {
                self.weights(direction).chunks_exact(all_gates).for_each(|row| packed.extend(&row[block.clone()]));
            }
            let at = |sequence: &Range<usize>, step: usize| {
                let word = if direction == 0 { sequence.start + step } else { sequence.end - 1 - step };
                (2 * word + direction) * width
            };
            let mut cells = vec![0.0; sequences.len() * width];
            for step in 0..longest {
                for block in blocks().filter(|_| step > 0) {
                    let weights = &packed[block.start * width..block.end * width];
                    for sequence in sequences.iter().filter(|sequence| step < sequence.len()) {
                        let sums = &mut gates[GATES * at(sequence, step)..][block.clone()];
                        add_products(&states[at(sequence, step - 1)..][..width], weights, sums);
                    }
                }
                for (sequence, cell) in sequences.iter().zip(cells.chunks_exact_mut(width)) {
                    if step < sequence.len() {
                        let at = at(sequence, step);
                        cell_forward(&mut gates[GATES * at..][..all_gates], cell, &mut states[at..][..width]);
                    }
                }
            }
        }
    }

    /// From the gradient of the states, writes that of the gates' sums. `gates` and `cells` are from the forward pass.
    pub fn backward(&self, gates: &[f32], cells: &[f32], grad_states: &[f32], grad_sums: &mut [f32]) {
        let width = self.width;
        let zeros = vec![0.0; width];
        for direction in 0..2 {
            let at = |word: usize| (2 * word + direction) * width;
            let mut grad_state = zeros.clone();
            let mut grad_cell = zeros.clone();
            for (word, before) in reading_order(cells.len() / (2 * width), direction).rev() {
                super::rowwise::add(&mut grad_state, &grad_states[at(word)..]);
                let grad_sums = &mut grad_sums[GATES * at(word)..][..GATES * width];
                let both = [before.map_or(&zeros[..], |before| &cells[at(before)..]), &cells[at(word)..]];
                cell_backward(&gates[GATES * at(word)..], both, &grad_state, &mut grad_cell, grad_sums);
                row_products(self.weights(direction), grad_sums, &mut grad_state);
            }
        }
    }
}

/// `sums += x · weights`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn add_products(x: &[f32], weights: &[f32], sums: &mut [f32]) {
    let width = sums.len();
    let (blocks, rest) = sums.as_chunks_mut::<BLOCK>();
    for (block, first) in blocks.iter_mut().zip((0..).step_by(BLOCK)) {
        let mut registers = *block;
        for (x, row) in x.iter().zip(weights.chunks_exact(width)) {
            let row: &[f32; BLOCK] = row[first..].first_chunk().expect("a row is as wide as the sums");
            for lane in 0..BLOCK {
                registers[lane] += x * row[lane];
            }
        }
        *block = registers;
    }
    if rest.is_empty() {
        return;
    }
    for (x, row) in x.iter().zip(weights.chunks_exact(width)) {
        rest.iter_mut().zip(&row[width - width % BLOCK..]).for_each(|(sum, weight)| *sum += x * weight);
    }
}

/// `out = weights · x`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn row_products(weights: &[f32], x: &[f32], out: &mut [f32]) {
    for (out, row) in out.iter_mut().zip(weights.chunks_exact(x.len())) {
        *out = sum_of(row, x, |weight, x| weight * x);
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn cell_forward(gates: &mut [f32], cell: &mut [f32], state: &mut [f32]) {
    let width = cell.len();
    let (sigmoids, candidate) = gates.split_at_mut(3 * width);
    sigmoids.iter_mut().for_each(|x| *x = 0.5 + 0.5 * tanh(0.5 * *x));
    let [input, forget, output] = [0, 1, 2].map(|gate| &sigmoids[gate * width..][..width]);
    let candidate = &mut candidate[..width];
    let state = &mut state[..width];
    for at in 0..width {
        candidate[at] = tanh(candidate[at]);
        cell[at] = forget[at] * cell[at] + input[at] * candidate[at];
        state[at] = output[at] * tanh(cell[at]);
    }
}

/// One step back. `cells` are those before and after it, and `grad_cell` goes from the later to the earlier.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn cell_backward(gates: &[f32], cells: [&[f32]; 2], grad_state: &[f32], grad_cell: &mut [f32], grad_sums: &mut [f32]) {
    let width = grad_cell.len();
    let [input, forget, output, candidate] = [0, 1, 2, 3].map(|gate| &gates[gate * width..][..width]);
    let [before, after, grad_state] = [cells[0], cells[1], grad_state].map(|values| &values[..width]);
    let mut parts = grad_sums.chunks_exact_mut(width);
    let [grad_input, grad_forget, grad_output, grad_candidate] =
        [(); GATES].map(|()| parts.next().expect("four gates"));
    for at in 0..width {
        let tanh_cell = tanh(after[at]);
        let total = grad_cell[at] + grad_state[at] * output[at] * (1.0 - tanh_cell * tanh_cell);
        grad_input[at] = total * candidate[at] * input[at] * (1.0 - input[at]);
        grad_forget[at] = total * before[at] * forget[at] * (1.0 - forget[at]);
        grad_output[at] = grad_state[at] * tanh_cell * output[at] * (1.0 - output[at]);
        grad_candidate[at] = total * input[at] * (1.0 - candidate[at] * candidate[at]);
        grad_cell[at] = total * forget[at];
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_close, random};
    use super::*;

    // The backward pass is compared with finite differences in `model::encoder::light`.

    #[test]
    fn both_directions_agree_with_the_definition() {
        // The gates fill one block and part of the next.
        let width = 20;
        let words = 5;
        let recurrent = random(2 * GATES * width * width, 1);
        let inputs = random(words * 2 * GATES * width, 2);
        let mut expected = vec![0.0; words * 2 * width];
        for (direction, order) in [(0, [0, 1, 2, 3, 4]), (1, [4, 3, 2, 1, 0])] {
            let mut state = vec![0.0_f32; width];
            let mut cell = vec![0.0_f32; width];
            for word in order {
                let before = state.clone();
                let sum = |gate: usize, at: usize| {
                    let weight = |from: usize| recurrent[((direction * width + from) * GATES + gate) * width + at];
                    let input = inputs[((2 * word + direction) * GATES + gate) * width + at];
                    input + (0..width).map(|from| before[from] * weight(from)).sum::<f32>()
                };
                let sigmoid = |gate, at| 1.0 / (1.0 + (-sum(gate, at)).exp());
                for at in 0..width {
                    cell[at] = sigmoid(1, at) * cell[at] + sigmoid(0, at) * sum(3, at).tanh();
                    state[at] = sigmoid(2, at) * cell[at].tanh();
                }
                expected[(2 * word + direction) * width..][..width].copy_from_slice(&state);
            }
        }
        let mut cells = vec![f32::NAN; expected.len()];
        let mut states = vec![f32::NAN; expected.len()];
        Lstm { recurrent: &recurrent, width }.forward(&mut inputs.clone(), &mut cells, &mut states);
        assert_close(&states, &expected, 1e-5, "state");
    }

    #[test]
    fn sequences_have_the_same_states_together_as_alone() {
        let (width, sequences) = (20, [0..3, 3..3, 3..4, 4..9]);
        let lstm = Lstm { recurrent: &random(2 * GATES * width * width, 1), width };
        let mut gates = random(9 * 2 * GATES * width, 2);
        let mut together = vec![f32::NAN; 9 * 2 * width];
        lstm.forward_together(&mut gates.clone(), &sequences, &mut together);
        for words in sequences {
            let (mut cells, mut alone) = (vec![0.0; words.len() * 2 * width], vec![0.0; words.len() * 2 * width]);
            lstm.forward(&mut gates[words.start * 2 * GATES * width..], &mut cells, &mut alone);
            assert_eq!(alone, together[words.start * 2 * width..words.end * 2 * width]);
        }
    }
}
