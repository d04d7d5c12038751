//! Loads each new version from the model store in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tracing::{info, warn};

use crate::model::ModelStore;
use crate::pipeline::{Every, RoleContext, spawn};
use crate::runtime::metrics::{self, METRICS};
use crate::tag::Tagger;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Each request to a bucket is paid for.
const LOOK_IN_A_BUCKET_EVERY: Duration = Duration::from_secs(3);
/// A version that failed to load may have met a passing fault of the disk.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Returns once the store's current model, if any, is loaded, so that it tags the first message.
pub fn watch(duty: &RoleContext, tagger: Arc<Tagger>) -> Result<()> {
    let mut watcher = Watcher {
        store: ModelStore::open(&duty.settings.store.models)?,
        duty: duty.clone(),
        tagger,
        serving: None,
        failed: None,
        fallback: Every::seconds(RETRY_AFTER.as_secs()),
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
                watcher.duty.sleep(if watcher.store.store().is_remote() { LOOK_IN_A_BUCKET_EVERY } else { LOOK_EVERY });
                // What another thread frees of a model stays with this one, which made it, until it tidies up.
                mimalloc::collect(false);
                watcher.look();
                watcher.fall_back();
            }
        })?;
    }
    Ok(())
}

struct Watcher {
    duty: RoleContext,
    store: ModelStore,
    tagger: Arc<Tagger>,
    serving: Option<String>,
    failed: Option<(String, Instant)>,
    fallback: Every,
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
        if self.serving.is_some() || !self.fallback.due() {
            return;
        }
        let failed = self.failed.as_ref().map(|(version, _)| version.clone());
        let mut others = self.store.newest_first().unwrap_or_default();
        others.retain(|version| Some(version) != failed.as_ref());
        // Those before a pinned version come first: later ones are what the pin is there to keep out.
        others.sort_by_key(|version| failed.as_ref().is_some_and(|failed| version > failed));
        others.into_iter().any(|version| self.serve(version).inspect_err(|error| warn!("{error:#}")).is_ok());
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
        let loaded = self.tagger.load_model(&self.store.model_folder(&version), &self.duty.settings.model);
        METRICS.model_failures.inc_by(loaded.is_err().into());
        loaded.with_context(|| format!("cannot load model {version}"))?;
        info!("tagging with model {version}");
        metrics::set_version(&METRICS.model, Some(&version));
        self.serving = Some(version);
        Ok(())
    }
}
