//! The in-process broker, and the clients that send texts and answers to it and read results.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, SigmaskHow};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::Serialize;
use serde_json::json;

use crate::pipeline::{KafkaOptions, Topics};
use crate::records::{Feedback, TagResult};

const TIMEOUT: Duration = Duration::from_secs(10);
const ARCHIVE_LIMIT: Duration = Duration::from_secs(25);
const ARCHIVE_POLL: Duration = Duration::from_millis(100);
/// JSON can make a text six times as long.
const MAX_MESSAGE_BYTES: &str = "4000000";

pub struct Broker {
    topics: Topics,
    producer: BaseProducer,
    /// It never joins a group or commits, but borrows the archiver's group to see how far that has come.
    consumer: BaseConsumer,
    results_read: Cell<i64>,
    /// Last, so that it outlives its clients.
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Broker {
    /// With the default topics, of one partition each.
    pub fn start() -> Result<Self> {
        let cluster = start_cluster().context("cannot start the in-process broker")?;
        let topics = Topics::default();
        for topic in topics.ours().map(|(_, name)| name).chain([topics.input.names[0].as_str()]) {
            cluster.create_topic(topic, 1, 1)?;
        }
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        let producer =
            config.clone().set("enable.idempotence", "true").set("message.max.bytes", MAX_MESSAGE_BYTES).create()?;
        let consumer: BaseConsumer = config
            .set("group.id", format!("{}.archiver", KafkaOptions::default().group))
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "100")
            .create()?;
        let mut results = TopicPartitionList::new();
        results.add_partition_offset(&topics.entities, 0, Offset::Beginning)?;
        consumer.assign(&results)?;
        Ok(Self { topics, producer, consumer, results_read: Cell::new(0), cluster })
    }

    /// The mock has no admin API, so the pipeline must not try to create topics.
    pub fn settings(&self) -> KafkaOptions {
        KafkaOptions { brokers: self.cluster.bootstrap_servers(), create_topics: false, ..KafkaOptions::default() }
    }

    pub fn send_text(&self, id: &str, text: &str) -> Result<()> {
        self.send(&self.topics.input.names[0], id, &json!({"id": id, "text": text}))
    }

    pub fn send_answer(&self, result: &TagResult, answer: &Feedback) -> Result<()> {
        self.send(&self.topics.feedback, &result.id, answer)
    }

    fn send(&self, topic: &str, key: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_vec(value)?;
        let sent = self.producer.send(BaseRecord::to(topic).key(key).payload(&value));
        sent.map_err(|(error, _)| error).with_context(|| format!("cannot write to {topic}"))
    }

    /// Waits up to `timeout` for the tagger's next result.
    pub fn next_result(&self, timeout: Duration) -> Result<Option<TagResult>> {
        self.producer.poll(Duration::ZERO);
        let Some(record) = self.consumer.poll(timeout).transpose()? else { return Ok(None) };
        self.results_read.set(record.offset() + 1);
        Ok(Some(serde_json::from_slice(record.payload().unwrap_or_default())?))
    }

    /// The offset after the last result that [`Self::next_result`] has given.
    pub fn results_read(&self) -> i64 {
        self.results_read.get()
    }

    /// The offset after the last result in the archive.
    pub fn results_archived(&self) -> Result<i64> {
        self.archived(&self.topics.entities)
    }

    /// From the console too.
    pub fn answers_sent(&self) -> Result<i64> {
        self.producer.flush(TIMEOUT)?;
        Ok(self.consumer.fetch_watermarks(&self.topics.feedback, 0, TIMEOUT)?.1)
    }

    /// Until those that have been sent are in the archive.
    pub fn wait_for_the_answers(&self) -> Result<()> {
        let (began, sent) = (Instant::now(), self.answers_sent()?);
        while self.archived(&self.topics.feedback)? < sent {
            let limit = ARCHIVE_LIMIT.as_secs();
            ensure!(began.elapsed() < ARCHIVE_LIMIT, "the last answers did not reach the archive within {limit} s");
            std::thread::sleep(ARCHIVE_POLL);
        }
        Ok(())
    }

    fn archived(&self, topic: &str) -> Result<i64> {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition(topic, 0);
        let committed = self.consumer.committed_offsets(partitions, TIMEOUT)?;
        Ok(match committed.find_partition(topic, 0).map(|partition| partition.offset()) {
            Some(Offset::Offset(next)) => next,
            _ => 0,
        })
    }
}

/// The mock shuts down if a signal such as Ctrl-C lands on its thread, so that thread inherits a mask that blocks all.
fn start_cluster() -> Result<MockCluster<'static, DefaultProducerContext>> {
    let usual = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let cluster = MockCluster::new(1);
    usual.thread_set_mask()?;
    Ok(cluster?)
}
