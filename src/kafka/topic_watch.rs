//! Notices a topic that was deleted and created again, in which librdkafka would read on at the old offsets.
//!
//! rdkafka gives no topic ids. So one record of each topic is kept as its anchor, and a second consumer reads that
//! offset again. While the anchor is still there, all that was received before the lookup is of the same topic.
//!
//! Replacing a topic interrupts its records, so a record waits for a lookup if it follows a gap or a higher offset.
//! Prefetching can hide the gap, so a steady stream is checked once a second too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use tracing::debug;

use super::backend::{ConsumerBackend, ConsumerKind, Edge};
use super::{Client, Event, Partition, REQUEST_TIMEOUT, Record, StartAt};
use crate::runtime::clock::Timer;

/// Less than it takes to delete a topic, create it, fill it, and have a consumer find it again.
const SUSPECT_GAP: Duration = Duration::from_millis(100);
const BUSY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A new topic that is exactly as long as the old one sends nothing.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(3);
const LOOKUP_POLL: Duration = Duration::from_millis(100);
/// Counted in polls and not in time, which also passes while the process is frozen.
const MAX_LOOKUP_POLLS: u32 = 50;

/// Its offsets mean other records now, so only a new consumer may read on.
#[derive(Debug, thiserror::Error)]
#[error("the topic {0} was deleted and created again")]
pub struct TopicReplaced(String);

pub struct TopicWatch {
    client: Client,
    topics: BTreeMap<String, WatchedTopic>,
    /// Made for the first lookup.
    consumer: Option<Box<dyn ConsumerBackend>>,
    lookup: Option<Lookup>,
    /// Since a record was let through unconfirmed. Without a broker, the prefetched ones must not each wait in vain.
    unanswered: Option<Timer>,
}

#[derive(Default)]
struct WatchedTopic {
    partitions: BTreeSet<i32>,
    anchor: Option<Anchor>,
    /// `None` if the next record needs a lookup.
    last_record: Option<Timer>,
    last_check: Option<Timer>,
}

#[derive(Clone)]
struct Anchor {
    partition: Partition,
    offset: i64,
    expected: Expected,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    /// Reading began just after this offset, and the first lookup will tell.
    Unknown,
    Hash(u64),
    /// A transaction's marker, or a record that retention or compaction has removed.
    NoRecord,
}

struct Lookup {
    anchor: Anchor,
    started: Timer,
    /// How often a record has waited for it. 0 for that of an idle topic.
    polls: u32,
}

