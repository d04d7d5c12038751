//! Loads each new version from the model store in the background.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tracing::{info, warn};

use crate::model::{ModelStore, Scorer};
use crate::stream::{Duty, Every, spawn};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A version that failed to load may have met a passing fault of the disk.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Models(Receiver<Arc<dyn Scorer>>);

impl Models {
    /// Returns once the store's current model, if any, is loaded, so that it tags the first message.
    pub fn watch(duty: &Duty) -> Result<Self> {
        let (loaded, models) = mpsc::sync_channel(1);
        let mut watcher = Watcher {
            store: ModelStore::new(&duty.settings.store.models),
            duty: duty.clone(),
            loaded,
            serving: None,
            failed: None,
            complaint: Every::seconds(30),
        };
        let first_look = duty.unless_stopped(move || {
            watcher.look();
            watcher.fall_back();
            watcher
        });
        if let Some(mut watcher) = first_look? {
            if watcher.serving.is_none() {
                info!("no model yet: tagging from the knowledge base alone");
            }
            spawn("models", move || {
                while !watcher.duty.stopping() {
                    watcher.duty.sleep(LOOK_EVERY);
                    watcher.look();
                }
            })?;
        }
        Ok(Self(models))
    }

    pub fn take_new(&self) -> Option<Arc<dyn Scorer>> {
        self.0.try_recv().ok()
    }
}

struct Watcher {
    duty: Duty,
    store: ModelStore,
    loaded: SyncSender<Arc<dyn Scorer>>,
    serving: Option<String>,
    failed: Option<(String, Instant)>,
    complaint: Every,
}

impl Watcher {
    fn look(&mut self) {
        let outcome = match self.store.current() {
            Ok(Some(version)) => self.load(version),
            Err(error) if self.complaint.due() => Err(error),
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            warn!("{error:#}; the last good model, if any, stays");
        }
    }

    /// So that a restart does not lose the last good model to a corrupt newer one.
    fn fall_back(&mut self) {
        if self.serving.is_some() {
            return;
        }
        let mut older = self.store.newest_first().unwrap_or_default().into_iter().skip(1);
        older.any(|version| self.serve(version).inspect_err(|error| warn!("{error:#}")).is_ok());
    }

    fn load(&mut self, version: String) -> Result<()> {
        let just_failed =
            self.failed.as_ref().is_some_and(|(failed, at)| *failed == version && at.elapsed() < RETRY_AFTER);
        if just_failed || self.serving.as_ref() == Some(&version) {
            return Ok(());
        }
        self.serve(version.clone()).inspect_err(|_| self.failed = Some((version, Instant::now())))
    }

    fn serve(&mut self, version: String) -> Result<()> {
        let model = self.store.load(&version, &self.duty.settings.model);
        // Sending fails only once the role has ended.
        self.loaded.send(model.with_context(|| format!("cannot load model {version}"))?).ok();
        self.serving = Some(version);
        Ok(())
    }
}
