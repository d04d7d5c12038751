//! The trainer of a stream: it gathers windows, has them learned, publishes models, and resumes after a restart.

mod class;
mod start;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use rand::prelude::*;

use super::gate::{Gate, Outcome, Rival};
use super::state::{State, StateFolder};
use super::student::Teacher;
use super::{Answer, Example, Learner, Lesson, Setup, WindowReport};
use crate::model::{CardFile, ModelStore, Snapshot, version_number};
use crate::text::ByteSpan;
use class::Class;

#[derive(Debug, thiserror::Error)]
#[error("the span has {words} words, and the model scores up to {most} (trainer.max_span_words)")]
pub struct SpanTooLong {
    words: usize,
    most: usize,
}

pub struct Trainer {
    setup: Setup,
    gate: Gate,
    store: ModelStore,
    folder: StateFolder,
    state: State,
    learner: Learner,
    /// If it distils, from when the learner has first passed the gate.
    class: Option<Class>,
    /// Its own, so that a step never stands before a tagger's batch in the queue.
    threads: rayon::ThreadPool,
    rng: StdRng,
    last_window: Instant,
    last_checkpoint: Instant,
    unsaved_input: bool,
    unsaved_weights: bool,
    unjudged_weights: bool,
    has_published: bool,
    /// Since it last published.
    has_collapsed: bool,
}

