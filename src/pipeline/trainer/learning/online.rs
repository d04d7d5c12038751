//! `learn`'s trainer behind the loop's traits, with its log lines, its metrics and its rows in the archive.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use tracing::{debug, info, warn};

use super::training_rows::TrainingRows;
use super::users::UserWatch;
use super::{Learning, Restored, Sink, Training};
use crate::archive::Archive;
use crate::feedback::{JoinedAnswer, UnusableAnswer};
use crate::kb::{KnowledgeBase, SharedKb};
use crate::learn::{PendingCheckpoint, RoundReport, Setup, Standby, StateFolder, Trainer, TrainerLoader, TrainingData};
use crate::model::{Interval, ModelStore};
use crate::pipeline::RoleContext;
use crate::records::{Corrections, Erasure, TextKey};
use crate::runtime::Stop;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::runtime::retry::Backoff;
use crate::store::{LeaseHandle, is_outage};

const STANDBY_POLL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct OnlineLearning {
    models: ModelStore,
    archive: Archive,
    health: Arc<Health>,
}

impl OnlineLearning {
    pub fn open(context: &RoleContext, archive: Archive) -> Result<Self> {
        Ok(Self { models: ModelStore::open(&context.config.store.models)?, archive, health: context.health.clone() })
    }

    fn load(self, mut loader: TrainerLoader, lease: LeaseHandle, stop: &Stop) -> Result<Option<Box<dyn Training>>> {
        let mut backoff = Backoff::new();
        while !stop.is_requested() {
            let loaded = loader.load();
            self.health.set_readable("checkpoint", !loaded.as_ref().is_err_and(is_outage));
            match loaded {
                Ok(loaded) => {
                    return Ok(Some(Box::new(OnlineTraining {
                        trainer: loader.finish(loaded)?,
                        rows: TrainingRows::new(self.archive.clone()),
                        lease,
                        stores: self,
                        captured: None,
                    })));
                }
                Err(error) => backoff.wait(stop, &format!("cannot start training: {error:#}; trying again")),
            }
        }
        Ok(None)
    }
}

impl Learning for OnlineLearning {
    type Lease = StateFolder;

    fn wait_for_lease(&self, context: &RoleContext) -> Result<Option<StateFolder>> {
        let mut standby = Standby::new(&self.models, &context.config.trainer);
        let mut has_said_so = false;
        while !context.stop.is_requested() {
            if let Some(folder) = standby.try_take()? {
                return Ok(Some(folder));
            }
            context.note_progress();
            if !has_said_so {
                self.health.set_readable("checkpoint", true);
                info!("standing by: another trainer holds the model store");
                has_said_so = true;
            }
            context.stop.sleep(STANDBY_POLL);
        }
        Ok(None)
    }

    fn restore(&self, context: &RoleContext, folder: StateFolder, erasures: &[Erasure]) -> Result<Restored> {
        let config = &context.config;
        let setup = Setup {
            options: config.trainer.clone(),
            model: config.model.clone(),
            kb: context.lists.kb.current(),
            pretrained: context.lists.pretrained.clone(),
            tagger: config.tagger.clone(),
        };
        let lease = folder.lease.handle.clone();
        let loader = TrainerLoader::new(&setup, self.models.clone(), folder, erasures)?;
        let sink = OnlineSink {
            data: loader.data.clone(),
            kb: context.lists.kb.clone(),
            lease: lease.clone(),
            users: UserWatch::new(self.models.clone()),
            correction_users: config.feedback.correction_users,
        };
        let stores = self.clone();
        Ok(Restored {
            position: loader.position().clone(),
            sink: Box::new(sink),
            load: Box::new(move |stop| stores.load(loader, lease, stop)),
        })
    }
}

struct OnlineSink {
    data: TrainingData,
    /// The model's is replaced only between rounds.
    kb: SharedKb,
    lease: LeaseHandle,
    users: UserWatch,
    correction_users: usize,
}

impl Sink for OnlineSink {
    fn check_lease(&self) -> Result<()> {
        self.lease.check()
    }

