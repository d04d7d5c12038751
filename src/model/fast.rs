//! Inference in int8 on the CPU. One batch runs on one thread, so threads never wait for each other.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;
use xxhash_rust::xxh3::Xxh3;

use super::reuse::Latest;
use super::shape::Shape;
use super::{Batch, CLASS_LAYERS, WeightSource};
use crate::cores;
use crate::kernels::steps::{self, Norm};
use crate::kernels::{ByteTile, InputProfile, Int8Linear, Int8Rows, Matrix, multiply_f32};

/// Spans whose states are held at a time.
const SPAN_CHUNK: usize = 192;

pub struct FastNetwork {
    shape: Shape,
    /// Half of the model's weights, and only ever looked up.
    words: Arc<Vec<f16>>,
    positions: Vec<f32>,
    embedding_norm: Affine,
    layers: Vec<Layer>,
    start: Int8Linear,
    end: Int8Linear,
    product: Int8Linear,
    lengths: Vec<f32>,
    classes: Affine,
}

struct Layer {
    qkv: Int8Linear,
    mix: Int8Linear,
    mix_norm: Affine,
    up: Int8Linear,
    down: Int8Linear,
    down_norm: Affine,
}

struct Affine {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

/// A thread's buffers, kept from batch to batch.
#[derive(Default)]
struct Buffers {
    states: Vec<f32>,
    qkv: Vec<f32>,
    wanted: Vec<usize>,
    attention: Vec<f32>,
    attended: Vec<f32>,
    starts: Vec<f32>,
    ends: Vec<f32>,
    pair: Vec<f32>,
    spans: Vec<f32>,
    logits: Vec<f32>,
    rows: Int8Rows,
    inner_rows: Int8Rows,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

fn row(values: &[f32], index: usize, width: usize) -> &[f32] {
    &values[index * width..][..width]
}

/// The first `length` values of a buffer that never shrinks, since growing again would zero it.
fn sized(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    buffer.resize(length.max(buffer.len()), 0.0);
    &mut buffer[..length]
}

fn write_all(layer: &Int8Linear, rows: &mut Int8Rows, values: &[f32], width: usize) {
    layer.begin(rows, values.len() / width);
    values.chunks_exact(width).enumerate().for_each(|(index, values)| layer.write(rows, index, 0, values));
}

fn store_in(out: &mut [f32], width: usize) -> impl FnMut(usize, usize, &mut [f32]) {
    move |row, first, values| out[row * width + first..][..values.len()].copy_from_slice(values)
}

fn add_to(out: &mut [f32], width: usize) -> impl FnMut(usize, usize, &mut [f32]) {
    move |row, first, values| steps::add(&mut out[row * width + first..], values)
}

fn word_embeddings(weights: &dyn WeightSource) -> Result<Arc<Vec<f16>>> {
    const NAME: &str = "embeddings.words";
    static WORDS: Latest<Vec<f16>> = Latest::new();
    let mut hash = Xxh3::new();
    weights.in_pieces(NAME, &mut |piece| hash.update(bytemuck::cast_slice(piece)))?;
    WORDS.get_or_make(hash.digest128(), || {
        let mut words = Vec::with_capacity(weights.dimensions(NAME)?.iter().product());
        weights.in_pieces(NAME, &mut |piece| {
            let filled = words.len();
            words.resize(filled + piece.len(), f16::ZERO);
            words[filled..].convert_from_f32_slice(piece);
        })?;
        Ok(words)
    })
}

impl FastNetwork {
    pub fn new(shape: &Shape, weights: &dyn WeightSource, tile: ByteTile) -> Result<Self> {
        let values = |name: &str, part: &str| weights.values(&format!("{name}.{part}"));
        let affine = |name: &str| anyhow::Ok(Affine { weight: values(name, "weight")?, bias: values(name, "bias")? });
        let linear = |name: &str| {
            cores::give_way();
            let profile =
                InputProfile { mean: &values(name, "input_mean")?, deviation: &values(name, "input_deviation")? };
            anyhow::Ok(Int8Linear::new(tile, &values(name, "weight")?, &values(name, "bias")?, &profile))
        };
        let layer = |n: usize| {
            let name = |part: &str| format!("layers.{n}.{part}");
            Ok(Layer {
                qkv: linear(&name("qkv"))?,
                mix: linear(&name("mix"))?,
                mix_norm: affine(&name("mix_norm"))?,
                up: linear(&name("up"))?,
                down: linear(&name("down"))?,
                down_norm: affine(&name("down_norm"))?,
            })
        };
        Ok(Self {
            shape: shape.clone(),
            words: word_embeddings(weights)?,
            positions: weights.values("embeddings.positions")?,
            embedding_norm: affine("embeddings.norm")?,
            layers: (0..shape.layers).map(layer).collect::<Result<_>>()?,
            start: linear("head.start")?,
            end: linear("head.end")?,
            product: linear("head.product")?,
            lengths: weights.values("head.lengths")?,
            classes: affine(CLASS_LAYERS[0])?,
        })
    }

