//! The sizes of a model, and the names and dimensions of its tensors.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::WeightSource;
use crate::kernels::attention::Heads;

/// The class of a span that is no entity. Type `n` is class `n + 1`.
pub const NO_ENTITY: usize = 0;
/// The layers with an output for each class: the answer, and the imputation model of learning from feedback.
pub const CLASS_LAYERS: [&str; 2] = ["head.classes", "head.imputation"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub vocabulary: usize,
    pub positions: usize,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub inner_width: usize,
    pub norm_epsilon: f32,
    pub span_width: usize,
    pub max_span_words: usize,
    /// See [`super::spelling`]. Models of format 1 were trained without it.
    #[serde(default)]
    pub natural_spelling: bool,
}

impl Shape {
    pub fn heads(&self) -> Heads {
        Heads { count: self.heads, width: self.width }
    }

    /// Name, outputs and inputs of each linear layer that runs in int8.
    pub fn quantised_layers(&self) -> Vec<(String, usize, usize)> {
        let (width, inner) = (self.width, self.inner_width);
        let parts = [("qkv", 3 * width, width), ("mix", width, width), ("up", inner, width), ("down", width, inner)];
        let encoder =
            (0..self.layers).flat_map(|n| parts.map(|(part, to, from)| (format!("layers.{n}.{part}"), to, from)));
        encoder
            .chain(["start", "end", "product"].map(|part| (format!("head.{part}"), self.span_width, width)))
            .collect()
    }

    /// Every tensor that training needs.
    pub fn tensors(&self, types: usize) -> Vec<(String, Vec<usize>)> {
        let mut tensors = vec![
            ("embeddings.words".into(), vec![self.vocabulary, self.width]),
            ("embeddings.positions".into(), vec![self.positions, self.width]),
            ("head.lengths".into(), vec![self.max_span_words, self.span_width]),
        ];
        let classes = CLASS_LAYERS.map(|name| (name.to_owned(), types + 1, self.span_width));
        for (name, outputs, inputs) in self.quantised_layers().into_iter().chain(classes) {
            tensors
                .extend([(format!("{name}.weight"), vec![outputs, inputs]), (format!("{name}.bias"), vec![outputs])]);
        }
        let norms = (0..self.layers).flat_map(|n| ["mix_norm", "down_norm"].map(|part| format!("layers.{n}.{part}")));
        for name in norms.chain(["embeddings.norm".into()]) {
            tensors.extend(["weight", "bias"].map(|part| (format!("{name}.{part}"), vec![self.width])));
        }
        tensors
    }

    /// The tensors that describe each int8 layer's inputs.
    pub fn profile_tensors(&self) -> Vec<(String, Vec<usize>)> {
        let of_layer =
            |(name, _, inputs)| ["input_mean", "input_deviation"].map(|part| (format!("{name}.{part}"), vec![inputs]));
        self.quantised_layers().into_iter().flat_map(of_layer).collect()
    }

    /// The kernels trust sizes, so whatever comes from a file passes through here.
    pub fn check(&self, weights: &dyn WeightSource, types: usize) -> Result<()> {
        let sizes = [
            self.vocabulary,
            self.layers,
            self.width,
            self.heads,
            self.inner_width,
            self.span_width,
            self.max_span_words,
        ];
        ensure!(
            !sizes.contains(&0) && self.width.is_multiple_of(self.heads),
            "the sizes do not fit together: {self:?}"
        );
        ensure!(self.layers <= weights.names().len(), "{} layers are declared, but there are not as many", self.layers);
        weights.check(&self.tensors(types))
    }
}