impl Trainer {
    /// Carries on from the saved state, or else the store's newest model, or else the encoder.
    pub fn open(setup: &Setup, store: ModelStore) -> Result<Self> {
        let (options, gate) = (&setup.options, Gate::new(setup)?);
        let folder = StateFolder::lock(store.trainer_folder())?;
        let mut state = folder.read()?;
        if setup.kb.version().is_some() {
            state.pool.relabel(&setup.kb, options);
        }
        let (learner, class) = match folder.read_learner(&state, setup)? {
            Some(learner) => {
                tracing::info!("the trainer resumes after {} steps", learner.steps());
                let student = if options.distil == Some(false) { None } else { folder.read_student(&state, setup)? };
                let class = match student {
                    Some(student) => Some(Class::of(student, state.owed_by_student)),
                    // The setting may be new, and the store's model can then teach at once.
                    None if options.distil == Some(true) => start::class_from_newest(&store, setup)?,
                    None => None,
                };
                (learner, class)
            }
            None => {
                state.adopted = store.newest_import()?;
                start::afresh(&store, setup)?
            }
        };
        if learner.encoder() != options.encoder {
            tracing::info!("the store's model is built on {}, so trainer.encoder is not used", learner.encoder());
        }
        tracing::info!("training {} with {} products", learner.encoder(), learner.products());
        Ok(Self {
            setup: setup.clone(),
            gate,
            has_published: store.newest()?.is_some(),
            store,
            folder,
            state,
            threads: rayon::ThreadPoolBuilder::new()
                .thread_name(|n| format!("trainer-{n}"))
                .start_handler(|_| crate::cores::work_in_background())
                .build()?,
            rng: StdRng::seed_from_u64(options.seed.wrapping_add(learner.steps())),
            learner,
            class,
            last_window: Instant::now(),
            last_checkpoint: Instant::now(),
            unsaved_input: false,
            unsaved_weights: false,
            unjudged_weights: false,
            has_collapsed: false,
        })
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &serde_json::Value {
        &self.state.position
    }

    pub fn offer(&mut self, example: Example) {
        // A stream of a few texts would otherwise come to rest before its first model.
        let wants_repeats = !self.has_published && self.learner.is_young();
        self.state.pool.offer(example, wants_repeats, &self.setup.options, &mut self.rng);
        self.unsaved_input = true;
    }

    pub fn answer(&mut self, example: Example, answer: Answer) -> Result<(), SpanTooLong> {
        let (words, most) = self.learner.measure(&example.text, answer.span);
        if words > most {
            return Err(SpanTooLong { words, most });
        }
        self.state.pool.answers.add(example, answer);
        self.unsaved_input = true;
        Ok(())
    }

    pub fn retract(&mut self, message_id: &str, span: ByteSpan, user: &str) {
        self.state.pool.answers.retract(message_id, span, user);
        self.unsaved_input = true;
    }

    /// True when there is a window for the learner, or else work for its student.
    pub fn window_due(&self) -> bool {
        self.has_a_window_due() || self.has_a_student_due()
    }

    pub fn has_a_student_due(&self) -> bool {
        self.class.as_ref().is_some_and(|class| class.is_due(self.state.pool.held()))
    }

    /// A window's worth of texts waits, or any do and `window_seconds` have passed.
    fn has_a_window_due(&self) -> bool {
        let is_late = self.last_window.elapsed().as_secs_f64() >= self.setup.options.window_seconds;
        self.state.pool.waiting(&self.setup.options) >= if is_late { 1 } else { self.setup.options.window_texts }
    }

    pub fn has_new_texts(&self) -> bool {
        self.state.pool.has_fresh()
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
        let (lessons, steps) = (self.state.pool.take_window(&self.setup.options, &mut self.rng), self.learner.steps());
        let report = self.threads.install(|| self.learner.learn(&lessons, keep_going));
        let has_learned = self.learner.steps() > steps;
        self.unsaved_input = true;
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
        let drawn = lessons.is_empty().then(|| self.state.pool.sample(&self.setup.options, &mut self.rng));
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
        is_time
            && (self.unsaved_input || self.unsaved_weights || self.class.as_ref().is_some_and(|class| class.is_unsaved))
    }

    /// Does what [`Self::publish`] does, and saves all state together with `position`.
    pub fn checkpoint(&mut self, position: serde_json::Value) -> Result<Option<String>> {
        let version = self.publish()?;
        self.state.position = position;
        self.state.owed_by_student = self.class.as_ref().map_or(0, |class| class.owed);
        let (learner, student) = (
            self.unsaved_weights.then_some(&self.learner),
            self.class.as_ref().map(|class| (&class.student, class.is_unsaved)),
        );
        self.threads.install(|| self.folder.write(&mut self.state, learner, student))?;
        self.class.iter_mut().for_each(|class| class.is_unsaved = false);
        (self.unsaved_input, self.unsaved_weights, self.last_checkpoint) = (false, false, Instant::now());
        Ok(version)
    }

    /// Publishes what has been learned since the last call, if it passes the gate.
    pub fn publish(&mut self) -> Result<Option<String>> {
        self.adopt_import()?;
        let candidate = match self.distils() {
            // The student goes first, so that it is published with the teacher that it has learned from.
            true => self.judge_student()?,
            false => self.judge_learner()?,
        };
        let version = candidate.map(|candidate| self.store_version(&candidate)).transpose()?.flatten();
        if self.distils()
            && let Some(passed) = self.judge_learner()?
        {
            let (teacher, held) = (Arc::new(passed.detached()?), self.state.pool.held());
            let teacher = self.threads.install(|| Teacher::new(teacher, &self.setup))?;
            match &mut self.class {
                Some(class) => class.change_teacher(teacher, held),
                None => self.class = Some(self.threads.install(|| Class::under(teacher, &self.setup))?),
            }
            self.has_collapsed = false;
        }
        Ok(version)
    }

    fn distils(&self) -> bool {
        self.class.is_some() || (self.setup.options.distil == Some(true) && !self.learner.is_light())
    }

    /// The learner's candidate, if it has a new one that passes.
    fn judge_learner(&mut self) -> Result<Option<Box<Snapshot>>> {
        if !std::mem::take(&mut self.unjudged_weights) || !self.learner.has_candidate() {
            return Ok(None);
        }
        let (store, setup, held_out) = (&self.store, &self.setup, self.state.pool.held_out.texts());
        let teacher = self.class.as_ref().map(|class| class.student.teacher().as_rival());
        let judge = || {
            let stored = || rival(store, setup, |file| Some(file.teacher.unwrap_or(file.version)));
            let rival = teacher.map_or_else(stored, |teacher| Ok(Some(teacher)))?;
            self.gate.judge(&mut self.learner, held_out, rival.as_ref())
        };
        match self.threads.install(judge)? {
            Outcome::Judged(candidate) => Ok(candidate.card.has_passed().then_some(candidate)),
            Outcome::Collapsed(reason) => self.go_back(&reason).map(|()| None),
        }
    }

    fn judge_student(&mut self) -> Result<Option<Box<Snapshot>>> {
        let Some(class) = &mut self.class else { return Ok(None) };
        if !std::mem::take(&mut class.is_unjudged) || !class.student.learner().has_candidate() {
            return Ok(None);
        }
        let (store, setup, held_out) = (&self.store, &self.setup, self.state.pool.held_out.texts());
        let rival = self.threads.install(|| rival(store, setup, |file| file.teacher.map(|_| file.version)))?;
        let is_studying = class.is_due(self.state.pool.held());
        // The list is a low bar for one that would take the place of a transformer.
        if rival.is_none() && self.has_published && class.is_young(self.state.pool.held()) && is_studying {
            return Ok(None);
        }
        match self.threads.install(|| self.gate.judge_student(&class.student, held_out, &setup.kb, rival.as_ref()))? {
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
    fn store_version(&mut self, candidate: &Snapshot) -> Result<Option<String>> {
        let _turn = self.store.take_turn()?;
        if self.unadopted_import()?.is_some() {
            return Ok(None);
        }
        let version = self.threads.install(|| self.store.publish(candidate))?;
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
            self.state.pool.repeat_once(&self.setup.options);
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
        if let Some(start) = start::from_version(&self.store, &version, &self.setup) {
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
    let warn = |error: &anyhow::Error| tracing::warn!("{error:#}");
    Ok(store.newest_first()?.iter().find_map(|version| of(version).inspect_err(warn).ok()).flatten())
}
