//! The trainer: results and answers in, model versions out.
//!
//! The model store's checkpoint says how far it has come. The group's offsets only follow, so that lag can be seen.

mod feed;
mod join;
mod listener;
mod progress;
mod recent;
mod users;

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use chrono::DateTime;
use tracing::{debug, info, warn};

use super::{Backoff, RoleContext, spawn};
use crate::archive::{Archive, Erasures, TrainingRow};
use crate::kafka::{TopicReplaced, Writer, topics};
use crate::learn::{RoundReport, Setup, Standby, StateFolder, Trainer, TrainerLoader};
use crate::model::{Interval, ModelStore};
use crate::runtime::metrics::METRICS;
use crate::settings::Settings;
use listener::Listener;
use progress::Position;

const STANDBY_POLL: Duration = Duration::from_secs(1);
const REST: Duration = Duration::from_millis(100);

pub(super) fn run(duty: &RoleContext) -> Result<()> {
    let stores = &duty.settings.store;
    let (models, archive) = (ModelStore::open(&stores.models)?, Archive::open(&stores.archive)?);
    duty.keep_trying(|| {
        while !duty.stopping() {
            let outcome = session(duty, &models, &archive);
            METRICS.training.set(0);
            outcome?;
        }
        Ok(())
    })
}

/// Ends when told to stop, or when something is to be forgotten: the next session then starts without it.
fn session(duty: &RoleContext, models: &ModelStore, archive: &Archive) -> Result<()> {
    let Settings { trainer, model, tagger, topics: names, .. } = &*duty.settings;
    if !topics::wait_for(duty, &[&names.entities, &names.feedback, &names.dead_letters])? {
        return Ok(());
    }
    // Neither standing by nor a slow download is a reason to think the process unwell.
    duty.set_ready(true);
    let Some(folder) = take_the_store(duty, models).context("cannot start training")? else { return Ok(()) };
    let (hold, writer) = (folder.lease.handle.clone(), Writer::sole(duty)?);
    let erasures = Erasures::read(archive)?;
    METRICS.training.set(1);
    duty.lists.wait_for_the_topic(duty);
    let kb = duty.lists.kb.current();
    let setup = Setup { options: trainer.clone(), model: model.clone(), kb, tagger: tagger.clone() };
    let opening =
        TrainerLoader::new(&setup, models.clone(), folder, erasures.requests()).context("cannot start training")?;
    // Or the first list would stay in memory beside each later one.
    drop(setup);
    let position = Position::read(opening.position())?;
    let mut listener = Listener::new(duty, opening.data.clone(), position, writer, hold, (models, archive), erasures)?;
    let Some(trainer) = load(duty, opening, &mut listener)? else { return Ok(()) };
    listener.model_is_loaded();
    info!("ready to train");
    let mut session = Session { duty, archive, models, trainer, listener };
    while !duty.stopping() && !session.listener.must_forget() {
        session.step().inspect_err(|error| session.salvage(error))?;
    }
    session.checkpoint()
}

/// Waits until no other trainer holds it. `None` if told to stop first.
fn take_the_store(duty: &RoleContext, models: &ModelStore) -> Result<Option<StateFolder>> {
    let (mut standby, mut has_said_so) = (Standby::new(models, &duty.settings.trainer), false);
    while !duty.stopping() {
        if let Some(folder) = standby.try_take()? {
            return Ok(Some(folder));
        }
        if !std::mem::replace(&mut has_said_so, true) {
            info!("standing by: another trainer holds the model store");
        }
        duty.sleep(STANDBY_POLL);
    }
    Ok(None)
}

/// Tries until the model is loaded, and meanwhile has answers turned into corrections. `None` if the session ends first.
fn load(duty: &RoleContext, mut opening: TrainerLoader, listener: &mut Listener) -> Result<Option<Trainer>> {
    let loader = RoleContext { stop: duty.stop.child_token(), ..duty.clone() };
    let _until_we_leave = loader.stop.clone().drop_guard();
    let thread = spawn("loading", move || {
        let mut backoff = Backoff::default();
        while !loader.stopping() {
            match opening.load() {
                Ok(loaded) => return opening.finish(loaded).map(Some),
                Err(error) => backoff.wait(&loader, &format!("cannot start training: {error:#}; trying again")),
            }
        }
        Ok(None)
    })?;
    while !thread.is_finished() {
        if duty.stopping() || listener.must_forget() {
            return Ok(None);
        }
        if !listener.listen()? {
            duty.sleep(REST);
        }
    }
    thread.join().map_err(|_| anyhow!("loading crashed"))?
}

struct Session<'a> {
    duty: &'a RoleContext,
    archive: &'a Archive,
    models: &'a ModelStore,
    trainer: Trainer,
    listener: Listener<'a>,
}

