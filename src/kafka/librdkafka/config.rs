//! Clients' properties: our defaults, then the user's, then those that the guarantee rests on.

use anyhow::Result;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig as NativeConfig, ClientContext};

use super::topic_ids;
use crate::kafka::ClientConfig;
use crate::kafka::backend::ConsumerKind;
use crate::runtime::UsageError;

/// How long a killed process holds its partitions, and its open transaction holds up `read_committed` readers.
const FAILURE_DETECTION_MS: u64 = 10_000;

pub fn for_admin(client: &ClientConfig) -> NativeConfig {
    let mut config = base(client, &[]);
    // A broker that hangs up, as it does on the wrong protocol, is reported at no higher level.
    config.set_log_level(RDKafkaLogLevel::Info);
    config
}

pub fn for_connection(client: &ClientConfig) -> NativeConfig {
    let mut config = for_admin(client);
    read_debug_log(&mut config, topic_ids::VERSIONS_CONTEXT);
    config
}

fn read_debug_log(config: &mut NativeConfig, context: &str) {
    let contexts = match config.get("debug") {
        None | Some("") => context.into(),
        Some(chosen) => format!("{chosen},{context}"),
    };
    config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
}

pub fn for_consumer(client: &ClientConfig, kind: ConsumerKind) -> NativeConfig {
    let defaults = [
        // Also the size of a fetch, which grows many times over when it is decompressed and split into records.
        ("queued.max.messages.kbytes", "2048"),
        // The stock second of rest after the queue fills would starve a fast reader.
        ("fetch.queue.backoff.ms", "20"),
        // Other requests wait behind a fetch.
        ("fetch.wait.max.ms", "100"),
    ];
    let mut config = base(client, &defaults);
    // Under the newer protocol these are the broker's to set, and librdkafka refuses them.
    if is_classic(&config) {
        let max_poll = config.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok());
        let session = FAILURE_DETECTION_MS.min(max_poll.unwrap_or(u64::MAX));
        set_default(&mut config, "session.timeout.ms", &session.to_string());
        set_default(&mut config, "heartbeat.interval.ms", &(session / 10).to_string());
        set_default(&mut config, "partition.assignment.strategy", "cooperative-sticky");
    }
    read_debug_log(&mut config, topic_ids::DEBUG_CONTEXT);
    config
        .set("group.id", &client.group)
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("isolation.level", "read_committed")
        // Never "latest", which would also skip records when an offset has expired or a partition is added.
        .set("auto.offset.reset", "earliest");
    let overrides: &[(&str, &str)] = match kind {
        ConsumerKind::Member => return config,
        ConsumerKind::Standalone => &[("enable.partition.eof", "true")],
        ConsumerKind::Observer => &[("isolation.level", "read_uncommitted")],
    };
    config.remove("group.instance.id");
    for (name, value) in overrides {
        config.set(*name, *value);
    }
    config
}

pub fn is_classic(config: &NativeConfig) -> bool {
    config.get("group.protocol") != Some("consumer")
}

pub fn for_producer(client: &ClientConfig, transactional_id: Option<&str>) -> NativeConfig {
    // The broker judges a record's size, after compression.
    let mut config = base(client, &[("message.max.bytes", "67108864")]);
    // Where the key chooses the partition, it chooses the one that Java's clients would.
    set_default(&mut config, "partitioner", "murmur2_random");
    // A transaction's records are sent all at once, so there is nothing to linger for.
    if config.get("queue.buffering.max.ms").is_none() {
        set_default(&mut config, "linger.ms", "2");
    }
    if config.get("compression.codec").or(config.get("compression.type")).is_none() {
        config.set("compression.type", "zstd");
        // One thread compresses all that goes to a broker, and with a list alone the transaction waits for it.
        set_default(&mut config, "compression.level", "1");
        // It is counted before compression. librdkafka spins while a partition's next batch waits for the last.
        set_default(&mut config, "batch.size", "900000");
    }
    // Well under the broker's usual limit.
    set_default(&mut config, "batch.size", "250000");
    config.set("enable.idempotence", "true");
    if client.transactional {
        // librdkafka wants a transaction to outlast these, where the user has set them.
        let shorter = ["message.timeout.ms", "delivery.timeout.ms", "socket.timeout.ms"];
        let timeouts = shorter.iter().filter_map(|name| config.get(name)?.parse().ok());
        let timeout = timeouts.fold(FAILURE_DETECTION_MS, u64::max);
        set_default(&mut config, "transaction.timeout.ms", &timeout.to_string());
    }
    if let Some(id) = transactional_id {
        config.set("transactional.id", id);
        // When librdkafka bootstraps again after an outage it discards its brokers, but goes on waiting for the one
        // that it knew as the group's coordinator. A role that fails gets a new producer, which bootstraps anyway.
        set_default(&mut config, "metadata.recovery.strategy", "none");
    }
    config
}

fn base(client: &ClientConfig, defaults: &[(&str, &str)]) -> NativeConfig {
    let mut config = NativeConfig::new();
    config.set("client.id", &client.group).set("topic.metadata.refresh.interval.ms", "30000");
    for (name, value) in defaults {
        config.set(*name, *value);
    }
    config.extend(client.properties.for_librdkafka());
    config.set("bootstrap.servers", &client.brokers).set("allow.auto.create.topics", "false");
    config
}

fn set_default(config: &mut NativeConfig, name: &str, value: &str) {
    if config.get(name).is_none() {
        config.set(name, value);
    }
}

/// Creating a client involves no broker, so a failure means that the properties do not fit together.
pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(config: &NativeConfig, context: C) -> Result<T> {
    config.create_with_context(context).map_err(|error| {
        let reason = match error {
            KafkaError::ClientCreation(reason) => explain(reason),
            // Its other fields repeat the value.
            KafkaError::ClientConfig(_, _, name, _) => format!("librdkafka does not accept the value of {name}"),
            other => other.to_string(),
        };
        UsageError(format!("kafka.properties: {reason}")).into()
    })
}

fn explain(reason: String) -> String {
    if reason.contains("GSSAPI") {
        "set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM; its default, Kerberos, \
         is not built in"
            .into()
    } else if reason.starts_with("ssl.key.") {
        format!(
            "the key must be PEM that this user can read, and that ssl.key.password opens if it is locked ({reason})"
        )
    } else if reason.starts_with("ssl.ca.") || reason.starts_with("ssl.certificate.") {
        format!("certificates must be PEM that this user can read ({reason})")
    } else {
        reason
    }
}
