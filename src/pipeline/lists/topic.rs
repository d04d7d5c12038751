//! The rows of the kb topic.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Lists, report};
use crate::kafka::Record;
use crate::kb::{self, List, Row};
use crate::pipeline::follower::MaterializedView;
use crate::runtime::clock::Timer;
use crate::runtime::metrics::METRICS;

/// The rows of a topic that is never idle are put to use this often.
const MAX_PUBLISH_DELAY: Duration = Duration::from_millis(500);

/// By key, each with its offset.
#[derive(Default)]
pub struct TopicRows {
    rows: BTreeMap<Vec<u8>, (i64, List)>,
    /// The keys whose latest record was refused, with its offset and the reason.
    pub refused: BTreeMap<Vec<u8>, (i64, String)>,
}

impl TopicRows {
    pub fn apply(&mut self, record: &Record) -> Result<()> {
        let key = record.key.clone().context("it has no key")?;
        match record.value.as_deref().map(kb::read_row) {
            Some(Ok(row)) => _ = self.rows.insert(key.clone(), (record.offset, row)),
            None => _ = self.rows.remove(&key),
            Some(Err(error)) => {
                self.refused.insert(key, (record.offset, format!("{error:#}")));
                return Err(error);
            }
        }
        self.refused.remove(&key);
        Ok(())
    }

    pub fn list(&self, topic: &str) -> Result<List> {
        let mut list = List::new(topic, "offset");
        for (offset, rows) in self.rows.values() {
            for row in rows.rows() {
                list.add(Row { number: usize::try_from(*offset)?, ..row })?;
            }
        }
        Ok(list)
    }
}

pub struct TopicView {
    lists: Lists,
    rows: TopicRows,
    /// Since the first of the records that are not yet in use.
    unpublished: Option<Timer>,
}

impl TopicView {
    /// Even an empty topic replaces the rows of the view before it.
    pub fn new(lists: Lists) -> Self {
        Self { lists, rows: TopicRows::default(), unpublished: Some(Timer::start()) }
    }
}

impl MaterializedView for TopicView {
    fn apply(&mut self, record: &Record) -> Result<()> {
        self.unpublished.get_or_insert_with(Timer::start);
        self.rows.apply(record)
    }

    fn publish(&mut self, is_idle: bool) {
        if self.unpublished.take_if(|timer| is_idle || timer.elapsed() > MAX_PUBLISH_DELAY).is_none() {
            return;
        }
        METRICS.kb_broken.with_label_values(&["topic"]).set(self.rows.refused.len() as i64);
        match self.rows.list("the kb topic") {
            Ok(list) => self.lists.set_topic_rows(list),
            Err(error) => report(error),
        }
    }
}
