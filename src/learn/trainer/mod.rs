//! The trainer of a stream: it gathers windows, has them learned, publishes models, and resumes after a restart.

mod class;
mod intake;
mod opening;
mod publishing;
mod rollback;
mod start;

use std::mem::swap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::answers::{MOST_TYPES, Policy};
use super::gate::Gate;
use super::state::{State, StateFolder};
use super::{Learner, Lesson, Setup, WindowReport};
use crate::kb::KnowledgeBase;
use crate::model::ModelStore;
use class::Class;
pub use intake::Intake;
pub use opening::Opening;

pub struct Trainer {
    pub intake: Intake,
    setup: Setup,
    gate: Gate,
    store: ModelStore,
    folder: StateFolder,
    /// Its pool is with the intake.
    state: State,
    learner: Learner,
    /// If it distils, from when the learner has first passed the gate.
    class: Option<Class>,
    /// Its own, so that a step never stands before a tagger's batch in the queue.
    threads: rayon::ThreadPool,
    last_window: Instant,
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
        let mut opening = Opening::new(setup, store, folder, &[])?;
        let loaded = opening.load()?;
        opening.finish(loaded)
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &serde_json::Value {
        &self.state.position
    }

    /// Tells the intake what it needs to know of the learner.
    fn brief_intake(&self) {
        let mut stock = self.intake.stock();
        stock.definition = Some(self.learner.definition().clone());
        stock.wants_repeats = !self.has_published && self.learner.is_young();
        let (listed_types, retired_types) = (self.setup.kb.types().to_vec(), self.learner.retired_types().clone());
        // The next checkpoint publishes the change.
        stock.is_unsaved |= retired_types != stock.pool.answers.policy().retired_types;
        let overrides = stock.pool.answers.policy().overrides.clone();
        stock.pool.answers.set_policy(Policy { overrides, listed_types, retired_types });
    }

    /// Says why the list is still in service, if only the user can change that.
    fn explain_the_wait(&mut self) {
        let is_idle = self.intake.stock().pool.waiting(&self.setup.options) == 0;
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
    pub fn follow(&mut self, kb: Arc<KnowledgeBase>) {
        if kb.version() == self.setup.kb.version() {
            return;
        }
        self.gate.follow(&kb);
        self.learner.follow(&kb);
        self.class.iter_mut().for_each(|class| class.student.follow(&kb));
        let mut stock = self.intake.stock();
        if kb.version().is_some() {
            stock.pool.relabel(&kb, &self.setup.options);
        }
        (stock.kb, self.setup.kb) = (kb.clone(), kb);
        drop(stock);
        self.brief_intake();
    }

    fn held_texts(&self) -> usize {
        self.intake.stock().pool.held()
    }

    /// True when there is a window for the learner, or else work for its student.
    pub fn window_due(&self) -> bool {
        self.has_a_window_due() || self.has_a_student_due()
    }

    pub fn has_a_student_due(&self) -> bool {
        self.class.as_ref().is_some_and(|class| class.is_due(self.held_texts()))
    }

    /// A window's worth of texts waits, or any do and `window_seconds` have passed.
    fn has_a_window_due(&self) -> bool {
        let options = &self.setup.options;
        let is_late = self.last_window.elapsed().as_secs_f64() >= options.window_seconds;
        self.intake.stock().pool.waiting(options) >= if is_late { 1 } else { options.window_texts }
    }

    /// Adds the types of the settings, and those that answers have earned a place for.
    fn grow(&mut self) -> Result<()> {
        let Setup { options, kb, .. } = &self.setup;
        let is_new = |name: &str| self.learner.definition().class_of(name).is_none();
        let mut new = self.intake.assessed().pool.answers.new_types(is_new, kb.types(), options.new_type_users);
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
            self.intake.stock().pool.answers.renew_picks_of(&new);
        }
        self.learner.add_types(new.iter().map(String::as_str))
    }

