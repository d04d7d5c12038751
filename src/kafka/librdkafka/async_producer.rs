//! Single records, for a caller who waits to hear that they have arrived.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::config;
use super::login::{LiveClient, LoggedIn};
use super::reporter::Reporter;
use crate::kafka::ClientConfig;

const DELIVERY_TIMEOUT_MS: &str = "10000";

type Inner = Arc<LoggedIn<FutureProducer<Reporter>>>;

pub struct AsyncProducer {
    client: ClientConfig,
    /// Made for the first record, since most processes never have one.
    producer: Arc<Mutex<Option<Inner>>>,
}

impl AsyncProducer {
    pub fn new(client: ClientConfig) -> Self {
        Self { client, producer: Arc::default() }
    }

    /// Ends when the broker has it. After an error it may still have arrived. No value is a tombstone.
    pub async fn send(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        let (client, kept) = (self.client.clone(), self.producer.clone());
        // A new producer waits for the login.
        let producer = tokio::task::spawn_blocking(move || usable_producer(&client, &mut kept.lock())).await??;
        let record = FutureRecord { payload: value, ..FutureRecord::to(topic).key(key) };
        let delivery = producer.send(record, Duration::ZERO).await;
        delivery.map(drop).map_err(|(error, _)| anyhow!("cannot write to {topic}: {error}"))
    }
}

fn usable_producer(client: &ClientConfig, kept: &mut Option<Inner>) -> Result<Inner> {
    kept.take_if(|producer| producer.session.check().is_err());
    if let Some(producer) = kept {
        return Ok(producer.clone());
    }
    let mut config = config::for_producer(client, None);
    config.remove("delivery.timeout.ms").set("message.timeout.ms", DELIVERY_TIMEOUT_MS);
    Ok(kept.insert(Arc::new(LoggedIn::new(client, &config, identity)?)).clone())
}

impl LiveClient for FutureProducer<Reporter> {
    fn set_password(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.client().sasl_set_credentials(username, password)
    }
}
