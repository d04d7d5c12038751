//! The trainer of a stream: it gathers rounds, has them learned, publishes models, and resumes after a restart.

mod data;
mod loader;
mod offline;
mod publishing;
mod rollback;
mod start;
pub mod state;

use std::mem::swap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::data::NamePrior;
use super::distil::Distiller;
use super::gate::Gate;
use super::{Learner, RoundReport, Setup, TrainingItem};
use crate::feedback::{AdmissionRules, MOST_TYPES};
use crate::kb::KnowledgeBase;
use crate::model::ModelStore;
pub use data::TrainingData;
pub use loader::TrainerLoader;
pub use offline::OfflineTraining;
use state::State;
pub use state::{STATE_FOLDER, Standby, StateFolder, saved_answers};

pub struct Trainer {
    pub data: TrainingData,
    setup: Setup,
    gate: Gate,
    store: ModelStore,
    folder: StateFolder,
    /// Its pool is with the data.
    state: State,
    learner: Learner,
    /// If it distils, from when the learner has first passed the gate.
    class: Option<Distiller>,
    /// Its own, so that a step never stands before a tagger's batch in the queue.
    threads: rayon::ThreadPool,
    last_round: Instant,
    last_checkpoint: Instant,
    unsaved_weights: bool,
    unjudged_weights: bool,
    has_published: bool,
    /// Since it last published.
    has_collapsed: bool,
    /// For answers that had lost trust, since it last published.
    has_restarted: bool,
    /// Why there is no version yet, as the log last said.
    explanation: Option<&'static str>,
}

