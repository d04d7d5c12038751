//! What one device makes of the check's model, and how far that may be from the CPU's.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::Subject;
use crate::kernels::{Kernels, Products};
use crate::learn::{self, Learner};
use crate::model::{
    self, Batch, ComputeBackend, DeviceChoice, Dropout, Model, Network, Precision, Query, Scorer, Weights,
};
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
    pub fn on_cpu(subject: &Subject) -> Result<Self> {
        let (device, kernels, precision) = (DeviceChoice::Cpu, Kernels::Portable, Precision::F32);
        Self::of(subject, &model::Options { device, kernels, precision }, ComputeBackend::cpu(Products::F32))
    }

    pub fn on_gpu(subject: &Subject, options: &model::Options) -> Result<Self> {
        Self::of(subject, options, options.training_backend()?)
    }

    fn of(subject: &Subject, options: &model::Options, ops: ComputeBackend) -> Result<Self> {
        let figures = [probabilities(subject, options)?, gradients(subject, &ops)?, change(subject, options)?];
        Ok(Self { is_half: ops.dtype() == DType::BF16, figures })
    }

    /// Writes each figure's worst part, and returns how many are over their limits.
    pub fn compare(&self, expected: &Self, out: &mut impl Write) -> Result<usize> {
        let mut disagreements = 0;
        for (index, (ours, expected)) in self.figures.iter().zip(&expected.figures).enumerate() {
            let of_part = |(name, expected): (_, &Vec<f32>)| {
                (ours.get(name).map_or(f64::INFINITY, |ours| distance(ours, expected)), name)
            };
            let worst = expected.iter().map(of_part).max_by(|a, b| a.0.total_cmp(&b.0));
            let (distance, part) = worst.map_or((f64::INFINITY, ""), |(distance, name)| (distance, name));
            let limit = LIMITS[index][usize::from(self.is_half)];
            let verdict = if distance <= limit { "ok".into() } else { format!("DISAGREES at {part}") };
            writeln!(out, "  {:<18}differ by {distance:.6}, limit {limit:<8}{verdict}", FIGURES[index])?;
            disagreements += usize::from(distance > limit);
        }
        Ok(disagreements)
    }
}

/// The length of the difference over that of `expected`. Infinite if they cannot be compared.
fn distance(ours: &[f32], expected: &[f32]) -> f64 {
    let apart: f64 = ours.iter().zip(expected).map(|(ours, expected)| f64::from(ours - expected).powi(2)).sum();
    let distance = (apart / expected.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>()).sqrt();
    if ours.len() == expected.len() && distance.is_finite() { distance } else { f64::INFINITY }
}

/// Of each text's spans of one word and of three, through the serving path.
fn probabilities(subject: &Subject, options: &model::Options) -> Result<Named> {
    let model = Model::new(String::new(), &subject.model.definition, &subject.model.weights, options)?;
    let texts = subject.lessons.iter().take(COMPARED_TEXTS).map(|lesson| lesson.example.text.as_str());
    let spans_of = |text| {
        let from_first = |run: &[ByteSpan]| [run[0], ByteSpan { end: run[2].end, ..run[0] }];
        words(text).windows(3).flat_map(from_first).collect::<Vec<_>>()
    };
    let wanted: Vec<_> = texts.clone().map(spans_of).collect();
    let queries: Vec<_> = texts.zip(&wanted).map(|(text, wanted)| Query { text, wanted }).collect();
    let mut all = Named::new();
    for (number, (scored, wanted)) in model.score(&queries)?.into_iter().zip(&wanted).enumerate() {
        let spans = scored.spans.into_iter().filter(|span| wanted.contains(&span.span));
        all.insert(format!("text {number}"), spans.flat_map(|span| span.probabilities).collect());
    }
    Ok(all)
}

/// Of every weight that learns, with dropout, on texts of unlike lengths.
fn gradients(subject: &Subject, ops: &ComputeBackend) -> Result<Named> {
    let (definition, mut batch) = (&subject.model.definition, Batch::default());
    for lesson in subject.lessons.iter().take(COMPARED_TEXTS) {
        definition.split(&lesson.example.text)?.iter().for_each(|passage| batch.push(passage, passage.spans()));
    }
    let (mut weights, mut gradients) = (Weights::default(), Weights::default());
    for (name, weight) in &subject.model.weights.0 {
        weights.insert(name, ops.place(weight)?);
        if !name.starts_with("embeddings.") {
            gradients.insert(name, Tensor::zeros(weight.shape(), ops.dtype(), ops.device())?);
        }
    }
    let network = Network { shape: &definition.shape, weights: &weights, backend: ops };
    network.learn(&batch, &Dropout::new(0), &gradients, |states, classifier| {
        Ok((classifier.logits(states)?.sqr()? + classifier.imputation_logits(states)?.sqr()?)?.mean_all()?)
    })?;
    let values = |(name, gradient): (_, Tensor)| Ok((name, gradient.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?));
    gradients.0.into_iter().map(values).collect()
}

/// What one step of the learner, with its losses and its optimiser, adds to the encoder and to the head.
fn change(subject: &Subject, options: &model::Options) -> Result<Named> {
    let learn_options = learn::Options { learning_rate: 1e-2, head_learning_rate: 1e-2, ..learn::Options::default() };
    let setup = learn::Setup { options: learn_options, model: options.clone(), ..learn::Setup::default() };
    let mut learner = Learner::starting_from(&setup, subject.model.clone())?;
    learner.learn(&subject.even_lessons, &mut |_| true)?;
    let (after, mut changes) = (learner.candidate()?.0.weights, Named::new());
    for (name, before) in subject.model.weights.0.iter().filter(|(name, _)| !name.starts_with("embeddings.")) {
        let part = if name.starts_with("head.") { "the head" } else { "the encoder" };
        changes.entry(part.into()).or_default().extend((after.get(name)? - before)?.flatten_all()?.to_vec1::<f32>()?);
    }
    Ok(changes)
}
