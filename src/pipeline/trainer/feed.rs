//! All partitions of one topic, read outside any group's rebalancing: the store's lease already picks one trainer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Offset;
use tracing::warn;

use super::progress::Progress;
use crate::kafka::{Event, Partition, Reader, Record};
use crate::pipeline::{RoleContext, resume};

const POLL: Duration = Duration::from_millis(10);
const READ_TIME: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 4 << 20;

pub struct Feed {
    topic: String,
    reader: Reader,
    cursors: BTreeMap<Partition, Cursor>,
    /// By partition number, where to begin before the saved position.
    look_back: BTreeMap<i32, i64>,
    /// The offsets that are being read only for that.
    past: BTreeMap<i32, Range<i64>>,
    /// How far behind the last attempt to catch up ended, if it did.
    backlog: Option<i64>,
}

struct Cursor {
    next: i64,
    /// Transaction markers take offsets too, so `next` alone may never reach the end.
    at_end: bool,
}

impl Feed {
    pub fn new(duty: &RoleContext, topic: &str, look_back: BTreeMap<i32, i64>) -> Result<Self> {
        let (topic, reader) = (topic.into(), Reader::alone(duty)?);
        Ok(Self { topic, reader, cursors: BTreeMap::new(), look_back, past: BTreeMap::new(), backlog: None })
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    pub fn take_up_new_partitions(&mut self, duty: &RoleContext, progress: &mut Progress) -> Result<()> {
        let mut partitions = match self.reader.partitions(&self.topic) {
            Err(_) if !self.cursors.is_empty() => return Ok(()),
            partitions => partitions?,
        };
        partitions.retain(|partition| !self.cursors.contains_key(partition));
        let notes = self.reader.committed(&partitions)?;
        let beginnings = self.reader.beginnings(&partitions)?;
        let marks = partitions.into_iter().map(|partition| (partition.clone(), progress.mark(&partition))).collect();
        for (partition, next) in resume::next_offsets(duty, &self.reader, marks)? {
            let mut start =
                progress.begin(&partition, next, notes.get(&partition).map_or("", |committed| &committed.note));
            if let (Some(start), Some(earlier)) = (&mut start, self.look_back.remove(&partition.number)) {
                let past = earlier.max(beginnings.get(&partition).copied().unwrap_or(0)).min(*start)..*start;
                *start = past.start;
                self.past.insert(partition.number, past);
            }
            self.reader.assign([(&partition, start.map_or(Offset::Beginning, Offset::Offset))])?;
            self.cursors.insert(partition, Cursor { next: start.unwrap_or(0), at_end: false });
        }
        Ok(())
    }

    /// Up to `limit` of the records that are waiting, without those that were settled before a restart. `recall` gets
    /// those that are looked back on.
    pub fn read(
        &mut self,
        limit: usize,
        progress: &mut Progress,
        mut recall: impl FnMut(&Record),
    ) -> Result<Vec<Record>> {
        let began = Instant::now();
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < limit
            && bytes < READ_BYTES
            && began.elapsed() < READ_TIME
            && let Some(event) = self.reader.poll(POLL)?
        {
            match event {
                Event::Record(record) => {
                    if let Some(cursor) = self.cursors.get_mut(&record.partition) {
                        *cursor = Cursor { next: record.offset + 1, at_end: false };
                    }
                    if self.is_past(&record) {
                        recall(&record);
                    } else if progress.admit(&record) {
                        bytes += record.size();
                        records.push(record);
                    }
                }
                Event::End(number) => {
                    let partition = Partition { topic: self.topic.clone(), number };
                    self.cursors.entry(partition).and_modify(|cursor| cursor.at_end = true);
                }
                Event::Assigned(_) | Event::Revoked { .. } => {}
            }
        }
        Ok(records)
    }

    fn is_past(&mut self, record: &Record) -> bool {
        let Some(past) = self.past.get_mut(&record.partition.number) else { return false };
        let is_past = past.contains(&record.offset);
        // Only once, since the offsets of a topic that is created again repeat.
        past.start = if is_past { record.offset + 1 } else { past.end };
        is_past
    }

    pub fn ends(&self) -> Result<BTreeMap<Partition, i64>> {
        self.reader.ends(&Vec::from_iter(self.cursors.keys().cloned()))
    }

    pub fn has_reached(&mut self, ends: &BTreeMap<Partition, i64>) -> bool {
        let reached = self.behind(ends).next().is_none();
        if reached {
            self.backlog = None;
        }
        reached
    }

    /// A backlog that shrinks is worked off. One that grows would grow for ever, so it is jumped. Whether it was.
    pub fn skip_if_losing_ground(&mut self, ends: &BTreeMap<Partition, i64>) -> Result<bool> {
        let behind: Vec<_> = self.behind(ends).collect();
        let backlog = behind.iter().map(|(_, offsets)| offsets).sum();
        if self.backlog.replace(backlog).is_none_or(|before| backlog <= before) {
            return Ok(false);
        }
        warn!("{} grows faster than it can be read; leaving {backlog} offsets out of the sample", self.topic);
        for (partition, _) in behind {
            self.reader.seek(partition, ends[partition])?;
            self.cursors.insert(partition.clone(), Cursor { next: ends[partition], at_end: false });
        }
        self.backlog = None;
        Ok(true)
    }

    fn behind<'a>(&self, ends: &'a BTreeMap<Partition, i64>) -> impl Iterator<Item = (&'a Partition, i64)> {
        ends.iter().filter_map(|(partition, end)| {
            let cursor = self.cursors.get(partition)?;
            (!cursor.at_end && cursor.next < *end).then(|| (partition, end - cursor.next))
        })
    }
}
