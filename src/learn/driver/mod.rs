//! Runs rounds, evaluates what they have learned, publishes what passes, and goes back after a collapse.
//!
//! [`Driver`] does that for everyone. Its callers say which texts a round has and when to evaluate: [`Trainer`] for a
//! stream, `train --stream` and `simulate`, and [`OfflineTraining`] for epochs over a file.

mod checkpoint;
mod data;
mod fallback;
mod loader;
mod offline;
mod rollback;
mod stored;
mod stream;
mod versions;

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::data::NamePrior;
use super::distil::{Distiller, Teacher};
use super::gate::{CandidateModel, Evaluation, Gate, Incumbents, ValidationSet, VersionComparison};
use super::labeller::Labeller;
use super::{Learner, RoundReport, Setup, TrainingItem};
use crate::feedback::{Example, MOST_TYPES};
use crate::model::Snapshot;
#[cfg(test)]
pub use checkpoint::StoreBusy;
pub use checkpoint::{STATE_FOLDER, Standby, StateFolder, saved_users};
pub use data::TrainingData;
use fallback::FallbackStudent;
pub use loader::TrainerLoader;
pub use offline::OfflineTraining;
pub use stream::{PendingCheckpoint, Trainer};
use versions::{Part, Versions};

const DIVERGED: &str = "its gradients are not finite";

/// After each step it is told how many texts are done, and says whether to go on.
type KeepGoing<'a> = &'a mut (dyn FnMut(usize) -> bool + Send);

/// A learner, and its student if it has one yet.
struct Models {
    learner: Learner,
    distiller: Option<Distiller>,
    fallback: Option<FallbackStudent>,
}

struct Driver<V> {
    setup: Setup,
    data: TrainingData,
    gate: Gate,
    versions: V,
    labeller: Labeller,
    learner: Learner,
    /// If it distils, from when the learner has first passed the gate.
    distiller: Option<Distiller>,
    /// Never beside `distiller`.
    fallback: Option<FallbackStudent>,
    has_unsaved_weights: bool,
    has_unevaluated_weights: bool,
    /// Since a candidate last passed.
    has_collapsed: bool,
}

/// What has come of putting the learner before the gate.
#[derive(Default)]
struct Submission {
    version: Option<String>,
    /// The two incumbents against each other, which the gate has measured on the way.
    incumbents: Option<VersionComparison>,
}

impl<V: Versions> Driver<V> {
    fn new(setup: Setup, data: TrainingData, gate: Gate, versions: V, models: Models) -> Self {
        Self {
            labeller: Labeller::new(&setup),
            setup,
            data,
            gate,
            versions,
            learner: models.learner,
            distiller: models.distiller,
            fallback: models.fallback,
            has_unsaved_weights: false,
            has_unevaluated_weights: false,
            has_collapsed: false,
        }
    }

    /// Adds the types that answers have earned a place for, and `further` ones.
    fn add_new_types(&mut self, further: &[String]) -> Result<()> {
        let Setup { options, kb, .. } = &self.setup;
        let is_new = |name: &str| self.learner.definition().class_of(name).is_none();
        let mut new = self.data.assessed_answers().new_types(is_new, kb.types(), options.new_type_users);
        let room = MOST_TYPES.saturating_sub(self.learner.types().len());
        if new.len() > room {
            let left_out = new.len() - room;
            tracing::warn!("answers name {left_out} further types, but a model takes up no more than {MOST_TYPES}");
            new.truncate(room);
        }
        let pretrained = self.setup.pretrained.iter().flat_map(|model| model.types());
        new.extend(further.iter().chain(pretrained).filter(|name| is_new(name)).cloned());
        if !new.is_empty() {
            tracing::info!("new types: {new:?}");
            self.data.renew_picks_of(&new);
        }
        self.learner.add_types(new.iter().map(String::as_str))
    }

    fn refresh_name_prior(&mut self) {
        self.learner.name_prior = NamePrior::of(self.data.assessed_answers().learnable_answers());
    }

    /// `examples` are all the texts that may be trained on.
    fn refresh_labeller(&mut self, examples: &[&Example], keep_going: KeepGoing) -> Result<()> {
        let answers = self.data.assessed_answers();
        self.labeller.refresh(&self.setup, &self.learner, examples, &answers, &mut || keep_going(0))
    }

