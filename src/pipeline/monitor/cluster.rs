//! Which topics are missing, and which roles are behind or stand still, in whatever process they run.

use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde::Serialize;

use super::lag;
use super::watch::Source;
use crate::kafka::Consumer;
use crate::pipeline::{Config, Role, RoleContext};
use crate::runtime::clock::Timer;

/// Beside twice the time for which a role may hold its offsets back.
const STALLED_AFTER: Duration = Duration::from_secs(60);
/// A round may take this long while tagging has the cores.
const LONGEST_ROUND: f64 = 300.0;

pub struct Cluster {
    context: RoleContext,
    /// For each of [`Role::ALL`].
    observers: Vec<Observer>,
}

struct Observer {
    consumer: Consumer,
    /// The sum of the group's offsets, and since when it has stood there with records to read.
    last: Option<(i64, Timer)>,
}

#[derive(Clone, Default)]
pub struct ClusterState {
    pub missing_topics: Vec<String>,
    /// Of the groups that may be looked at.
    pub lags: Vec<RoleLag>,
}

#[derive(Clone, Serialize)]
pub struct RoleLag {
    pub role: &'static str,
    pub records: i64,
    /// If it has committed nothing for longer than it should.
    pub stalled_seconds: Option<u64>,
}

impl Source for Cluster {
    type View = ClusterState;
    const INTERVAL: Duration = Duration::from_secs(2);

    fn new(context: &RoleContext) -> Self {
        Self { context: context.clone(), observers: Vec::new() }
    }

    fn update(&mut self, view: &Mutex<ClusterState>) -> Result<bool> {
        for role in &Role::ALL[self.observers.len()..] {
            let consumer = Consumer::observer(&self.context.named(role.name()).kafka)?;
            self.observers.push(Observer { consumer, last: None });
        }
        let config = &self.context.config;
        let (metadata, topics) = (self.observers[0].consumer.metadata(), &config.topics);
        ensure!(metadata.reaches_a_broker(), "no broker answers at {}", config.kafka.brokers);
        let mut state = ClusterState::default();
        let ours = topics.ours().filter(|(key, _)| *key != "owners").map(|(_, name)| name);
        for name in topics.input.names.iter().map(String::as_str).chain(ours) {
            if metadata.partitions(name).is_ok_and(|partitions| partitions.is_empty()) {
                state.missing_topics.push(name.into());
            }
        }
        for (role, observer) in Role::ALL.into_iter().zip(&mut self.observers).filter(|_| !config.has_mock_broker) {
            state.lags.extend(observer.measure(role, config).ok());
        }
        *view.lock() = state;
        Ok(true)
    }
}

impl Observer {
    fn measure(&mut self, role: Role, config: &Config) -> Result<RoleLag> {
        // librdkafka's reports pile up unless they are collected.
        self.consumer.poll(Duration::ZERO)?;
        let (mut position, mut records) = (0, 0);
        lag::measure(&config.topics, role, &self.consumer, |_, next, lag| {
            position += next;
            // One offset may be a transaction's marker, which is no record.
            records += if lag > 1 { lag } else { 0 };
        })?;
        self.last.take_if(|(last, _)| *last != position || records == 0);
        let standing = self.last.get_or_insert((position, Timer::start())).1.elapsed();
        let between_commits = match role {
            Role::Tagger => 0.0,
            Role::Trainer => config.trainer.publish_seconds + LONGEST_ROUND,
            Role::Archiver => config.archive.flush_seconds,
        };
        let is_stalled = standing > STALLED_AFTER + Duration::from_secs_f64(2.0 * between_commits);
        Ok(RoleLag { role: role.name(), records, stalled_seconds: is_stalled.then_some(standing.as_secs()) })
    }
}
