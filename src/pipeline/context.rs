//! What a role or a command is given, and its ways of waiting and trying again.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::lists::Lists;
use crate::runtime::UsageError;
use crate::runtime::health::{self, Health};
use crate::runtime::metrics::METRICS;
use crate::settings::Settings;

pub const TICK: Duration = Duration::from_millis(25);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct RoleContext {
    /// The role's or the command's, which ends the name of its consumer group.
    pub name: String,
    pub settings: Arc<Settings>,
    pub lists: Lists,
    pub health: Arc<Health>,
    pub stop: CancellationToken,
}

impl RoleContext {
    pub fn new(name: &str, settings: Arc<Settings>) -> Self {
        let (lists, health, stop) = Default::default();
        Self { name: name.into(), settings, lists, health, stop }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// Starts a new session whenever one fails, until told to stop.
    pub fn keep_trying(&self, mut session: impl FnMut() -> Result<()>) -> Result<()> {
        let mut backoff = Backoff::default();
        while !self.stopping() {
            let began = Instant::now();
            let Err(error) = session() else { break };
            self.set_ready(false);
            if error.is::<UsageError>() {
                return Err(error);
            }
            if self.stopping() {
                warn!("{error:#}; the open work will be done again");
                break;
            }
            METRICS.failures.with_label_values(&[&self.name]).inc();
            if began.elapsed() > 2 * SLOWEST_RETRY {
                backoff = Backoff::default();
            }
            backoff.wait(self, &format!("{error:#}; starting again from the last commit"));
        }
        Ok(())
    }

    pub fn group(&self) -> String {
        format!("{}.{}", self.settings.kafka.group, self.name)
    }

    pub fn set_ready(&self, ready: bool) {
        self.health.set_ready(&self.name, ready);
    }

    /// Every loop of a role asks this, so asking is its sign of life.
    pub fn stopping(&self) -> bool {
        health::beat();
        self.stop.is_cancelled()
    }

    /// Wakes early when told to stop.
    pub fn sleep(&self, duration: Duration) {
        let began = Instant::now();
        while !self.stopping() && began.elapsed() < duration {
            thread::sleep(TICK);
        }
    }

    /// Runs slow work that cannot be interrupted. When told to stop, leaves it behind and returns `None`.
    pub fn unless_stopped<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<Option<T>> {
        let thread = spawn("loading", work)?;
        while !thread.is_finished() {
            if self.stopping() {
                return Ok(None);
            }
            thread::sleep(TICK);
        }
        thread.join().map(Some).map_err(|_| anyhow!("loading crashed"))
    }
}

/// Starts a thread that logs under the current role's name.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let span = tracing::Span::current();
    thread::Builder::new().name(name.into()).spawn(move || span.in_scope(work)).context("cannot start a thread")
}

/// The pauses between tries, each twice as long as the last.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// Logs the `plan`, and when it will be carried out.
    pub fn wait(&mut self, duty: &RoleContext, plan: &str) {
        self.0 = (2 * self.0).clamp(FIRST_RETRY, SLOWEST_RETRY);
        warn!("{plan} in {} s", self.0.as_secs());
        duty.sleep(self.0);
    }
}

/// Lets something happen at most once in a period, and at once the first time.
pub struct Every {
    period: Duration,
    last: Option<Instant>,
}

impl Every {
    pub fn seconds(seconds: u64) -> Self {
        Self { period: Duration::from_secs(seconds), last: None }
    }

    pub fn due(&mut self) -> bool {
        let due = self.last.is_none_or(|last| last.elapsed() >= self.period);
        if due {
            self.last = Some(Instant::now());
        }
        due
    }
}
