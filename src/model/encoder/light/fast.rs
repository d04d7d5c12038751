//! The light encoder in int8, for inference.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{Inputs, Sizes, WORD_WINDOW, names};
use crate::kernels::lstm::{GATES, Lstm};
use crate::kernels::{Int8Linear, Int8Rows, steps};
use crate::model::backend::int8::{Loader, sized, store_in};
use crate::model::{Batch, Shape};

/// Rows of zeros at each end of a sequence, so that every window is one stretch of memory.
const MARGIN: usize = WORD_WINDOW / 2;

pub struct FastLight {
    sizes: Sizes,
    width: usize,
    pieces: Arc<Vec<f16>>,
    hashed: Vec<f32>,
    characters: Vec<f32>,
    convolution: Int8Linear,
    gates: Int8Linear,
    recurrent: Vec<f32>,
}

#[derive(Default)]
struct Buffers {
    inputs: Vec<f32>,
    piece: Vec<f32>,
    gates: Vec<f32>,
    cells: Vec<f32>,
    windows: Int8Rows,
    channels: Int8Rows,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

impl FastLight {
    pub fn new(shape: &Shape, sizes: Sizes, loader: &Loader) -> Result<Self> {
        Ok(Self {
            sizes,
            width: shape.width,
            pieces: if shape.vocabulary > 0 { loader.word_embeddings()? } else { Arc::default() },
            hashed: loader.weights.values(names::HASHED)?,
            characters: loader.weights.values(names::CHARACTERS)?,
            convolution: loader.linear(names::CONVOLUTION)?,
            gates: loader.linear(names::GATES)?,
            recurrent: loader.weights.values(names::RECURRENT)?,
        })
    }

    /// Leaves a state for each word at the start of `states`.
    pub fn encode(&self, batch: &Batch, states: &mut Vec<f32>) {
        BUFFERS.with_borrow_mut(|buffers| {
            self.read_words(batch, buffers);
            let Buffers { gates, cells, windows, channels, .. } = buffers;
            let (words, width) = (batch.words(), self.width);
            self.gates.begin(channels, words);
            self.convolution.apply(windows, |row, first, values| {
                steps::relu(values);
                self.gates.write(channels, row, first, values);
            });
            let (gates, states) = (sized(gates, words * GATES * width), sized(states, words * width));
            self.gates.apply(channels, store_in(gates, GATES * width));

            let lstm = Lstm { recurrent: &self.recurrent, width: width / 2 };
            for sequence in &batch.sequences {
                let place = |width: usize| sequence.start * width..sequence.end * width;
                let cells = sized(cells, sequence.len() * width);
                lstm.forward(&mut gates[place(GATES * width)], cells, &mut states[place(width)]);
            }
        })
    }

    /// Gives the convolution each word's window.
    fn read_words(&self, batch: &Batch, Buffers { inputs, piece, windows, .. }: &mut Buffers) {
        let tables = Inputs { sizes: &self.sizes, hashed: &self.hashed, characters: &self.characters };
        let (width, piece) = (self.sizes.input_width(), sized(piece, self.sizes.embedding_width));
        self.convolution.begin(windows, batch.words());
        for sequence in &batch.sequences {
            let inputs = sized(inputs, (sequence.len() + 2 * MARGIN) * width);
            inputs[..MARGIN * width].fill(0.0);
            inputs[(MARGIN + sequence.len()) * width..].fill(0.0);
            for (word, row) in batch.features[sequence.clone()].iter().zip(inputs.chunks_exact_mut(width).skip(MARGIN))
            {
                tables.write(word, row, |token, sum| {
                    self.pieces[token * sum.len()..][..sum.len()].convert_to_f32_slice(piece);
                    steps::add(sum, piece);
                });
            }
            for (first, word) in sequence.clone().enumerate() {
                self.convolution.write(windows, word, 0, &inputs[first * width..][..WORD_WINDOW * width]);
            }
        }
    }
}
