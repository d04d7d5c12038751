//! One step's loss: SANTA's on single spans, that on answers, and that on whole readings.

mod doubly_robust;
mod readings;
mod santa;
mod tensors;
#[cfg(test)]
mod testing;

use anyhow::Result;
use candle_core::Tensor;
use rand::Rng;

use super::data::{Instance, SpanTarget};
use super::{Options, Parts};
use crate::model::Classifier;
use doubly_robust::of_answers;
pub use doubly_robust::{AnswerTarget, FeedbackMethod};
pub use readings::Assumptions;
use readings::ReadingLoss;
pub use santa::Memory;
use santa::{CONTRAST_WEIGHT, Mix};
use tensors::{likeliest, probabilities, rows};

/// The spans that have a loss of their own, as rows of the batch.
#[derive(Default)]
struct SpanRows {
    /// With their classes.
    matched: Vec<(usize, usize)>,
    unmatched: Vec<usize>,
    answered: Vec<(usize, AnswerTarget)>,
}

impl SpanRows {
    /// Where `reading` contradicts the list, the span is set aside.
    fn add(
        &mut self,
        instance: &Instance,
        first_row: usize,
        probabilities: &[Vec<f32>],
        reading: Option<&ReadingLoss>,
    ) {
        for (index, target) in &instance.targets {
            let (row, belief) = (first_row + index, reading.map(|reading| reading.belief(*index)));
            match target {
                SpanTarget::Matched(classes) => {
                    // Of an ambiguous name's types, the label is the one that its context suggests.
                    let label = likeliest(&probabilities[row], classes.iter().copied());
                    let stands = |&label: &usize| belief.is_none_or(|belief| belief[label - 1] >= 0.5);
                    self.matched.extend(label.filter(stands).map(|label| (row, label)));
                }
                SpanTarget::Unmatched if belief.is_some_and(|belief| belief.iter().sum::<f32>() >= 0.5) => {}
                SpanTarget::Unmatched => self.unmatched.push(row),
                SpanTarget::AnsweredText(answer) => self.answered.push((row, answer.clone())),
            }
        }
    }
}

pub struct Objective<'a> {
    pub options: &'a Options,
    pub assumptions: Assumptions<'a>,
    pub memory: &'a mut Memory,
}

impl Objective<'_> {
    /// `states` has a row for each span of each instance.
    pub fn loss(
        &mut self,
        instances: &[Instance],
        states: &Tensor,
        classifier: &Classifier,
        rng: &mut impl Rng,
    ) -> Result<Tensor> {
        let (logits, parts) = (classifier.logits(states)?, self.options.parts());
        let (values, probabilities) = (logits.to_vec2::<f32>()?, probabilities(&logits)?);
        let (mut sorted, mut readings, mut first_row) = (SpanRows::default(), Vec::new(), 0);
        for instance in instances {
            let values = &values[first_row..][..instance.spans.len()];
            let reading = parts.readings.then(|| ReadingLoss::of(instance, values, &self.assumptions));
            sorted.add(instance, first_row, &probabilities, reading.as_ref());
            readings.extend(reading);
            first_row += values.len();
        }

        let SpanRows { matched, unmatched, answered } = sorted;
        let (mut of_spans, mut terms) = (Vec::new(), Vec::new());
        if !matched.is_empty() {
            let (picked, labels): (Vec<_>, Vec<_>) = matched.iter().copied().unzip();
            of_spans.push(santa::of_matched(&rows(&logits, picked.clone())?, &labels, self.memory, &parts)?);
            if parts.contrast
                && let Some(contrast) = santa::contrastive(&rows(states, picked)?, &labels)?
            {
                terms.push((contrast * CONTRAST_WEIGHT)?);
            }
            matched.iter().for_each(|&(row, label)| self.memory.observe(label, &probabilities[row]));
        }
        let mixes = if parts.mixup { Mix::draw(&probabilities, &unmatched, &matched, rng) } else { Vec::new() };
        if !mixes.is_empty() {
            of_spans.push(Mix::loss(&mixes, &classifier.logits(&Mix::states(&mixes, states)?)?, self.memory, &parts)?);
        }
        if !unmatched.is_empty() {
            of_spans.push(santa::of_unmatched(&rows(&logits, unmatched)?, &parts)?);
        }

        let per_window = |sum: Tensor| sum / instances.len() as f64;
        if !answered.is_empty() {
            let (picked, answers): (Vec<_>, Vec<_>) = answered.into_iter().unzip();
            let imputation = classifier.imputation_logits(&rows(states, picked.clone())?)?;
            let (method, omega) = (self.options.feedback_method, self.options.imputation_weight);
            let loss = of_answers(method, omega, [&rows(&logits, picked)?, &imputation], &answers)?;
            // An answer weighs as much as a label does in the heaviest loss.
            match parts {
                Parts { readings: true, .. } => terms.push(per_window(loss.sum_all()?)?),
                _ => of_spans.push(loss),
            }
        }
        if parts.readings {
            terms.push(per_window(ReadingLoss::loss(&readings, &logits)?)?);
        }
        if !of_spans.is_empty() {
            terms.push((Tensor::cat(&of_spans, 0)?.mean_all()? * (1.0 - CONTRAST_WEIGHT))?);
        }
        Ok(Tensor::stack(&terms, 0)?.sum_all()?)
    }
}
