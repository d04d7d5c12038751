//! Reads the end of a topic again and again, and skips what comes too fast.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::kafka::{Client, Consumer, Event, Offsets, Partition, Record, StartAt};
use crate::runtime::clock::Timer;

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);
const MOST_BYTES: usize = 48 << 20;
/// A larger record is skipped. No page could show it, and it would take many times that once parsed.
const LARGEST_RECORD: usize = 8 << 20;
const LEAST_OFFSETS: i64 = 4;

pub struct Tail {
    client: Client,
    topic: String,
    consumer: Option<Consumer>,
    /// For each partition, the offset after the last that was taken.
    next: Offsets,
}

#[derive(Default)]
pub struct Batch {
    /// By their timestamps, and within a partition by their offsets.
    pub records: Vec<Record>,
    pub has_skipped: bool,
    /// It reaches the end that the topic had.
    pub is_complete: bool,
}

impl Tail {
    /// A topic that does not exist, or has no name, is empty.
    pub fn new(client: &Client, topic: &str) -> Self {
        Self { client: client.clone(), topic: topic.into(), consumer: None, next: Offsets::new() }
    }

    /// What is new among the latest `offsets`, which the partitions share.
    pub fn read(&mut self, offsets: usize) -> Result<Batch> {
        if self.topic.is_empty() {
            return Ok(Batch { is_complete: true, ..Batch::default() });
        }
        // A failure drops the consumer, and forgets how far it came.
        let mut next = self.next.clone();
        let batch = self.read_from(&mut next, offsets).with_context(|| format!("cannot read {}", self.topic))?;
        self.next = next;
        Ok(batch)
    }

    pub fn rewind(&mut self) {
        self.next.clear();
    }

    fn read_from(&mut self, next: &mut Offsets, offsets: usize) -> Result<Batch> {
        let mut consumer = self.consumer.take().map_or_else(|| Consumer::standalone(&self.client), Ok)?;
        let partitions = consumer.metadata().partitions(&self.topic)?;
        let mut ends = consumer.ends(&partitions)?;
        ends.retain(|partition, end| next.get(partition) != Some(end));
        let beginnings = consumer.beginnings(&Vec::from_iter(ends.keys().cloned()))?;
        for (partition, &end) in &ends {
            // An offset past the end is that of a topic which has been created again.
            let known = next.get(partition).copied().filter(|&next| next <= end);
            next.insert(partition.clone(), known.unwrap_or(0).max(beginnings[partition]));
        }

        let mut batch = Batch::default();
        let share = fair_share(Vec::from_iter(ends.iter().map(|(partition, end)| end - next[partition])), offsets);
        for (partition, &end) in &ends {
            let start = next[partition].max(end.saturating_sub(share));
            batch.has_skipped |= next.insert(partition.clone(), start) != Some(start);
        }
        ends.retain(|partition, end| next[partition] < *end);
        if !ends.is_empty() {
            consumer.assign(ends.keys().map(|partition| (partition.clone(), StartAt::Offset(next[partition]))))?;
            self.read_to(&mut consumer, &mut ends, next, &mut batch)?;
            consumer.unassign_all()?;
        }
        // librdkafka's reports pile up unless they are collected.
        consumer.poll(Duration::ZERO)?;
        self.consumer = Some(consumer);
        Ok(Batch { is_complete: ends.is_empty(), ..batch })
    }

    /// Leaves in `ends` those that it has not reached.
    fn read_to(
        &self,
        consumer: &mut Consumer,
        ends: &mut Offsets,
        next: &mut Offsets,
        batch: &mut Batch,
    ) -> Result<()> {
        let (mut records, mut bytes, mut silence) = (Vec::new(), 0, Timer::start());
        let mut times = BTreeMap::new();
        while !ends.is_empty() && bytes < MOST_BYTES {
            ensure!(silence.elapsed() < READ_TIMEOUT, "the broker sends no records");
            let (partition, record) = match consumer.poll(POLL)? {
                Some(Event::Record(record)) => (record.partition.clone(), Some(record)),
                Some(Event::End(number)) => (Partition::new(&self.topic, number), None),
                _ => continue,
            };
            let Some(&end) = ends.get(&partition) else { continue };
            silence = Timer::start();
            let reached = record.as_ref().map_or(end, |record| record.offset + 1);
            if reached >= end {
                ends.remove(&partition);
            }
            if let Some(record) = record {
                let time: &mut Option<i64> = times.entry(partition.number).or_default();
                *time = record.timestamp.max(*time);
                bytes += record.size();
                match record.size() {
                    ..=LARGEST_RECORD => records.push((*time, record)),
                    _ => batch.has_skipped = true,
                }
            }
            next.insert(partition, reached);
        }
        records.sort_by_key(|(time, _)| *time);
        batch.records = records.into_iter().map(|(_, record)| record).collect();
        Ok(())
    }
}

/// The most that a partition may take of `offsets`. Those with fewer `waiting` leave the rest to the others.
fn fair_share(mut waiting: Vec<i64>, offsets: usize) -> i64 {
    let mut left = i64::try_from(offsets).unwrap_or(i64::MAX);
    waiting.sort_unstable();
    for (served, &count) in waiting.iter().enumerate() {
        let share = left / (waiting.len() - served) as i64;
        if count > share {
            return share.max(LEAST_OFFSETS);
        }
        left -= count;
    }
    i64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_partitions_leave_their_share_to_busy_ones() {
        let shares = [vec![900, 0, 10], vec![900, 900], vec![30, 60], vec![900; 50]].map(|all| fair_share(all, 100));
        assert_eq!(shares, [90, 50, i64::MAX, LEAST_OFFSETS]);
    }
}
