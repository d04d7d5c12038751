//! The loss on whole readings of a window (see [`crate::model::lattice`]).
//!
//! Labels are not taken for the truth but for its trace in a faulty list. The target is what the model itself, or
//! its average, believes of each span once it has seen the labels and knows how lists go wrong. A student's target is
//! what its teacher believes.

use std::collections::BTreeMap;
use std::ops::Range;

use candle_core::{Result, Tensor};

use crate::learn::Options;
use crate::learn::data::{Instance, ListCoverage, SpanTarget};
use crate::model::{NO_ENTITY, WordSpan, lattice};

/// Beside a label that is right: the odds that it has a given wrong type, or is a given part of a longer name.
const WRONG_TYPE: f64 = 0.02;
const PART_OF_A_NAME: f64 = 0.1;
/// Outweighs any logit, so that only the readings count which meet the most demands.
const DEMAND: f64 = 200.0;
/// Pseudo-labels lean to entities by this much, and their odds are raised to this power. Left as they are, their doubts
/// would compound from round to round until only the list's names remained.
const PSEUDO_LABEL_LEAN: f64 = 0.6;
const PSEUDO_LABEL_SHARPNESS: f64 = 2.0;

/// What is assumed of the list, and of people.
pub struct Assumptions<'a> {
    pub coverage: &'a ListCoverage,
    /// The share of the commonest kind of name that the list has.
    pub best_coverage: f32,
    pub options: &'a Options,
}

impl Assumptions<'_> {
    /// If `span` is a name of this class: how many of the `marks` within it that explains, and the log odds of the
    /// rest. None if they say nothing of it.
    fn evidence(
        &self,
        marks: &[&(WordSpan, &SpanTarget)],
        span: WordSpan,
        class: usize,
        is_trusted: bool,
    ) -> Option<(f64, f64)> {
        let evidence = marks.iter().filter_map(|&&(marked, target)| match target {
            SpanTarget::Matched(classes) if marked == span && classes.contains(&class) => Some((1.0, 0.0)),
            SpanTarget::Matched(_) if is_trusted => None,
            SpanTarget::Matched(_) if marked == span => Some((1.0, WRONG_TYPE.ln())),
            SpanTarget::Matched(_) => Some((1.0, PART_OF_A_NAME.ln())),
            SpanTarget::Answered(answer) if marked == span => {
                Some((self.options.feedback_method.reward(answer, class), 0.0))
            }
            SpanTarget::Answered(_) | SpanTarget::Unmatched => None,
        });
        evidence.reduce(|sum, one| (sum.0 + one.0, sum.1 + one.1))
    }

    /// For each type, the log of the chance that a name of this many words has neither a label nor an answer.
    fn log_unmarked(&self, words: usize, types: usize, is_unlabelled: bool) -> Vec<f64> {
        let unlisted =
            |index| if is_unlabelled { 1.0 } else { 1.0 - self.best_coverage * self.coverage.relative(index, words) };
        (0..types)
            .map(|index| f64::from(unlisted(index) * (1.0 - self.options.answer_coverage)).max(1e-6).ln())
            .collect()
    }
}

/// One window's share of the loss.
pub struct ReadingLoss {
    types: usize,
    loss: f64,
    /// For each span and type: the target, and the model's chance less the target.
    target: Vec<f32>,
    gradient: Vec<f32>,
}

/// What is believed of some of an instance's spans before the labels are seen.
struct Beliefs {
    /// Each span's index, and its margins.
    margins: Vec<(usize, Vec<f64>)>,
    /// The power that the odds are raised to.
    sharpness: f64,
}

impl Beliefs {
    /// `own_margins` are the model's, with one for each span and type.
    fn of(instance: &Instance, own_margins: &[f64], types: usize) -> Self {
        let Some(soft_margins) = &instance.soft_margins else {
            return Self {
                margins: own_margins.chunks_exact(types).map(Vec::from).enumerate().collect(),
                sharpness: 1.0,
            };
        };
        let (lean, sharpness) =
            if instance.is_distilled { (0.0, 1.0) } else { (PSEUDO_LABEL_LEAN, PSEUDO_LABEL_SHARPNESS) };
        let leaning = |row: &[f32]| row.iter().map(|&margin| f64::from(margin) + lean).collect();
        Self { margins: soft_margins.iter().map(|(index, row)| (*index, leaning(row))).collect(), sharpness }
    }