    /// Does what [`Self::window_due`] has found.
    pub fn work(&mut self, keep_going: &mut (dyn FnMut(usize) -> bool + Send)) -> Result<WindowReport> {
        if self.has_a_window_due() {
            return self.learn_window(keep_going);
        }
        self.adopt_import()?;
        self.teach_student(&[], keep_going).map(|()| WindowReport::default())
    }

    pub fn learn_window(&mut self, keep_going: &mut (dyn FnMut(usize) -> bool + Send)) -> Result<WindowReport> {
        self.adopt_import()?;
        self.grow()?;
        let (lessons, steps) = (self.intake.take_window(), self.learner.steps());
        self.learner.hearsay = self.intake.assessed().pool.answers.hearsay();
        let report = self.threads.install(|| self.learner.learn(&lessons, keep_going));
        let has_learned = self.learner.steps() > steps;
        self.brief_intake();
        self.unsaved_weights |= has_learned;
        self.unjudged_weights |= has_learned;
        self.last_window = Instant::now();
        if report.as_ref().is_ok_and(|report| report.has_failed) {
            self.recover_from_a_collapse("its gradients are not finite")?;
        }
        if !lessons.is_empty() && !self.learner.has_candidate() {
            self.explain_the_wait();
        }
        let has_new_answers = lessons.iter().any(|lesson| lesson.is_new && !lesson.answers.is_empty());
        if report.is_ok() && (has_new_answers || self.has_a_student_due()) && keep_going(lessons.len()) {
            self.teach_student(&lessons, keep_going)?;
        }
        report
    }

    /// One round of study, which starts with `lessons` or else with any texts.
    pub fn teach_student(
        &mut self,
        lessons: &[Lesson],
        keep_going: &mut (dyn FnMut(usize) -> bool + Send),
    ) -> Result<()> {
        let Some(class) = &mut self.class else { return Ok(()) };
        let drawn = lessons.is_empty().then(|| self.intake.sample());
        let (lessons, began) = (drawn.as_deref().unwrap_or(lessons), Instant::now());
        let studied = self.threads.install(|| class.hold(lessons, &self.setup, keep_going))?;
        tracing::info!("the student has studied {studied} texts in {:.1} s", began.elapsed().as_secs_f32());
        if class.student.learner().has_failed() {
            class.start_again(&self.setup, "its gradients are not finite")?;
        }
        Ok(())
    }

    /// The first model is offered to the gate after every window, and later ones only with a checkpoint.
    pub fn first_model_due(&self) -> bool {
        (self.unjudged_weights || self.class.as_ref().is_some_and(|class| class.is_unjudged)) && !self.has_published
    }

    pub fn checkpoint_due(&self) -> bool {
        let is_time = self.last_checkpoint.elapsed().as_secs_f64() >= self.setup.options.publish_seconds;
        let student_is_unsaved = self.class.as_ref().is_some_and(|class| class.is_unsaved);
        is_time && (self.intake.stock().is_unsaved || self.unsaved_weights || student_is_unsaved)
    }

    /// Does what [`Self::publish`] does, and saves all state together with `position`.
    pub fn checkpoint(&mut self, position: serde_json::Value) -> Result<Option<String>> {
        let version = self.prepare_checkpoint()?;
        self.commit_checkpoint(position).map(|()| version)
    }

    /// The slow part of [`Self::checkpoint`], during which the intake may be used.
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

    /// The rest. `position` must cover just what the intake has had.
    pub fn commit_checkpoint(&mut self, position: serde_json::Value) -> Result<()> {
        let mut stock = self.intake.stock();
        self.state.position = position;
        swap(&mut self.state.pool, &mut stock.pool);
        let outcome = self.folder.commit(&self.state);
        swap(&mut self.state.pool, &mut stock.pool);
        (stock.is_unsaved, self.last_checkpoint) = (outcome.is_err(), Instant::now());
        outcome
    }
}