    /// Trains the learner on `items`, and then its student if that has anything to learn.
    fn train_round(&mut self, items: &[TrainingItem], keep_going: KeepGoing) -> Result<RoundReport> {
        let mut labelled = items.to_vec();
        if !self.labeller.label(&mut labelled, &self.setup.kb, &self.learner, &mut || keep_going(0))? {
            return Ok(RoundReport::default());
        }
        self.learner.is_bootstrapped = self.labeller.is_bootstrapping();
        let steps_before = self.learner.steps();
        let report = self.learner.learn(&labelled, keep_going);
        // Also after an error, which leaves the steps before it in place.
        if self.learner.steps() > steps_before {
            self.has_unsaved_weights = true;
            self.has_unevaluated_weights = true;
        }
        let report = report?;
        if report.has_diverged {
            self.recover_from_collapse(DIVERGED)?;
        }
        let has_new_answers = items.iter().any(|item| item.is_new && !item.answers.is_empty());
        if self.students_distiller().is_some() && (has_new_answers || self.student_is_due()) && keep_going(items.len())
        {
            self.train_student(items, keep_going)?;
        }
        Ok(report)
    }

    /// That of either kind of student.
    fn students_distiller(&self) -> Option<&Distiller> {
        self.distiller.as_ref().or(self.fallback.as_ref().map(|fallback| &fallback.distiller))
    }

    fn students_distiller_mut(&mut self) -> Option<&mut Distiller> {
        self.distiller.as_mut().or(self.fallback.as_mut().map(|fallback| &mut fallback.distiller))
    }

    fn student_is_due(&self) -> bool {
        self.students_distiller().is_some_and(|distiller| distiller.is_due(self.data.kept_texts()))
    }

    /// One round of the student's, which starts with `items`, or with a sample if there are none.
    fn train_student(&mut self, items: &[TrainingItem], keep_going: KeepGoing) -> Result<()> {
        let (setup, data) = (self.setup.clone(), self.data.clone());
        let Some(distiller) = self.students_distiller_mut() else { return Ok(()) };
        let items = if items.is_empty() { &data.sample() } else { items };
        let began = Instant::now();
        let texts = distiller.train_round(items, &setup, keep_going)?;
        tracing::info!("the student has trained on {texts} texts in {:.1} s", began.elapsed().as_secs_f32());
        if distiller.student.learner().has_diverged() {
            distiller.restart(&setup, DIVERGED)?;
        }
        Ok(())
    }

    /// With the labels that training has.
    fn validation_set(&self) -> Result<ValidationSet> {
        let old = |item: TrainingItem| TrainingItem { is_new: false, ..item };
        let mut held = Vec::from_iter(self.data.held_out_texts().into_iter().map(TrainingItem::from).map(old));
        let mut recent = Vec::from_iter(self.learner.recent().cloned().map(old));
        for items in [&mut held, &mut recent] {
            self.labeller.label(items, &self.setup.kb, &self.learner, &mut || true)?;
        }
        let held = held.into_iter().map(|item| item.example).collect();
        Ok(ValidationSet::gather(held, &self.data.assessed_answers(), recent.iter()))
    }

    /// Evaluates the learner's averaged model. If that passes, it becomes a version, or else the student's teacher.
    fn submit_learner(&mut self) -> Result<Submission> {
        self.has_unevaluated_weights = false;
        let incumbents = match &self.distiller {
            Some(distiller) => distiller.teachers.clone(),
            None => self.versions.incumbents(Part::Learner, &self.setup)?,
        };
        let candidate = CandidateModel::of_learner(&self.learner)?;
        let evaluation = self.gate.evaluate(candidate, &self.validation_set()?, &incumbents)?;
        // Each holds a whole model.
        drop(incumbents);
        let evaluated = match evaluation {
            Evaluation::Evaluated(evaluated) => *evaluated,
            Evaluation::Collapsed(reason) => {
                self.recover_from_collapse(&reason)?;
                return Ok(Submission::default());
            }
        };
        if let Some(tuning) = evaluated.tuning {
            self.learner.tune(tuning);
        }
        let mut submission = Submission { version: None, incumbents: evaluated.incumbents };
        if !self.distils() {
            submission.version = self.submit_with_fallback(evaluated.snapshot)?;
        } else if evaluated.snapshot.card.has_passed() {
            self.change_teacher(&evaluated.snapshot)?;
        }
        Ok(submission)
    }

