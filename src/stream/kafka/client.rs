//! Clients' properties: our defaults, then the user's, then those that the guarantee rests on.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tracing::{Span, debug, error, warn};

use crate::settings::{Guarantee, UsageError};
use crate::stream::{Duty, Every};

/// How long a killed process holds its partitions, and its open transaction holds up `read_committed` readers.
const DEATH_NOTICED_MS: u64 = 10_000;

pub fn admin_config(duty: &Duty) -> ClientConfig {
    config(duty, &[])
}

pub fn consumer_config(duty: &Duty) -> ClientConfig {
    let defaults = [
        // Also the size of a fetch, which grows many times over when it is decompressed and split into records.
        ("queued.max.messages.kbytes", "2048"),
        // The stock second of rest after the queue fills would starve a fast reader.
        ("fetch.queue.backoff.ms", "20"),
        // Other requests wait behind a fetch.
        ("fetch.wait.max.ms", "100"),
    ];
    let mut config = config(duty, &defaults);
    // Under the newer protocol these are the broker's to set, and librdkafka refuses them.
    if config.get("group.protocol") != Some("consumer") {
        let max_poll = config.get("max.poll.interval.ms").and_then(|ms| ms.parse().ok());
        let session = max_poll.map_or(DEATH_NOTICED_MS, |ms| DEATH_NOTICED_MS.min(ms));
        set_default(&mut config, "session.timeout.ms", &session.to_string());
        set_default(&mut config, "heartbeat.interval.ms", &(session / 10).to_string());
        set_default(&mut config, "partition.assignment.strategy", "cooperative-sticky");
    }
    // Its debug log is librdkafka's only word that a topic has been replaced.
    let debug =
        config.get("debug").filter(|set| !set.is_empty()).map_or("metadata".into(), |set| format!("{set},metadata"));
    config
        .set("debug", debug)
        .set_log_level(RDKafkaLogLevel::Debug)
        .set("group.id", duty.group())
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("isolation.level", "read_committed")
        // Never "latest", which would also skip records when an offset has expired or a partition is added.
        .set("auto.offset.reset", "earliest");
    config
}

pub fn producer_config(duty: &Duty) -> ClientConfig {
    // The broker judges a record's size, after compression. Batches stay well under its usual limit.
    let mut config = config(duty, &[("message.max.bytes", "67108864"), ("batch.size", "250000")]);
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
    }
    config.set("enable.idempotence", "true");
    if duty.settings.kafka.guarantee == Guarantee::ExactlyOnce {
        // librdkafka wants a transaction to outlast these, where the user has set them.
        let within = ["message.timeout.ms", "delivery.timeout.ms", "socket.timeout.ms"];
        let timeout = within.iter().filter_map(|name| config.get(name)?.parse().ok()).fold(DEATH_NOTICED_MS, u64::max);
        set_default(&mut config, "transaction.timeout.ms", &timeout.to_string());
        // A former owner of a partition is fenced by the group's generation, so the id need not outlive the session.
        config.set("transactional.id", format!("{}.{:032x}", duty.group(), rand::random::<u128>()));
    }
    config
}

fn config(duty: &Duty, defaults: &[(&str, &str)]) -> ClientConfig {
    let kafka = &duty.settings.kafka;
    let mut config = ClientConfig::new();
    config.set("client.id", duty.group()).set("topic.metadata.refresh.interval.ms", "30000");
    for (name, value) in defaults.iter().copied().chain(kafka.properties.iter()) {
        config.set(name, value);
    }
    config.set("bootstrap.servers", &kafka.brokers).set("allow.auto.create.topics", "false");
    config
}

fn set_default(config: &mut ClientConfig, name: &str, value: &str) {
    if config.get(name).is_none() {
        config.set(name, value);
    }
}

/// Creating a client involves no broker, so a failure means that the properties do not fit together.
pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(config: &ClientConfig, context: C) -> Result<T> {
    config.create_with_context(context).map_err(|error| {
        let reason = match error {
            KafkaError::ClientCreation(reason) => reason,
            // Its other fields repeat the value.
            KafkaError::ClientConfig(_, _, name, _) => format!("librdkafka does not accept the value of {name}"),
            other => other.to_string(),
        };
        UsageError(format!("kafka.properties: {reason}")).into()
    })
}

/// Passes librdkafka's reports to our log, under the role's name and without a flood while a broker is down.
pub struct Reporter {
    role: Span,
    connection_trouble: Mutex<Every>,
}

impl Reporter {
    pub fn new() -> Self {
        Self { role: Span::current(), connection_trouble: Mutex::new(Every::seconds(30)) }
    }
}

impl ClientContext for Reporter {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // FAIL comes again as an error; CONFWARN is about a consumer's property given to a producer, or the reverse.
        let is_warning = level as i32 <= RDKafkaLogLevel::Warning as i32;
        if is_warning && facility == "OFFSET" && message.contains("out of range") {
            error!(parent: &self.role, "records were deleted before they were read, and are missing: {message}");
        } else if is_warning && !matches!(facility, "FAIL" | "CONFWARN") {
            warn!(target: "librdkafka", parent: &self.role, "{message}");
        } else {
            debug!(target: "librdkafka", parent: &self.role, "{facility} {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, PartitionEOF, Resolve};
        let worth_saying = match error.rdkafka_error_code() {
            Some(PartitionEOF) => false,
            Some(AllBrokersDown | BrokerTransportFailure | Resolve) => {
                self.connection_trouble.lock().unwrap_or_else(PoisonError::into_inner).due()
            }
            _ => true,
        };
        if worth_saying {
            warn!(target: "librdkafka", parent: &self.role, "{reason}");
        }
    }
}
