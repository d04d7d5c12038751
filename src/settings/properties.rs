//! `[kafka.properties]`. Any value may be a secret, so no message here repeats one and the type has no `Debug`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use serde::Deserialize;
use toml::{Table, Value};

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(super) fn validate(&self) -> Result<()> {
        for (name, value) in self.iter() {
            // librdkafka takes a topic's properties with or without this prefix.
            if let Some(reason) = why_reserved(name.strip_prefix("topic.").unwrap_or(name)) {
                bail!("kafka.properties: {name} cannot be set: {reason}");
            }
            match ClientConfig::new().set(name, value).create_native_config() {
                Ok(_) => {}
                Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                    bail!("kafka.properties: librdkafka has no property {name}")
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

/// TOML reads an unquoted `sasl.username` as a table within a table.
pub(super) fn flatten(table: Table) -> Table {
    let mut flat = Table::new();
    for (name, value) in table {
        match value {
            Value::Table(inner) => {
                flat.extend(flatten(inner).into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value)))
            }
            value => drop(flat.insert(name, value)),
        }
    }
    flat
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
        _ => return None,
    })
}
