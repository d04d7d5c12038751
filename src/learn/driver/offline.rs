//! Training on a fixed set of texts: in shuffled epochs, or in their order as a stream would bring them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rand::prelude::*;

use super::data::DataSnapshot;
use super::versions::{MemoryVersions, Versions};
use super::{DIVERGED, Driver, Models, Trainer, TrainingData, training_failed};
use crate::feedback::{AnswerSet, Example};
use crate::learn::distil::{Student, Teacher};
use crate::learn::gate::{CandidateModel, Evaluation, Gate, Incumbents, ValidationSet};
use crate::learn::replay::{HeldOut, ReplayBuffer, Seen};
use crate::learn::{Learner, Setup, TrainingItem};
use crate::model::{ModelStore, Snapshot};

/// The model is evaluated after this many texts, or less often if that would be over [`MOST_EVALUATIONS`] times.
const TEXTS_PER_EVALUATION: usize = 2000;
const MOST_EVALUATIONS: usize = 20;
/// About three minutes of two cores.
const LONG_WAIT_TEXTS: usize = 5000;
/// Roughly the teacher's part in the time that distillation takes.
const TEACHERS_SHARE: f64 = 0.3;

pub struct OfflineTraining<'a> {
    pub setup: &'a Setup,
    pub examples: &'a [Example],
    /// People's answers on those texts, assessed. [`Self::streaming`] has no use for them.
    pub answers: &'a Arc<AnswerSet>,
    pub epochs: usize,
    /// Is told the share of the work that is done.
    pub progress: &'a (dyn Fn(f64) + Sync),
}

/// Says when to evaluate, in training on `total` texts. The end is always such a time.
struct EvaluationSchedule {
    total: usize,
    evaluations: usize,
    done: usize,
}

impl EvaluationSchedule {
    fn over(total: usize) -> Self {
        Self { total, evaluations: (total / TEXTS_PER_EVALUATION).clamp(1, MOST_EVALUATIONS), done: 0 }
    }

    /// Counts `texts` as done, and says whether an evaluation is due.
    fn advance(&mut self, texts: usize) -> bool {
        let before = self.done * self.evaluations / self.total;
        self.done += texts;
        self.done * self.evaluations / self.total > before
    }

    fn share_done(&self, further_texts: usize) -> f64 {
        (self.done + further_texts) as f64 / self.total as f64
    }
}

/// Runs that each fit a round, where a long text counts as several. They are of about equal size, since a last step on
/// two texts would move the weights as far as a full one.
fn split_into_rounds<T>(texts: &[T], cost: impl Fn(&T) -> usize, most: usize) -> Vec<&[T]> {
    let total: usize = texts.iter().map(&cost).sum();
    let size = total.div_ceil(total.div_ceil(most).max(1));
    let (mut rounds, mut start, mut filled) = (Vec::new(), 0, 0);
    for (index, text) in texts.iter().enumerate() {
        filled += cost(text);
        if filled >= size || index + 1 == texts.len() {
            rounds.push(&texts[start..=index]);
            start = index + 1;
            filled = 0;
        }
    }
    rounds
}

fn cost_of(items: &[TrainingItem]) -> usize {
    items.iter().map(|item| item.example.cost()).sum()
}

