//! What one device makes of the check's model, and how far that may be from the CPU's.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::Fixture;
use crate::kernels::{Kernels, Products};
use crate::learn::{self, Learner};
use crate::model::{self, Batch, ComputeBackend, Dropout, Model, Network, Precision, Query, Scorer, Weights};
use crate::text::{ByteSpan, words};

const COMPARED_TEXTS: usize = 8;
const FIGURES: [&str; 3] = ["probabilities", "gradients", "a step's change"];
/// For each figure, in f32 and in bf16. Unrelated values are about 1.4 apart. Adam's first step is the gradient's
/// sign, which rounding can flip where the gradient is small.
const LIMITS: [[f64; 2]; 3] = [[1e-3, 0.08], [2e-3, 0.15], [0.1, 0.9]];

type Named = BTreeMap<String, Vec<f32>>;

pub struct Outcome {
    is_half: bool,
    figures: [Named; 3],
}

impl Outcome {
    pub fn on_cpu(fixture: &Fixture) -> Result<Self> {
        let options =
            model::Options { kernels: Kernels::Portable, precision: Precision::F32, ..Default::default() }.on_cpu();
        Self::of(fixture, &options, ComputeBackend::cpu(Products::F32))
    }

    pub fn on_gpu(fixture: &Fixture, options: &model::Options) -> Result<Self> {
        Self::of(fixture, options, options.training_backend()?)
    }

    fn of(fixture: &Fixture, options: &model::Options, backend: ComputeBackend) -> Result<Self> {
        let figures = [probabilities(fixture, options)?, gradients(fixture, &backend)?, change(fixture, options)?];
        Ok(Self { is_half: backend.dtype() == DType::BF16, figures })
    }

    /// Writes each figure's worst part, and returns how many are over their limits.
    pub fn compare(&self, expected: &Self, out: &mut impl Write) -> Result<usize> {
        let mut disagreements = 0;
        for (index, (ours, expected)) in self.figures.iter().zip(&expected.figures).enumerate() {
            let (distance, part) = worst_part(ours, expected);
            let limit = LIMITS[index][usize::from(self.is_half)];
            let verdict = if distance <= limit { "ok".into() } else { format!("DISAGREES at {part}") };
            writeln!(out, "  {:<18}differ by {distance:.6}, limit {limit:<8}{verdict}", FIGURES[index])?;
            disagreements += usize::from(distance > limit);
        }
        Ok(disagreements)
    }
}

/// The largest relative error among the parts, and that part's name.
fn worst_part<'a>(ours: &Named, expected: &'a Named) -> (f64, &'a str) {
    let errors = expected.iter().map(|(name, expected)| match ours.get(name) {
        Some(ours) => (relative_error(ours, expected), name.as_str()),
        None => (f64::INFINITY, name.as_str()),
    });
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, ""))
}

/// The length of the difference over that of `expected`. Infinite if they cannot be compared.
fn relative_error(ours: &[f32], expected: &[f32]) -> f64 {
    let squared_difference: f64 =
        ours.iter().zip(expected).map(|(ours, expected)| f64::from(ours - expected).powi(2)).sum();
    let distance = (squared_difference / expected.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>()).sqrt();
    if ours.len() == expected.len() && distance.is_finite() { distance } else { f64::INFINITY }
}

/// Its spans of one word and of three.
fn compared_spans(text: &str) -> Vec<ByteSpan> {
    let mut spans = Vec::new();
    for run in words(text).windows(3) {
        spans.push(run[0]);
        spans.push(ByteSpan { start: run[0].start, end: run[2].end });
    }
    spans
}

/// Through the serving path.
fn probabilities(fixture: &Fixture, options: &model::Options) -> Result<Named> {
    let model = Model::new(String::new(), &fixture.model.definition, &fixture.model.weights, options)?;
    let texts = fixture.items.iter().take(COMPARED_TEXTS).map(|item| item.example.text.as_str());
    let wanted: Vec<_> = texts.clone().map(compared_spans).collect();
    let queries: Vec<_> = texts.zip(&wanted).map(|(text, wanted)| Query { text, wanted }).collect();
    let mut all = Named::new();
    for (number, (scored, wanted)) in model.score(&queries)?.into_iter().zip(&wanted).enumerate() {
        let spans = scored.spans.into_iter().filter(|span| wanted.contains(&span.span));
        all.insert(format!("text {number}"), spans.flat_map(|span| span.probabilities).collect());
    }
    Ok(all)
}

/// Of every weight that is trained, with dropout, on texts of unlike lengths.
fn gradients(fixture: &Fixture, backend: &ComputeBackend) -> Result<Named> {
    let definition = &fixture.model.definition;
    let mut batch = Batch::default();
    for item in fixture.items.iter().take(COMPARED_TEXTS) {
        for window in definition.split(&item.example.text)? {
            batch.push(&window, window.spans());
        }
    }
    let mut weights = Weights::default();
    let mut gradients = Weights::default();
    for (name, weight) in &fixture.model.weights.0 {
        weights.insert(name, backend.place(weight)?);
        if !name.starts_with("embeddings.") {
            gradients.insert(name, Tensor::zeros(weight.shape(), backend.dtype(), backend.device())?);
        }
    }
    let network = Network { shape: &definition.shape, weights: &weights, backend };
    network.learn(&batch, &Dropout::new(0), &gradients, |states, classifier| {
        Ok((classifier.logits(states)?.sqr()? + classifier.imputation_logits(states)?.sqr()?)?.mean_all()?)
    })?;
    let mut values = Named::new();
    for (name, gradient) in gradients.0 {
        values.insert(name, gradient.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?);
    }
    Ok(values)
}

/// What one step of the learner, with its losses and its optimiser, adds to the encoder and to the head.
fn change(fixture: &Fixture, options: &model::Options) -> Result<Named> {
    let learn_options = learn::Options { learning_rate: 1e-2, head_learning_rate: 1e-2, ..learn::Options::default() };
    let setup = learn::Setup { options: learn_options, model: options.clone(), ..learn::Setup::default() };
    let mut learner = Learner::starting_from(&setup, fixture.model.clone())?;
    learner.learn(&fixture.equal_length_items, &mut |_| true)?;
    let after = learner.candidate()?.0.weights;
    let mut changes = Named::new();
    for (name, before) in fixture.model.weights.0.iter().filter(|(name, _)| !name.starts_with("embeddings.")) {
        let part = if name.starts_with("head.") { "the head" } else { "the encoder" };
        changes.entry(part.into()).or_default().extend((after.get(name)? - before)?.flatten_all()?.to_vec1::<f32>()?);
    }
    Ok(changes)
}
