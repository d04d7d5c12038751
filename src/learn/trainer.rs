//! The trainer of a stream: it gathers windows, has them learned, publishes models, and resumes after a restart.

use std::time::Instant;

use anyhow::{Context, Result};
use rand::prelude::*;

use super::gate::{Gate, Outcome, Rival};

use super::state::{State, StateFolder};
use super::{Answer, Example, Learner, Setup, WindowReport};
use crate::model::{ModelStore, Snapshot, version_number};
use crate::text::ByteSpan;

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
    /// Carries on from the saved state, or else the store's newest model, or else the pretrained encoder.
    pub fn open(setup: &Setup, store: ModelStore) -> Result<Self> {
        let (options, gate) = (&setup.options, Gate::new(setup)?);
        let folder = StateFolder::lock(store.trainer_folder())?;
        let mut state = folder.read()?;
        if setup.kb.version().is_some() {
            state.pool.relabel(&setup.kb, options);
        }
        let learner = match folder.read_learner(&state, setup)? {
            Some(learner) => {
                tracing::info!("the trainer resumes after {} steps", learner.steps());
                learner
            }
            None => {
                state.adopted = store.newest_import()?;
                start_afresh(&store, setup)?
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

    /// True when a window's worth of texts waits, or any do and `window_seconds` have passed.
    pub fn window_due(&self) -> bool {
        let is_late = self.last_window.elapsed().as_secs_f64() >= self.setup.options.window_seconds;
        self.state.pool.waiting(&self.setup.options) >= if is_late { 1 } else { self.setup.options.window_texts }
    }

    pub fn has_new_texts(&self) -> bool {
        self.state.pool.has_fresh()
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
        report
    }

    /// The first model is offered to the gate after every window, and later ones only with a checkpoint.
    pub fn first_model_due(&self) -> bool {
        self.unjudged_weights && !self.has_published
    }

    pub fn checkpoint_due(&self) -> bool {
        let is_time = self.last_checkpoint.elapsed().as_secs_f64() >= self.setup.options.publish_seconds;
        is_time && (self.unsaved_input || self.unsaved_weights)
    }

    /// Does what [`Self::publish`] does, and saves all state together with `position`.
    pub fn checkpoint(&mut self, position: serde_json::Value) -> Result<Option<String>> {
        let version = self.publish()?;
        self.state.position = position;
        self.threads.install(|| self.folder.write(&mut self.state, self.unsaved_weights.then_some(&self.learner)))?;
        (self.unsaved_input, self.unsaved_weights, self.last_checkpoint) = (false, false, Instant::now());
        Ok(version)
    }

    /// Publishes what has been learned since the last call, if it passes the gate.
    pub fn publish(&mut self) -> Result<Option<String>> {
        self.adopt_import()?;
        if !std::mem::take(&mut self.unjudged_weights) || !self.learner.has_candidate() {
            return Ok(None);
        }
        let (store, setup, held_out) = (&self.store, &self.setup, self.state.pool.held_out.texts());
        let judge = || self.gate.judge(&mut self.learner, held_out, rival(store, setup)?.as_ref());
        let candidate = match self.threads.install(judge)? {
            Outcome::Judged(candidate) if candidate.card.has_passed() => candidate,
            Outcome::Judged(_) => return Ok(None),
            Outcome::Collapsed(reason) => return self.go_back(&reason).map(|()| None),
        };
        let _turn = self.store.take_turn()?;
        if self.unadopted_import()?.is_some() {
            return Ok(None);
        }
        let version = self.threads.install(|| self.store.publish(&candidate))?;
        (self.has_published, self.has_collapsed) = (true, false);
        self.store.prune(self.setup.options.keep_versions).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        Ok(Some(version))
    }

    fn go_back(&mut self, reason: &str) -> Result<()> {
        tracing::warn!("training has collapsed, and goes back to the last good model: {reason}");
        start_afresh(&self.store, &self.setup)?.replace(&mut self.learner);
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
        if let Some(learner) = start_from(&self.store, &version, &self.setup) {
            self.learner = learner;
            (self.unsaved_weights, self.unjudged_weights, self.has_published) = (true, false, true);
        }
        self.state.adopted = Some(version);
        Ok(())
    }
}

/// The newest version that can be loaded. A pin does not count: it says what is served, and not what is learned.
fn rival(store: &ModelStore, setup: &Setup) -> Result<Option<Rival>> {
    let load =
        |version: &String| anyhow::Ok(Rival::new(store.load(version, &setup.model.on_cpu())?, &store.card(version)?));
    Ok(store
        .newest_first()?
        .iter()
        .find_map(|version| load(version).inspect_err(|error| tracing::warn!("{error:#}")).ok()))
}

/// From the newest version that can be loaded, or from the pretrained encoder if there is no version.
fn start_afresh(store: &ModelStore, setup: &Setup) -> Result<Learner> {
    let versions = store.newest_first()?;
    if versions.is_empty() {
        return Learner::new(setup);
    }
    let start = |version: &String| start_from(store, version, setup);
    versions.iter().find_map(start).context("no version in the model store can be loaded")
}

/// A version that cannot be loaded is reported and passed over, so that the next one can replace it.
fn start_from(store: &ModelStore, version: &str, setup: &Setup) -> Option<Learner> {
    let resume = |(snapshot, _)| Learner::starting_from(setup, snapshot);
    let learner = Snapshot::read(&store.folder(version)).and_then(resume);
    match &learner {
        Ok(_) => tracing::info!("the trainer starts from model {version}"),
        Err(error) => tracing::warn!("the trainer passes over model {version}: {error:#}"),
    }
    learner.ok()
}
