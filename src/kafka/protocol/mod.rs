//! The two admin requests that we need, in Kafka's own protocol, for a login with a token.
//!
//! rdkafka hands a client its token when that client is polled, and its admin client cannot be polled.

mod connection;
mod tls;
mod wire;

use anyhow::{Context, Result, anyhow};

use super::backend::Creation;
use super::{ErrorCode, NewTopic, Properties, REQUEST_TIMEOUT};
use connection::Connection;
pub use tls::is_supported as supports_tls_property;
use wire::{Api, Request};

/// The first version in which the broker can choose the numbers of partitions and replicas.
const CREATE_TOPICS: Api = Api { key: 19, version: 4 };
const DESCRIBE_CONFIGS: Api = Api { key: 32, version: 1 };
const BROKER_DEFAULT: i16 = -1;
const TOPIC_RESOURCE: i8 = 2;

pub struct Admin<'a> {
    /// The addresses that the brokers advertise.
    pub brokers: Vec<String>,
    pub properties: &'a Properties,
    pub token: String,
}

impl Admin<'_> {
    pub fn create_topics(&self, topics: &[NewTopic], validate_only: bool) -> Result<Vec<Creation>> {
        let mut request = Request::new(CREATE_TOPICS);
        request.count(topics.len());
        for topic in topics {
            request.string(topic.name).int32(topic.partitions.unwrap_or(BROKER_DEFAULT.into())).int16(BROKER_DEFAULT);
            // No replica is assigned by hand.
            request.count(0).count(topic.config.len());
            for (name, value) in topic.config {
                request.string(name).string(value);
            }
        }
        // The broker gives up before we do, and so still answers.
        request.int32(REQUEST_TIMEOUT.as_millis() as i32 / 2).int8(validate_only.into());

        self.on_any_broker(|connection| {
            let mut response = connection.send(&request)?;
            let _throttle_ms = response.int32()?;
            let mut creations = Vec::new();
            for _ in 0..response.int32()? {
                let (name, error, _message) = (response.string()?, response.error_code()?, response.string()?);
                creations.push(match error {
                    None => Ok(name),
                    // Under ZooKeeper, only one of the brokers creates topics.
                    Some(code @ ErrorCode::NotController) => return Err(code.into()),
                    Some(code) => Err((name, code)),
                });
            }
            Ok(creations)
        })
    }

    /// `None` if the broker does not tell.
    pub fn topic_config(&self, topic: &str, key: &str) -> Result<Option<String>> {
        let mut request = Request::new(DESCRIBE_CONFIGS);
        request.count(1).int8(TOPIC_RESOURCE).string(topic).count(1).string(key).int8(false.into());

        self.on_any_broker(|connection| {
            let mut response = connection.send(&request)?;
            let (_throttle_ms, _resources) = (response.int32()?, response.int32()?);
            let (error, _message) = (response.error_code()?, response.string()?);
            let (_kind, _topic, entries) = (response.int8()?, response.string()?, response.int32()?);
            if error.is_some() || entries == 0 {
                return Ok(None);
            }
            let (_key, value) = (response.string()?, response.string()?);
            Ok(Some(value))
        })
    }

    fn on_any_broker<T>(&self, ask: impl Fn(&mut Connection) -> Result<T>) -> Result<T> {
        let mut failure = anyhow!("the cluster names no broker");
        for address in &self.brokers {
            let answer = Connection::open(address, self.properties, &self.token).and_then(|mut open| ask(&mut open));
            match answer.with_context(|| format!("the broker at {address}")) {
                Ok(answer) => return Ok(answer),
                Err(error) => failure = error,
            }
            crate::runtime::health::beat();
        }
        Err(failure)
    }
}
