//! The trainer of a stream: it gathers windows, has them learned, publishes models, and resumes after a restart.

use std::time::Instant;

use anyhow::{Context, Result};
use rand::prelude::*;

use super::state::{State, StateFolder};
use super::{Answer, Example, Learner, Options, WindowReport};
use crate::model::{self, ModelStore, Snapshot};
use crate::text::{ByteSpan, words};

#[derive(Debug, thiserror::Error)]
#[error("the span has {words} words, and the model scores up to {most} (trainer.max_span_words)")]
pub struct SpanTooLong {
    words: usize,
    most: usize,
}

pub struct Trainer {
    options: Options,
    model_options: model::Options,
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
    has_published: bool,
}

impl Trainer {
    /// Carries on from the saved state, or else the store's current model, or else the pretrained encoder.
    pub fn open(options: &Options, model_options: &model::Options, store: ModelStore) -> Result<Self> {
        let folder = StateFolder::lock(store.trainer_folder())?;
        let mut state = folder.read()?;
        let current = store.current()?;
        let learner = match (folder.read_learner(&state, options, model_options)?, &current) {
            (Some(learner), _) => {
                tracing::info!("the trainer resumes after {} steps", learner.steps());
                learner
            }
            (None, Some(_)) => {
                state.adopted = store.newest_import()?;
                let start = |version: &String| start_from(&store, version, options, model_options);
                store.newest_first()?.iter().find_map(start).context("no version in the model store can be loaded")?
            }
            (None, None) => Learner::new(options, model_options)?,
        };
        if learner.encoder() != options.encoder {
            tracing::info!("the store's model is built on {}, so trainer.encoder is not used", learner.encoder());
        }
        tracing::info!("training {} with {} products", learner.encoder(), learner.products());
        Ok(Self {
            options: options.clone(),
            model_options: model_options.clone(),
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
            has_published: current.is_some(),
        })
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &serde_json::Value {
        &self.state.position
    }

    pub fn offer(&mut self, example: Example) {
        self.state.pool.offer(example, &self.options, &mut self.rng);
        self.unsaved_input = true;
    }

    pub fn answer(&mut self, example: Example, answer: Answer) -> Result<(), SpanTooLong> {
        let (words, most) = (words(answer.span.of(&example.text)).len(), self.learner.max_span_words());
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
        let is_late = self.last_window.elapsed().as_secs_f64() >= self.options.window_seconds;
        self.state.pool.waiting(&self.options) >= if is_late { 1 } else { self.options.window_texts }
    }

    pub fn learn_window(&mut self, keep_going: &mut (dyn FnMut(usize) -> bool + Send)) -> Result<WindowReport> {
        self.adopt_import()?;
        let (lessons, steps) = (self.state.pool.take_window(&self.options, &mut self.rng), self.learner.steps());
        let report = self.threads.install(|| self.learner.learn(&lessons, keep_going));
        self.unsaved_input = true;
        self.unsaved_weights |= self.learner.steps() > steps;
        self.last_window = Instant::now();
        report
    }

    /// The first model is offered to the gate after every window, and later ones every `publish_seconds`.
    pub fn checkpoint_due(&self) -> bool {
        let is_time = self.last_checkpoint.elapsed().as_secs_f64() >= self.options.publish_seconds;
        (self.unsaved_weights && !self.has_published) || (is_time && (self.unsaved_input || self.unsaved_weights))
    }

    /// Publishes what has been learned, if it passes the gate, and saves all state together with `position`.
    pub fn checkpoint(&mut self, position: serde_json::Value) -> Result<Option<String>> {
        self.adopt_import()?;
        let version = if self.unsaved_weights && self.learner.has_candidate() { self.publish()? } else { None };
        self.state.position = position;
        self.threads.install(|| self.folder.write(&mut self.state, self.unsaved_weights.then_some(&self.learner)))?;
        (self.unsaved_input, self.unsaved_weights, self.last_checkpoint) = (false, false, Instant::now());
        Ok(version)
    }

    fn publish(&mut self) -> Result<Option<String>> {
        let candidate = self.threads.install(|| self.learner.candidate())?;
        if let Some(gate) = candidate.card.gate.as_ref().filter(|gate| !gate.passed) {
            let least = self.options.min_agreement;
            tracing::info!(
                "no model is published: it agrees with its labels at {:.1} F1, and {least} is needed",
                gate.agreement
            );
            return Ok(None);
        }
        if self.unadopted_import()?.is_some() {
            return Ok(None);
        }
        let version = self.threads.install(|| self.store.publish(&candidate))?;
        self.has_published = true;
        self.store.prune(self.options.keep_versions)?;
        Ok(Some(version))
    }

    fn unadopted_import(&self) -> Result<Option<String>> {
        Ok(self.store.newest_import()?.filter(|version| Some(version) != self.state.adopted.as_ref()))
    }

    /// An imported model replaces the trainer's own, or the next version would undo the import.
    fn adopt_import(&mut self) -> Result<()> {
        let Some(version) = self.unadopted_import()? else { return Ok(()) };
        if let Some(learner) = start_from(&self.store, &version, &self.options, &self.model_options) {
            self.learner = learner;
            (self.unsaved_weights, self.has_published) = (true, true);
        }
        self.state.adopted = Some(version);
        Ok(())
    }
}

/// A version that cannot be loaded is reported and passed over, so that the next one can replace it.
fn start_from(store: &ModelStore, version: &str, options: &Options, model_options: &model::Options) -> Option<Learner> {
    let resume = |(snapshot, _)| Learner::starting_from(options, model_options, snapshot);
    let learner = Snapshot::read(&store.folder(version)).and_then(resume);
    match &learner {
        Ok(_) => tracing::info!("the trainer starts from model {version}"),
        Err(error) => tracing::warn!("the trainer passes over model {version}: {error:#}"),
    }
    learner.ok()
}
