//! Training on a fixed set of texts: in shuffled passes, or in their order as a stream would bring them.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rand::prelude::*;

use super::Trainer;
use crate::feedback::{AnswerSet, Example, MOST_TYPES};
use crate::learn::data::NamePrior;
use crate::learn::distil::{Student, Teacher};
use crate::learn::gate::{Evaluation, Gate, Incumbent, Incumbents, ValidationSet};
use crate::learn::replay::{HeldOut, Seen};
use crate::learn::{Learner, Options, Setup, TrainingItem};
use crate::model::{Model, ModelStore, Snapshot};

/// The gate sits after this many texts, or less often if it would sit more than [`MOST_REVIEWS`] times.
const TEXTS_PER_REVIEW: usize = 2000;
const MOST_REVIEWS: usize = 20;
/// Roughly the teacher's part in the time of a student's training.
const READING_SHARE: f64 = 0.3;

pub struct OfflineTraining<'a> {
    pub setup: &'a Setup,
    pub examples: &'a [Example],
    /// People's answers on those texts, assessed. [`Self::streaming`] has no use for them.
    pub answers: &'a AnswerSet,
    pub passes: usize,
    /// Hears the share of the training that is done.
    pub progress: &'a (dyn Fn(f64) + Sync),
}

/// Says when a training of `total` texts has come to a review. The end is always one.
struct EvaluationSchedule {
    total: usize,
    count: usize,
    done: usize,
}

impl EvaluationSchedule {
    fn over(total: usize) -> Self {
        Self { total, count: (total / TEXTS_PER_REVIEW).clamp(1, MOST_REVIEWS), done: 0 }
    }

    fn is_due_after(&mut self, texts: usize) -> bool {
        let before = self.done * self.count / self.total;
        self.done += texts;
        self.done * self.count / self.total > before
    }

    fn share(&self, texts: usize) -> f64 {
        (self.done + texts) as f64 / self.total as f64
    }
}

/// Rounds of equal size, since a last step on two texts would move the weights as far as a full one.
fn round_size(texts: usize, most: usize) -> usize {
    texts.div_ceil(texts.div_ceil(most))
}

/// Runs of about equal size that each fit a round of the stream, where a long text counts as several.
fn rounds(mut examples: &[Example], most: usize) -> Vec<&[Example]> {
    let (size, mut rounds) = (round_size(examples.iter().map(Example::cost).sum(), most), Vec::new());
    while !examples.is_empty() {
        let filled =
            examples.iter().scan(0, |filled, example| Some(std::mem::replace(filled, *filled + example.cost())));
        let (round, rest) = examples.split_at(filled.take_while(|&filled| filled < size).count());
        rounds.push(round);
        examples = rest;
    }
    rounds
}

