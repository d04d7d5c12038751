//! Loads each new version from the model store in the background.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tracing::{info, warn};

use crate::model::ModelStore;
use crate::pipeline::RoleContext;
use crate::runtime::clock::{Throttle, Timer};
use crate::runtime::metrics::{self, METRICS};
use crate::runtime::{Stop, spawn};
use crate::store::is_outage;
use crate::tag::Tagger;

const FOLDER_POLL: Duration = Duration::from_millis(500);
/// Each request to a bucket is paid for.
const BUCKET_POLL: Duration = Duration::from_secs(3);
/// A damaged version may be mended.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// While the store cannot be read. Each try may read most of a model.
const UNREADABLE_POLL: Duration = Duration::from_secs(2);

/// Returns once the store's current model, if any, is loaded, so that it tags the first message. A store that cannot be
/// read is waited for, since it may well have one.
pub fn watch(context: &RoleContext, tagger: Arc<Tagger>) -> Result<()> {
    let mut watcher = ModelWatcher {
        context: context.clone(),
        store: ModelStore::open(&context.config.store.models)?,
        tagger,
        serving: None,
        failed: None,
        last_fallback: None,
        warning: Throttle::seconds(30),
    };
    // Loading cannot be interrupted, so a shutdown leaves it behind.
    let loading = spawn("loading", move || {
        while !watcher.refresh("tagging waits for it") && !watcher.context.stop.is_requested() {
            watcher.context.stop.sleep(UNREADABLE_POLL);
        }
        watcher
    })?;
    while !loading.wait(Stop::TICK) {
        if context.stop.is_requested() {
            return Ok(());
        }
    }
    let mut watcher = loading.join().map_err(|_| anyhow!("loading crashed"))?;
    if watcher.serving.is_none() {
        match (&context.config.kb.pretrained, watcher.tagger.model()) {
            (Some(name), Some(model)) => info!("no model yet: tagging with {name}, as {}", model.version()),
            _ => info!("no model yet: tagging from the knowledge base alone"),
        }
    }
    let stop = context.stop.clone();
    let interval = if watcher.store.store().is_remote() { BUCKET_POLL } else { FOLDER_POLL };
    spawn("models", move || {
        let mut is_readable = true;
        while !stop.is_requested() {
            stop.sleep(if is_readable { interval } else { interval.max(UNREADABLE_POLL) });
            // What another thread frees of a model stays with this one, which made it, until it tidies up.
            mimalloc::collect(false);
            is_readable = watcher.refresh("the last good model, if any, stays");
        }
    })?;
    Ok(())
}

struct ModelWatcher {
    context: RoleContext,
    store: ModelStore,
    tagger: Arc<Tagger>,
    serving: Option<String>,
    failed: Option<(String, Timer)>,
    last_fallback: Option<Timer>,
    warning: Throttle,
}

impl ModelWatcher {
    /// Whether the store could say what to serve. If not, the log gets the `consequence`.
    fn refresh(&mut self, consequence: &str) -> bool {
        let outcome = self.follow_the_store();
        self.context.health.set_readable("models", outcome.is_ok());
        if let Err(error) = &outcome
            && self.warning.due()
        {
            warn!("{error:#}; {consequence}");
            self.context.health.explain("models", &format!("{error:#}"));
        }
        outcome.is_ok()
    }

    /// A damaged version is no error, since another can stand in for it.
    fn follow_the_store(&mut self) -> Result<()> {
        let Some(version) = self.store.current().inspect_err(|_| METRICS.model_failures.inc())? else { return Ok(()) };
        let just_failed =
            self.failed.as_ref().is_some_and(|(failed, timer)| *failed == version && timer.elapsed() < RETRY_AFTER);
        if !just_failed && self.serving.as_ref() != Some(&version) && !self.load_unless_damaged(version.clone())? {
            self.failed = Some((version.clone(), Timer::start()));
        }
        if self.serving.is_none() && self.last_fallback.is_none_or(|timer| timer.elapsed() > RETRY_AFTER) {
            self.fall_back(&version)?;
            self.last_fallback = Some(Timer::start());
        }
        Ok(())
    }

    /// So that a restart does not lose the last good model to a corrupt newer one.
    fn fall_back(&mut self, damaged: &String) -> Result<()> {
        let mut others = self.store.newest_first()?;
        others.retain(|version| version != damaged);
        // Those before a pinned version come first: later ones are what the pin is there to keep out.
        others.sort_by_key(|version| version > damaged);
        for version in others {
            if self.load_unless_damaged(version)? {
                break;
            }
        }
        Ok(())
    }

    fn load_unless_damaged(&mut self, version: String) -> Result<bool> {
        match self.load(version) {
            Err(error) if !is_outage(&error) => {
                warn!("{error:#}; the last good model, if any, stays");
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    fn load(&mut self, version: String) -> Result<()> {
        let loaded = self.tagger.load_model(&self.store.model_folder(&version), &self.context.config.model);
        METRICS.model_failures.inc_by(loaded.is_err().into());
        loaded.with_context(|| format!("cannot load model {version}"))?;
        info!("tagging with model {version}");
        metrics::set_version(&METRICS.model, Some(&version));
        self.serving = Some(version);
        Ok(())
    }
}
