//! All partitions of one topic, read outside any group's rebalancing: the store's lease already picks one trainer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use tracing::warn;

use super::offsets::OffsetTracker;
use crate::kafka::{Client, Consumer, Event, Offsets, Partition, Record, StartAt};
use crate::pipeline::resume;
use crate::runtime::clock::Timer;

const POLL: Duration = Duration::from_millis(10);
const MAX_READ_TIME: Duration = Duration::from_millis(100);
const MAX_READ_BYTES: usize = 4 << 20;

pub struct TopicReader {
    client: Client,
    topic: String,
    consumer: Consumer,
    cursors: BTreeMap<Partition, Cursor>,
    /// By partition number, where to begin before the saved position.
    look_back: BTreeMap<i32, i64>,
    /// The offsets that are being read only for that.
    earlier: BTreeMap<i32, Range<i64>>,
    /// How far behind the last attempt to catch up ended, if it did.
    backlog: Option<i64>,
}

struct Cursor {
    next: i64,
    /// Transaction markers take offsets too, so `next` alone may never reach the end.
    at_end: bool,
}

impl TopicReader {
    pub fn new(client: &Client, topic: &str, look_back: BTreeMap<i32, i64>) -> Result<Self> {
        let mut consumer = Consumer::standalone(client)?;
        consumer.fail_on_stalls();
        Ok(Self {
            client: client.clone(),
            topic: topic.into(),
            consumer,
            cursors: BTreeMap::new(),
            look_back,
            earlier: BTreeMap::new(),
            backlog: None,
        })
    }

    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    pub fn assign_new_partitions(&mut self, offsets: &mut OffsetTracker) -> Result<()> {
        let mut partitions = match self.consumer.metadata().partitions(&self.topic) {
            Err(_) if !self.cursors.is_empty() => return Ok(()),
            partitions => partitions?,
        };
        partitions.retain(|partition| !self.cursors.contains_key(partition));
        let committed = self.consumer.committed(&partitions)?;
        let beginnings = self.consumer.beginnings(&partitions)?;
        let last_records = partitions.iter().map(|partition| (partition.clone(), offsets.last(partition))).collect();
        for (partition, next) in resume::after(&self.client, &self.consumer, &last_records)? {
            let metadata = committed.get(&partition).map_or("", |offset| &offset.metadata);
            let start = offsets.start(&partition, next, metadata);
            let start = start.map(|start| self.start_earlier(partition.number, beginnings[&partition], start));
            self.consumer.assign([(partition.clone(), start.map_or(StartAt::Beginning, StartAt::Offset))])?;
            self.cursors.insert(partition, Cursor { next: start.unwrap_or(0), at_end: false });
        }
        Ok(())
    }

    /// Where to begin instead of `start`, if the partition is to be looked back on.
    fn start_earlier(&mut self, number: i32, beginning: i64, start: i64) -> i64 {
        let Some(wanted) = self.look_back.remove(&number) else { return start };
        let first = wanted.max(beginning).min(start);
        self.earlier.insert(number, first..start);
        first
    }

    /// Up to `limit` of the records that are waiting, without those that were settled before a restart. Those that
    /// are looked back on go to `on_earlier`.
    pub fn read(
        &mut self,
        limit: usize,
        offsets: &mut OffsetTracker,
        mut on_earlier: impl FnMut(&Record),
    ) -> Result<Vec<Record>> {
        let timer = Timer::start();
        let mut records = Vec::new();
        let mut bytes = 0;
        while records.len() < limit
            && bytes < MAX_READ_BYTES
            && timer.elapsed() < MAX_READ_TIME
            && let Some(event) = self.consumer.poll(POLL)?
        {
            match event {
                Event::Record(record) => {
                    if let Some(cursor) = self.cursors.get_mut(&record.partition) {
                        *cursor = Cursor { next: record.offset + 1, at_end: false };
                    }
                    if self.is_earlier(&record) {
                        on_earlier(&record);
                    } else if offsets.admit(&record) {
                        bytes += record.size();
                        records.push(record);
                    }
                }
                Event::End(number) => {
                    self.cursors.entry(Partition::new(&self.topic, number)).and_modify(|cursor| cursor.at_end = true);
                }
                Event::Assigned(_) | Event::Revoked { .. } => {}
            }
        }
        Ok(records)
    }

    fn is_earlier(&mut self, record: &Record) -> bool {
        let Some(earlier) = self.earlier.get_mut(&record.partition.number) else { return false };
        let is_earlier = earlier.contains(&record.offset);
        // Only once, since the offsets of a topic that is created again repeat.
        earlier.start = if is_earlier { record.offset + 1 } else { earlier.end };
        is_earlier
    }

    pub fn ends(&self) -> Result<Offsets> {
        self.consumer.ends(&Vec::from_iter(self.cursors.keys().cloned()))
    }

    pub fn has_reached(&mut self, ends: &Offsets) -> bool {
        let reached = self.lags(ends).next().is_none();
        if reached {
            self.backlog = None;
        }
        reached
    }

    /// A backlog that shrinks is worked off. One that grows would grow for ever, so it is skipped. Whether it was.
    pub fn skip_growing_backlog(&mut self, ends: &Offsets) -> Result<bool> {
        let lags: Vec<_> = self.lags(ends).collect();
        let backlog = lags.iter().map(|(_, lag)| lag).sum();
        if self.backlog.replace(backlog).is_none_or(|before| backlog <= before) {
            return Ok(false);
        }
        warn!("{} grows faster than it can be read; leaving {backlog} offsets out of the sample", self.topic);
        for (partition, _) in lags {
            self.consumer.seek(partition, ends[partition])?;
            self.cursors.insert(partition.clone(), Cursor { next: ends[partition], at_end: false });
        }
        self.backlog = None;
        Ok(true)
    }

    /// Of the partitions that are behind.
    fn lags<'a>(&self, ends: &'a Offsets) -> impl Iterator<Item = (&'a Partition, i64)> {
        ends.iter().filter_map(|(partition, end)| {
            let cursor = self.cursors.get(partition)?;
            (!cursor.at_end && cursor.next < *end).then(|| (partition, end - cursor.next))
        })
    }
}
