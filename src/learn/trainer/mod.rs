//! The trainer of a stream: it gathers windows, has them learned, publishes models, and resumes after a restart.

mod class;
mod intake;
mod opening;
mod start;

use std::mem::{swap, take};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::answers::MOST_TYPES;
use super::gate::{self, Gate, Outcome, Rival, Withheld};
use super::state::{State, StateFolder};
use super::student::Teacher;
use super::{Learner, Lesson, Setup, WindowReport};
use crate::kb::KnowledgeBase;
use crate::model::{CardFile, ModelStore, Snapshot, version_number};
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
        let mut new = self.intake.stock().pool.answers.new_types(is_new, kb.types(), options.new_type_users);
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
        self.learner.hearsay = self.intake.stock().pool.answers.hearsay();
        let report = self.threads.install(|| self.learner.learn(&lessons, keep_going));
        let has_learned = self.learner.steps() > steps;
        self.brief_intake();
        self.unsaved_weights |= has_learned;
        self.unjudged_weights |= has_learned;
        self.last_window = Instant::now();
        if report.as_ref().is_ok_and(|report| report.has_failed) {
            self.go_back("its gradients are not finite")?;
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

    /// Publishes what has been learned since the last call, if it passes the gate.
    pub fn publish(&mut self) -> Result<Option<String>> {
        self.adopt_import()?;
        let withheld = self.intake.withheld();
        let candidate = match self.distils() {
            // The student goes first, so that it is published with the teacher that it has learned from.
            true => self.judge_student(&withheld)?,
            false => self.judge_learner(&withheld)?,
        };
        let version = candidate.map(|candidate| self.store_version(*candidate)).transpose()?.flatten();
        if self.distils()
            && let Some(passed) = self.judge_learner(&withheld)?
        {
            let (teacher, held) = (Arc::new(passed.detached()?), self.held_texts());
            let teacher = self.threads.install(|| Teacher::new(teacher, &self.setup))?;
            match &mut self.class {
                Some(class) => class.change_teacher(teacher, held),
                None => self.class = Some(self.threads.install(|| Class::under(teacher, &self.setup))?),
            }
            self.has_collapsed = false;
        }
        // After a refusal they must also judge the next candidate, which would otherwise have learned them.
        if version.is_some() && gate::are_enough(&withheld.answers) {
            self.intake.stock().pool.answers.release(&withheld.answers);
        }
        self.brief_intake();
        Ok(version)
    }

    fn distils(&self) -> bool {
        self.class.is_some() || (self.setup.options.distil == Some(true) && !self.learner.is_light())
    }

    /// The learner's candidate, if it has a new one that passes.
    fn judge_learner(&mut self, withheld: &Withheld) -> Result<Option<Box<Snapshot>>> {
        if !take(&mut self.unjudged_weights) || !self.learner.has_candidate() {
            return Ok(None);
        }
        let (store, setup) = (&self.store, &self.setup);
        let teacher = self.class.as_ref().map(|class| class.student.teacher().as_rival());
        let judge = || {
            let stored = || rival(store, setup, |file| Some(file.teacher.unwrap_or(file.version)));
            let rival = teacher.map_or_else(stored, |teacher| Ok(Some(teacher)))?;
            self.gate.judge(&mut self.learner, withheld, rival.as_ref())
        };
        match self.threads.install(judge)? {
            Outcome::Judged(candidate) => Ok(candidate.card.has_passed().then_some(candidate)),
            Outcome::Collapsed(reason) => self.go_back(&reason).map(|()| None),
        }
    }

    fn judge_student(&mut self, withheld: &Withheld) -> Result<Option<Box<Snapshot>>> {
        let held = self.held_texts();
        let Some(class) = &mut self.class else { return Ok(None) };
        if !take(&mut class.is_unjudged) || !class.student.learner().has_candidate() {
            return Ok(None);
        }
        let (store, setup) = (&self.store, &self.setup);
        let rival = self.threads.install(|| rival(store, setup, |file| file.teacher.map(|_| file.version)))?;
        let is_studying = class.is_due(held);
        // The list is a low bar for one that would take the place of a transformer.
        if rival.is_none() && self.has_published && class.is_young(held) && is_studying {
            return Ok(None);
        }
        match self.threads.install(|| self.gate.judge_student(&class.student, withheld, &setup.kb, rival.as_ref()))? {
            Outcome::Judged(candidate) if candidate.card.has_passed() => Ok(Some(candidate)),
            Outcome::Judged(_) => {
                if rival.is_none() && !is_studying {
                    tracing::warn!("no student has passed the gate, and the next try needs more text or answers");
                }
                Ok(None)
            }
            Outcome::Collapsed(reason) => class.start_again(setup, &reason).map(|()| None),
        }
    }

    /// None if an import has come first.
    fn store_version(&mut self, mut candidate: Snapshot) -> Result<Option<String>> {
        // The learner meets a text's earlier answers again with each new one, and so cannot count them.
        candidate.card.answers = self.intake.stock().pool.answers.learned();
        let _turn = self.store.take_turn()?;
        if self.unadopted_import()?.is_some() {
            return Ok(None);
        }
        let version = self.threads.install(|| self.store.publish_during(Some(self.folder.lease.term()), &candidate))?;
        (self.has_published, self.has_collapsed) = (true, false);
        self.store.prune(self.setup.options.keep_versions).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        Ok(Some(version))
    }

    fn go_back(&mut self, reason: &str) -> Result<()> {
        tracing::warn!("training has collapsed, and goes back to the last good model: {reason}");
        let good = match &self.class {
            Some(class) => Learner::starting_from(&self.setup, Snapshot::clone(&class.student.teacher().snapshot))?,
            None => start::afresh(&self.store, &self.setup)?.0,
        };
        good.replace(&mut self.learner);
        // Only once, or texts that always end in a collapse would never let the trainer rest.
        if !std::mem::replace(&mut self.has_collapsed, true) {
            self.intake.stock().pool.repeat_once(&self.setup.options);
        }
        (self.unsaved_weights, self.unjudged_weights) = (true, false);
        Ok(())
    }

    fn unadopted_import(&self) -> Result<Option<String>> {
        // A pinned import can outlast later ones, and must not be adopted again.
        let adopted = self.state.adopted.as_deref().and_then(version_number);
        Ok(self.store.newest_import()?.filter(|version| version_number(version) > adopted))
    }

    /// An imported model replaces the trainer's own, or the next version would undo the import.
    fn adopt_import(&mut self) -> Result<()> {
        let Some(version) = self.unadopted_import()? else { return Ok(()) };
        if let Some(start) = start::from_version(&self.store, &version, &self.setup)? {
            (self.learner, self.class) = start;
            (self.unsaved_weights, self.unjudged_weights, self.has_published) = (true, false, true);
        }
        self.state.adopted = Some(version);
        Ok(())
    }
}

/// What `choose` names of the newest version that can be loaded. A pin does not count: it says what is served, and not
/// what is learned.
fn rival(store: &ModelStore, setup: &Setup, choose: impl Fn(CardFile) -> Option<String>) -> Result<Option<Rival>> {
    let load = |chosen: String| Ok(Rival::new(store.load(&chosen, &setup.model.on_cpu())?, &store.card(&chosen)?));
    let of = |version: &String| -> Result<_> { choose(store.card_file(version)?).map(load).transpose() };
    for version in store.newest_first()? {
        if let Some(rival) = start::unless_damaged(store, &version, of(&version))? {
            return Ok(rival);
        }
    }
    Ok(None)
}
