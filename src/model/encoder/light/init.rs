//! An untrained light model.

use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::Rng;

use super::pca::reduce;
use super::{LIGHT, Sizes, names};
use crate::kernels::lstm::GATES;
use crate::model::files::add_head;
use crate::model::shape::{Encoder, Shape};
use crate::model::{Definition, Snapshot, Weights};

/// The embedding and the characters' channels are the paper's. The other widths fill whole groups of the int8 kernels.
const SIZES: Sizes = Sizes {
    hashed_rows: 1 << 15,
    embedding_width: 300,
    character_rows: 512,
    character_channels: 50,
    word_channels: 128,
};
const WIDTH: usize = 128;
const SPAN_WIDTH: usize = 128;
/// The size of the teacher's embeddings beside what is learned.
const PIECE_SIZE: f64 = 0.5;

/// A model with no types yet. Of a `teacher` it takes the tokenizer, the embeddings and the length of spans.
pub fn light_encoder(
    teacher: Option<&Snapshot>,
    max_span_words: usize,
    rng: &mut impl Rng,
) -> Result<(Definition, Weights)> {
    let teachers = teacher.map(|teacher| &teacher.definition);
    let shape = Shape {
        vocabulary: teachers.map_or(0, |definition| definition.shape.vocabulary),
        width: WIDTH,
        encoder: Encoder::Light { light: SIZES },
        span_width: SPAN_WIDTH,
        max_span_words: teachers.map_or(max_span_words, |definition| definition.shape.max_span_words),
    };
    let mut weights = Weights::default();
    for (name, dimensions) in shape.tensors(0).into_iter().filter(|(name, _)| name.starts_with("light.")) {
        let bound = match name.as_str() {
            names::HASHED => 0.05,
            names::CHARACTERS => 0.5,
            names::RECURRENT => (2.0 / shape.width as f32).sqrt(),
            _ => 1.0 / (dimensions[dimensions.len() - 1] as f32).sqrt(),
        };
        let values = (0..dimensions.iter().product()).map(|_| rng.random_range(-bound..bound)).collect();
        weights.insert(name, Tensor::from_vec(values, dimensions, &Device::Cpu)?);
    }
    // The forget gates start mostly open, so that gradients reach far.
    let biases = (0..GATES * shape.width).map(|at| f32::from(at / (shape.width / 2) % GATES == 1));
    weights.insert(format!("{}.bias", names::GATES), Tensor::from_iter(biases, &Device::Cpu)?);
    if let Some(teacher) = teacher {
        let pieces = reduce(teacher.weights.get(names::PIECES)?, SIZES.embedding_width, rng)?;
        weights.insert(names::PIECES, (pieces * PIECE_SIZE)?);
    }
    add_head(&shape, &mut weights, rng)?;
    let tokenizer = teachers.and_then(|definition| definition.tokenizer_json.clone());
    Ok((Definition::new(LIGHT.into(), shape, Vec::new(), tokenizer)?, weights))
}