impl OfflineTraining<'_> {
    /// The texts to hold out for the gate, and the others.
    fn set_aside(&self, rng: &mut impl Rng) -> (Vec<Example>, Vec<TrainingItem>) {
        let (mut held_out, mut seen, mut items) = (HeldOut::default(), Seen::default(), Vec::new());
        let mut examples = self.examples.to_vec();
        examples.shuffle(rng);
        for example in examples {
            let (is_new, item) = (seen.insert(&example.text), TrainingItem::with_answers(example, self.answers, true));
            if item.answers.is_empty() {
                items.extend(held_out.offer(item.example, is_new, rng).into_iter().map(TrainingItem::from));
            } else {
                items.push(item);
            }
        }
        (held_out.texts().to_vec(), items)
    }

    /// A light model that has learned the scores of `teacher`, with the gate's choice.
    pub fn under(self, teacher: Arc<Snapshot>) -> Result<Snapshot> {
        let (gate, options) = (Gate::new(self.setup)?, &self.setup.options);
        let (held_out, items) = self.set_aside(&mut StdRng::seed_from_u64(options.seed));
        let mut student = Student::new(self.setup, Teacher::new(teacher, self.setup)?)?;
        for (round, done) in items.chunks(options.window_texts).zip((0..).step_by(options.window_texts)) {
            (self.progress)(READING_SHARE * done as f64 / items.len() as f64);
            student.take_notes(round, usize::MAX)?;
        }
        ensure!(student.has_names_in_its_notes(), "there is nothing to learn: the teacher finds no name in the texts");
        let total = self.passes * items.len();
        student.study(total, &mut |done| {
            (self.progress)(READING_SHARE + (1.0 - READING_SHARE) * done as f64 / total as f64);
            true
        })?;
        let failure = |reason: &str| anyhow!("training has failed: {reason}. Try a lower trainer.light_learning_rate");
        ensure!(!student.learner().has_failed(), failure("its gradients are not finite"));
        let evidence = ValidationSet::gather(&held_out, self.answers, student.learner());
        match gate.judge_student(&student, &evidence, &self.setup.kb, &Incumbents::default())? {
            Evaluation::Judged(snapshot) => Ok(*snapshot),
            Evaluation::Collapsed(reason) => Err(failure(&reason)),
        }
    }

    /// The last model that passed the gate, or else the last of all.
    pub fn in_epochs(self) -> Result<Snapshot> {
        // The passes were asked for, so none is skipped.
        let setup = Setup { options: Options { rest: false, ..self.setup.options.clone() }, ..self.setup.clone() };
        let (gate, mut rng) = (Gate::new(&setup)?, StdRng::seed_from_u64(setup.options.seed));
        let mut learner = Learner::new(&setup)?;
        learner.add_types(
            self.examples.iter().flat_map(|one| &one.labels).flat_map(|label| &label.types).map(String::as_str),
        )?;
        let is_new = |name: &str| learner.definition().class_of(name).is_none();
        let mut picked = self.answers.new_types(is_new, setup.kb.types(), setup.options.new_type_users);
        picked.truncate(MOST_TYPES.saturating_sub(learner.types().len()));
        learner.add_types(picked.iter().map(String::as_str))?;
        learner.name_prior = NamePrior::of(self.answers.learnable_answers());
        tracing::info!("training {} with {} products", learner.encoder(), learner.products());

        let (held_out, mut items) = self.set_aside(&mut rng);
        let (mut schedule, size) =
            (EvaluationSchedule::over(self.passes * items.len()), round_size(items.len(), setup.options.window_texts));
        let (mut best, mut incumbents): (Option<Snapshot>, _) = (None, Incumbents::default());
        for pass in 0..self.passes {
            items.shuffle(&mut rng);
            items.iter_mut().for_each(|item| item.is_new = pass == 0);
            for round in items.chunks(size) {
                let report = learner.learn(round, &mut |done| {
                    (self.progress)(schedule.share(done));
                    true
                })?;
                tracing::debug!("window {}: loss {:.3}", report.id, report.loss);
                // A sparse list may have had no match yet.
                if !(schedule.is_due_after(round.len()) || report.has_failed) || learner.recent().next().is_none() {
                    continue;
                }
                let (outcome, tuning) = match report.has_failed {
                    true => (Evaluation::Collapsed("its gradients are not finite".into()), None),
                    false => {
                        gate.judge(&learner, &ValidationSet::gather(&held_out, self.answers, &learner), &incumbents)?
                    }
                };
                learner.tune(tuning);
                match outcome {
                    Evaluation::Judged(snapshot) if snapshot.card.has_passed() => {
                        let name = format!("the model of step {}", snapshot.card.steps);
                        let model = Model::new(name, &snapshot.definition, &snapshot.weights, &setup.model.on_cpu())?;
                        incumbents.admit(Incumbent::new(Arc::new(model), &snapshot.card));
                        best = Some(snapshot.detached()?);
                    }
                    Evaluation::Judged(snapshot) if incumbents.0.is_empty() => best = Some(snapshot.detached()?),
                    Evaluation::Judged(_) => {}
                    Evaluation::Collapsed(reason) => {
                        let good = best.clone().with_context(|| {
                            let rate = if learner.is_light() { "light_learning_rate" } else { "learning_rate" };
                            format!("training has failed: {reason}. Try a lower trainer.{rate}")
                        })?;
                        tracing::warn!("training goes back to step {}: {reason}", good.card.steps);
                        Learner::starting_from(&setup, good)?.replace(&mut learner);
                    }
                }
            }
        }
        tracing::info!("the steps ran at {:.0} tokens/s", learner.take_tokens_per_second());
        best.context("there is nothing to learn from: every labelled text was held out for the gate")
    }

    /// Drives the pipeline's trainer as a busy stream would, with no replay passes. Returns the newest version.
    pub fn streaming(self, store: &ModelStore) -> Result<String> {
        let mut trainer = Trainer::open(self.setup, store.clone())?;
        let (mut schedule, earlier) = (EvaluationSchedule::over(self.passes * self.examples.len()), store.newest()?);
        let rounds = rounds(self.examples, self.setup.options.window_texts);
        for round in (0..self.passes).flat_map(|_| &rounds) {
            round.iter().for_each(|example| trainer.data.add_example(example.clone()));
            if trainer.data.has_news() {
                trainer.train_round(&mut |_| true)?;
            }
            if (schedule.is_due_after(round.len()) || trainer.first_model_due())
                && let Some(version) = trainer.publish()?
            {
                tracing::info!("published model {version} after {} texts of the stream", schedule.done);
            }
            (self.progress)(schedule.share(0));
        }
        trainer.publish()?;
        while trainer.has_a_student_due() {
            trainer.train_student(&[], &mut |_| true)?;
        }
        trainer.checkpoint(trainer.position().clone())?;
        let newest = store.newest()?.context("no model has passed the gate: give it more text")?;
        if earlier.as_ref() == Some(&newest) {
            tracing::warn!("no new model has passed the gate");
        }
        Ok(newest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_texts_come_in_fewer_to_a_round() {
        let examples = |bytes| vec![Example { text: "x".repeat(bytes), ..Example::default() }; 10];
        let sizes = |bytes| rounds(&examples(bytes), 8).iter().map(|round| round.len()).collect::<Vec<_>>();
        assert_eq!((sizes(9), sizes(2000), sizes(99_999)), (vec![5, 5], vec![2; 5], vec![1; 10]));
    }
}