impl Trainer {
    pub fn open(setup: &Setup, store: ModelStore) -> Result<Self> {
        let folder = StateFolder::lock(&store, &setup.options)?;
        let mut opening = TrainerLoader::new(setup, store, folder, &[])?;
        let loaded = opening.load()?;
        opening.finish(loaded)
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &serde_json::Value {
        &self.state.position
    }

    /// Tells the data what it needs to know of the learner.
    fn brief_intake(&self) {
        let mut shared = self.data.shared();
        shared.definition = Some(self.learner.definition().clone());
        shared.wants_repeats = !self.has_published && self.learner.is_young();
        let (listed_types, retired_types) = (self.setup.kb.types().to_vec(), self.learner.retired_types().clone());
        // The next checkpoint publishes the change.
        shared.is_unsaved |= retired_types != shared.pool.answers.rules().retired_types;
        let overrides = shared.pool.answers.rules().overrides.clone();
        shared.pool.answers.set_rules(AdmissionRules { overrides, listed_types, retired_types });
    }

    /// Says why the list is still in service, if only the user can change that.
    fn explain_the_wait(&mut self) {
        let is_idle = self.data.shared().pool.waiting(&self.setup.options) == 0;
        let explanation = match () {
            () if self.has_published || self.class.is_some() => return,
            () if self.learner.recent().next().is_some() && !is_idle => return,
            () if self.learner.recent().next().is_some() => {
                "all texts have been learned, and no model has passed the gate. Send more text, or add names"
            }
            () if self.setup.kb.version().is_none() => {
                "there is no list and no trusted answer. Give it a list with --kb"
            }
            () => "the list matches nothing in the texts. Try it with `spanstream kb check LIST --text SAMPLE`",
        };
        if self.explanation.replace(explanation) != Some(explanation) {
            tracing::warn!("there is no model yet, so the list alone stays in service: {explanation}");
        }
    }

    /// Labels all that is kept afresh, if the list is another. Texts whose labels change are learned again.
    pub fn set_list(&mut self, kb: Arc<KnowledgeBase>) {
        if kb.version() == self.setup.kb.version() {
            return;
        }
        self.gate.follow(&kb);
        self.learner.follow(&kb);
        self.class.iter_mut().for_each(|class| class.student.follow(&kb));
        let mut shared = self.data.shared();
        if kb.version().is_some() {
            shared.pool.relabel(&kb, &self.setup.options);
        }
        (shared.kb, self.setup.kb) = (kb.clone(), kb);
        drop(shared);
        self.brief_intake();
    }

    fn held_texts(&self) -> usize {
        self.data.shared().pool.held()
    }

    /// True when there is a round for the learner, or else work for its student.
    pub fn round_due(&self) -> bool {
        self.has_a_round_due() || self.has_a_student_due()
    }

    pub fn has_a_student_due(&self) -> bool {
        self.class.as_ref().is_some_and(|class| class.is_due(self.held_texts()))
    }

    /// A round's worth of texts waits, or any do and `window_seconds` have passed.
    fn has_a_round_due(&self) -> bool {
        let options = &self.setup.options;
        let is_late = self.last_round.elapsed().as_secs_f64() >= options.window_seconds;
        self.data.shared().pool.waiting(options) >= if is_late { 1 } else { options.window_texts }
    }

    /// Adds the types of the settings, and those that answers have earned a place for.
    fn grow(&mut self) -> Result<()> {
        let Setup { options, kb, .. } = &self.setup;
        let is_new = |name: &str| self.learner.definition().class_of(name).is_none();
        let mut new = self.data.assessed().pool.answers.new_types(is_new, kb.types(), options.new_type_users);
        let room = MOST_TYPES.saturating_sub(self.learner.types().len());
        if new.len() > room {
            tracing::warn!(
                "answers name {} further types, but a model takes up no more than {MOST_TYPES}",
                new.len() - room
            );
            new.truncate(room);
        }
        new.extend(options.types.iter().filter(|name| is_new(name)).cloned());
        if !new.is_empty() {
            tracing::info!("new types: {new:?}");
            self.data.shared().pool.answers.renew_picks_of(&new);
        }
        self.learner.add_types(new.iter().map(String::as_str))
    }

    /// Does what [`Self::round_due`] has found.
    pub fn work(&mut self, keep_going: &mut (dyn FnMut(usize) -> bool + Send)) -> Result<RoundReport> {
        if self.has_a_round_due() {
            return self.train_round(keep_going);
        }
        self.adopt_import()?;
        self.train_student(&[], keep_going).map(|()| RoundReport::default())
    }

    pub fn train_round(&mut self, keep_going: &mut (dyn FnMut(usize) -> bool + Send)) -> Result<RoundReport> {
        self.adopt_import()?;
        self.grow()?;
        let (items, steps) = (self.data.take_round(), self.learner.steps());
        self.learner.name_prior = NamePrior::of(self.data.assessed().pool.answers.learnable_answers());
        let report = self.threads.install(|| self.learner.learn(&items, keep_going));
        let has_learned = self.learner.steps() > steps;
        self.brief_intake();
        self.unsaved_weights |= has_learned;
        self.unjudged_weights |= has_learned;
        self.last_round = Instant::now();
        if report.as_ref().is_ok_and(|report| report.has_failed) {
            self.recover_from_a_collapse("its gradients are not finite")?;
        }
        if !items.is_empty() && !self.learner.has_candidate() {
            self.explain_the_wait();
        }
        let has_new_answers = items.iter().any(|item| item.is_new && !item.answers.is_empty());
        if report.is_ok() && (has_new_answers || self.has_a_student_due()) && keep_going(items.len()) {
            self.train_student(&items, keep_going)?;
        }
        report
    }

    /// One round of study, which starts with `items` or else with any texts.
    pub fn train_student(
        &mut self,
        items: &[TrainingItem],
        keep_going: &mut (dyn FnMut(usize) -> bool + Send),
    ) -> Result<()> {
        let Some(class) = &mut self.class else { return Ok(()) };
        let drawn = items.is_empty().then(|| self.data.sample());
        let (items, began) = (drawn.as_deref().unwrap_or(items), Instant::now());
        let studied = self.threads.install(|| class.hold(items, &self.setup, keep_going))?;
        tracing::info!("the student has studied {studied} texts in {:.1} s", began.elapsed().as_secs_f32());
        if class.student.learner().has_failed() {
            class.start_again(&self.setup, "its gradients are not finite")?;
        }
        Ok(())
    }

    /// The first model is offered to the gate after every round, and later ones only with a checkpoint.
    pub fn first_model_due(&self) -> bool {
        (self.unjudged_weights || self.class.as_ref().is_some_and(|class| class.is_unjudged)) && !self.has_published
    }

    pub fn checkpoint_due(&self) -> bool {
        let is_time = self.last_checkpoint.elapsed().as_secs_f64() >= self.setup.options.publish_seconds;
        let student_is_unsaved = self.class.as_ref().is_some_and(|class| class.is_unsaved);
        is_time && (self.data.shared().is_unsaved || self.unsaved_weights || student_is_unsaved)
    }

    /// Does what [`Self::publish`] does, and saves all state together with `position`.
    pub fn checkpoint(&mut self, position: serde_json::Value) -> Result<Option<String>> {
        let version = self.prepare_checkpoint()?;
        self.commit_checkpoint(position).map(|()| version)
    }

    /// The slow part of [`Self::checkpoint`], during which the data may be used.
    pub fn prepare_checkpoint(&mut self) -> Result<Option<String>> {
        let version = self.publish()?;
        self.state.owed_by_student = self.class.as_ref().map_or(0, |class| class.owed);
        let learner = self.unsaved_weights.then_some(&self.learner);
        let student = self.class.as_ref().map(|class| (&class.student, class.is_unsaved));
        self.threads.install(|| self.folder.write_models(&mut self.state, learner, student))?;
        self.class.iter_mut().for_each(|class| class.is_unsaved = false);
        self.unsaved_weights = false;
        Ok(version)
    }

    /// The rest. `position` must cover just what the data has had.
    pub fn commit_checkpoint(&mut self, position: serde_json::Value) -> Result<()> {
        let mut shared = self.data.shared();
        self.state.position = position;
        swap(&mut self.state.pool, &mut shared.pool);
        let outcome = self.folder.commit(&self.state);
        swap(&mut self.state.pool, &mut shared.pool);
        (shared.is_unsaved, self.last_checkpoint) = (outcome.is_err(), Instant::now());
        outcome
    }
}
