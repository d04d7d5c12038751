//! Inference in int8 on the CPU. One batch runs on one thread, so threads never wait for each other.

use std::cell::RefCell;

use anyhow::Result;

use super::shape::Shape;
use super::{Batch, CLASS_LAYERS, Weights, read_values};
use crate::kernels::steps::{self, Norm};
use crate::kernels::{InputProfile, Int8Linear, Int8Scratch, Matrix, Tile, multiply_f32};

/// Spans whose states are held at a time.
const SPAN_CHUNK: usize = 192;

pub struct FastNetwork {
    shape: Shape,
    words: Vec<f32>,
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
    attention: Vec<f32>,
    attended: Vec<f32>,
    inner: Vec<f32>,
    update: Vec<f32>,
    starts: Vec<f32>,
    ends: Vec<f32>,
    spans: Vec<f32>,
    int8: Int8Scratch,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

fn row(values: &[f32], index: usize, width: usize) -> &[f32] {
    &values[index * width..][..width]
}

fn rows_of(values: &[f32]) -> impl Fn(usize, &mut [f32]) {
    |index, out| out.copy_from_slice(row(values, index, out.len()))
}

impl FastNetwork {
    pub fn new(shape: &Shape, weights: &Weights, tile: Tile) -> Result<Self> {
        let values = |name: &str, part: &str| weights.values(&format!("{name}.{part}"));
        let affine = |name: &str| anyhow::Ok(Affine { weight: values(name, "weight")?, bias: values(name, "bias")? });
        let linear = |name: &str| {
            let profile =
                InputProfile { mean: &values(name, "input_mean")?, deviation: &values(name, "input_deviation")? };
            let (weight, bias) = (weights.get(&format!("{name}.weight"))?, values(name, "bias")?);
            anyhow::Ok(read_values(weight, |weight| Ok(Int8Linear::new(tile, weight, &bias, &profile)))?)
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
            words: weights.values("embeddings.words")?,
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

    /// A row of logits for each span.
    pub fn logits(&self, batch: &Batch) -> Vec<f32> {
        BUFFERS.with_borrow_mut(|buffers| {
            self.encode(batch, buffers);
            self.classify(batch, buffers)
        })
    }

    fn norm<'a>(&self, affine: &'a Affine) -> Norm<'a> {
        Norm { weight: &affine.weight, bias: &affine.bias, epsilon: self.shape.norm_epsilon }
    }

    fn encode(&self, batch: &Batch, buffers: &mut Buffers) {
        let Buffers { states, qkv, attention, attended, inner, update, int8, .. } = buffers;
        let (tokens, width) = (batch.tokens.len(), self.shape.width);
        states.resize(tokens * width, 0.0);
        attended.resize(tokens * width, 0.0);
        let positions = batch.sequences.iter().flat_map(|tokens| 0..tokens.len());
        for (state, (&token, position)) in states.chunks_exact_mut(width).zip(batch.tokens.iter().zip(positions)) {
            state.copy_from_slice(row(&self.words, token as usize, width));
            steps::add_and_norm(state, row(&self.positions, position, width), self.norm(&self.embedding_norm));
        }
        let add_and_norm = |states: &mut [f32], update: &[f32], norm| {
            for (state, update) in states.chunks_exact_mut(width).zip(update.chunks_exact(width)) {
                steps::add_and_norm(state, update, self.norm(norm));
            }
        };
        for layer in &self.layers {
            layer.qkv.apply(tokens, rows_of(states), int8, qkv);
            for sequence in &batch.sequences {
                let (start, end) = (sequence.start * width, sequence.end * width);
                self.shape.heads().forward(&qkv[3 * start..3 * end], &mut attended[start..end], attention);
            }
            layer.mix.apply(tokens, rows_of(attended), int8, update);
            add_and_norm(states, update, &layer.mix_norm);
            layer.up.apply(tokens, rows_of(states), int8, inner);
            layer.down.apply(tokens, |token, out| steps::gelu(row(inner, token, out.len()), out), int8, update);
            add_and_norm(states, update, &layer.down_norm);
        }
    }

    fn classify(&self, batch: &Batch, buffers: &mut Buffers) -> Vec<f32> {
        let Buffers { states, starts, ends, spans, int8, .. } = buffers;
        let (width, classes) = (self.shape.span_width, self.classes.bias.len());
        let word = |word: usize| row(states, batch.starts[word] as usize, self.shape.width);
        self.start.apply(batch.starts.len(), |index, out| out.copy_from_slice(word(index)), int8, starts);
        self.end.apply(batch.starts.len(), |index, out| out.copy_from_slice(word(index)), int8, ends);

        let mut logits = vec![0.0; batch.spans.len() * classes];
        for (chunk, logits) in batch.spans.chunks(SPAN_CHUNK).zip(logits.chunks_mut(SPAN_CHUNK * classes)) {
            let product = |index: usize, out: &mut [f32]| {
                let pairs = word(chunk[index].first).iter().zip(word(chunk[index].last));
                out.iter_mut().zip(pairs).for_each(|(out, (first, last))| *out = first * last);
            };
            self.product.apply(chunk.len(), product, int8, spans);
            for (state, span) in spans.chunks_exact_mut(width).zip(chunk) {
                let length = row(&self.lengths, span.last - span.first, width);
                steps::add_and_tanh(state, row(starts, span.first, width), row(ends, span.last, width), length);
            }
            multiply_f32(
                Matrix::new(spans, width),
                Matrix::new(&self.classes.weight, width).transposed(),
                1.0,
                logits,
                classes,
            );
            logits.iter_mut().zip(self.classes.bias.iter().cycle()).for_each(|(logit, bias)| *logit += bias);
        }
        logits
    }
}
