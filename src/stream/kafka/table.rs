//! Writes the rows of a compacted topic. A row may be written twice, so there is no transaction, and nobody waits.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use tracing::warn;

use super::client;
use super::writer::Deliveries;
use crate::stream::{Duty, Every};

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
    pub fn open(duty: &Duty, topic: &str) -> Result<Self> {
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
        if self.producer.in_flight_count() > 0 || (deliveries.has_failures() && self.sent.elapsed() < RETRY_DELAY) {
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
