//! The trainer: results and answers in, model versions out.
//!
//! The model store's checkpoint says how far it has come. The group's offsets only follow, so that lag can be seen.

mod ingest;
mod join;
pub(super) mod learning;
mod offsets;
mod reader;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::ownership::{self, Access};
use super::writer::Writer;
use super::{RoleContext, topics};
use crate::archive::{Archive, Erasures};
use crate::kafka::{Fencing, TopicReplaced};
use crate::runtime::health::Heartbeat;
use crate::runtime::metrics::METRICS;
use crate::runtime::{Stop, cores, health, spawn};
use crate::store::Store;
use ingest::Ingest;
pub use join::FeedbackOptions;
use learning::{Learning, Load, OnlineLearning, Restored, Training};
use offsets::Position;

const IDLE_SLEEP: Duration = Duration::from_millis(100);
/// Times the usual limit on silence. A disk may take long to confirm a model, and a GPU reports nothing as it scores.
const CHECKPOINT_ALLOWANCE: u32 = 4;

pub(super) fn run(context: &RoleContext) -> Result<()> {
    let archive = Archive::open(&context.config.store.archive)?;
    run_with(context, &OnlineLearning::open(context, archive.clone())?, &archive)
}

pub(super) fn run_with(context: &RoleContext, learning: &impl Learning, archive: &Archive) -> Result<()> {
    context.restart_on_failure(|| {
        while !context.stop.is_requested() {
            let outcome = serve(context, learning, archive);
            METRICS.training.set(0);
            outcome?;
        }
        Ok(())
    })
}

/// Ends when told to stop, or when something is to be forgotten: the next call then starts without it.
fn serve(context: &RoleContext, learning: &impl Learning, archive: &Archive) -> Result<()> {
    let names = &context.config.topics;
    if !topics::wait_for(context, &[&names.entities, &names.feedback, &names.dead_letters])? {
        return Ok(());
    }
    ownership::claim_topics(context)?;
    ownership::settle_store(context, archive.store(), Access::Claim)?;
    ownership::settle_store(context, &Store::open(&context.config.store.models)?, Access::Claim)?;
    // Neither standing by nor a slow download is a reason to think the process unwell.
    context.set_ready(true);
    let Some(lease) = learning.wait_for_lease(context).context("cannot start training")? else { return Ok(()) };
    let writer = Writer::open(context, Fencing::ById)?;
    let erasures = Erasures::read(archive)?;
    METRICS.training.set(1);
    context.lists.wait_for_the_topic(&context.stop);
    let Restored { position, sink, load } =
        learning.restore(context, lease, erasures.requests()).context("cannot start training")?;
    let mut ingest = Ingest::new(context, sink, Position::read(&position)?, writer, archive, erasures)?;
    drop(position);
    let Some(training) = load_while_ingesting(context, load, &mut ingest)? else { return Ok(()) };
    ingest.model_is_loaded();
    info!("ready to train");
    let mut trainer = TrainLoop { context, training: Arc::new(Mutex::new(training)), ingest };
    if context.is_recovering() {
        // Only a checkpoint shows that all is well again.
        trainer.checkpoint()?;
        context.note_progress();
    }
    while !context.stop.is_requested() && !trainer.ingest.has_new_erasures() {
        trainer.step().inspect_err(|error| trainer.save_if_topic_replaced(error))?;
    }
    trainer.checkpoint()
}

/// Answers become corrections while the model loads. `None` if [`serve`] is to end first.
fn load_while_ingesting(context: &RoleContext, load: Load, ingest: &mut Ingest) -> Result<Option<Box<dyn Training>>> {
    let stop = context.stop.child();
    let _also_if_we_leave_first = stop.request_on_drop();
    let loading = spawn("loading", move || load(&stop))?;
    while !loading.is_finished() {
        if context.stop.is_requested() || ingest.has_new_erasures() {
            return Ok(None);
        }
        if !ingest.poll()? {
            context.stop.sleep(IDLE_SLEEP);
        }
    }
    loading.join().map_err(|_| anyhow!("loading crashed"))?
}