impl Session<'_> {
    fn step(&mut self) -> Result<()> {
        self.trainer.set_list(self.duty.lists.kb.current());
        let busy = self.listener.listen()?;
        if self.trainer.round_due() {
            self.listener.catch_up()?;
            if !self.duty.stopping() {
                self.learn()?;
            }
        } else if !busy {
            self.duty.sleep(REST);
        }
        if self.duty.stopping() {
            return Ok(());
        }
        let first =
            if self.trainer.first_model_due() { self.while_listening(|trainer, _| trainer.publish())? } else { None };
        let is_first = first.inspect(|version| self.report(version)).is_some();
        if is_first || self.trainer.checkpoint_due() || self.listener.needs_a_checkpoint() {
            self.checkpoint()
        } else {
            Ok(())
        }
    }

    fn report(&self, published: &str) {
        info!("published model {published}");
        let card = self.models.card(published).unwrap_or_default();
        let counter = if card.rollback.is_some() { &METRICS.rollbacks } else { &METRICS.published };
        counter.inc();
        METRICS.estimated_acceptance.reset();
        if let Some(acceptance) = card.gate.and_then(|gate| gate.acceptance) {
            let Interval { value, low, high } = acceptance.doubly_robust;
            for (estimate, percent) in [("value", value), ("low", low), ("high", high)] {
                METRICS.estimated_acceptance.with_label_values(&[estimate]).set(f64::from(percent) / 100.0);
            }
        }
    }

    /// The answers heard since the last checkpoint can be read nowhere else once their topic is gone.
    fn salvage(&mut self, cause: &anyhow::Error) {
        if cause.is::<TopicReplaced>() {
            let saved = serde_json::to_value(self.listener.position()).map_err(Into::into);
            saved.and_then(|position| self.trainer.checkpoint(position)).map_err(|error| warn!("{error:#}")).ok();
        }
    }

    /// Runs `job` on another thread, so that corrections do not wait for it. It is told whether to go on.
    fn while_listening<T: Send>(
        &mut self,
        job: impl FnOnce(&mut Trainer, &(dyn Fn() -> bool + Sync)) -> Result<T> + Send,
    ) -> Result<T> {
        let Self { duty, trainer, listener, .. } = self;
        let (give_up, span) = (duty.stop.child_token(), tracing::Span::current());
        thread::scope(|scope| {
            let (working, done) = mpsc::channel::<()>();
            let worker = thread::Builder::new().name("training".into()).spawn_scoped(scope, || {
                let _until_done = working;
                span.in_scope(|| job(trainer, &|| !give_up.is_cancelled()))
            })?;
            let mut heard = Ok(false);
            while let Ok(busy) = heard
                && !duty.stopping()
                && done.recv_timeout(if busy { Duration::ZERO } else { REST }) == Err(RecvTimeoutError::Timeout)
            {
                heard = listener.listen();
            }
            give_up.cancel();
            let outcome = worker.join().unwrap_or_else(|panic| resume_unwind(panic));
            heard.and(outcome)
        })
    }

    fn learn(&mut self) -> Result<()> {
        debug!("a window begins");
        let (began, pulse) = (Instant::now(), self.duty.health.pulse("a training step"));
        let report = self.while_listening(move |trainer, goes_on| {
            trainer.work(&mut |_| {
                pulse.beat();
                goes_on()
            })
        })?;
        let RoundReport { id, texts, loss, spans, .. } = &report;
        if *texts == 0 {
            debug!("the window brings nothing new");
            return Ok(());
        }
        METRICS.windows.inc();
        METRICS.window_loss.set((*loss).into());
        let answered = spans.iter().filter(|span| span.source == "feedback").count();
        let seconds = began.elapsed().as_secs_f32();
        info!(
            "window {id}: {texts} texts, {} spans ({answered} answered), loss {loss:.4}, {seconds:.1} s",
            spans.len()
        );
        // What was learned is worth more than the record of it.
        self.record_window(&report).unwrap_or_else(|error| warn!("window {id} is missing from the archive: {error:#}"));
        Ok(())
    }

    fn record_window(&self, report: &RoundReport) -> Result<()> {
        let rows = report.spans.iter().map(|span| {
            Ok(TrainingRow {
                window_id: &report.id,
                message_id: &span.message_id,
                time: DateTime::from_timestamp_millis(span.time_ms).context("a time is out of range")?,
                start: span.start,
                end: span.end,
                r#type: span.r#type.as_deref(),
                label_source: span.source,
                weight: span.weight,
            })
        });
        self.archive.write_training(&rows.collect::<Result<Vec<_>>>()?)
    }

    fn checkpoint(&mut self) -> Result<()> {
        if let Some(version) = self.while_listening(|trainer, _| trainer.prepare_checkpoint())? {
            self.report(&version);
        }
        let position = self.listener.position();
        let pending = self.trainer.capture_checkpoint(serde_json::to_value(&position)?);
        self.while_listening(|trainer, _| trainer.commit_checkpoint(pending))?;
        self.listener.checkpointed(&position)
    }
}
