//! Asks the brokers how far each role's group is behind. It is a thread of its own, so a stuck role hides nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use tracing::debug;

use crate::kafka::Consumer;
use crate::pipeline::{Role, RoleContext, Topics};
use crate::runtime::clock::Timer;
use crate::runtime::metrics::METRICS;

const INTERVAL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
/// Readiness waits for this, beside the roles.
const BROKERS: &str = "brokers";

/// By role and topic.
type Lags = BTreeMap<[String; 2], i64>;

pub fn watch_lag(context: &RoleContext, roles: &[Role]) {
    let mut shown = Lags::new();
    while !context.stop.is_requested() {
        keep_measuring(context, roles, &mut shown).unwrap_or_else(report);
        show(Lags::new(), &mut shown);
        context.stop.sleep(INTERVAL);
    }
}

fn keep_measuring(context: &RoleContext, roles: &[Role], shown: &mut Lags) -> Result<()> {
    let open = |role: &Role| Consumer::observer(&context.named(role.name()).kafka);
    let mut consumers = roles.iter().map(open).collect::<Result<Vec<_>>>()?;
    while !context.stop.is_requested() {
        let is_reached = consumers.first().is_some_and(|consumer| consumer.metadata().reaches_a_broker());
        context.health.set_ready(BROKERS, is_reached);
        let mut lags = Lags::new();
        if is_reached {
            for (&role, consumer) in roles.iter().zip(&consumers) {
                measure(&context.config.topics, role, consumer, |topic, _, lag| {
                    *lags.entry([role.name().into(), topic.into()]).or_default() += lag;
                })
                .unwrap_or_else(report);
            }
        }
        show(lags, shown);
        let timer = Timer::start();
        while timer.elapsed() < INTERVAL && !context.stop.is_requested() {
            // librdkafka's reports pile up unless they are collected.
            for consumer in &mut consumers {
                consumer.poll(POLL)?;
            }
        }
    }
    Ok(())
}

fn report(error: anyhow::Error) {
    debug!("lag is not measured: {error:#}");
}

/// No figure is better than an old one. The others stay in place, since a scrape that missed one would reset an alert.
fn show(lags: Lags, shown: &mut Lags) {
    for labels in shown.keys().filter(|&labels| !lags.contains_key(labels)) {
        METRICS.lag.remove_label_values(labels).ok();
    }
    for (labels, &lag) in &lags {
        METRICS.lag.with_label_values(labels).set(lag);
    }
    *shown = lags;
}

/// `visit` is given each partition's topic, the group's offset and its lag.
pub fn measure(topics: &Topics, role: Role, consumer: &Consumer, mut visit: impl FnMut(&str, i64, i64)) -> Result<()> {
    let metadata = consumer.metadata();
    let partitions = match role {
        Role::Tagger => topics.input_partitions(metadata)?,
        Role::Trainer | Role::Archiver => {
            [metadata.partitions(&topics.entities)?, metadata.partitions(&topics.feedback)?].concat()
        }
    };
    let committed = consumer.committed(&partitions)?;
    let beginnings = consumer.beginnings(&partitions)?;
    let ends = consumer.ends(&partitions)?;
    for partition in &partitions {
        let next = committed.get(partition).map_or(0, |offset| offset.next).max(beginnings[partition]);
        visit(&partition.topic, next, (ends[partition] - next).max(0));
    }
    Ok(())
}
