//! A transformer in int8.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{Affine, Loader, row, sized, store_in, write_all};
use crate::kernels::attention::Heads;
use crate::kernels::steps::{self, Norm};
use crate::kernels::{Int8Linear, Int8Rows};
use crate::model::shape::Transformer;
use crate::model::{Batch, Shape};

pub struct FastTransformer {
    heads: Heads,
    norm_epsilon: f32,
    words: Arc<Vec<f16>>,
    positions: Vec<f32>,
    embedding_norm: Affine,
    layers: Vec<Layer>,
}

struct Layer {
    qkv: Int8Linear,
    mix: Int8Linear,
    mix_norm: Affine,
    up: Int8Linear,
    down: Int8Linear,
    down_norm: Affine,
}

#[derive(Default)]
struct Buffers {
    qkv: Vec<f32>,
    wanted: Vec<usize>,
    attention: Vec<f32>,
    attended: Vec<f32>,
    rows: Int8Rows,
    inner_rows: Int8Rows,
}

thread_local!(static BUFFERS: RefCell<Buffers> = RefCell::default());

fn add_to(out: &mut [f32], width: usize) -> impl FnMut(usize, usize, &mut [f32]) {
    move |row, first, values| steps::add(&mut out[row * width + first..], values)
}

impl FastTransformer {
    pub fn new(shape: &Shape, sizes: Transformer, loader: &Loader) -> Result<Self> {
        let layer = |n: usize| {
            let name = |part: &str| format!("layers.{n}.{part}");
            Ok(Layer {
                qkv: loader.linear(&name("qkv"))?,
                mix: loader.linear(&name("mix"))?,
                mix_norm: loader.affine(&name("mix_norm"))?,
                up: loader.linear(&name("up"))?,
                down: loader.linear(&name("down"))?,
                down_norm: loader.affine(&name("down_norm"))?,
            })
        };
        Ok(Self {
            heads: Heads { count: sizes.heads, width: shape.width },
            norm_epsilon: sizes.norm_epsilon,
            words: loader.word_embeddings()?,
            positions: loader.weights.values("embeddings.positions")?,
            embedding_norm: loader.affine("embeddings.norm")?,
            layers: (0..sizes.layers).map(layer).collect::<Result<_>>()?,
        })
    }

    /// Leaves a state for each word at the start of `states`.
    pub fn encode(&self, batch: &Batch, states: &mut Vec<f32>) {
        self.embed(batch, states);
        BUFFERS.with_borrow_mut(|buffers| {
            for (index, layer) in self.layers.iter().enumerate() {
                self.transform(layer, batch, index + 1 == self.layers.len(), states, buffers);
            }
        })
    }

    fn norm<'a>(&self, affine: &'a Affine) -> Norm<'a> {
        Norm { weight: &affine.weight, bias: &affine.bias, epsilon: self.norm_epsilon }
    }

    fn embed(&self, batch: &Batch, states: &mut Vec<f32>) {
        let width = self.heads.width;
        let states = sized(states, batch.tokens.len() * width).chunks_exact_mut(width);
        let positions = batch.sequences.iter().flat_map(|tokens| 0..tokens.len());
        for (state, (&token, position)) in states.zip(batch.tokens.iter().zip(positions)) {
            self.words[token as usize * width..][..width].convert_to_f32_slice(state);
            steps::add_and_norm(state, row(&self.positions, position, width), self.norm(&self.embedding_norm));
        }
    }

    /// Leaves a state for each word, where there was one for each token.
    fn keep_words(&self, batch: &Batch, states: &mut [f32]) {
        let width = self.heads.width;
        for (word, &token) in batch.starts.iter().enumerate() {
            states.copy_within(token as usize * width..(token as usize + 1) * width, word * width);
        }
    }

    /// The head reads only each word's first token, so the last layer drops the others as soon as it can.
    fn transform(&self, layer: &Layer, batch: &Batch, is_last: bool, states: &mut [f32], buffers: &mut Buffers) {
        let Buffers { qkv, wanted, attention, attended, rows, inner_rows } = buffers;
        let (tokens, width) = (batch.tokens.len(), self.heads.width);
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
            self.heads.forward_at(qkv, wanted, attended, attention);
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
}
