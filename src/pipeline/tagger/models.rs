//! Loads each new version from the model store in the background.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tracing::{info, warn};

use crate::model::ModelStore;
use crate::pipeline::{Config, RoleContext};
use crate::runtime::clock::{Throttle, Timer};
use crate::runtime::metrics::{self, METRICS};
use crate::runtime::{Stop, spawn};
use crate::tag::Tagger;

const FOLDER_POLL: Duration = Duration::from_millis(500);
/// Each request to a bucket is paid for.
const BUCKET_POLL: Duration = Duration::from_secs(3);
/// A version that failed to load may have met a passing fault of the disk.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Returns once the store's current model, if any, is loaded, so that it tags the first message.
pub fn watch(context: &RoleContext, tagger: Arc<Tagger>) -> Result<()> {
    let mut watcher = ModelWatcher {
        config: context.config.clone(),
        store: ModelStore::open(&context.config.store.models)?,
        tagger,
        serving: None,
        failed: None,
        fallback: Throttle::seconds(RETRY_AFTER.as_secs()),
        warning: Throttle::seconds(30),
    };
    // Loading cannot be interrupted, so a shutdown leaves it behind.
    let loading = spawn("loading", move || {
        watcher.refresh();
        watcher
    })?;
    while !loading.wait(Stop::TICK) {
        if context.stop.is_requested() {
            return Ok(());
        }
    }
    let mut watcher = loading.join().map_err(|_| anyhow!("loading crashed"))?;
    if watcher.serving.is_none() {
        info!("no model yet: tagging from the knowledge base alone");
    }
    let stop = context.stop.clone();
    let interval = if watcher.store.store().is_remote() { BUCKET_POLL } else { FOLDER_POLL };
    spawn("models", move || {
        while !stop.is_requested() {
            stop.sleep(interval);
            // What another thread frees of a model stays with this one, which made it, until it tidies up.
            mimalloc::collect(false);
            watcher.refresh();
        }
    })?;
    Ok(())
}

struct ModelWatcher {
    config: Arc<Config>,
    store: ModelStore,
    tagger: Arc<Tagger>,
    serving: Option<String>,
    failed: Option<(String, Timer)>,
    fallback: Throttle,
    warning: Throttle,
}

impl ModelWatcher {
    fn refresh(&mut self) {
        let outcome = match self.store.current() {
            Ok(Some(version)) => self.load_if_new(version),
            Err(error) if self.warning.due() => Err(error),
            _ => Ok(()),
        };
        if let Err(error) = outcome {
            warn!("{error:#}; the last good model, if any, stays");
        }
        if self.serving.is_none() && self.fallback.due() {
            self.fall_back();
        }
    }

    /// So that a restart does not lose the last good model to a corrupt newer one.
    fn fall_back(&mut self) {
        let mut others = self.store.newest_first().unwrap_or_default();
        if let Some((failed, _)) = &self.failed {
            others.retain(|version| version != failed);
            // Those before a pinned version come first: later ones are what the pin is there to keep out.
            others.sort_by_key(|version| version > failed);
        }
        for version in others {
            match self.load(version) {
                Ok(()) => return,
                Err(error) => warn!("{error:#}"),
            }
        }
    }

    fn load_if_new(&mut self, version: String) -> Result<()> {
        let just_failed =
            self.failed.as_ref().is_some_and(|(failed, timer)| *failed == version && timer.elapsed() < RETRY_AFTER);
        if just_failed || self.serving.as_ref() == Some(&version) {
            return Ok(());
        }
        self.load(version.clone()).inspect_err(|_| self.failed = Some((version, Timer::start())))
    }

    fn load(&mut self, version: String) -> Result<()> {
        let loaded = self.tagger.load_model(&self.store.model_folder(&version), &self.config.model);
        METRICS.model_failures.inc_by(loaded.is_err().into());
        loaded.with_context(|| format!("cannot load model {version}"))?;
        info!("tagging with model {version}");
        metrics::set_version(&METRICS.model, Some(&version));
        self.serving = Some(version);
        Ok(())
    }
}
