//! A cluster, and who we are to it. Consumers and producers are made from this.

use std::sync::Arc;

use anyhow::Result;

use super::backend::{Backend, Connection, ConsumerBackend, ConsumerKind, Creation, ProducerBackend};
use super::librdkafka::Librdkafka;
use super::{NewTopic, Properties};

const LONGEST_POLL_INTERVAL_MS: u64 = 60_000;

#[derive(Clone)]
pub struct ClientConfig {
    pub brokers: String,
    /// The consumer group. It is also the client's id, and starts its transactional ids.
    pub group: String,
    /// Whether records and offsets are committed together.
    pub transactional: bool,
    pub properties: Properties,
}

#[derive(Clone)]
pub struct Client {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) config: ClientConfig,
}

impl Client {
    /// No broker is asked yet.
    pub fn new(config: ClientConfig) -> Self {
        Self { backend: Arc::new(Librdkafka), config }
    }

    pub fn with_group(&self, group: String) -> Self {
        Self { backend: self.backend.clone(), config: ClientConfig { group, ..self.config.clone() } }
    }

    /// For a member that is never long away from its poll. A rebalance waits this long for one that is stuck in it.
    pub fn polling_often(&self) -> Self {
        let mut client = self.clone();
        let session_ms = self.config.properties.get("session.timeout.ms").and_then(|ms| ms.parse().ok()).unwrap_or(0);
        client.config.properties.set_default("max.poll.interval.ms", LONGEST_POLL_INTERVAL_MS.max(session_ms));
        client
    }

    pub fn connection(&self) -> Result<Box<dyn Connection>> {
        self.backend.connection(&self.config)
    }

    pub fn create_topics(&self, topics: &[NewTopic]) -> Result<Vec<Creation>> {
        self.backend.create_topics(&self.config, topics)
    }

    pub fn cleanup_policy(&self, topic: &str) -> Result<String> {
        self.backend.cleanup_policy(&self.config, topic)
    }

    /// Whether any process is in this client's group.
    pub fn has_members(&self) -> Result<bool> {
        self.backend.has_members(&self.config)
    }

    pub fn is_compacted(&self, topic: &str) -> Result<bool> {
        Ok(self.cleanup_policy(topic)?.contains("compact"))
    }

    pub(super) fn consumer(&self, kind: ConsumerKind) -> Result<Box<dyn ConsumerBackend>> {
        self.backend.consumer(&self.config, kind)
    }

    pub(super) fn producer(&self, transactional_id: Option<&str>) -> Result<Box<dyn ProducerBackend>> {
        self.backend.producer(&self.config, transactional_id)
    }
}
