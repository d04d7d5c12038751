//! What a role or a command is given, and how a role is restarted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tracing::warn;

use super::Config;
use super::lists::Lists;
use super::ownership::Ownership;
use crate::kafka::Client;
use crate::runtime::clock::Timer;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::runtime::retry::Backoff;
use crate::runtime::{Stop, UsageError};

/// A role that gets no record for so long after it has joined its group has nothing to do.
pub const IDLE_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct RoleContext {
    /// The role's or the command's, which ends the name of its consumer group.
    pub name: String,
    pub config: Arc<Config>,
    pub kafka: Client,
    pub lists: Lists,
    pub health: Arc<Health>,
    pub stop: Stop,
    pub ownership: Arc<Ownership>,
    /// From a failure until [`Self::note_progress`].
    pub(super) is_recovering: Arc<AtomicBool>,
}

impl RoleContext {
    pub fn new(name: &str, config: Arc<Config>) -> Self {
        Self {
            name: name.into(),
            kafka: Client::new(config.kafka.client_config(name)),
            config,
            lists: Lists::default(),
            health: Arc::default(),
            stop: Stop::default(),
            ownership: Arc::default(),
            is_recovering: Arc::default(),
        }
    }

    pub fn named(&self, name: &str) -> Self {
        let kafka = self.kafka.with_group(self.config.kafka.group_of(name));
        Self { name: name.into(), kafka, is_recovering: Arc::default(), ..self.clone() }
    }

    /// Calls `serve` again whenever it fails, until told to stop.
    pub fn restart_on_failure(&self, mut serve: impl FnMut() -> Result<()>) -> Result<()> {
        let mut backoff = Backoff::new();
        while !self.stop.is_requested() {
            let uptime = Timer::start();
            let Err(error) = serve() else { break };
            self.is_recovering.store(true, Relaxed);
            self.set_ready(false);
            self.health.explain(&self.name, &format!("{error:#}"));
            if error.is::<UsageError>() {
                return Err(error);
            }
            if self.stop.is_requested() {
                warn!("{error:#}; the open work will be done again");
                break;
            }
            METRICS.failures.with_label_values(&[&self.name]).inc();
            if uptime.elapsed() > 2 * Backoff::MAX_DELAY {
                backoff = Backoff::new();
            }
            backoff.wait(&self.stop, &format!("{error:#}; starting again from the last commit"));
        }
        Ok(())
    }

    /// A role that has failed stays unready however well it starts, or one that always fails late would look well.
    pub fn set_ready(&self, ready: bool) {
        self.health.set_ready(&self.name, ready && !self.is_recovering());
    }

    pub fn is_recovering(&self) -> bool {
        self.is_recovering.load(Relaxed)
    }

    /// The role has committed some work, or has found none to do.
    pub fn note_progress(&self) {
        if self.is_recovering.swap(false, Relaxed) {
            self.set_ready(true);
        }
    }
}
