//! Asks the brokers how far each role's group is behind. It is a thread of its own, so a stuck role hides nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::debug;

use super::{Role, RoleContext};
use crate::kafka::Reader;
use crate::runtime::metrics::METRICS;

const LOOK_EVERY: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
/// Readiness waits for this, beside the roles.
const BROKERS: &str = "brokers";

/// By role and topic.
type Lags = BTreeMap<[String; 2], i64>;

pub fn watch(duty: &RoleContext, roles: &[Role]) {
    let mut shown = Lags::new();
    while !duty.stopping() {
        follow(duty, roles, &mut shown).unwrap_or_else(|error| debug!("lag is not measured: {error:#}"));
        show(Lags::new(), &mut shown);
        duty.sleep(LOOK_EVERY);
    }
}

fn follow(duty: &RoleContext, roles: &[Role], shown: &mut Lags) -> Result<()> {
    let open = |role: &Role| Reader::observer(&duty.named(role.name()));
    let mut readers = roles.iter().map(open).collect::<Result<Vec<_>>>()?;
    while !duty.stopping() {
        let is_reached = readers.first().is_some_and(Reader::reaches_a_broker);
        duty.health.set_ready(BROKERS, is_reached);
        let mut lags = Lags::new();
        for (&role, reader) in roles.iter().zip(&readers).filter(|_| is_reached) {
            measure(duty, role, reader, &mut lags).unwrap_or_else(|error| debug!("lag is not measured: {error:#}"));
        }
        show(lags, shown);
        let began = Instant::now();
        while began.elapsed() < LOOK_EVERY && !duty.stopping() {
            // librdkafka's reports pile up unless they are collected.
            readers.iter_mut().try_for_each(|reader| reader.poll(POLL).map(drop))?;
        }
    }
    Ok(())
}

/// No figure is better than an old one. The others stay in place, since a scrape that missed one would reset an alert.
fn show(lags: Lags, shown: &mut Lags) {
    for labels in shown.keys().filter(|&labels| !lags.contains_key(labels)) {
        METRICS.lag.remove_label_values(labels).ok();
    }
    lags.iter().for_each(|(labels, &lag)| METRICS.lag.with_label_values(labels).set(lag));
    *shown = lags;
}

fn measure(duty: &RoleContext, role: Role, reader: &Reader, lags: &mut Lags) -> Result<()> {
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
        lags.insert([role.name().into(), of_a_topic[0].topic.clone()], behind.sum());
    }
    Ok(())
}