    /// For each span and type: its score once the labels and answers are seen, and the part of that which is demands.
    fn informed_scores(&self, instance: &Instance, types: usize, assumptions: &Assumptions) -> (Vec<f64>, Vec<f64>) {
        let marks = instance.marks();
        let (mut scores, mut demands) = (Vec::new(), Vec::new());
        let mut log_unmarked_by_length = BTreeMap::new();
        for (index, row) in &self.margins {
            let span = instance.spans[*index];
            let within: Vec<_> = marks.iter().filter(|(marked, _)| span.contains(*marked)).collect();
            let priors = instance.prior.get(index);
            let log_unmarked = log_unmarked_by_length
                .entry(span.words())
                .or_insert_with(|| assumptions.log_unmarked(span.words(), types, instance.is_unlabelled));
            for ((class, margin), &log_unmarked) in (NO_ENTITY + 1..).zip(row).zip(&*log_unmarked) {
                let prior = priors.map_or(0.0, |priors| priors[class - 1]);
                // That the list lacks a confirmed name is no news.
                let unmarked = (0.0, if prior > 0.0 { 0.0 } else { log_unmarked });
                let (met, log_odds) =
                    assumptions.evidence(&within, span, class, instance.is_trusted).unwrap_or(unmarked);
                let log_odds = if instance.is_distilled { 0.0 } else { log_odds + prior };
                scores.push(self.sharpness * (margin + log_odds) + DEMAND * met);
                demands.push(DEMAND * met);
            }
        }
        (scores, demands)
    }
}

/// The words that each of these spans covers.
fn word_ranges(instance: &Instance, indices: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    indices.map(|index| instance.spans[index].first..instance.spans[index].last + 1).collect()
}

fn expectation(probabilities: &[f32], values: &[f64]) -> f64 {
    probabilities.iter().zip(values).map(|(&probability, value)| f64::from(probability) * value).sum()
}

impl ReadingLoss {
    /// `logits` has a row for each of the instance's spans.
    pub fn of(instance: &Instance, logits: &[Vec<f32>], assumptions: &Assumptions) -> Self {
        let types = logits.first().map_or(1, |row| row.len() - 1);
        let mut margins = Vec::with_capacity(logits.len() * types);
        for row in logits {
            margins.extend(row[NO_ENTITY + 1..].iter().map(|logit| f64::from(logit - row[NO_ENTITY])));
        }
        let own = lattice::marginals(&word_ranges(instance, 0..logits.len()), &margins, types);

        let beliefs = Beliefs::of(instance, &margins, types);
        let believed_spans = || beliefs.margins.iter().map(|(index, _)| *index);
        let (scores, demands) = beliefs.informed_scores(instance, types, assumptions);
        let informed = lattice::marginals(&word_ranges(instance, believed_spans()), &scores, types);
        let mut target = vec![0.0; margins.len()];
        for (index, probabilities) in believed_spans().zip(informed.probabilities.chunks_exact(types)) {
            target[index * types..][..types].copy_from_slice(probabilities);
        }

        // Against soft margins this is a cross-entropy. Without them, it is the labels' negative log likelihood.
        let fit = match instance.soft_margins {
            Some(_) => expectation(&target, &margins),
            None => informed.log_partition - DEMAND * (expectation(&informed.probabilities, &demands) / DEMAND).round(),
        };
        let slopes = own.probabilities.iter().zip(&target).map(|(own, target)| instance.weight * (own - target));
        Self { types, loss: f64::from(instance.weight) * (own.log_partition - fit), gradient: slopes.collect(), target }
    }

    /// The target's probability for each type of the span at `index`.
    pub fn belief(&self, index: usize) -> &[f32] {
        &self.target[index * self.types..][..self.types]
    }

