//! The sizes of a model, and the names and dimensions of its tensors.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::WeightSource;
use super::encoder::light;

/// The class of a span that is no entity. Type `n` is class `n + 1`.
pub const NO_ENTITY: usize = 0;
/// The layers with an output for each class: the answer, and the imputation model of learning from feedback.
pub const CLASS_LAYERS: [&str; 2] = ["head.classes", "head.imputation"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// Tokens with an embedding. A light model has its teacher's, or none.
    pub vocabulary: usize,
    /// Of a word's state.
    pub width: usize,
    #[serde(flatten)]
    pub encoder: Encoder,
    pub span_width: usize,
    pub max_span_words: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "the shape lacks a size of its encoder, or has one that is not a number")]
pub enum Encoder {
    Light { light: light::Sizes },
    Transformer(Transformer),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transformer {
    pub positions: usize,
    pub layers: usize,
    pub heads: usize,
    pub inner_width: usize,
    pub norm_epsilon: f32,
}

impl Transformer {
    fn linear_layers(&self, width: usize) -> Vec<(String, usize, usize)> {
        let inner = self.inner_width;
        let parts = [("qkv", 3 * width, width), ("mix", width, width), ("up", inner, width), ("down", width, inner)];
        let mut layers = Vec::new();
        for number in 0..self.layers {
            layers.extend(parts.map(|(part, outputs, inputs)| (format!("layers.{number}.{part}"), outputs, inputs)));
        }
        layers
    }

    fn embeddings_and_norms(&self, vocabulary: usize, width: usize) -> Vec<(String, Vec<usize>)> {
        let mut tensors = vec![
            ("embeddings.words".into(), vec![vocabulary, width]),
            ("embeddings.positions".into(), vec![self.positions, width]),
        ];
        let norms = (0..self.layers).flat_map(|n| ["mix_norm", "down_norm"].map(|part| format!("layers.{n}.{part}")));
        for name in norms.chain(["embeddings.norm".into()]) {
            tensors.extend(["weight", "bias"].map(|part| (format!("{name}.{part}"), vec![width])));
        }
        tensors
    }
}

impl Shape {
    pub fn is_light(&self) -> bool {
        matches!(self.encoder, Encoder::Light { .. })
    }

    /// A transformer's.
    pub fn layers(&self) -> usize {
        if let Encoder::Transformer(sizes) = self.encoder { sizes.layers } else { 0 }
    }

    /// Name, outputs and inputs of each linear layer that runs in int8.
    pub fn quantised_layers(&self) -> Vec<(String, usize, usize)> {
        let mut layers = match self.encoder {
            Encoder::Light { light } => light.layers(self.width),
            Encoder::Transformer(sizes) => sizes.linear_layers(self.width),
        };
        layers.extend(["start", "end", "product"].map(|part| (format!("head.{part}"), self.span_width, self.width)));
        layers
    }

    /// Every tensor that training needs.
    pub fn tensors(&self, types: usize) -> Vec<(String, Vec<usize>)> {
        let mut tensors = match self.encoder {
            Encoder::Light { light } => light.tables(self.vocabulary, self.width),
            Encoder::Transformer(sizes) => sizes.embeddings_and_norms(self.vocabulary, self.width),
        };
        tensors.push(("head.lengths".into(), vec![self.max_span_words, self.span_width]));
        let classes = CLASS_LAYERS.map(|name| (name.to_owned(), types + 1, self.span_width));
        for (name, outputs, inputs) in self.quantised_layers().into_iter().chain(classes) {
            tensors.push((format!("{name}.weight"), vec![outputs, inputs]));
            tensors.push((format!("{name}.bias"), vec![outputs]));
        }
        tensors
    }

    /// The tensors that describe each int8 layer's inputs.
    pub fn profile_tensors(&self) -> Vec<(String, Vec<usize>)> {
        let mut tensors = Vec::new();
        for (name, _, inputs) in self.quantised_layers() {
            tensors.push((format!("{name}.input_mean"), vec![inputs]));
            tensors.push((format!("{name}.input_deviation"), vec![inputs]));
        }
        tensors
    }

    /// The kernels trust sizes, so whatever comes from a file passes through here.
    pub fn check(&self, weights: &dyn WeightSource, types: usize) -> Result<()> {
        let encoder_fits = match self.encoder {
            Encoder::Light { light } => light.are_valid(self.width),
            Encoder::Transformer(Transformer { layers, heads, inner_width, .. }) => {
                ![self.vocabulary, layers, heads, inner_width].contains(&0) && self.width.is_multiple_of(heads)
            }
        };
        ensure!(
            encoder_fits && ![self.width, self.span_width, self.max_span_words].contains(&0),
            "the sizes do not fit together: {self:?}"
        );
        let layers = self.layers();
        ensure!(layers <= weights.names().len(), "{layers} layers are declared, but there are not as many");
        weights.check(&self.tensors(types))
    }
}
