//! Early exits: a word that is plainly no part of a name skips a transformer's upper layers. Only int8 takes them.
//!
//! Before each such layer a linear probe reads the mean of a word's tokens. Once a word has exited, a linear bypass
//! stands in for each further layer, so that the other words still find keys and values for it.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::TransformerEncoder;
use crate::kernels::{Int8Linear, rowwise};
use crate::model::backend::int8::{Affine, Int8, Int8Loader, Rows};
use crate::model::backend::{Forward, Loader, OutputRows};
use crate::model::{Batch, Shape, WeightSource, Weights};

const PREFIX: &str = "exits.";

/// The exit before one layer, as it is fitted and stored.
pub struct ExitWeights {
    /// From 0.
    pub layer: usize,
    /// A word exits if the probe gives it less than 0.
    pub probe: Vec<f32>,
    pub probe_bias: f32,
    /// Nothing reads the top layer's output for a word that has exited, so it has none.
    pub bypass: Option<Bypass>,
}

/// What a layer adds to a token's state, as a linear function of that state.
pub struct Bypass {
    /// A row for each output.
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
    pub input_mean: Vec<f32>,
    pub input_deviation: Vec<f32>,
}

impl ExitWeights {
    pub fn add_to(&self, weights: &mut Weights) -> Result<()> {
        let width = self.probe.len();
        let mut add = |part: &str, values: &[f32], dimensions: &[usize]| {
            let tensor = Tensor::from_slice(values, dimensions, &Device::Cpu)?;
            weights.insert(format!("{PREFIX}{}.{part}", self.layer), tensor);
            anyhow::Ok(())
        };
        add("probe.weight", &self.probe, &[width])?;
        add("probe.bias", &[self.probe_bias], &[1])?;
        let Some(bypass) = &self.bypass else { return Ok(()) };
        add("bypass.weight", &bypass.weight, &[width, width])?;
        add("bypass.bias", &bypass.bias, &[width])?;
        add("bypass.input_mean", &bypass.input_mean, &[width])?;
        add("bypass.input_deviation", &bypass.input_deviation, &[width])
    }

    /// They describe one set of weights, so whoever changes those drops them.
    pub fn remove_from(weights: &mut Weights) {
        weights.0.retain(|name, _| !name.starts_with(PREFIX));
    }

    /// The first layer with an exit, or the number of layers if none has one. All above it must have theirs whole.
    pub(in crate::model) fn first_layer(weights: &dyn WeightSource, shape: &Shape) -> Result<usize> {
        let (names, layers, width) = (weights.names(), shape.layers(), shape.width);
        let has_one = |layer: &usize| names.iter().any(|name| name.starts_with(&format!("{PREFIX}{layer}.")));
        let first = (0..layers).find(has_one).unwrap_or(layers);
        for layer in first..layers {
            let mut parts = vec![("probe.weight", vec![width]), ("probe.bias", vec![1])];
            if layer + 1 < layers {
                parts.push(("bypass.weight", vec![width, width]));
                parts.extend(["bypass.bias", "bypass.input_mean", "bypass.input_deviation"].map(|n| (n, vec![width])));
            }
            let named = parts.into_iter().map(|(part, dimensions)| (format!("{PREFIX}{layer}.{part}"), dimensions));
            weights.check(&Vec::from_iter(named))?;
        }
        Ok(first)
    }
}

pub struct Exit {
    probe: Affine,
    bypass: Option<Int8Linear>,
}

impl Exit {
    /// One for each of the top layers that has one.
    pub fn load_all(shape: &Shape, loader: &Int8Loader) -> Result<Vec<Self>> {
        let load = |layer: usize| {
            let bypass = (layer + 1 < shape.layers()).then(|| loader.linear(&format!("{PREFIX}{layer}.bypass")));
            Ok(Self { probe: loader.class_layer(&format!("{PREFIX}{layer}.probe"))?, bypass: bypass.transpose()? })
        };
        (ExitWeights::first_layer(loader.weights, shape)?..shape.layers()).map(load).collect()
    }

    /// A state that is not a number goes on, and is noticed.
    fn is_taken_by(&self, tokens: &[f32]) -> bool {
        let Affine { weight, bias } = &self.probe;
        let rows = tokens.chunks_exact(weight.len());
        rows.map(|token| rowwise::sum_of(token, weight, |x, weight| x * weight) + bias[0]).sum::<f32>() < 0.0
    }
}

impl TransformerEncoder<Int8> {
    /// A row for each word, and whether that word went through all layers, as those that `must_finish` do. The rows
    /// of the others are of no use.
    pub fn forward_with_exits(&self, batch: &Batch, exits: &[Exit], must_finish: &[bool]) -> Result<(Rows, Vec<bool>)> {
        let (lower, upper) = self.layers.split_at(self.layers.len() - exits.len());
        let mut states = Int8.embed(batch, &self.embeddings, None)?;
        for layer in lower {
            (states, _) = layer.forward(&Int8, batch, &self.heads, states, None)?;
        }

        let words = batch.tokens_by_word();
        let mut goes_on = vec![true; words.len()];
        // Attention asks for a batch's `starts` alone, so here those are all the tokens that go on.
        let mut active = Batch { sequences: batch.sequences.clone(), ..Batch::default() };
        for (layer, exit) in upper.iter().zip(exits) {
            active.starts.clear();
            for ((tokens, goes_on), &must_finish) in words.iter().zip(&mut goes_on).zip(must_finish) {
                *goes_on = must_finish || (*goes_on && !exit.is_taken_by(states.rows_in(tokens)));
                if *goes_on {
                    let end = if layer.output == OutputRows::AllTokens { tokens.end } else { tokens.start + 1 };
                    active.starts.extend(tokens.start as u32..end as u32);
                }
            }
            let exited = context_of(&active);
            let qkv = Int8.qkv_at(&states, &layer.qkv, &active.starts, &exited);
            let (attended, ()) = Int8.attention(qkv, &active, &self.heads, OutputRows::FirstTokens, &layer.mix)?;
            let (output, _) = layer.feed_forward(&Int8, attended, Int8.gather(&states, &active.starts), None)?;
            Int8.scatter(&output, &active.starts, &mut states);
            if let Some(bypass) = &exit.bypass {
                Int8.add_linear_at(&mut states, &exited, bypass);
            }
        }
        Ok((Int8.first_tokens(states, batch)?, goes_on))
    }
}

/// The tokens that are not among the batch's `starts`, but share a window with one.
fn context_of(active: &Batch) -> Vec<u32> {
    let (mut context, mut later) = (Vec::new(), &active.starts[..]);
    for sequence in &active.sequences {
        let own;
        (own, later) = later.split_at(later.partition_point(|&token| (token as usize) < sequence.end));
        if !own.is_empty() {
            let tokens = sequence.start as u32..sequence.end as u32;
            context.extend(tokens.filter(|token| own.binary_search(token).is_err()));
        }
    }
    context
}
