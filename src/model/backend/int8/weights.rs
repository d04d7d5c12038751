//! Quantises a model's weights one tensor at a time, so that the whole model is never held in `f32`.

use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;
use xxhash_rust::xxh3::Xxh3;

use super::Int8;
use crate::kernels::rowwise::Norm;
use crate::kernels::{InputProfile, Int8Linear, Int8Tile};
use crate::model::WeightSource;
use crate::model::backend::Loader;
use crate::model::reuse::Shared;
use crate::runtime::cores;

/// Half of a model's weights or more, and only ever looked up. Versions of one model share it.
pub struct TokenTable(Arc<Vec<f16>>);

impl TokenTable {
    /// `out` is as wide as a row.
    pub fn read_row(&self, token: usize, out: &mut [f32]) {
        self.0[token * out.len()..][..out.len()].convert_to_f32_slice(out);
    }
}

/// A layer that stays in `f32`.
pub struct Affine {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

pub struct LayerNorm {
    affine: Affine,
    epsilon: f32,
}

impl LayerNorm {
    pub fn view(&self) -> Norm<'_> {
        Norm { weight: &self.affine.weight, bias: &self.affine.bias, epsilon: self.epsilon }
    }
}

pub struct Int8Loader<'a> {
    pub weights: &'a dyn WeightSource,
    pub tile: Int8Tile,
}

impl Int8Loader<'_> {
    fn part(&self, layer: &str, part: &str) -> Result<Vec<f32>> {
        self.weights.values(&format!("{layer}.{part}"))
    }

    fn affine(&self, name: &str) -> Result<Affine> {
        Ok(Affine { weight: self.part(name, "weight")?, bias: self.part(name, "bias")? })
    }

    fn in_f16(&self, name: &str) -> Result<Vec<f16>> {
        let mut values = Vec::with_capacity(self.weights.dimensions(name)?.iter().product());
        self.weights.in_pieces(name, &mut |piece| {
            let filled = values.len();
            values.resize(filled + piece.len(), f16::ZERO);
            values[filled..].convert_from_f32_slice(piece);
        })?;
        Ok(values)
    }
}

impl Loader<Int8> for Int8Loader<'_> {
    fn token_table(&self, name: &str) -> Result<TokenTable> {
        static TABLES: Shared<Vec<f16>> = Shared::new();
        let mut hash = Xxh3::new();
        self.weights.in_pieces(name, &mut |piece| hash.update(bytemuck::cast_slice(piece)))?;
        TABLES.get_or_make(hash.digest128(), || self.in_f16(name)).map(TokenTable)
    }

    fn table(&self, name: &str) -> Result<Vec<f32>> {
        self.weights.values(name)
    }

    fn linear(&self, name: &str) -> Result<Int8Linear> {
        cores::give_way();
        let Affine { weight, bias } = self.affine(name)?;
        let mean = self.part(name, "input_mean")?;
        let deviation = self.part(name, "input_deviation")?;
        Ok(Int8Linear::new(self.tile, &weight, &bias, &InputProfile { mean: &mean, deviation: &deviation }))
    }

    fn norm(&self, name: &str, epsilon: f32) -> Result<LayerNorm> {
        Ok(LayerNorm { affine: self.affine(name)?, epsilon })
    }

    fn class_layer(&self, name: &str) -> Result<Affine> {
        self.affine(name)
    }
}
