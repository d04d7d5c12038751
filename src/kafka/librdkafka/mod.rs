//! The real backend: librdkafka, wrapped so that its traps are dealt with once.

mod admin;
mod async_producer;
mod bounded;
mod config;
mod connection;
mod consumer;
mod consumer_context;
mod login;
mod probe;
mod producer;
mod properties;
mod reporter;
mod topic_ids;
mod unreachable;

use anyhow::Result;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::backend::{Backend, Connection, ConsumerBackend, ConsumerKind, Creation, ProducerBackend};
use super::{ClientConfig, GroupOffsets, NewTopic, Partition};
pub use async_producer::AsyncProducer;
pub use probe::{Denied, Probe};
pub use properties::Properties;
pub use unreachable::Unreachable;

pub struct Librdkafka;

impl Backend for Librdkafka {
    fn consumer(&self, config: &ClientConfig, kind: ConsumerKind) -> Result<Box<dyn ConsumerBackend>> {
        Ok(Box::new(consumer::NativeConsumer::new(config, kind)?))
    }

    fn producer(&self, config: &ClientConfig, transactional_id: Option<&str>) -> Result<Box<dyn ProducerBackend>> {
        Ok(Box::new(producer::NativeProducer::new(config, transactional_id)?))
    }

    fn connection(&self, config: &ClientConfig) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::LazyConnection::new(config)?))
    }

    fn create_topics(&self, config: &ClientConfig, topics: &[NewTopic]) -> Result<Vec<Creation>> {
        admin::create_topics(config, topics, false)
    }

    fn cleanup_policy(&self, config: &ClientConfig, topic: &str) -> Result<String> {
        admin::cleanup_policy(config, topic)
    }

    fn has_members(&self, config: &ClientConfig) -> Result<bool> {
        admin::has_members(config)
    }
}

/// Each of `partitions` at the same `offset`.
fn partition_list(partitions: &[Partition], offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

fn commit_list(offsets: &GroupOffsets) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let mut entry = list.add_partition(&partition.topic, partition.number);
        entry.set_offset(Offset::Offset(offset.next))?;
        if !offset.metadata.is_empty() {
            entry.set_metadata(&offset.metadata);
        }
    }
    Ok(list)
}
