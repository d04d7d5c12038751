//! Clients' properties: our defaults, then the user's, then those that the guarantee rests on.

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tracing::{Span, debug, error, warn};

use super::unreachable::Unreachable;
use crate::pipeline::{Every, RoleContext};
use crate::runtime::UsageError;
use crate::settings::Guarantee;

/// How long a killed process holds its partitions, and its open transaction holds up `read_committed` readers.
const DEATH_NOTICED_MS: u64 = 10_000;

pub fn admin_config(duty: &RoleContext) -> ClientConfig {
    let mut config = config(duty, &[]);
    // A broker that hangs up, as it does on the wrong protocol, is reported at no higher level.
    config.set_log_level(RDKafkaLogLevel::Info);
    config
}

pub fn consumer_config(duty: &RoleContext) -> ClientConfig {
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

pub fn producer_config(duty: &RoleContext) -> ClientConfig {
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

fn config(duty: &RoleContext, defaults: &[(&str, &str)]) -> ClientConfig {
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
            KafkaError::ClientCreation(reason) => in_plain_words(reason),
            // Its other fields repeat the value.
            KafkaError::ClientConfig(_, _, name, _) => format!("librdkafka does not accept the value of {name}"),
            other => other.to_string(),
        };
        UsageError(format!("kafka.properties: {reason}")).into()
    })
}

fn in_plain_words(reason: String) -> String {
    if reason.contains("GSSAPI") {
        "set sasl.mechanism to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512; its default, Kerberos, is not built in".into()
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

/// Passes librdkafka's reports to our log, under the role's name and without a flood while a broker is down.
pub struct Reporter {
    role: Span,
    connection_trouble: Mutex<Every>,
    failure: Mutex<Option<Unreachable>>,
}

impl Reporter {
    pub fn new() -> Self {
        Self { role: Span::current(), connection_trouble: Mutex::new(Every::seconds(30)), failure: Mutex::default() }
    }

    /// The most telling of the failed connections that polling has brought since the last call.
    pub fn take_failure(&self, wanted: impl FnOnce(&Unreachable) -> bool) -> Option<Unreachable> {
        self.failure.lock().take_if(|why| wanted(why))
    }

    fn note_failure(&self, new: Unreachable) {
        let mut kept = self.failure.lock();
        if kept.as_ref().is_none_or(|kept| !kept.tells_more_than(&new)) {
            *kept = Some(new);
        }
    }

    fn may_mention_a_connection(&self) -> bool {
        self.connection_trouble.lock().due()
    }
}

impl ClientContext for Reporter {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "FAIL" && level as i32 <= RDKafkaLogLevel::Info as i32 {
            self.note_failure(Unreachable::from_log(message));
        }
        // FAIL is noted, and most come again as errors; CONFWARN is about another kind of client's property.
        let is_warning = level as i32 <= RDKafkaLogLevel::Warning as i32;
        if is_warning && facility == "OFFSET" && message.contains("out of range") {
            error!(parent: &self.role, "records were deleted before they were read, and are missing: {message}");
        } else if is_warning
            && !matches!(facility, "FAIL" | "CONFWARN")
            && (facility != "SSL" || self.may_mention_a_connection())
        {
            warn!(target: "librdkafka", parent: &self.role, "{message}");
        } else {
            debug!(target: "librdkafka", parent: &self.role, "{facility} {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, BrokerTransportFailure, PartitionEOF, Resolve, SSL};
        let worth_saying = match error.rdkafka_error_code() {
            Some(PartitionEOF) => false,
            Some(AllBrokersDown | Authentication | BrokerTransportFailure | Resolve | SSL) => {
                self.may_mention_a_connection()
            }
            _ => true,
        };
        if worth_saying {
            warn!(target: "librdkafka", parent: &self.role, "{reason}");
        }
    }
}
