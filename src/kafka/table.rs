//! Compacted topics. A row may be written twice, so there is no transaction, and nobody waits.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::Offset;
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use tracing::warn;

use super::deliveries::Deliveries;
use super::{Event, REQUEST_TIMEOUT, Reader, Record, client};
use crate::pipeline::{Every, RoleContext};

const POLL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// A key, and its value or none for a tombstone.
pub type Row = (String, Option<Vec<u8>>);

pub struct TableWriter {
    producer: ThreadedProducer<Deliveries>,
    topic: String,
    /// On their way, or to be sent again. Later rows wait for them, so that none is overtaken.
    rows: Vec<Row>,
    sent: Instant,
    complaint: Every,
}

impl TableWriter {
    pub fn open(duty: &RoleContext, topic: &str) -> Result<Self> {
        let producer = client::create(client::producer_config(duty).remove("transactional.id"), Deliveries::new())?;
        Ok(Self {
            producer,
            topic: topic.into(),
            rows: Vec::new(),
            sent: Instant::now(),
            complaint: Every::seconds(30),
        })
    }

    /// Sends what `next` gives, unless earlier rows have yet to arrive.
    pub fn write(&mut self, next: impl FnOnce() -> Result<Vec<Row>>) -> Result<()> {
        let deliveries = self.producer.context();
        if self.producer.in_flight_count() > 0
            || (deliveries.first_failure().is_some() && self.sent.elapsed() < RETRY_DELAY)
        {
            return Ok(());
        }
        let failures = deliveries.take_failures();
        if let Some((_, code)) = failures.first().filter(|_| self.complaint.due()) {
            warn!("cannot write to {}, and keeps trying: {code}", self.topic);
        }
        let failed = failures.iter().map(|&(index, _)| self.rows[index].clone());
        self.rows = if failures.is_empty() { next()? } else { failed.collect() };
        self.sent = Instant::now();
        for (index, (key, value)) in self.rows.iter().enumerate() {
            let record = BaseRecord::with_opaque_to(&self.topic, index).key(key);
            if let Err((error, _)) = self.producer.send(BaseRecord { payload: value.as_ref(), ..record }) {
                deliveries.failed(index, &error);
            }
        }
        Ok(())
    }
}

/// Reads all partitions from their beginning, and follows them.
pub struct TableReader {
    reader: Reader,
    topic: String,
    assigned: usize,
    /// The partitions whose end has yet to be reached for the first time.
    behind: BTreeSet<i32>,
    new_partitions: Every,
}

impl TableReader {
    pub fn open(duty: &RoleContext, topic: &str) -> Result<Self> {
        let (reader, new_partitions) = (Reader::alone(duty)?, Every::seconds(30));
        let mut table = Self { reader, topic: topic.into(), assigned: 0, behind: BTreeSet::new(), new_partitions };
        table.take_up_new_partitions().map(|()| table)
    }

    fn take_up_new_partitions(&mut self) -> Result<()> {
        if !self.new_partitions.due() {
            return Ok(());
        }
        let partitions = match self.reader.partitions(&self.topic) {
            // librdkafka rides out a broker's absence by itself.
            Err(_) if self.assigned > 0 => return Ok(()),
            partitions => partitions?,
        };
        for partition in partitions.iter().skip(self.assigned) {
            self.reader.assign([(partition, Offset::Beginning)])?;
            self.behind.insert(partition.number);
            self.assigned += 1;
        }
        Ok(())
    }

    pub fn exists(&self) -> bool {
        self.assigned > 0
    }

    pub fn has_caught_up(&self) -> bool {
        self.behind.is_empty()
    }

    /// Waits a moment for the next row.
    pub fn next(&mut self) -> Result<Option<Record>> {
        self.take_up_new_partitions()?;
        match self.reader.poll(POLL)? {
            Some(Event::Record(record)) => return Ok(Some(record)),
            Some(Event::End(number)) => _ = self.behind.remove(&number),
            _ => {}
        }
        Ok(None)
    }

    /// Visits the rows up to the topic's end.
    pub fn catch_up(&mut self, mut visit: impl FnMut(Record)) -> Result<()> {
        let mut heard = Instant::now();
        while !self.has_caught_up() {
            if let Some(record) = self.next()? {
                visit(record);
                heard = Instant::now();
            }
            ensure!(heard.elapsed() < REQUEST_TIMEOUT, "the broker sends no more of {}", self.topic);
        }
        Ok(())
    }
}