    /// Evaluates the student, if it has learned since the last time. If it passes, it becomes a version.
    fn submit_student(&mut self) -> Result<Option<String>> {
        let is_new = self.distiller.as_mut().is_some_and(|distiller| take(&mut distiller.is_unevaluated));
        let Some(distiller) = &self.distiller else { return Ok(None) };
        let student = &distiller.student;
        if !is_new || !student.learner().has_candidate() {
            return Ok(None);
        }
        let incumbents = self.versions.incumbents(Part::Student, &self.setup)?;
        let kept_texts = self.data.kept_texts();
        let is_first = incumbents.is_empty();
        let is_training = distiller.is_due(kept_texts);
        // The list is a low bar for one that would take the place of a transformer.
        if is_first && !self.versions.is_empty() && distiller.is_young(kept_texts) && is_training {
            return Ok(None);
        }
        let Some(evaluated) = self.evaluate_student(&incumbents)? else { return Ok(None) };
        if !evaluated.card.has_passed() && is_first && !is_training {
            tracing::warn!("no student has passed the gate, and the next try needs more text or answers");
        }
        self.submit(evaluated)
    }

    /// With the gate's decision in its card. None if it has collapsed.
    fn evaluate_student(&mut self, incumbents: &Incumbents) -> Result<Option<Snapshot>> {
        let Some(Distiller { student, .. }) = self.students_distiller() else { return Ok(None) };
        let candidate = CandidateModel::of_student(student)?;
        let answers = self.data.assessed_answers();
        let validation = ValidationSet::gather(self.data.held_out_texts(), &answers, student.learner().recent());
        match self.gate.evaluate(candidate, &validation, incumbents)? {
            Evaluation::Evaluated(evaluated) => Ok(Some(evaluated.snapshot)),
            Evaluation::Collapsed(reason) => {
                let setup = self.setup.clone();
                self.students_distiller_mut().map(|distiller| distiller.restart(&setup, &reason)).transpose()?;
                Ok(None)
            }
        }
    }

    fn submit(&mut self, evaluated: Snapshot) -> Result<Option<String>> {
        let version = self.versions.submit(evaluated, self.learner.retired_types(), &self.setup)?;
        if version.is_some() {
            self.has_collapsed = false;
        }
        Ok(version)
    }

    fn distils(&self) -> bool {
        self.distiller.is_some() || (self.setup.options.distil == Some(true) && !self.learner.is_light())
    }

    fn change_teacher(&mut self, passed: &Snapshot) -> Result<()> {
        let teacher = Teacher::new(Arc::new(passed.detached()?), &self.setup)?;
        match &mut self.distiller {
            Some(distiller) => distiller.change_teacher(teacher, self.data.kept_texts()),
            None => self.distiller = Some(Distiller::new(teacher, &self.setup)?),
        }
        self.has_collapsed = false;
        Ok(())
    }

    fn recover_from_collapse(&mut self, reason: &str) -> Result<()> {
        let last_good = match &self.distiller {
            Some(distiller) => {
                Some(Learner::starting_from(&self.setup, Snapshot::clone(&distiller.student.teacher().snapshot))?)
            }
            None => self.versions.last_good(&self.setup)?,
        };
        let last_good = last_good.ok_or_else(|| training_failed(&self.learner, reason))?;
        tracing::warn!("training has collapsed, and goes back to the last good model: {reason}");
        self.learner.go_back_to(last_good);
        self.has_unsaved_weights = true;
        self.has_unevaluated_weights = false;
        // Only once, or texts that always end in a collapse would never let the trainer rest.
        if !replace(&mut self.has_collapsed, true) {
            self.data.repeat_once();
        }
        Ok(())
    }
}

/// For a collapse with nothing to go back to.
fn training_failed(learner: &Learner, reason: &str) -> anyhow::Error {
    let rate = if learner.is_light() { "light_learning_rate" } else { "learning_rate" };
    anyhow!("training has failed: {reason}. Try a lower trainer.{rate}")
}