struct TrainLoop<'a> {
    context: &'a RoleContext,
    /// Lent to another thread for each slow job, and not used here meanwhile.
    training: Arc<Mutex<Box<dyn Training>>>,
    ingest: Ingest<'a>,
}

impl TrainLoop<'_> {
    fn step(&mut self) -> Result<()> {
        let stop = &self.context.stop;
        self.training.lock().set_list(self.context.lists.kb.current());
        let was_busy = self.ingest.poll()?;
        if self.training.lock().round_due() {
            self.ingest.catch_up()?;
            if !stop.is_requested() {
                self.train_round()?;
            }
        } else if !was_busy {
            stop.sleep(IDLE_SLEEP);
        }
        if stop.is_requested() {
            return Ok(());
        }
        let first_model_due = self.training.lock().first_model_due();
        let has_published = first_model_due && self.while_ingesting(|training, _| training.publish())?;
        if has_published || self.training.lock().checkpoint_due() || self.ingest.needs_a_checkpoint() {
            self.checkpoint()?;
        }
        Ok(())
    }

    fn train_round(&mut self) -> Result<()> {
        let heartbeat = self.context.health.heartbeat("a training step");
        self.while_watched(heartbeat.clone(), move |training, cancel| {
            training.train_round(&|| {
                heartbeat.beat();
                !cancel.is_requested()
            })
        })
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.while_ingesting(|training, _| training.prepare_checkpoint())?;
        let position = self.ingest.position();
        self.training.lock().capture_checkpoint(serde_json::to_value(&position)?);
        self.while_ingesting(|training, _| training.commit_checkpoint())?;
        self.ingest.checkpointed(&position)
    }

    /// The answers taken in since the last checkpoint can be read nowhere else once their topic is gone.
    fn save_if_topic_replaced(&mut self, cause: &anyhow::Error) {
        if cause.is::<TopicReplaced>() {
            self.checkpoint_without_kafka().unwrap_or_else(|error| warn!("{error:#}"));
        }
    }

    fn checkpoint_without_kafka(&mut self) -> Result<()> {
        let mut training = self.training.lock();
        training.prepare_checkpoint()?;
        training.capture_checkpoint(serde_json::to_value(self.ingest.position())?);
        training.commit_checkpoint()
    }

    /// For a job that publishes or saves.
    fn while_ingesting<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut dyn Training, &Stop) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let heartbeat = self.context.health.heartbeat("a checkpoint");
        heartbeat.allow(CHECKPOINT_ALLOWANCE);
        self.while_watched(heartbeat, job)
    }

    /// Runs `job` on another thread, so that corrections do not wait for it. A shutdown or a fault here cancels it.
    fn while_watched<T: Send + 'static>(
        &mut self,
        heartbeat: Arc<Heartbeat>,
        job: impl FnOnce(&mut dyn Training, &Stop) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cancel = self.context.stop.child();
        let (training, cancelled, watched) = (self.training.clone(), cancel.clone(), heartbeat.clone());
        let task = spawn("training", move || {
            watched.follow_this_thread();
            job(training.lock().as_mut(), &cancelled)
        })?;
        let (mut polled, mut activity) = (Ok(false), cores::background_activity());
        while !task.wait(if matches!(polled, Ok(true)) { Duration::ZERO } else { IDLE_SLEEP }) {
            // One step takes minutes while tagging has the cores.
            if std::mem::replace(&mut activity, cores::background_activity()) != activity {
                heartbeat.beat();
            }
            health::beat();
            polled = polled.and_then(|_| if cancel.is_requested() { Ok(false) } else { self.ingest.poll() });
            if polled.is_err() {
                cancel.request();
            }
        }
        let outcome = task.join().unwrap_or_else(|panic| resume_unwind(panic));
        polled.and(outcome)
    }
}
