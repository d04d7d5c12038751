//! The latest dead letters, by their reasons.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde::Serialize;

use super::tail::Tail;
use super::watch::Source;
use crate::pipeline::RoleContext;
use crate::pipeline::dead_letters::ErrorHeaders;

/// A dead letter can be large.
const OFFSETS_PER_UPDATE: usize = 100;
const MOST_REASONS: usize = 20;

pub struct Refusals {
    tail: Tail,
    group: String,
}

#[derive(Clone, Serialize)]
pub struct Refusal {
    /// Where the records came from.
    topic: String,
    reason: String,
    /// Of those that were read.
    count: usize,
    /// The last one's, as is `time`.
    message: String,
    time: Option<DateTime<Utc>>,
}

impl Source for Refusals {
    /// By topic and reason.
    type View = BTreeMap<(String, String), Refusal>;
    const INTERVAL: Duration = Duration::from_secs(2);

    fn new(RoleContext { kafka, config, .. }: &RoleContext) -> Self {
        Self { tail: Tail::new(kafka, &config.topics.dead_letters), group: config.kafka.group.clone() }
    }

    fn update(&mut self, view: &Mutex<Self::View>) -> Result<bool> {
        let records = self.tail.read(OFFSETS_PER_UPDATE)?.records;
        let mut view = view.lock();
        for record in records {
            let Some((error, _)) = ErrorHeaders::split(&record).filter(|(error, _)| error.group == self.group) else {
                continue;
            };
            let (topic, reason) = (error.partition.topic, error.code);
            let key = (topic.clone(), reason.clone());
            let count = view.remove(&key).map_or(1, |earlier| earlier.count + 1);
            let time = record.timestamp.and_then(DateTime::from_timestamp_millis);
            if view.len() >= MOST_REASONS {
                let oldest = view.values().map(|refusal| refusal.time).min();
                view.retain(|_, refusal| Some(refusal.time) != oldest);
            }
            view.insert(key, Refusal { topic, reason, count, message: error.message, time });
        }
        Ok(true)
    }
}
