//! Tests the connection to a cluster, and our rights on it. Nothing here writes a record or moves an offset.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::admin::{self, NativeClient, NativeConnection};
use super::consumer::NativeConsumer;
use super::login::LoggedIn;
use super::producer::DeliveryContext;
use super::{config, partition_list};
use crate::kafka::backend::ConsumerKind;
use crate::kafka::{ClientConfig, ErrorCode, Fencing, Metadata, NewTopic, Partition, REQUEST_TIMEOUT};

const POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(3);

/// The kind of resource on which a right is missing.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not authorised")]
pub enum Denied {
    Topic,
    Group,
    TransactionalId,
}

impl Denied {
    pub fn is_cause_of(error: &anyhow::Error) -> bool {
        error.is::<Self>() || error.downcast_ref().is_some_and(|&code| explain(code).is::<Self>())
    }
}

pub struct Probe {
    client: ClientConfig,
    connection: NativeConnection,
    /// The addresses that the brokers advertise.
    pub brokers: Vec<String>,
}

impl Probe {
    /// Fails with [`super::Unreachable`], or with a `UsageError` if the properties do not fit together.
    pub fn connect(client: ClientConfig) -> Result<Self> {
        let connection = NativeConnection::new(&client)?;
        let brokers = connection.reach(&client.brokers)?;
        Ok(Self { client, connection, brokers })
    }

    /// As [`Self::connect`], to one of [`Self::brokers`].
    pub fn reach(&self, address: &str) -> Result<()> {
        Self::connect(ClientConfig { brokers: address.into(), ..self.client.clone() }).map(drop)
    }

    /// Some properties are refused only by a consumer, or only by a producer.
    pub fn try_properties(&self) -> Result<()> {
        NativeConsumer::new(&self.client, ConsumerKind::Standalone)?;
        self.producer(&config::for_producer(&self.client, None)).map(drop)
    }

    /// 0 if the topic does not exist.
    pub fn partition_count(&self, topic: &str) -> Result<usize> {
        match self.connection.partitions(topic) {
            Ok(partitions) => Ok(partitions.len()),
            Err(error) => Err(error.downcast_ref().copied().map_or(error, explain)),
        }
    }

    pub fn has_topic_ids(&self) -> bool {
        self.connection.has_topic_ids()
    }

    pub fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self.connection.native().fetch_metadata(None, REQUEST_TIMEOUT)?;
        Ok(metadata.topics().iter().map(|about| about.name().into()).collect())
    }

    pub fn cleanup_policy(&self, topic: &str) -> Result<String> {
        admin::cleanup_policy(&self.client, topic)
    }

    pub fn may_create(&self, topic: NewTopic) -> Result<()> {
        for creation in admin::create_topics(&self.client, &[topic], true)? {
            creation.map_err(|(_, code)| explain(code))?;
        }
        Ok(())
    }

    /// Commits for a partition that cannot exist. The broker checks both rights before it finds that out.
    pub fn may_read(&self, group: &str, topic: &str) -> Result<()> {
        let consumer = NativeConsumer::new(&self.as_group(group), ConsumerKind::Standalone)?;
        let offsets = partition_list(&[Partition::new(topic, 99_999)], Offset::Offset(0))?;
        ensure!(may_see_the_group(&consumer, &offsets)?, Denied::Group);
        let Err(error) = consumer.commit_and_wait(offsets)? else { return Ok(()) };
        match error.rdkafka_error_code().unwrap_or(ErrorCode::Unknown) {
            ErrorCode::UnknownTopicOrPartition => Ok(()),
            code => Err(explain(code)),
        }
    }

    /// Sends a record with a value of `acks` that the protocol forbids. The broker checks the right before that.
    pub fn may_write(&self, topic: &str) -> Result<()> {
        let mut config = config::for_admin(&self.client);
        config.remove("delivery.timeout.ms").remove("message.send.max.retries");
        config.set("message.timeout.ms", "10000").set("acks", "2").set("retries", "0");
        let producer = self.producer(&config)?;
        producer.send(BaseRecord::<(), (), _>::with_opaque_to(topic, 0)).map_err(|(error, _)| error)?;
        producer.flush(2 * REQUEST_TIMEOUT)?;
        match producer.context().first_failure() {
            None | Some(ErrorCode::InvalidRequiredAcks) => Ok(()),
            Some(code) => Err(explain(code)),
        }
    }

    /// With an id of its own, so that no running process is fenced.
    pub fn may_transact(&self, group: &str) -> Result<()> {
        let config = config::for_producer(&self.as_group(group), Some(&Fencing::ByGroup.transactional_id(group)));
        let producer = self.producer(&config)?;
        producer.init_transactions(2 * REQUEST_TIMEOUT).map_err(|error| match error.rdkafka_error_code() {
            Some(ErrorCode::TransactionalIdAuthorizationFailed) => Denied::TransactionalId.into(),
            _ => error.into(),
        })
    }

    fn producer(&self, config: &rdkafka::ClientConfig) -> Result<LoggedIn<BaseProducer<DeliveryContext>>> {
        LoggedIn::new(&self.client, config, DeliveryContext::new)
    }

    fn as_group(&self, group: &str) -> ClientConfig {
        ClientConfig { group: group.into(), ..self.client.clone() }
    }
}

/// Waits for the group's coordinator. `false` if the brokers refuse to name it, which a commit would only wait out.
fn may_see_the_group(consumer: &NativeConsumer, partitions: &TopicPartitionList) -> Result<bool> {
    let started = Instant::now();
    let mut timeout = POLL;
    loop {
        let Err(error) = consumer.inner().committed_offsets(partitions.clone(), timeout) else { return Ok(true) };
        let reported = consumer.inner().poll(timeout).and_then(Result::err);
        let mut errors = reported.iter().chain([&error]);
        if errors.any(|error| error.rdkafka_error_code() == Some(ErrorCode::GroupAuthorizationFailed)) {
            return Ok(false);
        }
        ensure!(started.elapsed() < 2 * REQUEST_TIMEOUT, "the group's coordinator does not answer: {error}");
        timeout = LONGEST_POLL.min(2 * timeout);
    }
}

fn explain(code: ErrorCode) -> anyhow::Error {
    match code {
        ErrorCode::TopicAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => Denied::Topic.into(),
        ErrorCode::GroupAuthorizationFailed => Denied::Group.into(),
        other => other.into(),
    }
}
