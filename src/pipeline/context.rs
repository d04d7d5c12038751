//! What a role or a command is given, and how a role is restarted.

use std::sync::Arc;

use anyhow::Result;
use tracing::warn;

use super::Config;
use super::lists::Lists;
use crate::kafka::Client;
use crate::runtime::clock::Timer;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::runtime::retry::Backoff;
use crate::runtime::{Stop, UsageError};

#[derive(Clone)]
pub struct RoleContext {
    /// The role's or the command's, which ends the name of its consumer group.
    pub name: String,
    pub config: Arc<Config>,
    pub kafka: Client,
    pub lists: Lists,
    pub health: Arc<Health>,
    pub stop: Stop,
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
        }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), kafka: self.kafka.with_group(self.config.kafka.group_of(name)), ..self.clone() }
    }

    /// Calls `serve` again whenever it fails, until told to stop.
    pub fn restart_on_failure(&self, mut serve: impl FnMut() -> Result<()>) -> Result<()> {
        let mut backoff = Backoff::new();
        while !self.stop.is_requested() {
            let uptime = Timer::start();
            let Err(error) = serve() else { break };
            self.set_ready(false);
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

    pub fn set_ready(&self, ready: bool) {
        self.health.set_ready(&self.name, ready);
    }
}
