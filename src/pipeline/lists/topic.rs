//! The rows of the kb topic.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{LastGood, Lists, report};
use crate::kafka::Record;
use crate::kb::{self, List, Row};
use crate::pipeline::follower::MaterializedView;
use crate::runtime::clock::{Throttle, Timer};
use crate::runtime::metrics::METRICS;
use crate::store::{durable, is_outage};

/// The rows of a topic that is never idle are put to use this often.
const MAX_PUBLISH_DELAY: Duration = Duration::from_millis(500);
const COPY_FORMAT: u32 = 1;

#[derive(Default)]
pub struct TopicRows {
    /// By key.
    rows: BTreeMap<Vec<u8>, GoodRow>,
    /// The keys whose latest record was refused, with its offset and the reason.
    pub refused: BTreeMap<Vec<u8>, (i64, String)>,
}

struct GoodRow {
    offset: i64,
    value: String,
    list: List,
}

impl GoodRow {
    fn parse(offset: i64, value: &[u8]) -> Result<Self> {
        Ok(Self { offset, list: kb::read_row(value)?, value: String::from_utf8_lossy(value).into() })
    }
}

/// Each key's hash, with its last good value.
#[derive(Serialize, Deserialize)]
struct SavedRows<T> {
    rows: Vec<(u64, T)>,
}

impl TopicRows {
    pub fn apply(&mut self, record: &Record) -> Result<()> {
        let key = record.key.clone().context("it has no key")?;
        match record.value.as_deref().map(|value| GoodRow::parse(record.offset, value)) {
            Some(Ok(row)) => _ = self.rows.insert(key.clone(), row),
            None => _ = self.rows.remove(&key),
            Some(Err(error)) => {
                self.refused.insert(key, (record.offset, format!("{error:#}")));
                return Err(error);
            }
        }
        self.refused.remove(&key);
        Ok(())
    }

    /// Gives the refused keys their last good rows, where the topic no longer has those.
    pub fn restore(&mut self, last_good: &LastGood, topic: &str) -> Result<()> {
        let lacking = Vec::from_iter(self.refused.iter().filter(|(key, _)| !self.rows.contains_key(*key)));
        if lacking.is_empty() {
            return Ok(());
        }
        let Some(json) = last_good.read(topic)? else { return Ok(()) };
        let saved = BTreeMap::from_iter(durable::parse_versioned::<SavedRows<String>>(&json, COPY_FORMAT)?.rows);
        for (key, &(offset, _)) in lacking {
            let row = saved.get(&xxh3_64(key)).and_then(|value| GoodRow::parse(offset, value.as_bytes()).ok());
            self.rows.extend(row.map(|row| (key.clone(), row)));
        }
        Ok(())
    }

    fn to_json(&self) -> Result<Vec<u8>> {
        let rows = self.rows.iter().map(|(key, row)| (xxh3_64(key), &row.value)).collect();
        durable::versioned(COPY_FORMAT, &SavedRows { rows })
    }

    pub fn list(&self, topic: &str) -> Result<List> {
        let mut list = List::new(topic, "offset");
        for GoodRow { offset, list: rows, .. } in self.rows.values() {
            for row in rows.rows() {
                list.add(Row { number: usize::try_from(*offset)?, ..row })?;
            }
        }
        Ok(list)
    }
}

pub struct TopicView {
    lists: Lists,
    last_good: LastGood,
    topic: String,
    rows: TopicRows,
    /// Since the first of the records that are not yet in use.
    unpublished: Option<Timer>,
    /// Until the saved rows have been restored. They must not be replaced before that.
    restore: Option<Throttle>,
    has_saved: bool,
}

impl TopicView {
    /// Even an empty topic replaces the rows of the view before it.
    pub fn new(lists: Lists, last_good: LastGood, topic: String) -> Self {
        let (unpublished, restore) = (Some(Timer::start()), Some(Throttle::seconds(10)));
        Self { lists, last_good, topic, rows: TopicRows::default(), unpublished, restore, has_saved: false }
    }

    fn restore_if_due(&mut self) {
        if !self.restore.as_mut().is_some_and(Throttle::due) {
            return;
        }
        match self.rows.restore(&self.last_good, &self.topic) {
            Err(error) if is_outage(&error) => return tracing::warn!("{error:#}"),
            outcome => outcome.unwrap_or_else(report),
        }
        self.restore = None;
        self.unpublished.get_or_insert_with(Timer::start);
    }

    fn use_rows(&mut self) -> Result<()> {
        self.lists.set_topic_rows(self.rows.list("the kb topic")?)?;
        if self.restore.is_none() && (self.has_saved || !self.rows.rows.is_empty()) {
            self.last_good.save(&self.topic, self.rows.to_json()?.into());
            self.has_saved = true;
        }
        Ok(())
    }
}

impl MaterializedView for TopicView {
    fn apply(&mut self, record: &Record) -> Result<()> {
        self.unpublished.get_or_insert_with(Timer::start);
        self.rows.apply(record)
    }

    fn publish(&mut self, is_idle: bool) {
        self.restore_if_due();
        if self.unpublished.take_if(|timer| is_idle || timer.elapsed() > MAX_PUBLISH_DELAY).is_none() {
            return;
        }
        let is_refused = self.use_rows().map_err(report).is_err();
        METRICS.kb_broken.with_label_values(&["topic"]).set(self.rows.refused.len().max(is_refused.into()) as i64);
    }
}
