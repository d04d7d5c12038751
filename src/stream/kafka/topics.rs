//! Waits for the broker, and creates our topics.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, Producer};
use tracing::{info, warn};

use super::client::{self, Reporter};
use super::{Partition, REQUEST_TIMEOUT};
use crate::stream::{Duty, Every};

/// Short, so that a shutdown is noticed while the broker is down.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
const BROKERS_CHOICE: i32 = -1;

/// The partitions of each of `needed`, once they all exist; `None` if told to stop first.
pub fn wait_for<const N: usize>(duty: &Duty, needed: [&str; N]) -> Result<Option<[Vec<Partition>; N]>> {
    // An admin client drops librdkafka's reports, and they say why a broker cannot be reached.
    let asker: BaseProducer<_> = client::create(&client::admin_config(duty), super::writer::Deliveries::new())?;
    let (mut complaint, mut creation) = (Every::seconds(30), Every::seconds(10));
    let began = Instant::now();
    while !duty.stopping() {
        let mut look = || {
            partitions(asker.client(), needed[0])?;
            if duty.settings.kafka.create_topics && creation.due() {
                create_missing(duty, asker.client()).unwrap_or_else(|error| warn!("{error:#}"));
            }
            let mut found = [const { Vec::new() }; N];
            for (topic, found) in needed.iter().zip(&mut found) {
                *found = partitions(asker.client(), topic)?;
                ensure!(!found.is_empty(), "the topic {topic} does not exist");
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
            warn!("waiting: {error:#}");
        }
    }
    Ok(None)
}

/// Empty if the topic does not exist.
pub(super) fn partitions(client: &Client<impl ClientContext>, topic: &str) -> Result<Vec<Partition>> {
    let metadata = client.fetch_metadata(Some(topic), METADATA_TIMEOUT);
    let metadata = metadata.map_err(|error| anyhow!("no answer from kafka.brokers: {error}"))?;
    let about = metadata.topics().first().with_context(|| format!("the broker says nothing about {topic}"))?;
    match about.error().map(RDKafkaErrorCode::from) {
        None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
        Some(code) => bail!("cannot use the topic {topic}: {code}"),
    }
    Ok((0..).take(about.partitions().len()).map(|number| Partition { topic: topic.into(), number }).collect())
}

pub fn is_compacted(duty: &Duty, topic: &str) -> Result<bool> {
    let (admin, options) = admin(duty)?;
    let answers = duty.runtime.block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
    let policy = answers.into_iter().flatten().flatten().find_map(|about| about.get("cleanup.policy")?.value.clone());
    let policy = policy.with_context(|| format!("cannot read the cleanup.policy of {topic} (DescribeConfigs)"))?;
    Ok(policy.contains("compact"))
}

fn admin(duty: &Duty) -> Result<(AdminClient<Reporter>, AdminOptions)> {
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    Ok((client::create(&client::admin_config(duty), Reporter::new())?, options))
}

fn create_missing(duty: &Duty, client: &Client<impl ClientContext>) -> Result<()> {
    let topics = &duty.settings.topics;
    let like_the_input = match partitions(client, &topics.input).as_deref() {
        Ok([.., last]) => last.number + 1,
        _ => BROKERS_CHOICE,
    };
    let new = |name, partitions| NewTopic::new(name, partitions, TopicReplication::Fixed(BROKERS_CHOICE));
    let ours = [
        new(&topics.entities, like_the_input),
        new(&topics.feedback, like_the_input),
        // Room for the largest input and our headers on top.
        new(&topics.dead_letters, 1).set("max.message.bytes", "8388608"),
        new(&topics.kb, 1).set("cleanup.policy", "compact"),
        new(&topics.corrections, 1).set("cleanup.policy", "compact"),
    ];
    let missing = ours.iter().filter(|topic| partitions(client, topic.name).is_ok_and(|found| found.is_empty()));
    let missing: Vec<_> = missing.collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (admin, options) = admin(duty)?;
    for outcome in duty.runtime.block_on(admin.create_topics(missing, &options)).context("cannot create topics")? {
        match outcome {
            Ok(topic) => info!("created the topic {topic}"),
            Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((topic, code)) => warn!("cannot create the topic {topic}: {code}"),
        }
    }
    Ok(())
}
