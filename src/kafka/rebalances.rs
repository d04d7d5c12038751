//! What librdkafka tells a consumer between its records: rebalances, and topics that have been replaced.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use tracing::{debug, info, warn};

use super::client::Reporter;
use super::reader::partitions_of;
use super::{Event, Partition};

pub struct Rebalances {
    reporter: Reporter,
    event: Mutex<Option<Event>>,
    topic_ids: Mutex<BTreeMap<String, String>>,
    replaced: OnceLock<String>,
    /// No role is left to answer an assignment.
    closing: AtomicBool,
}

impl Rebalances {
    pub fn new() -> Self {
        let (event, topic_ids, replaced, closing) = Default::default();
        Self { reporter: Reporter::new(), event, topic_ids, replaced, closing }
    }

    pub fn take_event(&self) -> Option<Event> {
        self.event.lock().take()
    }

    pub fn replaced_topic(&self) -> Option<&String> {
        self.replaced.get()
    }

    pub fn close(&self) {
        self.closing.store(true, Ordering::Relaxed);
    }

    /// librdkafka reads on at the old offsets in a topic that was created again. Its log comes through the same queue
    /// as the records, so this is heard before any of the new topic's.
    fn note_topic_id(&self, message: &str) -> Option<()> {
        let (topic, change) = message.split_once("Topic ")?.1.split_once(" changed id from ")?;
        let id = change.split_once(" to ")?.1;
        let known = self.topic_ids.lock().insert(topic.into(), id.into())?;
        (known != id).then(|| drop(self.replaced.set(topic.into())))
    }
}

impl ClientContext for Rebalances {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.note_topic_id(message);
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(error, reason);
    }
}

impl ConsumerContext for Rebalances {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, change: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigned = change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let (closing, evicted) = (self.closing.load(Ordering::Relaxed), consumer.assignment_lost());
        let outcome = match (assigned, consumer.rebalance_protocol()) {
            (true, _) if closing => take(consumer, list),
            (true, _) => Ok(()),
            (false, RebalanceProtocol::Cooperative) => consumer.incremental_unassign(list),
            (false, _) => consumer.unassign(),
        };
        if closing {
            return;
        }
        outcome.unwrap_or_else(|error| warn!("cannot give up partitions: {error}"));
        let partitions = partitions_of(list);
        let names = partitions.iter().map(Partition::to_string).collect::<Vec<_>>().join(" ");
        match (assigned, evicted) {
            _ if partitions.is_empty() => {}
            (true, _) => info!("taking up {names}"),
            (false, false) => info!("handing over {names}"),
            (false, true) => warn!("evicted from the group; lost {names}"),
        }
        let event = if assigned { Event::Assigned(partitions) } else { Event::Revoked { partitions, evicted } };
        *self.event.lock() = Some(event);
    }

    fn commit_callback(&self, outcome: KafkaResult<()>, _: &TopicPartitionList) {
        outcome.unwrap_or_else(|error| debug!("{error}"));
    }
}

pub fn take(consumer: &BaseConsumer<Rebalances>, starts: &TopicPartitionList) -> KafkaResult<()> {
    match consumer.rebalance_protocol() {
        RebalanceProtocol::Cooperative => consumer.incremental_assign(starts),
        _ => consumer.assign(starts),
    }
}