    /// Hands `take` the states and the logits of the spans, a row for each, in order and some at a time.
    pub fn score(&self, batch: &Batch, take: &mut dyn FnMut(&[f32], &[f32])) {
        BUFFERS.with_borrow_mut(|buffers| {
            self.embed(batch, &mut buffers.states);
            for (index, layer) in self.layers.iter().enumerate() {
                self.transform(layer, batch, index + 1 == self.layers.len(), buffers);
            }
            self.classify(batch, buffers, take);
        })
    }

    fn norm<'a>(&self, affine: &'a Affine) -> Norm<'a> {
        Norm { weight: &affine.weight, bias: &affine.bias, epsilon: self.shape.norm_epsilon }
    }

    fn embed(&self, batch: &Batch, states: &mut Vec<f32>) {
        let width = self.shape.width;
        let states = sized(states, batch.tokens.len() * width).chunks_exact_mut(width);
        let positions = batch.sequences.iter().flat_map(|tokens| 0..tokens.len());
        for (state, (&token, position)) in states.zip(batch.tokens.iter().zip(positions)) {
            self.words[token as usize * width..][..width].convert_to_f32_slice(state);
            steps::add_and_norm(state, row(&self.positions, position, width), self.norm(&self.embedding_norm));
        }
    }

    /// Leaves a state for each word, where there was one for each token.
    fn keep_words(&self, batch: &Batch, states: &mut [f32]) {
        let width = self.shape.width;
        for (word, &token) in batch.starts.iter().enumerate() {
            states.copy_within(token as usize * width..(token as usize + 1) * width, word * width);
        }
    }

    /// The head reads only each word's first token, so the last layer drops the others as soon as it can.
    fn transform(&self, layer: &Layer, batch: &Batch, is_last: bool, buffers: &mut Buffers) {
        let Buffers { states, qkv, wanted, attention, attended, rows, inner_rows, .. } = buffers;
        let (tokens, width) = (batch.tokens.len(), self.shape.width);
        let qkv = sized(qkv, tokens * 3 * width);
        write_all(&layer.qkv, rows, &states[..tokens * width], width);
        layer.qkv.apply(rows, store_in(qkv, 3 * width));

        let count = if is_last { batch.starts.len() } else { tokens };
        layer.mix.begin(rows, count);
        let mut done = 0;
        for sequence in &batch.sequences {
            wanted.clear();
            if is_last {
                let starts = batch.starts[done..].iter().map(|&token| token as usize - sequence.start);
                wanted.extend(starts.take_while(|&token| token < sequence.len()));
            } else {
                wanted.extend(0..sequence.len());
            }
            let qkv = &qkv[sequence.start * 3 * width..sequence.end * 3 * width];
            let attended = sized(attended, wanted.len() * width);
            self.shape.heads().forward_at(qkv, wanted, attended, attention);
            attended.chunks_exact(width).zip(done..).for_each(|(values, row)| layer.mix.write(rows, row, 0, values));
            done += wanted.len();
        }
        if is_last {
            self.keep_words(batch, states);
        }
        let states = &mut states[..count * width];
        layer.mix.apply(rows, add_to(states, width));

        layer.up.begin(rows, count);
        for (row, state) in states.chunks_exact_mut(width).enumerate() {
            steps::normalise(state, self.norm(&layer.mix_norm));
            layer.up.write(rows, row, 0, state);
        }
        layer.down.begin(inner_rows, count);
        layer.up.apply(rows, |row, first, values| {
            steps::rough_gelu(values);
            layer.down.write(inner_rows, row, first, values);
        });
        layer.down.apply(inner_rows, add_to(states, width));
        states.chunks_exact_mut(width).for_each(|state| steps::normalise(state, self.norm(&layer.down_norm)));
    }

    fn classify(&self, batch: &Batch, buffers: &mut Buffers, take: &mut dyn FnMut(&[f32], &[f32])) {
        let Buffers { states, starts, ends, pair, spans, logits, rows, .. } = buffers;
        let (words, word_width) = (batch.starts.len(), self.shape.width);
        let (width, classes) = (self.shape.span_width, self.classes.bias.len());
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
