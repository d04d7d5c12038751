//! Waits for the broker and for a role's topics, and creates our own.

use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tracing::{info, warn};

use crate::kafka::{ErrorCode, Metadata, NewTopic, Partition};
use crate::pipeline::RoleContext;
use crate::runtime::clock::{Throttle, Timer};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A topic that was just created takes a moment to show.
const WARN_AFTER: Duration = Duration::from_secs(2);
pub const TOO_OLD: &str = "the brokers are older than Kafka 2.8, and have no topic ids: if a topic is deleted and created \
                           again while it is read, records are lost";
static AGE_WARNING: Once = Once::new();

/// The partitions of the inputs, once there are any and all of `needed` exist; `None` if told to stop first.
pub fn wait_for_inputs(context: &RoleContext, needed: &[&str]) -> Result<Option<Vec<Partition>>> {
    let topics = &context.config.topics;
    wait(context, needed, |metadata| match topics.input_partitions(metadata)? {
        none if none.is_empty() && topics.input.has_patterns() => bail!("no topic matches {}", topics.input),
        none if none.is_empty() => bail!("the topic {} does not exist", topics.input),
        found => Ok(found),
    })
}

/// Whether all of `needed` came to exist before it was told to stop.
pub fn wait_for(context: &RoleContext, needed: &[&str]) -> Result<bool> {
    Ok(wait(context, needed, |_| Ok(()))?.is_some())
}

fn wait<T>(context: &RoleContext, needed: &[&str], find: impl Fn(&dyn Metadata) -> Result<T>) -> Result<Option<T>> {
    let connection = context.kafka.connection()?;
    let metadata: &dyn Metadata = connection.as_ref();
    let mut creation = Throttle::seconds(10);
    let mut check = || -> Result<T> {
        // Fails if no broker answers.
        metadata.partitions(needed[0])?;
        if context.config.kafka.create_topics && creation.due() {
            create_missing(context, metadata).unwrap_or_else(|error| warn!("{error:#}"));
        }
        let found = find(metadata)?;
        for topic in needed {
            ensure!(!metadata.partitions(topic)?.is_empty(), "the topic {topic} does not exist");
        }
        Ok(found)
    };
    let timer = Timer::start();
    let mut warning = Throttle::seconds(30);
    while !context.stop.is_requested() {
        let error = match check() {
            Ok(found) => {
                if !connection.has_topic_ids() {
                    AGE_WARNING.call_once(|| warn!("{TOO_OLD}"));
                }
                return Ok(Some(found));
            }
            Err(error) => error,
        };
        connection.wait(CHECK_INTERVAL);
        if timer.elapsed() > WARN_AFTER && warning.due() {
            let reason = match connection.diagnose(&error) {
                Some(why) => format!("no answer from kafka.brokers: {why}; to mend it, {}", why.advice()),
                None => format!("{error:#}"),
            };
            warn!("waiting: {reason}");
            context.health.explain(&context.name, &reason);
        }
    }
    Ok(None)
}

/// `key` is its name in the settings.
pub fn new_topic<'a>(key: &str, name: &'a str, input_partitions: Option<i32>) -> NewTopic<'a> {
    match key {
        // Room for the largest input and our headers on top.
        "dead_letters" => NewTopic { name, partitions: Some(1), config: &[("max.message.bytes", "8388608")] },
        "kb" | "corrections" | "owners" => {
            NewTopic { name, partitions: Some(1), config: &[("cleanup.policy", "compact")] }
        }
        _ => NewTopic { name, partitions: input_partitions, config: &[] },
    }
}

fn create_missing(context: &RoleContext, metadata: &dyn Metadata) -> Result<()> {
    let topics = &context.config.topics;
    let inputs = topics.input_partitions(metadata).unwrap_or_default();
    let input_partitions = inputs.iter().map(|partition| partition.number + 1).max();
    let mut missing = Vec::new();
    for (key, name) in topics.ours() {
        if metadata.partitions(name).is_ok_and(|found| found.is_empty()) {
            missing.push(new_topic(key, name, input_partitions));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    for creation in context.kafka.create_topics(&missing).context("cannot create topics")? {
        match creation {
            Ok(topic) => info!("created the topic {topic}"),
            Err((_, ErrorCode::TopicAlreadyExists)) => {}
            Err((topic, code)) => warn!("cannot create the topic {topic}: {code}"),
        }
    }
    Ok(())
}