    /// The sum over `readings`, whose spans are the rows of `logits`.
    pub fn sum(readings: &[Self], logits: &Tensor) -> Result<Tensor> {
        let rows = readings.iter().flat_map(|reading| reading.gradient.chunks_exact(reading.types));
        let gradient = rows.flat_map(|row| [-row.iter().sum::<f32>()].into_iter().chain(row.iter().copied()));
        // The gradient is known in closed form, so autograd is handed a plane with that slope and the loss's height.
        let plane = (logits * Tensor::from_vec(gradient.collect(), logits.shape(), logits.device())?)?.sum_all()?;
        (&plane - plane.detach())? + readings.iter().map(|reading| reading.loss).sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::super::AnswerTarget;
    use super::super::testing::{assert_gradient, instance_of, logits_of};
    use super::*;
    use crate::kernels::testing::assert_close;

    /// The odds of the two types for "New", "New York" and "York".
    const ODDS: [[f32; 3]; 3] = [[1.0, 0.5, 0.5], [1.0, 30.0, 10.0], [1.0, 2.0, 50.0]];
    const NEW_YORK: usize = 1;
    const YORK: usize = 2;

    fn read(instance: &Instance, logits: &Tensor) -> ReadingLoss {
        let assumptions =
            Assumptions { coverage: &ListCoverage::default(), best_coverage: 0.75, options: &Options::default() };
        ReadingLoss::of(instance, &logits.to_vec2().unwrap(), &assumptions)
    }

    fn target(instance: &Instance) -> Vec<f32> {
        read(instance, &logits_of(&ODDS)).target
    }

    fn answer(chosen: Option<usize>) -> SpanTarget {
        SpanTarget::Answered(AnswerTarget::of(chosen, &[1]))
    }

    #[test]
    fn a_label_may_be_right_or_mistyped_or_part_of_a_name() {
        let instance = instance_of("New York", vec![(YORK, SpanTarget::Matched(vec![1]))]);
        // "York" as labelled 2, or mistyped 50 × 0.02; each with "New" absent 1, or unlisted 0.25. "New York" 40 × 0.1.
        let total: f32 = (2.0 + 1.0) * 1.25 + 4.0;
        let expected = [0.375, 0.375, 3.0, 1.0, 2.5, 1.25].map(|weight| weight / total);
        let reading = read(&instance, &logits_of(&ODDS));
        assert_close(&reading.target, &expected, 1e-5, "target");
        assert_close(&[reading.loss as f32], &[((2.0 * 53.0 + 40.0) / total).ln()], 1e-5, "loss");

        let trusted = Instance { is_trusted: true, ..instance };
        assert_close(&target(&trusted), &[0.1, 0.1, 0.0, 0.0, 1.0, 0.0], 1e-5, "trusted");
    }

    #[test]
    fn an_ambiguous_name_has_its_types_in_proportion_to_the_models_odds() {
        let instance = instance_of("New York", vec![(NEW_YORK, SpanTarget::Matched(vec![1, 2]))]);
        assert_close(&target(&instance), &[0.0, 0.0, 0.75, 0.25, 0.0, 0.0], 1e-5, "target");
    }

    #[test]
    fn an_answer_is_beyond_doubt() {
        for (chosen, york) in [(Some(1), [1.0, 0.0]), (None, [0.0, 1.0]), (Some(NO_ENTITY), [0.0, 0.0])] {
            assert_close(&target(&instance_of("New York", vec![(YORK, answer(chosen))]))[4..], &york, 1e-5, "York");
        }
    }

    #[test]
    fn answers_on_a_name_elsewhere_shift_its_odds() {
        let prior = [(0, vec![-50.0; 2]), (NEW_YORK, vec![2_f64.ln(), -50.0])].into();
        // "New York" 30 × 2, and "York" unlisted (2 + 50) × 0.25.
        let expected = [0.0, 0.0, 60.0, 0.0, 0.5, 12.5].map(|weight| weight / 74.0);
        assert_close(&target(&Instance { prior, ..instance_of("New York", vec![]) }), &expected, 1e-5, "target");
    }

    #[test]
    fn with_no_list_a_span_that_nobody_answered_on_is_left_as_it_is() {
        let instance = Instance { is_unlabelled: true, ..instance_of("New York", vec![]) };
        assert!(read(&instance, &logits_of(&ODDS)).gradient.iter().all(|slope| slope.abs() < 1e-6));
    }

    #[test]
    fn the_odds_of_pseudo_labels_are_sharpened_and_replace_the_models() {
        let margins = [40.0_f32, 4.0].map(|odds| odds.ln() - PSEUDO_LABEL_LEAN as f32).into();
        let instance = Instance { soft_margins: Some(vec![(NEW_YORK, margins)]), ..instance_of("New York", vec![]) };
        assert_close(&target(&instance), &[0.0, 0.0, 100.0 / 102.0, 1.0 / 102.0, 0.0, 0.0], 1e-5, "target");
    }

    #[test]
    fn a_student_takes_its_teachers_odds_as_they_stand_unless_there_is_an_answer() {
        let soft_margins = Some(vec![(NEW_YORK, vec![6_f32.ln(), 0.0]), (YORK, vec![0.0, 0.0])]);
        for (targets, expected) in
            [(vec![], [0.6, 0.1, 0.1, 0.1]), (vec![(YORK, answer(Some(2)))], [0.0, 0.0, 0.0, 1.0])]
        {
            let instance =
                Instance { soft_margins: soft_margins.clone(), is_distilled: true, ..instance_of("New York", targets) };
            assert_close(&target(&instance)[2..], &expected, 1e-5, "target");
        }
    }

    #[test]
    fn the_gradient_matches_finite_differences_with_pseudo_labels_and_without() {
        for soft_margins in [None, Some(vec![(NEW_YORK, vec![2.0, 1.0]), (YORK, vec![0.5, 1.0])])] {
            let labelled = instance_of("New York", vec![(YORK, SpanTarget::Matched(vec![1]))]);
            let instances = [Instance { soft_margins, ..labelled }, instance_of("Oslo", vec![])];
            assert_gradient(|x| {
                ReadingLoss::sum(
                    &[read(&instances[0], &x.narrow(0, 0, 3)?), read(&instances[1], &x.narrow(0, 3, 1)?)],
                    x,
                )
            });
        }
    }
}
