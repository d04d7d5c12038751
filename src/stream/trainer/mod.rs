//! The trainer: results and answers in, model versions out.
//!
//! The model store's checkpoint says how far it has come. The group's offsets only follow, so that lag can be seen.

mod feed;
mod join;
mod listener;
mod progress;
mod recent;

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use chrono::DateTime;
use tracing::{debug, info, warn};

use super::kafka::{Writer, topics};
use super::{Duty, FIRST_RETRY, SLOWEST_RETRY, spawn};
use crate::archive::{Archive, TrainingRow};
use crate::learn::{Opening, Setup, StoreBusy, Trainer, WindowReport};
use crate::model::ModelStore;
use crate::settings::Settings;
use listener::Listener;
use progress::Position;

const STANDBY_POLL: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_millis(100);

pub(super) fn session(duty: &Duty) -> Result<()> {
    let names = &duty.settings.topics;
    let Some([results, _, dead_letters]) =
        topics::wait_for(duty, [&names.entities, &names.feedback, &names.dead_letters])?
    else {
        return Ok(());
    };
    // Neither standing by nor a slow download is a reason to think the process unwell.
    duty.set_ready(true);
    let Some(opening) = take_the_store(duty)? else { return Ok(()) };
    let (position, writer) =
        (Position::read(opening.position())?, Writer::open(duty, results.len(), dead_letters.len())?);
    let mut listener = Listener::new(duty, opening.intake.clone(), position, writer)?;
    let Some(trainer) = load(duty, opening, &mut listener)? else { return Ok(()) };
    info!("ready to train");
    let mut session = Session { duty, trainer, listener };
    while !duty.stopping() {
        session.step()?;
    }
    session.checkpoint()
}

/// Waits until no other trainer holds it. `None` if told to stop first.
fn take_the_store(duty: &Duty) -> Result<Option<Opening>> {
    let Settings { trainer, model, tagger, store, .. } = &*duty.settings;
    let setup = Setup { options: trainer.clone(), model: model.clone(), kb: duty.kb.clone(), tagger: tagger.clone() };
    let mut standing_by = false;
    while !duty.stopping() {
        match Opening::new(&setup, ModelStore::new(&store.models)) {
            Err(error) if error.is::<StoreBusy>() => {
                if !std::mem::replace(&mut standing_by, true) {
                    info!("standing by: another trainer holds the model store");
                }
                duty.sleep(STANDBY_POLL);
            }
            opening => return opening.map(Some).context("cannot start training"),
        }
    }
    Ok(None)
}

/// Tries until the model is loaded, and meanwhile has answers turned into corrections. `None` if told to stop first.
fn load(duty: &Duty, mut opening: Opening, listener: &mut Listener) -> Result<Option<Trainer>> {
    let loader = Duty { stop: duty.stop.child_token(), ..duty.clone() };
    let _until_we_leave = loader.stop.clone().drop_guard();
    let thread = spawn("loading", move || {
        let mut delay = FIRST_RETRY;
        while !loader.stopping() {
            match opening.load() {
                Ok(loaded) => return opening.finish(loaded).map(Some),
                Err(error) => warn!("cannot start training: {error:#}; trying again in {} s", delay.as_secs()),
            }
            loader.sleep(delay);
            delay = SLOWEST_RETRY.min(delay * 2);
        }
        Ok(None)
    })?;
    // Only the model can tell which types are known.
    let may_listen = !duty.settings.trainer.only_known_types;
    while !thread.is_finished() {
        if duty.stopping() {
            return Ok(None);
        }
        if !(may_listen && listener.listen()?) {
            duty.sleep(REST);
        }
    }
    thread.join().map_err(|_| anyhow!("loading crashed"))?
}

struct Session<'a> {
    duty: &'a Duty,
    trainer: Trainer,
    listener: Listener<'a>,
}

impl Session<'_> {
    fn step(&mut self) -> Result<()> {
        let busy = self.listener.listen()?;
        if self.trainer.window_due() {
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
        let is_first = first.inspect(|version| info!("published model {version}")).is_some();
        if is_first || self.trainer.checkpoint_due() || self.listener.needs_a_checkpoint() {
            self.checkpoint()
        } else {
            Ok(())
        }
    }

    /// Runs `job` on another thread, so that corrections do not wait for it. It is told whether to go on.
    fn while_listening<T: Send>(
        &mut self,
        job: impl FnOnce(&mut Trainer, &(dyn Fn() -> bool + Sync)) -> Result<T> + Send,
    ) -> Result<T> {
        let Self { duty, trainer, listener } = self;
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
        let began = Instant::now();
        let report = self.while_listening(|trainer, goes_on| trainer.work(&mut |_| goes_on()))?;
        let WindowReport { id, texts, loss, spans, .. } = &report;
        if *texts == 0 {
            debug!("the window brings nothing new");
            return Ok(());
        }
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

    fn record_window(&self, report: &WindowReport) -> Result<()> {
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
        Archive::new(&self.duty.settings.store.archive).write_training(&rows.collect::<Result<Vec<_>>>()?)
    }

    fn checkpoint(&mut self) -> Result<()> {
        if let Some(version) = self.while_listening(|trainer, _| trainer.prepare_checkpoint())? {
            info!("published model {version}");
        }
        self.trainer.commit_checkpoint(serde_json::to_value(self.listener.position())?)?;
        self.listener.checkpointed()
    }
}
