//! Inference in int8 on the CPU. One batch runs on one thread, so threads never wait for each other.

mod head;
mod transformer;

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;
use xxhash_rust::xxh3::Xxh3;

use crate::kernels::{ByteTile, InputProfile, Int8Linear, Int8Rows};
use crate::model::encoder::light::FastLight;
use crate::model::reuse::Shared;
use crate::model::shape::{Encoder, Shape};
use crate::model::{Batch, WeightSource};
use crate::runtime::cores;
use head::FastHead;
use transformer::FastTransformer;

pub struct FastNetwork {
    encoder: FastEncoder,
    head: FastHead,
}

enum FastEncoder {
    Transformer(FastTransformer),
    Light(Box<FastLight>),
}

// Like each part's own buffers, it is kept from batch to batch.
thread_local!(static STATES: RefCell<Vec<f32>> = RefCell::default());

impl FastNetwork {
    pub fn new(shape: &Shape, weights: &dyn WeightSource, tile: ByteTile) -> Result<Self> {
        let loader = Loader { weights, tile };
        let encoder = match shape.encoder {
            Encoder::Transformer(sizes) => FastEncoder::Transformer(FastTransformer::new(shape, sizes, &loader)?),
            Encoder::Light { light } => FastEncoder::Light(Box::new(FastLight::new(shape, light, &loader)?)),
        };
        Ok(Self { encoder, head: FastHead::new(shape, &loader)? })
    }

    /// Hands `take` the states and the logits of the spans, a row for each, in order and some at a time.
    pub fn score(&self, batch: &Batch, take: &mut dyn FnMut(&[f32], &[f32])) {
        STATES.with_borrow_mut(|states| {
            match &self.encoder {
                FastEncoder::Transformer(encoder) => encoder.encode(batch, states),
                FastEncoder::Light(encoder) => encoder.encode(batch, states),
            }
            self.head.classify(batch, states, take);
        })
    }
}

pub struct Affine {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

/// Reads a model's tensors into the forms that inference uses.
pub struct Loader<'a> {
    pub weights: &'a dyn WeightSource,
    tile: ByteTile,
}

impl Loader<'_> {
    fn affine(&self, name: &str) -> Result<Affine> {
        let values = |part: &str| self.weights.values(&format!("{name}.{part}"));
        Ok(Affine { weight: values("weight")?, bias: values("bias")? })
    }

    pub fn linear(&self, name: &str) -> Result<Int8Linear> {
        cores::give_way();
        let (values, Affine { weight, bias }) =
            (|part: &str| self.weights.values(&format!("{name}.input_{part}")), self.affine(name)?);
        let profile = InputProfile { mean: &values("mean")?, deviation: &values("deviation")? };
        Ok(Int8Linear::new(self.tile, &weight, &bias, &profile))
    }

    /// Half of a model's weights or more, and only ever looked up.
    pub fn word_embeddings(&self) -> Result<Arc<Vec<f16>>> {
        const NAME: &str = "embeddings.words";
        static WORDS: Shared<Vec<f16>> = Shared::new();
        let (weights, mut hash) = (self.weights, Xxh3::new());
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
}

fn row(values: &[f32], index: usize, width: usize) -> &[f32] {
    &values[index * width..][..width]
}

/// The first `length` values of a buffer that never shrinks, since growing again would zero it.
pub fn sized(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    buffer.resize(length.max(buffer.len()), 0.0);
    &mut buffer[..length]
}

fn write_all(layer: &Int8Linear, rows: &mut Int8Rows, values: &[f32], width: usize) {
    layer.begin(rows, values.len() / width);
    values.chunks_exact(width).enumerate().for_each(|(index, values)| layer.write(rows, index, 0, values));
}

pub fn store_in(out: &mut [f32], width: usize) -> impl FnMut(usize, usize, &mut [f32]) {
    move |row, first, values| out[row * width + first..][..values.len()].copy_from_slice(values)
}
