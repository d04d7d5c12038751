//! Questions to the cluster for `check` and `kb`. None of them writes a record or moves an offset.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::Offset;
use rdkafka::consumer::CommitMode;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::deliveries::Deliveries;
pub use super::unreachable::Unreachable;
use super::{Event, Partition, REQUEST_TIMEOUT, Reader, Record, client, offset_list, topics};
use crate::pipeline::{Role, RoleContext};
use crate::settings::Settings;

const POLL: Duration = Duration::from_millis(100);
/// A refusal ends the first try. Any other failure ends the second, so that another address has its turn.
const CONNECT_MILLIS: [u64; 3] = [300, 2_500, 10_000];
const SAMPLED_OFFSETS: i64 = 20;
const SAMPLED_PARTITIONS: usize = 4;

/// The kind of resource on which a right is missing.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not authorised")]
pub enum Denied {
    Topic,
    Group,
    TransactionalId,
}

pub struct Probe {
    pub duty: RoleContext,
    asker: BaseProducer<Deliveries>,
    /// The addresses that the brokers advertise.
    pub brokers: Vec<String>,
}

impl Probe {
    /// Fails with [`Unreachable`], or with a `UsageError` if the properties do not fit together.
    pub fn connect(settings: Arc<Settings>) -> Result<Self> {
        let address = settings.kafka.brokers.clone();
        // A consumer must name a group even if it never joins, and the brokers log each that they refuse.
        Self::connect_to(RoleContext::new(Role::Tagger.name(), settings), &address)
    }

    /// As [`Self::connect`], to one of [`Self::brokers`].
    pub fn reach(&self, address: &str) -> Result<()> {
        Self::connect_to(self.duty.clone(), address).map(drop)
    }

    fn connect_to(duty: RoleContext, address: &str) -> Result<Self> {
        let mut config = client::admin_config(&duty);
        let asker: BaseProducer<_> = client::create(config.set("bootstrap.servers", address), Deliveries::new())?;
        for (round, millis) in CONNECT_MILLIS.into_iter().enumerate() {
            if let Ok(brokers) = topics::addresses(asker.client(), Duration::from_millis(millis)) {
                return Ok(Self { duty, asker, brokers });
            }
            asker.poll(POLL);
            if let Some(why) = asker.context().reporter.take_failure(|why| round > 0 || why.is_refusal()) {
                return Err(why.into());
            }
        }
        Err(Unreachable(format!("no answer from {address}")).into())
    }

    /// Some properties are refused only by a consumer, or only by a producer.
    pub fn try_properties(&self) -> Result<()> {
        Reader::alone(&self.duty)?;
        let mut config = client::producer_config(&self.duty);
        client::create::<_, BaseProducer<_>>(config.remove("transactional.id"), Deliveries::new()).map(drop)
    }

    /// 0 if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> Result<usize> {
        let partitions = topics::partitions(self.asker.client(), topic);
        partitions.map(|all| all.len()).map_err(|error| error.downcast_ref().copied().map_or(error, refusal))
    }

    /// Those that are named, and those that a pattern matches.
    pub fn inputs(&self) -> Result<Vec<String>> {
        let names = &self.duty.settings.topics;
        let mut inputs = names.input.names.clone();
        if !names.input.patterns.is_empty() {
            let all = self.asker.client().fetch_metadata(None, REQUEST_TIMEOUT)?;
            inputs.extend(all.topics().iter().map(|about| about.name().to_owned()).filter(|name| names.is_input(name)));
        }
        inputs.sort();
        inputs.dedup();
        Ok(inputs)
    }

    pub fn cleanup_policy(&self, topic: &str) -> Result<String> {
        topics::cleanup_policy(&self.duty, topic)
    }

    /// `key` is its name in the settings.
    pub fn may_create(&self, key: &str, topic: &str) -> Result<()> {
        let ((admin, options), new) = (topics::admin(&self.duty)?, topics::new_topic(key, topic, 1));
        let answers = topics::block_on(admin.create_topics([&new], &options.validate_only(true)))??;
        answers.into_iter().try_for_each(|answer| answer.map(drop).map_err(|(_, code)| refusal(code)))
    }

    /// Commits for a partition that cannot exist. The broker checks both rights before it finds that out.
    pub fn may_read(&self, role: &str, topic: &str) -> Result<()> {
        let (reader, nowhere) =
            (Reader::alone(&self.duty.named(role))?, Partition { topic: topic.into(), number: 99_999 });
        let code_of = |error: &KafkaError| error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let offsets = offset_list([(&nowhere, Offset::Offset(0))])?;
        ensure!(reader.may_see_the_group(&offsets)?, Denied::Group);
        match reader.commit(&offsets, CommitMode::Sync).map_err(|error| code_of(&error)) {
            Ok(()) | Err(Code::UnknownTopicOrPartition) => Ok(()),
            Err(code) => Err(refusal(code)),
        }
    }

    /// Sends a record with a value of `acks` that the protocol forbids. The broker checks the right before that.
    pub fn may_write(&self, topic: &str) -> Result<()> {
        let mut config = client::admin_config(&self.duty);
        config.remove("delivery.timeout.ms").set("message.timeout.ms", "10000").set("acks", "2").set("retries", "0");
        let producer: BaseProducer<_> = client::create(config.remove("message.send.max.retries"), Deliveries::new())?;
        producer.send(BaseRecord::<(), (), _>::with_opaque_to(topic, 0)).map_err(|(error, _)| error)?;
        producer.flush(2 * REQUEST_TIMEOUT)?;
        match producer.context().first_failure() {
            None | Some(Code::InvalidRequiredAcks) => Ok(()),
            Some(code) => Err(refusal(code)),
        }
    }

    /// With an id of its own, so that no running process is fenced.
    pub fn may_transact(&self, role: &str) -> Result<()> {
        let producer: BaseProducer<_> =
            client::create(&client::producer_config(&self.duty.named(role)), Deliveries::new())?;
        producer.init_transactions(2 * REQUEST_TIMEOUT).map_err(|error| match error.rdkafka_error_code() {
            Some(Code::TransactionalIdAuthorizationFailed) => Denied::TransactionalId.into(),
            _ => error.into(),
        })
    }

    pub fn latest_records(&self, topic: &str) -> Result<Vec<Record>> {
        let mut reader = Reader::alone(&self.duty)?;
        let partitions = reader.partitions(topic)?;
        let (beginnings, mut ends) = (reader.beginnings(&partitions)?, reader.ends(&partitions)?);
        ends.retain(|partition, end| beginnings[partition] < *end);
        let (mut records, began) = (Vec::new(), Instant::now());
        for (partition, &end) in ends.iter().take(SAMPLED_PARTITIONS) {
            reader.assign([(partition, Offset::Offset(beginnings[partition].max(end - SAMPLED_OFFSETS)))])?;
            loop {
                ensure!(began.elapsed() < REQUEST_TIMEOUT, "the broker sends no records of {partition}");
                match reader.poll(POLL)? {
                    Some(Event::Record(record)) if record.offset < end => records.push(record),
                    Some(_) => break reader.let_go()?,
                    None => {}
                }
            }
        }
        Ok(records)
    }
}

fn refusal(code: Code) -> anyhow::Error {
    match code {
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => Denied::Topic.into(),
        Code::GroupAuthorizationFailed => Denied::Group.into(),
        other => other.into(),
    }
}