    fn add_text(&self, result_id: &str, time_ms: i64, text: &str) {
        match TextKey::of(text).is_kept_for_audits() {
            true => self.data.mark_unsaved(),
            false => self.data.add_text(result_id.into(), time_ms, text.into()),
        }
    }

    fn note_overload(&self) {
        self.data.ask_for_a_student();
    }

    fn check_answer(&self, answer: &JoinedAnswer) -> Result<(), UnusableAnswer> {
        self.data.check(answer)?;
        answer.action.check_id(self.kb.current().linker())
    }

    fn add_answer(&self, answer: JoinedAnswer) {
        self.data.add_answer(answer);
    }

    fn take_corrections(&self, limit: usize) -> Vec<(TextKey, Corrections)> {
        self.data.take_corrections(self.correction_users, limit)
    }

    fn text_of_a_rule(&self, result_id: &str) -> Option<String> {
        self.data.text_of_a_rule(result_id)
    }

    fn withdraw_unless_answered(&self, texts: BTreeSet<TextKey>) {
        self.data.withdraw_unless_answered(texts);
    }

    fn refresh_users(&mut self) {
        self.users.refresh(&self.data);
    }

    fn release_held_answers_if_quiet(&self) {
        self.data.release_held_answers_if_quiet();
    }
}

struct OnlineTraining {
    trainer: Trainer,
    rows: TrainingRows,
    lease: LeaseHandle,
    stores: OnlineLearning,
    captured: Option<PendingCheckpoint>,
}

impl Training for OnlineTraining {
    fn set_list(&mut self, kb: Arc<KnowledgeBase>) {
        self.trainer.set_list(kb);
    }

    fn round_due(&self) -> bool {
        self.trainer.round_due()
    }

    fn train_round(&mut self, keep_going: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        debug!("a window begins");
        let started = Instant::now();
        let report = self.trainer.work(&mut |_| keep_going())?;
        let RoundReport { id, texts, loss, spans, .. } = &report;
        if *texts == 0 {
            debug!("the window brings nothing new");
            return Ok(());
        }
        METRICS.rounds.inc();
        METRICS.round_loss.set((*loss).into());
        let answered = spans.iter().filter(|span| span.source == "feedback").count();
        let (spans, seconds) = (spans.len(), started.elapsed().as_secs_f32());
        info!("window {id}: {texts} texts, {spans} spans ({answered} answered), loss {loss:.4}, {seconds:.1} s");
        self.rows.add_round(&report.id, report.spans).unwrap_or_else(warn_of_missing_rows);
        Ok(())
    }

    fn first_model_due(&self) -> bool {
        self.trainer.first_model_due()
    }

    fn publish(&mut self) -> Result<bool> {
        let Some(version) = self.trainer.publish()? else { return Ok(false) };
        self.report_published(&version);
        Ok(true)
    }

    fn checkpoint_due(&self) -> bool {
        self.trainer.checkpoint_due()
    }

    fn prepare_checkpoint(&mut self) -> Result<()> {
        if let Some(version) = self.trainer.prepare_checkpoint()? {
            self.report_published(&version);
        }
        Ok(())
    }

    fn capture_checkpoint(&mut self, position: Value) {
        self.captured = Some(self.trainer.capture_checkpoint(position));
    }

    fn commit_checkpoint(&mut self) -> Result<()> {
        self.trainer.commit_checkpoint(self.captured.take().context("no checkpoint has been captured")?)
    }
}

impl OnlineTraining {
    fn report_published(&self, version: &str) {
        info!("published model {version}");
        let card = self.stores.models.card(version).unwrap_or_default();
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
}

/// This comes before the lease is given up, and so before `archive forget` searches the table.
impl Drop for OnlineTraining {
    fn drop(&mut self) {
        if self.lease.check().is_ok() {
            self.rows.flush().unwrap_or_else(warn_of_missing_rows);
        }
    }
}

/// What was learned is worth more than the record of it.
fn warn_of_missing_rows(error: anyhow::Error) {
    warn!("rows of `training` are missing from the archive: {error:#}");
}
