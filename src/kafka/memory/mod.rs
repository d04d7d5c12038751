//! A cluster in memory, for seeded simulations: logs, consumer groups and transactions.
//!
//! The faults that it injects:
//! - a process crashes or freezes at any request, and so is evicted, or has its transaction time out;
//! - a group rebalances for no reason, and a partition that stays sends its last record again;
//! - a record is not delivered, or is delivered but reported lost;
//! - a commit is refused, times out after it has succeeded, or is left in doubt.

mod broker;
mod consumer;
mod producer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};

use super::backend::{Backend, Connection, ConsumerBackend, ConsumerKind, Creation, ProducerBackend};
use super::{Client, ClientConfig, Metadata, NewTopic, Partition, Properties, Record, Unreachable};
use crate::runtime::clock;
use crate::runtime::simulation::Node;
use broker::Broker;
pub use broker::MAX_MESSAGE_BYTES;

/// How rarely a process crashes or freezes at a request: at most of them, and at a step of a transaction.
const RARELY: u32 = 20_000;
const OFTEN: u32 = 120;

/// A promise that the cluster breaks, to show that a simulation's checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    AcceptsEvictedMembers,
    ShowsAbortedRecords,
    CommitsAbortedOffsets,
    DropsOffsetMetadata,
}

#[derive(Clone)]
pub struct Cluster(Arc<Mutex<Broker>>);

impl Cluster {
    pub fn new(flaw: Option<Flaw>) -> Self {
        Self(Arc::new(Mutex::new(Broker::new(flaw))))
    }

    /// For the process `node`.
    pub fn client(&self, node: &Node, transactional: bool) -> Client {
        let link = Link { cluster: self.clone(), node: node.clone() };
        let config = ClientConfig {
            brokers: String::new(),
            group: String::new(),
            transactional,
            properties: Properties::default(),
        };
        Client { backend: Arc::new(link), config }
    }

    pub fn create_topic(&self, name: &str, partitions: usize) {
        self.0.lock().create_topic(name, partitions);
    }

    /// As a producer outside the simulation would. Returns the record as it is stored.
    pub fn append(&self, partition: &Partition, key: &str, value: &str) -> Record {
        let (key, value) = (Some(key.into()), Some(value.into()));
        self.0.lock().append(Record { partition: partition.clone(), key, value, ..Record::default() }, None)
    }

    /// All that a `read_committed` consumer would get, partition after partition.
    pub fn records(&self, topic: &str) -> Vec<Record> {
        let broker = self.0.lock();
        let mut records = Vec::new();
        for partition in broker.partitions(topic) {
            let mut position = 0;
            while let Some(record) = broker.fetch(&partition, &mut position) {
                records.push(record);
            }
        }
        records
    }
}

/// One process's way to the cluster.
#[derive(Clone)]
struct Link {
    cluster: Cluster,
    node: Node,
}

impl Link {
    /// Other threads run first, and the process may crash or freeze.
    fn request(&self, rarity: u32) -> Result<MutexGuard<'_, Broker>> {
        self.node.request(rarity)?;
        let mut broker = self.cluster.0.lock();
        broker.apply_timeouts();
        Ok(broker)
    }
}

impl Backend for Link {
    fn consumer(&self, config: &ClientConfig, kind: ConsumerKind) -> Result<Box<dyn ConsumerBackend>> {
        Ok(Box::new(consumer::MemoryConsumer::new(self.clone(), &config.group, kind)))
    }

    fn producer(&self, _: &ClientConfig, transactional_id: Option<&str>) -> Result<Box<dyn ProducerBackend>> {
        Ok(Box::new(producer::MemoryProducer::new(self.clone(), transactional_id)))
    }

    fn connection(&self, _: &ClientConfig) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.clone()))
    }

    fn create_topics(&self, _: &ClientConfig, topics: &[NewTopic]) -> Result<Vec<Creation>> {
        let mut broker = self.request(RARELY)?;
        for topic in topics {
            if broker.partitions(topic.name).is_empty() {
                broker.create_topic(topic.name, topic.partitions.unwrap_or(1).try_into()?);
            }
        }
        Ok(topics.iter().map(|topic| Ok(topic.name.into())).collect())
    }

    fn cleanup_policy(&self, _: &ClientConfig, _: &str) -> Result<String> {
        Ok("delete".into())
    }

    fn has_members(&self, config: &ClientConfig) -> Result<bool> {
        Ok(!self.request(RARELY)?.group(&config.group).members.is_empty())
    }
}

impl Metadata for Link {
    fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        Ok(self.request(RARELY)?.partitions(topic))
    }

    fn topics(&self) -> Result<Vec<(String, usize)>> {
        Ok(self.request(RARELY)?.topics())
    }

    fn reaches_a_broker(&self) -> bool {
        self.request(RARELY).is_ok()
    }
}

impl Connection for Link {
    fn wait(&self, duration: Duration) {
        clock::sleep(duration);
    }

    fn diagnose(&self, _: &anyhow::Error) -> Option<Unreachable> {
        None
    }

    fn has_topic_ids(&self) -> bool {
        true
    }
}
