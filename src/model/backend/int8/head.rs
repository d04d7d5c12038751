//! The span head in int8.

use std::cell::RefCell;

use anyhow::Result;

use super::{Affine, Loader, row, sized, store_in, write_all};
use crate::kernels::{Int8Linear, Int8Rows, Matrix, multiply_f32, steps};
use crate::model::{Batch, CLASS_LAYERS, Shape};

/// Spans whose states are held at a time.
const SPAN_CHUNK: usize = 192;

pub struct FastHead {
    word_width: usize,
    width: usize,
    start: Int8Linear,
    end: Int8Linear,
    product: Int8Linear,
    lengths: Vec<f32>,
    classes: Affine,
}

#[derive(Default)]
struct Buffers {
    starts: Vec<f32>,
    ends: Vec<f32>,
    pair: Vec<f32>,
    spans: Vec<f32>,
    logits: Vec<f32>,
    rows: Int8Rows,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

impl FastHead {
    pub fn new(shape: &Shape, loader: &Loader) -> Result<Self> {
        Ok(Self {
            word_width: shape.width,
            width: shape.span_width,
            start: loader.linear("head.start")?,
            end: loader.linear("head.end")?,
            product: loader.linear("head.product")?,
            lengths: loader.weights.values("head.lengths")?,
            classes: loader.affine(CLASS_LAYERS[0])?,
        })
    }

    /// `states` starts with a row for each word.
    pub fn classify(&self, batch: &Batch, states: &[f32], take: &mut dyn FnMut(&[f32], &[f32])) {
        BUFFERS.with_borrow_mut(|buffers| self.classify_in(batch, states, buffers, take));
    }

    fn classify_in(&self, batch: &Batch, states: &[f32], buffers: &mut Buffers, take: &mut dyn FnMut(&[f32], &[f32])) {
        let Buffers { starts, ends, pair, spans, logits, rows } = buffers;
        let (words, word_width) = (batch.words(), self.word_width);
        let (width, classes) = (self.width, self.classes.bias.len());
        for (layer, out) in [(&self.start, &mut *starts), (&self.end, &mut *ends)] {
            write_all(layer, rows, &states[..words * word_width], word_width);
            layer.apply(rows, store_in(sized(out, words * width), width));
        }

        let (word, pair) = (|word: usize| row(states, word, word_width), sized(pair, word_width));
        for chunk in batch.spans.chunks(SPAN_CHUNK) {
            self.product.begin(rows, chunk.len());
            for (index, span) in chunk.iter().enumerate() {
                steps::product(word(span.first), word(span.last), pair);
                self.product.write(rows, index, 0, pair);
            }
            let spans = sized(spans, chunk.len() * width);
            self.product.apply(rows, store_in(spans, width));
            for (state, span) in spans.chunks_exact_mut(width).zip(chunk) {
                let length = row(&self.lengths, span.last - span.first, width);
                steps::add_and_tanh(state, row(starts, span.first, width), row(ends, span.last, width), length);
            }
            let weight = Matrix::new(&self.classes.weight, width).transposed();
            let logits = sized(logits, chunk.len() * classes);
            multiply_f32(Matrix::new(spans, width), weight, 1.0, logits, classes);
            logits.iter_mut().zip(self.classes.bias.iter().cycle()).for_each(|(logit, bias)| *logit += bias);
            take(spans, logits);
        }
    }
}
