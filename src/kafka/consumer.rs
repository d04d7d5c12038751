//! A consumer whose rebalances arrive in line with its records, so that its user needs no locks and no callbacks.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};

use super::backend::{ConsumerBackend, ConsumerKind, Edge, Membership};
use super::topic_watch::TopicWatch;
use super::{Client, CommitMode, Event, GroupOffsets, Metadata, Offsets, Partition, Record, StartAt};
use crate::runtime::clock::Timer;
use crate::runtime::retry;

/// The leader of a new partition needs a moment.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);
const LEADER_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Consumer {
    backend: Box<dyn ConsumerBackend>,
    paused: BTreeSet<Partition>,
    /// The offset last received for each partition, since it was assigned or moved.
    received: Offsets,
    watch: Option<TopicWatch>,
    /// Kept back until the watch has confirmed its topic.
    unconfirmed: Option<Record>,
}

impl Consumer {
    /// One that will [`Self::subscribe`]. It fails with [`super::TopicReplaced`] rather than read on in a new topic.
    pub fn member(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Member, Some(TopicWatch::new(client)))
    }

    /// One that picks its own partitions, all of one topic, and stays on them. It too notices a replaced topic.
    pub fn standalone(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Standalone, Some(TopicWatch::new(client)))
    }

    /// A standalone one that reads a short range of offsets, and so need not watch its topic.
    pub fn for_range(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Standalone, None)
    }

    /// One that reads offsets alone, which no open transaction holds up.
    pub fn observer(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Observer, None)
    }

    fn new(client: &Client, kind: ConsumerKind, watch: Option<TopicWatch>) -> Result<Self> {
        let backend = client.consumer(kind)?;
        Ok(Self { backend, paused: BTreeSet::new(), received: Offsets::new(), watch, unconfirmed: None })
    }

    pub fn metadata(&self) -> &dyn Metadata {
        self.backend.as_ref()
    }

    pub fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.backend.subscribe(topics)
    }

    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let event = match self.unconfirmed.take() {
            Some(record) => Some(Event::Record(record)),
            None => self.receive(timeout)?,
        };
        let Some(watch) = &mut self.watch else { return Ok(event) };
        match event {
            Some(Event::Record(record)) if !watch.confirm(&record)? => {
                self.unconfirmed = Some(record);
                return Ok(None);
            }
            Some(Event::Revoked { ref partitions, .. }) => watch.revoked(partitions),
            None => watch.check_idle_topics()?,
            _ => {}
        }
        Ok(event)
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let event = self.backend.poll(timeout)?;
        let Some(Event::Record(record)) = &event else { return Ok(event) };
        let previous = match self.received.get_mut(&record.partition) {
            Some(last) => Some(std::mem::replace(last, record.offset)),
            None => self.received.insert(record.partition.clone(), record.offset),
        };
        // A rebalance rewinds even the partitions that stay, to a position that librdkafka advances only just after
        // it has handed a record out. So the latest record can come again.
        if previous == Some(record.offset) {
            return Ok(None);
        }
        if previous > Some(record.offset)
            && let Some(watch) = &mut self.watch
        {
            watch.suspect(&record.partition.topic);
        }
        Ok(event)
    }

    /// Adds partitions to those being read.
    pub fn assign(&mut self, starts: impl IntoIterator<Item = (Partition, StartAt)>) -> Result<()> {
        let starts = Vec::from_iter(starts);
        for (partition, start) in &starts {
            self.received.remove(partition);
            if let Some(watch) = &mut self.watch {
                watch.assigned(partition, *start);
            }
        }
        self.backend.assign(&starts).context("cannot take up partitions")
    }

    /// For one made by [`Self::for_range`].
    pub fn unassign_all(&mut self) -> Result<()> {
        self.backend.unassign_all()
    }

    /// Lets polling go on without records arriving. It discards what was prefetched, so it is not free.
    pub fn pause_all(&mut self) -> Result<()> {
        let assigned = self.backend.assignment()?;
        self.pause(&assigned)
    }

    pub(super) fn pause(&mut self, partitions: &[Partition]) -> Result<()> {
        self.backend.pause(partitions)?;
        self.paused.extend(partitions.iter().cloned());
        Ok(())
    }

    pub fn resume_all(&mut self) -> Result<()> {
        if self.paused.is_empty() {
            return Ok(());
        }
        // Also those revoked meanwhile: librdkafka would still have them paused if they came back.
        let paused = Vec::from_iter(std::mem::take(&mut self.paused));
        self.backend.resume(&paused)
    }

    pub fn seek(&mut self, partition: &Partition, offset: i64) -> Result<()> {
        self.received.remove(partition);
        if self.unconfirmed.take_if(|record| record.partition == *partition).is_some()
            && let Some(watch) = &mut self.watch
        {
            watch.suspect(&partition.topic);
        }
        self.backend.seek(partition, offset).with_context(|| format!("cannot move to offset {offset} of {partition}"))
    }

    /// The offset after the last that was read, transaction markers included, where any was.
    pub fn positions(&self) -> Result<Offsets> {
        let mut positions = self.backend.positions().context("cannot tell how far the consumer has read")?;
        if let Some(record) = &self.unconfirmed {
            positions.insert(record.partition.clone(), record.offset);
        }
        Ok(positions)
    }

    /// The first offset that each partition still has.
    pub fn beginnings(&self, partitions: &[Partition]) -> Result<Offsets> {
        self.list_offsets(partitions, Edge::Beginning)
    }

    /// The offset after the last that can be read.
    pub fn ends(&self, partitions: &[Partition]) -> Result<Offsets> {
        self.list_offsets(partitions, Edge::End)
    }

    fn list_offsets(&self, partitions: &[Partition], edge: Edge) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let timer = Timer::start();
        let list = || self.backend.list_offsets(partitions, edge);
        retry::every(LEADER_RETRY_DELAY, list, |_| timer.elapsed() < LEADER_TIMEOUT)
    }

    /// Those of `partitions` for which the group has an offset.
    pub fn committed(&self, partitions: &[Partition]) -> Result<GroupOffsets> {
        if partitions.is_empty() {
            return Ok(GroupOffsets::new());
        }
        self.backend.committed(partitions)
    }

    pub fn commit(&self, offsets: &GroupOffsets, mode: CommitMode) -> Result<()> {
        self.backend.commit(offsets, mode)
    }

    pub(super) fn membership(&self) -> Option<Membership> {
        self.backend.membership()
    }
}
