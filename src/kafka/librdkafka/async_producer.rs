//! Single records, for a caller who waits to hear that they have arrived.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::config;
use super::reporter::Reporter;
use crate::kafka::ClientConfig;

const DELIVERY_TIMEOUT_MS: &str = "10000";

pub struct AsyncProducer {
    client: ClientConfig,
    /// Made for the first record, since most processes never have one.
    producer: OnceLock<FutureProducer<Reporter>>,
}

impl AsyncProducer {
    pub fn new(client: ClientConfig) -> Self {
        Self { client, producer: OnceLock::new() }
    }

    /// Ends when the broker has it. After an error it may still have arrived. No value is a tombstone.
    pub async fn send(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        let record = FutureRecord { payload: value, ..FutureRecord::to(topic).key(key) };
        let delivery = self.producer()?.send(record, Duration::ZERO).await;
        delivery.map(drop).map_err(|(error, _)| anyhow!("cannot write to {topic}: {error}"))
    }

    fn producer(&self) -> Result<&FutureProducer<Reporter>> {
        if let Some(producer) = self.producer.get() {
            return Ok(producer);
        }
        let mut config = config::for_producer(&self.client, None);
        config.remove("delivery.timeout.ms").set("message.timeout.ms", DELIVERY_TIMEOUT_MS);
        let producer = config::create(&config, Reporter::new())?;
        Ok(self.producer.get_or_init(|| producer))
    }
}
