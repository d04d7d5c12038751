//! What the roles would make of their topics as they are now, for `check` and `kb`.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::lists::{LastGood, TopicRows};
use super::ownership::{self, Access, Ownership};
pub use super::tagger::{FormatGuess, InputFormat, Sample, Suggestion, Trial};
use super::{Config, Role, RoleContext};
use crate::kafka::{self, Client, ClientConfig, CompactedReader, Probe};
use crate::kb::List;
use crate::store::{Store, is_outage};

/// Of each partition. A run of deletes must not fill the sample.
const SAMPLED_OFFSETS: i64 = 200;
const SAMPLED_BYTES: usize = 32 << 20;

/// A consumer must name a group even if it never joins, and the brokers log each that they refuse.
fn client_config(config: &Config) -> ClientConfig {
    config.kafka.client_config(Role::Tagger.name())
}

pub fn connect(config: &Config) -> Result<Probe> {
    Probe::connect(client_config(config))
}

/// The input topics that are named, and those that a pattern matches.
pub fn input_topics(config: &Config, probe: &Probe) -> Result<Vec<String>> {
    let mut inputs = config.topics.input.names.clone();
    if config.topics.input.has_patterns() {
        inputs.extend(probe.topic_names()?.into_iter().filter(|name| config.topics.is_input(name)));
    }
    inputs.sort();
    inputs.dedup();
    Ok(inputs)
}

/// The topic's latest records.
pub fn sample(config: &Config, topic: &str) -> Result<Sample> {
    let (mut records, mut bytes) = (VecDeque::new(), 0);
    kafka::latest_records(&Client::new(client_config(config)), topic, SAMPLED_OFFSETS, |record| {
        bytes += record.size();
        records.push_back(record);
        while bytes > SAMPLED_BYTES && records.len() > 1 {
            bytes -= records.pop_front().map_or(0, |oldest| oldest.size());
        }
    })?;
    Ok(Sample::new(records.into(), config.registry.clone()))
}

/// The rows of the kb topic, and what is wrong with those that are refused.
pub fn read_kb_topic(config: &Config) -> Result<(List, Vec<String>)> {
    let topic = &config.topics.kb;
    ensure!(!topic.is_empty(), "topics.kb is empty");
    let mut rows = TopicRows::default();
    let mut reader = CompactedReader::open(&Client::new(client_config(config)), topic)?;
    // What is refused is kept in `rows`.
    reader.read_to_end(|record| _ = rows.apply(&record)).with_context(|| format!("cannot read {topic}"))?;
    rows.restore(&LastGood::open(config)?, topic)?;
    let refused = rows.refused.iter().map(|(key, (offset, reason))| {
        format!("{topic}, offset {offset}, key {:?}: {reason}", String::from_utf8_lossy(key))
    });
    Ok((rows.list(topic)?, refused.collect()))
}

/// Fails if another pipeline has the group, a topic or a store that these roles use. Otherwise, whether the topic of
/// owners can be read.
pub fn check_owners(config: Arc<Config>, roles: &[Role]) -> Result<bool> {
    let Some(role) = Role::ALL.into_iter().find(|role| roles.contains(role)) else { return Ok(true) };
    let mut context = RoleContext::new(role.name(), config.clone());
    context.ownership = Arc::new(Ownership::new(&config, role == Role::Tagger));
    let is_recorded = ownership::check_topics(&context)?;
    let stores = [
        (&config.store.archive, roles.iter().any(|&role| role != Role::Tagger)),
        (&config.store.models, roles.contains(&Role::Trainer) || (role == Role::Tagger && config.has_default_models())),
    ];
    for (location, _) in stores.into_iter().filter(|(_, is_used)| *is_used) {
        // A store that cannot be used has a finding of its own.
        let Ok(store) = Store::open(location) else { continue };
        match ownership::settle_store(&context, &store, Access::Check) {
            Err(error) if is_outage(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(is_recorded)
}
