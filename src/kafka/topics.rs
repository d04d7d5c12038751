//! Waits for the broker, and creates our topics.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::{Metadata, MetadataBroker, MetadataTopic};
use rdkafka::producer::{BaseProducer, Producer};
use tracing::{info, warn};

use super::client::{self, Reporter};
use super::deliveries::Deliveries;
use super::{Partition, REQUEST_TIMEOUT};
use crate::pipeline::{Every, RoleContext};
use crate::settings::Topics;

/// Short, so that a shutdown is noticed while the broker is down.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
const BROKERS_CHOICE: i32 = -1;

#[derive(Debug, thiserror::Error)]
#[error("no answer from kafka.brokers: {0}")]
struct NoAnswer(KafkaError);

/// The partitions of the inputs, once there are any and all of `needed` exist; `None` if told to stop first.
pub fn wait_for_inputs(duty: &RoleContext, needed: &[&str]) -> Result<Option<Vec<Partition>>> {
    let names = &duty.settings.topics;
    wait(duty, needed, |client| match inputs(client, names)? {
        none if none.is_empty() && names.input.patterns.is_empty() => bail!("the topic {} does not exist", names.input),
        none if none.is_empty() => bail!("no topic matches {}", names.input),
        found => Ok(found),
    })
}

/// Whether all of `needed` came to exist before it was told to stop.
pub fn wait_for(duty: &RoleContext, needed: &[&str]) -> Result<bool> {
    Ok(wait(duty, needed, |_| Ok(()))?.is_some())
}

fn wait<T>(duty: &RoleContext, needed: &[&str], also: impl Fn(&Client<Deliveries>) -> Result<T>) -> Result<Option<T>> {
    // An admin client drops librdkafka's reports, and they say why a broker cannot be reached.
    let asker: BaseProducer<_> = client::create(&client::admin_config(duty), Deliveries::new())?;
    let (mut complaint, mut creation) = (Every::seconds(30), Every::seconds(10));
    let began = Instant::now();
    while !duty.stopping() {
        let mut look = || {
            partitions(asker.client(), needed[0])?;
            if duty.settings.kafka.create_topics && creation.due() {
                create_missing(duty, asker.client()).unwrap_or_else(|error| warn!("{error:#}"));
            }
            let found = also(asker.client())?;
            for topic in needed {
                ensure!(!partitions(asker.client(), topic)?.is_empty(), "the topic {topic} does not exist");
            }
            Ok(found)
        };
        let error: anyhow::Error = match look() {
            Ok(found) => return Ok(Some(found)),
            Err(error) => error,
        };
        asker.poll(Duration::from_millis(250));
        // A topic that was just created takes a moment to show.
        if began.elapsed() > Duration::from_secs(2) && complaint.due() {
            match asker.context().reporter.take_failure(|_| error.is::<NoAnswer>()) {
                Some(why) => warn!("waiting: no answer from kafka.brokers: {why}; to mend it, {}", why.mend()),
                None => warn!("waiting: {error:#}"),
            }
        }
    }
    Ok(None)
}

/// Empty if the topic does not exist.
pub(super) fn partitions(client: &Client<impl ClientContext>, topic: &str) -> Result<Vec<Partition>> {
    let metadata = metadata(client, Some(topic))?;
    let about = metadata.topics().first().with_context(|| format!("the broker says nothing about {topic}"))?;
    match about.error().map(RDKafkaErrorCode::from) {
        None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(partitions_of(about).collect()),
        Some(code) => Err(code).with_context(|| format!("cannot use the topic {topic}")),
    }
}

/// Of the inputs that exist, sorted.
pub(super) fn inputs(client: &Client<impl ClientContext>, names: &Topics) -> Result<Vec<Partition>> {
    let mut found = BTreeSet::new();
    for name in &names.input.names {
        found.extend(partitions(client, name)?);
    }
    if !names.input.patterns.is_empty() {
        let all = metadata(client, None)?;
        found.extend(all.topics().iter().filter(|about| names.is_input(about.name())).flat_map(partitions_of));
    }
    Ok(Vec::from_iter(found))
}

/// How many there are.
pub(super) fn brokers(client: &Client<impl ClientContext>) -> Result<usize> {
    Ok(addresses(client, METADATA_TIMEOUT)?.len())
}

/// Those that the brokers advertise.
pub(super) fn addresses(client: &Client<impl ClientContext>, timeout: Duration) -> Result<Vec<String>> {
    // Of any one topic, since the answer for all can be very long.
    let metadata = client.fetch_metadata(Some("__consumer_offsets"), timeout).map_err(NoAnswer)?;
    let address = |broker: &MetadataBroker| match broker.host() {
        ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{}", broker.port()),
        host => format!("{host}:{}", broker.port()),
    };
    Ok(metadata.brokers().iter().map(address).collect())
}

fn metadata(client: &Client<impl ClientContext>, topic: Option<&str>) -> Result<Metadata> {
    Ok(client.fetch_metadata(topic, METADATA_TIMEOUT).map_err(NoAnswer)?)
}

fn partitions_of(about: &MetadataTopic) -> impl Iterator<Item = Partition> {
    (0..).take(about.partitions().len()).map(|number| Partition { topic: about.name().into(), number })
}

pub fn is_compacted(duty: &RoleContext, topic: &str) -> Result<bool> {
    Ok(cleanup_policy(duty, topic)?.contains("compact"))
}

pub(super) fn cleanup_policy(duty: &RoleContext, topic: &str) -> Result<String> {
    let (admin, options) = admin(duty)?;
    let answers = block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options))?;
    let policy = answers.into_iter().flatten().flatten().find_map(|about| about.get("cleanup.policy")?.value.clone());
    policy.with_context(|| format!("cannot read the cleanup.policy of {topic} (DescribeConfigs)"))
}

pub(super) fn admin(duty: &RoleContext) -> Result<(AdminClient<Reporter>, AdminOptions)> {
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    Ok((client::create(&client::admin_config(duty), Reporter::new())?, options))
}

/// The admin client's own thread does the work, so this only waits.
pub(super) fn block_on<T>(request: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(request))
}

/// `key` is its name in the settings.
pub(super) fn new_topic<'a>(key: &str, name: &'a str, like_the_input: i32) -> NewTopic<'a> {
    let new = |partitions| NewTopic::new(name, partitions, TopicReplication::Fixed(BROKERS_CHOICE));
    match key {
        // Room for the largest input and our headers on top.
        "dead_letters" => new(1).set("max.message.bytes", "8388608"),
        "kb" | "corrections" => new(1).set("cleanup.policy", "compact"),
        _ => new(like_the_input),
    }
}

fn create_missing(duty: &RoleContext, client: &Client<impl ClientContext>) -> Result<()> {
    let topics = &duty.settings.topics;
    let inputs = inputs(client, topics).unwrap_or_default();
    let like_the_input = inputs.iter().map(|partition| partition.number + 1).max().unwrap_or(BROKERS_CHOICE);
    let ours = Vec::from_iter(topics.ours().map(|(key, name)| new_topic(key, name, like_the_input)));
    let missing = ours.iter().filter(|topic| partitions(client, topic.name).is_ok_and(|found| found.is_empty()));
    let missing: Vec<_> = missing.collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (admin, options) = admin(duty)?;
    for outcome in block_on(admin.create_topics(missing, &options))?.context("cannot create topics")? {
        match outcome {
            Ok(topic) => info!("created the topic {topic}"),
            Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((topic, code)) => warn!("cannot create the topic {topic}: {code}"),
        }
    }
    Ok(())
}
