//! Asks the brokers how far each role's group is behind. It is a thread of its own, so a stuck role hides nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::debug;

use super::kafka::Reader;
use super::{Duty, Role};
use crate::metrics::METRICS;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
/// Readiness waits for this, beside the roles.
const BROKERS: &str = "brokers";

pub fn watch(duty: &Duty, roles: &[Role]) {
    while !duty.stopping() {
        follow(duty, roles).unwrap_or_else(|error| debug!("lag is not measured: {error:#}"));
        duty.sleep(LOOK_EVERY);
    }
}

fn follow(duty: &Duty, roles: &[Role]) -> Result<()> {
    let open = |role: &Role| Reader::observer(&duty.named(role.name()));
    let mut readers = roles.iter().map(open).collect::<Result<Vec<_>>>()?;
    while !duty.stopping() {
        duty.health.set_ready(BROKERS, readers.iter().any(Reader::reaches_a_broker));
        let mut lags = Vec::new();
        for (&role, reader) in roles.iter().zip(&readers) {
            measure(duty, role, reader, &mut lags).unwrap_or_else(|error| debug!("lag is not measured: {error:#}"));
        }
        // No figure is better than an old one.
        METRICS.lag.reset();
        lags.iter().for_each(|(role, topic, lag)| METRICS.lag.with_label_values(&[role.name(), topic]).set(*lag));
        let began = Instant::now();
        while began.elapsed() < LOOK_EVERY && !duty.stopping() {
            // librdkafka's reports pile up unless they are collected.
            readers.iter_mut().try_for_each(|reader| reader.poll(POLL).map(drop))?;
        }
    }
    Ok(())
}

fn measure(duty: &Duty, role: Role, reader: &Reader, lags: &mut Vec<(Role, String, i64)>) -> Result<()> {
    let names = &duty.settings.topics;
    let partitions = match role {
        Role::Tagger => reader.inputs(names)?,
        Role::Trainer | Role::Archiver => {
            [reader.partitions(&names.entities)?, reader.partitions(&names.feedback)?].concat()
        }
    };
    let (committed, beginnings) = (reader.committed(&partitions)?, reader.beginnings(&partitions)?);
    let ends = reader.ends(&partitions)?;
    for of_a_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
        let behind = of_a_topic.iter().map(|partition| {
            let next = committed.get(partition).map_or(0, |committed| committed.next).max(beginnings[partition]);
            (ends[partition] - next).max(0)
        });
        lags.push((role, of_a_topic[0].topic.clone(), behind.sum()));
    }
    Ok(())
}