impl TopicWatch {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), topics: BTreeMap::new(), consumer: None, lookup: None, unanswered: None }
    }

    pub fn assigned(&mut self, partition: &Partition, start: StartAt) {
        let topic = self.topics.entry(partition.topic.clone()).or_default();
        topic.partitions.insert(partition.number);
        if let StartAt::Offset(next @ 1..) | StartAt::Committed(next @ 1..) = start
            && topic.anchor.is_none()
        {
            topic.anchor = Some(Anchor { partition: partition.clone(), offset: next - 1, expected: Expected::Unknown });
        }
    }

    pub fn revoked(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            if let Some(topic) = self.topics.get_mut(&partition.topic) {
                topic.partitions.remove(&partition.number);
            }
        }
        self.topics.retain(|_, topic| !topic.partitions.is_empty());
        self.cancel_lookup();
    }

    /// Makes the topic's next record wait for a new lookup.
    pub fn suspect(&mut self, topic: &str) {
        self.cancel_lookup();
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.last_record = None;
        }
    }

    /// Whether `record` may be handed out. If not, ask again with the same one.
    pub fn confirm(&mut self, record: &Record) -> Result<bool> {
        let Some(topic) = self.topics.get_mut(&record.partition.topic) else { return Ok(true) };
        let is_steady = is_within(topic.last_record, SUSPECT_GAP) && is_within(topic.last_check, BUSY_CHECK_INTERVAL);
        if is_steady || is_within(self.unanswered, REQUEST_TIMEOUT) {
            topic.last_record = Some(Timer::start());
            return Ok(true);
        }
        if let Some(anchor) = topic.anchor.clone().filter(|anchor| anchor.expected != Expected::Unknown) {
            // An idle topic's lookup began before this record came, and so says nothing of it.
            if self.lookup.as_ref().is_none_or(|lookup| lookup.polls == 0) {
                self.start_lookup(anchor)?;
            }
            if !self.poll_lookup(LOOKUP_POLL)? {
                return Ok(self.has_waited_enough());
            }
        }
        if let Some(topic) = self.topics.get_mut(&record.partition.topic) {
            let expected = Expected::Hash(record.hash());
            topic.anchor = Some(Anchor { partition: record.partition.clone(), offset: record.offset, expected });
            topic.last_record = Some(Timer::start());
            topic.last_check = topic.last_record;
        }
        Ok(true)
    }

    /// The anchor stays, so a later lookup still notices a new topic.
    fn has_waited_enough(&mut self) -> bool {
        let Some(lookup) = &mut self.lookup else { return false };
        lookup.polls += 1;
        if lookup.polls < MAX_LOOKUP_POLLS {
            return false;
        }
        debug!("no answer from {}, which is taken to be the same topic", lookup.anchor.partition);
        self.cancel_lookup();
        self.unanswered = Some(Timer::start());
        true
    }

    /// Does not wait for a lookup's answer.
    pub fn check_idle_topics(&mut self) -> Result<()> {
        if let Some(lookup) = &self.lookup {
            let is_overdue = lookup.started.elapsed() > IDLE_CHECK_INTERVAL;
            if !self.poll_lookup(Duration::ZERO)? && is_overdue {
                self.cancel_lookup();
            }
            return Ok(());
        }
        let age = |topic: &WatchedTopic| topic.last_check.map_or(Duration::MAX, Timer::elapsed);
        let oldest = self.topics.values_mut().filter(|topic| topic.anchor.is_some()).max_by_key(|topic| age(topic));
        if let Some(topic) = oldest
            && age(topic) >= IDLE_CHECK_INTERVAL
            && let Some(anchor) = topic.anchor.clone()
        {
            topic.last_check = Some(Timer::start());
            self.start_lookup(anchor)?;
        }
        Ok(())
    }

    fn start_lookup(&mut self, anchor: Anchor) -> Result<()> {
        self.cancel_lookup();
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => none.insert(self.client.consumer(ConsumerKind::Lookup)?),
        };
        consumer.assign(&[(anchor.partition.clone(), StartAt::Offset(anchor.offset))])?;
        self.lookup = Some(Lookup { anchor, started: Timer::start(), polls: 0 });
        Ok(())
    }

    fn cancel_lookup(&mut self) {
        if self.lookup.take().is_some()
            && let Some(consumer) = &mut self.consumer
        {
            consumer.unassign_all().unwrap_or_else(|error| debug!("{error:#}"));
        }
    }

    /// Whether the lookup has ended. It fails with [`TopicReplaced`] if that is what it shows.
    fn poll_lookup(&mut self, timeout: Duration) -> Result<bool> {
        let Some(consumer) = &mut self.consumer else { return Ok(false) };
        let found = match consumer.poll(timeout)? {
            Some(Event::Record(record)) => Some(record),
            Some(Event::End(_)) => None,
            _ => return Ok(false),
        };
        consumer.unassign_all()?;
        let Some(Lookup { anchor, .. }) = self.lookup.take() else { return Ok(false) };
        let name = anchor.partition.topic.clone();
        let anchor = self.compare(anchor, found)?;
        if let Some(topic) = self.topics.get_mut(&name) {
            topic.anchor = anchor;
        }
        Ok(true)
    }

    /// Gives the anchor for the next lookup. `found` is the first record from its offset on, or the partition's very
    /// first if that offset is out of range.
    fn compare(&self, anchor: Anchor, found: Option<Record>) -> Result<Option<Anchor>> {
        let is_beyond_the_end = found.as_ref().is_some_and(|record| record.offset < anchor.offset);
        let actual = match found {
            Some(record) if record.offset == anchor.offset => Expected::Hash(record.hash()),
            _ => Expected::NoRecord,
        };
        let is_same_topic = match (anchor.expected, actual) {
            (Expected::Unknown, _) if is_beyond_the_end => return Ok(None),
            (Expected::Unknown, _) => true,
            _ if is_beyond_the_end => false,
            (Expected::Hash(_), Expected::NoRecord) => match self.may_have_been_removed(&anchor) {
                Ok(removed) => removed,
                Err(_) => return Ok(Some(anchor)),
            },
            (expected, actual) => expected == actual,
        };
        ensure!(is_same_topic, TopicReplaced(anchor.partition.topic));
        Ok(Some(Anchor { expected: actual, ..anchor }))
    }

    /// By retention or by compaction.
    fn may_have_been_removed(&self, Anchor { partition, offset, .. }: &Anchor) -> Result<bool> {
        let Some(consumer) = &self.consumer else { return Ok(true) };
        let partitions = std::slice::from_ref(partition);
        if *offset < consumer.list_offsets(partitions, Edge::Beginning)?[partition] {
            return Ok(true);
        }
        if *offset >= consumer.list_offsets(partitions, Edge::End)?[partition] {
            return Ok(false);
        }
        // The right to ask may be missing.
        Ok(self.client.is_compacted(&partition.topic).unwrap_or(true))
    }
}