impl OfflineTraining<'_> {
    /// The texts to hold out for the gate, and those to train on.
    fn split(&self, rng: &mut impl Rng) -> (HeldOut, Vec<TrainingItem>) {
        let (mut held_out, mut seen, mut items) = (HeldOut::default(), Seen::default(), Vec::new());
        let mut examples = self.examples.to_vec();
        examples.shuffle(rng);
        for example in examples {
            let is_new = seen.insert(&example.text);
            let item = TrainingItem::with_answers(example, self.answers, true);
            if item.answers.is_empty() {
                items.extend(held_out.offer(item.example, is_new, rng).into_iter().map(TrainingItem::from));
            } else {
                items.push(item);
            }
        }
        (held_out, items)
    }

    /// The last model that passed the gate, or else the last of all.
    pub fn in_epochs(self) -> Result<Snapshot> {
        self.in_epochs_with_a_first_model(&mut |_| Ok(()))
    }

    /// In a long run from a short list, `publish` is given the first model that passes, which has most of the gain.
    pub fn in_epochs_with_a_first_model(self, publish: &mut dyn FnMut(&Snapshot) -> Result<()>) -> Result<Snapshot> {
        let options = &self.setup.options;
        let mut rng = StdRng::seed_from_u64(options.seed);
        let (held_out, mut items) = self.split(&mut rng);
        let mut driver = self.driver(held_out, &items)?;
        let mut schedule = EvaluationSchedule::over(self.epochs * cost_of(&items));
        for epoch in 0..self.epochs {
            items.shuffle(&mut rng);
            items.iter_mut().for_each(|item| item.is_new = epoch == 0);
            for round in split_into_rounds(&items, |item| item.example.cost(), options.window_texts) {
                let cost = cost_of(round);
                let report = driver.train_round(round, &mut |done| {
                    if done > 0 {
                        (self.progress)(schedule.share_done(done * cost / round.len()));
                    }
                    true
                })?;
                tracing::debug!("round {}: loss {:.3}", report.id, report.loss);
                // A sparse list may have had no match yet.
                if schedule.advance(cost) && driver.learner.has_met_labels() {
                    let is_first = driver.versions.is_empty();
                    let has_passed = driver.submit_learner()?.version.is_some();
                    let is_long = schedule.total - schedule.done > LONG_WAIT_TEXTS;
                    if is_first && has_passed && is_long && driver.labeller.is_bootstrapping() {
                        driver.versions.latest.iter().try_for_each(&mut *publish)?;
                    }
                }
            }
        }
        tracing::info!("the steps ran at {:.0} tokens/s", driver.learner.take_tokens_per_second());
        driver.versions.latest.context("there is nothing to learn from: every labelled text was held out for the gate")
    }

    /// With all types known from the start.
    fn driver(&self, held_out: HeldOut, items: &[TrainingItem]) -> Result<Driver<MemoryVersions>> {
        let mut setup = self.setup.clone();
        // The epochs were asked for, so no round is skipped. Any student comes after them.
        setup.options.rest = false;
        setup.options.distil = Some(false);
        let gate = Gate::new(&setup)?;
        setup.options.choose_encoder(items.iter().map(TrainingItem::text));
        let mut learner = Learner::new(&setup)?;
        let labels = self.examples.iter().flat_map(|example| &example.labels);
        learner.add_types(labels.flat_map(|label| &label.types).map(String::as_str))?;
        tracing::info!("training {} with {} products", learner.encoder(), learner.products());

        let replay = Arc::new(ReplayBuffer::with_held_out(held_out));
        let data = TrainingData::new(&setup, DataSnapshot { replay, answers: self.answers.clone() });
        let mut driver = Driver::new(
            setup,
            data,
            gate,
            MemoryVersions::default(),
            Models { learner, distiller: None, fallback: None },
        );
        driver.add_new_types(&[])?;
        driver.refresh_name_prior();
        driver.refresh_labeller(&Vec::from_iter(items.iter().map(|item| &item.example)), &mut |_| true)?;
        Ok(driver)
    }

    /// A light model that has learned the scores of `teacher`, with the gate's decision.
    pub fn distil(self, teacher: Arc<Snapshot>) -> Result<Snapshot> {
        let options = &self.setup.options;
        let gate = Gate::new(self.setup)?;
        let (held_out, items) = self.split(&mut StdRng::seed_from_u64(options.seed));
        let mut student = Student::new(self.setup, Teacher::new(teacher, self.setup)?)?;
        for (number, round) in items.chunks(options.window_texts).enumerate() {
            (self.progress)(TEACHERS_SHARE * (number * options.window_texts) as f64 / items.len() as f64);
            student.add_texts(round, usize::MAX)?;
        }
        ensure!(student.has_names_to_learn(), "there is nothing to learn: the teacher finds no name in the texts");

        let total = self.epochs * items.len();
        student.train(total, &mut |done| {
            (self.progress)(TEACHERS_SHARE + (1.0 - TEACHERS_SHARE) * done as f64 / total as f64);
            true
        })?;
        if student.learner().has_diverged() {
            return Err(training_failed(student.learner(), DIVERGED));
        }
        let validation = ValidationSet::gather(held_out.texts().to_vec(), self.answers, student.learner().recent());
        match gate.evaluate(CandidateModel::of_student(&student)?, &validation, &Incumbents::default())? {
            Evaluation::Evaluated(evaluated) => Ok(evaluated.snapshot),
            Evaluation::Collapsed(reason) => Err(training_failed(student.learner(), &reason)),
        }
    }

    /// Feeds the pipeline's trainer as a busy stream would, with no replay passes. Returns the newest version.
    pub fn streaming(self, store: &ModelStore) -> Result<String> {
        let mut trainer = Trainer::open(self.setup, store.clone())?;
        let newest_before = store.newest()?;
        let mut schedule =
            EvaluationSchedule::over(self.epochs * self.examples.iter().map(Example::cost).sum::<usize>());
        let rounds = split_into_rounds(self.examples, Example::cost, self.setup.options.window_texts);
        let mut texts = 0;
        for round in (0..self.epochs).flat_map(|_| &rounds) {
            for example in round.iter().cloned() {
                match self.setup.kb.version() {
                    Some(_) => trainer.data.add_text(example.id, example.time_ms, example.text),
                    None => trainer.data.add_example(example),
                }
            }
            texts += round.len();
            if trainer.data.has_news() {
                trainer.train_round(&mut |_| true)?;
            }
            let is_due = schedule.advance(round.iter().map(Example::cost).sum()) || trainer.first_model_due();
            if is_due && let Some(version) = trainer.publish()? {
                tracing::info!("published model {version} after {texts} texts of the stream");
            }
            (self.progress)(schedule.share_done(0));
        }
        trainer.publish()?;
        while trainer.student_is_due() {
            trainer.train_student(&mut |_| true)?;
        }
        trainer.checkpoint(trainer.position().clone())?;
        let newest = store.newest()?.context("no model has passed the gate: give it more text")?;
        if newest_before.as_ref() == Some(&newest) {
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
        let sizes = |bytes| {
            Vec::from_iter(split_into_rounds(&examples(bytes), Example::cost, 8).iter().map(|round| round.len()))
        };
        assert_eq!((sizes(9), sizes(512), sizes(99_999)), (vec![5, 5], vec![2; 5], vec![1; 10]));
    }
}
