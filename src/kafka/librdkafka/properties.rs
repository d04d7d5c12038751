//! `[kafka.properties]`. Any value may be a secret, so no message here repeats one and the type has no `Debug`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use serde::Deserialize;
use toml::Value;

use crate::runtime::{Secret, nearest};

/// Those that people set most, to offer in place of a misspelt one. librdkafka has no safe way to list its own.
const USUAL: &str = "batch.size broker.address.family client.id client.rack compression.level compression.type \
    connections.max.idle.ms debug delivery.timeout.ms enable.ssl.certificate.verification fetch.max.bytes \
    fetch.min.bytes fetch.queue.backoff.ms fetch.wait.max.ms group.instance.id group.protocol heartbeat.interval.ms \
    linger.ms max.in.flight.requests.per.connection max.partition.fetch.bytes max.poll.interval.ms message.max.bytes \
    message.timeout.ms metadata.max.age.ms partition.assignment.strategy partitioner queued.max.messages.kbytes \
    reconnect.backoff.ms request.timeout.ms retries retry.backoff.ms sasl.mechanism sasl.password sasl.username \
    security.protocol session.timeout.ms socket.keepalive.enable socket.timeout.ms ssl.ca.location ssl.ca.pem \
    ssl.certificate.location ssl.certificate.pem ssl.endpoint.identification.algorithm ssl.key.location \
    ssl.key.password ssl.key.pem ssl.keystore.location ssl.keystore.password topic.metadata.refresh.interval.ms \
    transaction.timeout.ms";

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn set_default(&mut self, name: &str, value: u64) {
        self.0.entry(name.into()).or_insert_with(|| value.to_string());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Replaces each `<name>.file` by `<name>` with that file's content.
    pub fn fill_from_files(&mut self) -> Result<()> {
        let is_a_file = |key: &String, _: &mut String| key.ends_with(".file") || key.ends_with("_file");
        for (key, path) in Vec::from_iter(self.0.extract_if(.., is_a_file)) {
            let name = &key[..key.len() - ".file".len()];
            let value = Secret::read(path.as_ref()).with_context(|| format!("kafka.properties: {key}"))?;
            ensure!(
                self.0.insert(name.into(), value.reveal().into()).is_none(),
                "kafka.properties: give {name} or {key}, and not both"
            );
        }
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        for (name, value) in self.iter() {
            // librdkafka takes a topic's properties with or without this prefix.
            if let Some(reason) = why_reserved(name.strip_prefix("topic.").unwrap_or(name)) {
                bail!("kafka.properties: {name} cannot be set: {reason}");
            }
            match ClientConfig::new().set(name, value).create_native_config() {
                Ok(_) => {}
                Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                    let near = nearest(&name.replace('_', "."), USUAL.split(' '));
                    let advice = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                    bail!("kafka.properties: librdkafka has no property {name}{advice}")
                }
                Err(_) => bail!("kafka.properties: this build of librdkafka does not accept the value of {name}"),
            }
        }
        Ok(())
    }
}

impl TryFrom<Value> for Properties {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Value::Table(table) = value else { return Err("expected a table".into()) };
        let properties = table.into_iter().map(|(name, value)| match value {
            Value::String(text) => Ok((name, text)),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok((name, value.to_string())),
            _ => Err(format!("{name} must be a string, a number or a boolean")),
        });
        properties.collect::<Result<_, _>>().map(Self)
    }
}

fn why_reserved(name: &str) -> Option<&'static str> {
    Some(match name {
        "bootstrap.servers" | "metadata.broker.list" => "use kafka.brokers",
        "group.id" => "use kafka.group",
        "auto.offset.reset" => "use kafka.start",
        "allow.auto.create.topics" => "use kafka.create_topics",
        "transactional.id" => "each process finds one of its own",
        "enable.auto.commit" | "auto.commit.enable" | "enable.auto.offset.store" | "enable.partition.eof" => {
            "spanstream keeps track of offsets itself"
        }
        "isolation.level" => "aborted records must stay hidden",
        "enable.idempotence" | "acks" | "request.required.acks" => "records could be lost or doubled",
        "sasl.jaas.config" => "it is Java's; use sasl.username and sasl.password",
        "ssl.truststore.location" | "ssl.truststore.password" => "it is Java's; give a PEM file as ssl.ca.location",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafka_knows_every_name_that_is_offered() {
        for name in USUAL.split(' ') {
            let refusal = Properties([(name.into(), "1".into())].into()).validate().err();
            assert!(refusal.is_none_or(|error| error.to_string().contains("the value of")), "{name}");
        }
    }
}