fn is_within(timer: Option<Timer>, limit: Duration) -> bool {
    timer.is_some_and(|timer| timer.elapsed() < limit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::Consumer;
    use crate::kafka::memory::Cluster;
    use crate::runtime::{clock, simulation};

    fn fill(cluster: &Cluster, count: usize) {
        for number in 0..count {
            cluster.append(&Partition::new("topic", 0), "", &number.to_string());
        }
    }

    /// The offsets that come in ten seconds.
    fn read(consumer: &mut Consumer) -> Result<Vec<i64>> {
        let (timer, mut offsets) = (Timer::start(), Vec::new());
        while timer.elapsed() < Duration::from_secs(10) {
            if let Some(Event::Record(record)) = consumer.poll(LOOKUP_POLL)? {
                offsets.push(record.offset);
            }
        }
        Ok(offsets)
    }

    /// What a consumer that has read to the end of five records gets after `change`.
    fn read_after(start: i64, change: impl FnOnce(&Cluster)) -> Result<Vec<i64>> {
        simulation::run(0, || {
            simulation::end_faults();
            let cluster = Cluster::new(None);
            cluster.create_topic("topic", 1);
            fill(&cluster, 5);
            let mut consumer = Consumer::standalone(&cluster.client(&Default::default(), true))?;
            consumer.assign([(Partition::new("topic", 0), StartAt::Offset(start))])?;
            assert_eq!(read(&mut consumer)?, Vec::from_iter(start..5));
            clock::sleep(SUSPECT_GAP);
            change(&cluster);
            read(&mut consumer)
        })
    }

    #[test]
    fn a_new_topic_of_any_length_is_noticed() {
        for start in [0, 3, 5] {
            for length in [0, 2, 5, 9] {
                let outcome = read_after(start, |cluster| {
                    cluster.create_topic("topic", 1);
                    fill(cluster, length);
                });
                assert!(outcome.is_err_and(|error| error.is::<TopicReplaced>()), "from {start}, then {length}");
            }
        }
    }

    #[test]
    fn retention_is_not_taken_for_a_new_topic() {
        for start in [0, 5] {
            let outcome = read_after(start, |cluster| {
                fill(cluster, 4);
                cluster.delete_before(&Partition::new("topic", 0), 7);
            });
            assert_eq!(outcome.unwrap(), [7, 8]);
        }
    }
}
