//! Compacted topics. A row may be written twice, so there is no transaction, and nobody waits.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::backend::ProducerBackend;
use super::{Client, Consumer, Event, Message, REQUEST_TIMEOUT, Record, StartAt};
use crate::runtime::clock::{self, Throttle, Timer};

const POLL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A key, and its value or none for a tombstone.
pub type KeyValue = (String, Option<Vec<u8>>);

pub struct CompactedWriter {
    producer: Box<dyn ProducerBackend>,
    topic: String,
    /// On their way, or to be sent again. Later rows wait for them, so that none is overtaken.
    rows: Vec<KeyValue>,
    sent: Timer,
    warning: Throttle,
}

impl CompactedWriter {
    pub fn open(client: &Client, topic: &str) -> Result<Self> {
        Ok(Self {
            producer: client.producer(None)?,
            topic: topic.into(),
            rows: Vec::new(),
            sent: Timer::start(),
            warning: Throttle::seconds(30),
        })
    }

    /// Sends what `next_rows` gives, unless earlier rows have yet to arrive.
    pub fn write(&mut self, next_rows: impl FnOnce() -> Result<Vec<KeyValue>>) -> Result<()> {
        if let Some(reason) = self.producer.fatal_error() {
            bail!("cannot write to {}: {reason}", self.topic);
        }
        if self.producer.is_sending() {
            return Ok(());
        }
        match self.producer.first_failure() {
            None => self.rows = next_rows()?,
            Some(_) if self.sent.elapsed() < RETRY_DELAY => return Ok(()),
            Some(code) => {
                if self.warning.due() {
                    warn!("cannot write to {}, and keeps trying: {code}", self.topic);
                }
                self.rows = self.producer.take_failures().iter().map(|&(id, _)| self.rows[id].clone()).collect();
            }
        }
        self.send_rows();
        Ok(())
    }

    fn send_rows(&mut self) {
        self.sent = Timer::start();
        for (id, (key, value)) in self.rows.iter().enumerate() {
            let key = Some(key.as_bytes());
            let message = Message { id, topic: &self.topic, key, value: value.as_deref(), ..Message::default() };
            // The next call finds it among the failures.
            self.producer.try_send(message).ok();
        }
    }

    /// Writes one row, and waits until the broker has it.
    pub fn write_now(mut self, row: KeyValue) -> Result<()> {
        // Not by `write`: a new producer is "sending" for as long as it has lines to log.
        self.rows = vec![row];
        self.send_rows();
        while self.producer.is_sending() {
            ensure!(
                self.sent.elapsed() < REQUEST_TIMEOUT,
                "cannot write to {}: the broker does not answer",
                self.topic
            );
            clock::sleep(Duration::from_millis(2));
        }
        self.producer.first_failure().map_or(Ok(()), Err).with_context(|| format!("cannot write to {}", self.topic))
    }
}

/// Reads all partitions from their beginning, and follows them.
pub struct CompactedReader {
    consumer: Consumer,
    topic: String,
    assigned: usize,
    /// The partitions whose end has yet to be reached for the first time.
    behind: BTreeSet<i32>,
    partition_check: Throttle,
}

impl CompactedReader {
    pub fn open(client: &Client, topic: &str) -> Result<Self> {
        let mut reader = Self {
            consumer: Consumer::standalone(client)?,
            topic: topic.into(),
            assigned: 0,
            behind: BTreeSet::new(),
            partition_check: Throttle::seconds(30),
        };
        reader.assign_new_partitions()?;
        Ok(reader)
    }

    fn assign_new_partitions(&mut self) -> Result<()> {
        if !self.partition_check.due() {
            return Ok(());
        }
        let partitions = match self.consumer.metadata().partitions(&self.topic) {
            // librdkafka rides out a broker's absence by itself.
            Err(_) if self.assigned > 0 => return Ok(()),
            partitions => partitions?,
        };
        for partition in partitions.into_iter().skip(self.assigned) {
            self.behind.insert(partition.number);
            self.consumer.assign([(partition, StartAt::Beginning)])?;
            self.assigned += 1;
        }
        Ok(())
    }

    pub fn topic_exists(&self) -> bool {
        self.assigned > 0
    }

    pub fn has_caught_up(&self) -> bool {
        self.behind.is_empty()
    }

    /// Waits a moment for the next row.
    pub fn poll(&mut self) -> Result<Option<Record>> {
        self.assign_new_partitions()?;
        match self.consumer.poll(POLL)? {
            Some(Event::Record(record)) => return Ok(Some(record)),
            Some(Event::End(number)) => _ = self.behind.remove(&number),
            _ => {}
        }
        Ok(None)
    }

    /// Visits the rows up to the topic's end.
    pub fn read_to_end(&mut self, mut visit: impl FnMut(Record)) -> Result<()> {
        let mut silence = Timer::start();
        while !self.has_caught_up() {
            if let Some(record) = self.poll()? {
                visit(record);
                silence = Timer::start();
            }
            ensure!(silence.elapsed() < REQUEST_TIMEOUT, "the broker sends no more of {}", self.topic);
        }
        Ok(())
    }
}
