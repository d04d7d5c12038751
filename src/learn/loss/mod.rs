//! One step's loss: `santa` on single spans, `doubly_robust` on answers, and `readings` on whole windows.
//!
//! A new loss is one more file here, a switch in [`Parts`], and one more call in [`Objective::loss`]. `tensors` has
//! the shared steps, and `testing` a gradient check.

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
                SpanTarget::Answered(answer) => self.answered.push((row, answer.clone())),
            }
        }
    }
}

pub struct Objective<'a> {
    pub options: &'a Options,
    pub assumptions: Assumptions<'a>,
    pub memory: &'a mut Memory,
}

/// The model's output on a batch, with a row for each span of each instance.
struct Outputs<'a> {
    states: &'a Tensor,
    logits: Tensor,
    probabilities: Vec<Vec<f32>>,
}

#[derive(Default)]
struct Terms {
    /// A loss for each of some spans. They are averaged together.
    of_spans: Vec<Tensor>,
    /// Scalars, which are added as they are.
    whole: Vec<Tensor>,
}

impl Terms {
    fn sum(mut self) -> Result<Tensor> {
        if !self.of_spans.is_empty() {
            self.whole.push((Tensor::cat(&self.of_spans, 0)?.mean_all()? * (1.0 - CONTRAST_WEIGHT))?);
        }
        Ok(Tensor::stack(&self.whole, 0)?.sum_all()?)
    }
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
        let parts = self.options.parts();
        let logits = classifier.logits(states)?;
        let outputs = Outputs { states, probabilities: probabilities(&logits)?, logits };
        let (spans, readings) = self.sort_spans(instances, &outputs)?;
        let per_instance = |sum: Tensor| sum / instances.len() as f64;

        let mut terms = Terms::default();
        self.add_santa(&mut terms, &spans, &outputs, classifier, rng)?;
        if !spans.answered.is_empty() {
            let of_answers = self.of_answers(spans.answered, &outputs, classifier)?;
            // An answer weighs as much as a label does in the heaviest loss.
            if parts.readings {
                terms.whole.push(per_instance(of_answers.sum_all()?)?);
            } else {
                terms.of_spans.push(of_answers);
            }
        }
        if parts.readings {
            terms.whole.push(per_instance(ReadingLoss::sum(&readings, &outputs.logits)?)?);
        }
        terms.sum()
    }

    /// Also gives each instance's loss on readings, if that is in use.
    fn sort_spans(&self, instances: &[Instance], outputs: &Outputs) -> Result<(SpanRows, Vec<ReadingLoss>)> {
        let logits = outputs.logits.to_vec2::<f32>()?;
        let (mut spans, mut readings, mut first_row) = (SpanRows::default(), Vec::new(), 0);
        for instance in instances {
            let own = &logits[first_row..][..instance.spans.len()];
            let reading = self.options.parts().readings.then(|| ReadingLoss::of(instance, own, &self.assumptions));
            spans.add(instance, first_row, &outputs.probabilities, reading.as_ref());
            readings.extend(reading);
            first_row += own.len();
        }
        Ok((spans, readings))
    }

    fn add_santa(
        &mut self,
        terms: &mut Terms,
        SpanRows { matched, unmatched, .. }: &SpanRows,
        Outputs { states, logits, probabilities }: &Outputs,
        classifier: &Classifier,
        rng: &mut impl Rng,
    ) -> Result<()> {
        let parts: Parts = self.options.parts();
        if !matched.is_empty() {
            let (picked, labels): (Vec<_>, Vec<_>) = matched.iter().copied().unzip();
            terms.of_spans.push(santa::of_matched(&rows(logits, picked.clone())?, &labels, self.memory, &parts)?);
            if parts.contrast
                && let Some(contrast) = santa::contrastive(&rows(states, picked)?, &labels)?
            {
                terms.whole.push((contrast * CONTRAST_WEIGHT)?);
            }
            for &(row, label) in matched {
                self.memory.observe(label, &probabilities[row]);
            }
        }
        let mixes = if parts.mixup { Mix::draw(probabilities, unmatched, matched, rng) } else { Vec::new() };
        if !mixes.is_empty() {
            let mixed_logits = classifier.logits(&Mix::states(&mixes, states)?)?;
            terms.of_spans.push(Mix::loss(&mixes, &mixed_logits, self.memory, &parts)?);
        }
        if !unmatched.is_empty() {
            terms.of_spans.push(santa::of_unmatched(&rows(logits, unmatched.iter().copied())?, &parts)?);
        }
        Ok(())
    }

    fn of_answers(
        &self,
        answered: Vec<(usize, AnswerTarget)>,
        outputs: &Outputs,
        classifier: &Classifier,
    ) -> Result<Tensor> {
        let (picked, answers): (Vec<_>, Vec<_>) = answered.into_iter().unzip();
        let imputation = classifier.imputation_logits(&rows(outputs.states, picked.clone())?)?;
        let logits = rows(&outputs.logits, picked)?;
        let Options { feedback_method, imputation_weight, .. } = *self.options;
        Ok(doubly_robust::of_answers(feedback_method, imputation_weight, [&logits, &imputation], &answers)?)
    }
}
