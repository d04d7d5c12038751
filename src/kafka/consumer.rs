//! A consumer whose rebalances arrive in line with its records, so that its user needs no locks and no callbacks.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::backend::{ConsumerBackend, ConsumerKind, Membership, OffsetSpec};
use super::{Client, CommitMode, Event, GroupOffsets, Metadata, Offsets, Partition, StartAt};
use crate::runtime::clock::Timer;
use crate::runtime::{health, retry};

/// The leader of a new partition needs a moment.
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);
const LEADER_RETRY_DELAY: Duration = Duration::from_millis(100);
/// After so long with nothing, a member asks whether there is anything to read.
const SILENCE_CHECK: Duration = Duration::from_secs(30);

pub struct Consumer {
    backend: Box<dyn ConsumerBackend>,
    paused: BTreeSet<Partition>,
    /// The offset last received for each partition, or the one before that at which it was assigned or moved.
    received: Offsets,
    /// Since it last had a record or a rebalance, or was paused.
    silence: Option<Timer>,
    /// Whether the last check in this silence found records to read.
    was_behind: bool,
}

impl Consumer {
    /// One that will [`Self::subscribe`].
    pub fn member(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Member)
    }

    /// One that picks its own partitions, all of one topic.
    pub fn standalone(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Standalone)
    }

    /// One that reads offsets alone, which no open transaction holds up.
    pub fn observer(client: &Client) -> Result<Self> {
        Self::new(client, ConsumerKind::Observer)
    }

    fn new(client: &Client, kind: ConsumerKind) -> Result<Self> {
        let (backend, paused, received) = (client.consumer(kind)?, BTreeSet::new(), Offsets::new());
        Ok(Self { backend, paused, received, silence: None, was_behind: false })
    }

    pub fn metadata(&self) -> &dyn Metadata {
        self.backend.as_ref()
    }

    pub fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.fail_on_stalls();
        self.backend.subscribe(topics)
    }

    /// Makes [`Self::poll`] fail when there are records to read but none arrives, as it does for a member.
    pub fn fail_on_stalls(&mut self) {
        self.silence = Some(Timer::start());
    }

    /// Fails with [`super::TopicReplaced`] rather than read on in a new topic.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Event>> {
        health::beat();
        let event = self.backend.poll(timeout)?;
        self.watch_silence(event.is_some())?;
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
        Ok(event)
    }

    /// Only a new consumer may mend a stall.
    fn watch_silence(&mut self, has_event: bool) -> Result<()> {
        let Some(silence) = self.silence else { return Ok(()) };
        let is_silent = !has_event && self.paused.is_empty();
        if is_silent && silence.elapsed() < SILENCE_CHECK {
            return Ok(());
        }
        // Twice, since the records may have come just now. A broker that does not answer says nothing.
        let behind = if is_silent { self.first_behind().unwrap_or_default() } else { None };
        if let Some(partition) = behind.as_ref().filter(|_| self.was_behind) {
            bail!("{partition} has records to read, but none arrives");
        }
        self.was_behind = behind.is_some();
        self.silence = Some(Timer::start());
        Ok(())
    }

    fn first_behind(&self) -> Result<Option<Partition>> {
        if !self.metadata().reaches_a_broker() {
            return Ok(None);
        }
        let mut partitions = self.backend.assignment()?;
        let (ends, beginnings) = (self.ends(&partitions)?, self.beginnings(&partitions)?);
        let (positions, committed) = (self.positions()?, self.committed(&partitions)?);
        partitions.retain(|partition| {
            let next = positions.get(partition).copied().or(committed.get(partition).map(|offset| offset.next));
            let next = next.max(self.received.get(partition).map(|last| last + 1));
            next.unwrap_or_default().max(beginnings[partition]) < ends[partition]
        });
        Ok(partitions.pop())
    }

    /// Adds partitions to those being read.
    pub fn assign(&mut self, starts: impl IntoIterator<Item = (Partition, StartAt)>) -> Result<()> {
        let starts = Vec::from_iter(starts);
        for (partition, start) in &starts {
            match start {
                StartAt::Offset(next) => self.received.insert(partition.clone(), next - 1),
                StartAt::Beginning | StartAt::Committed => self.received.remove(partition),
            };
        }
        self.backend.assign(&starts).context("cannot take up partitions")
    }

    /// For a standalone one.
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
        self.received.insert(partition.clone(), offset - 1);
        self.backend.seek(partition, offset).with_context(|| format!("cannot move to offset {offset} of {partition}"))
    }

    /// The offset after the last that was read, transaction markers included, where any was.
    pub fn positions(&self) -> Result<Offsets> {
        self.backend.positions().context("cannot tell how far the consumer has read")
    }

    /// The first offset that each partition still has.
    pub fn beginnings(&self, partitions: &[Partition]) -> Result<Offsets> {
        self.list_offsets(partitions, OffsetSpec::Beginning)
    }

    /// The offset after the last that can be read.
    pub fn ends(&self, partitions: &[Partition]) -> Result<Offsets> {
        self.list_offsets(partitions, OffsetSpec::End)
    }

    fn list_offsets(&self, partitions: &[Partition], spec: OffsetSpec) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        health::beat();
        let timer = Timer::start();
        let list = || self.backend.list_offsets(partitions, spec);
        retry::every(LEADER_RETRY_DELAY, list, |_| timer.elapsed() < LEADER_TIMEOUT)
    }

    /// Those of `partitions` for which the group has an offset.
    pub fn committed(&self, partitions: &[Partition]) -> Result<GroupOffsets> {
        if partitions.is_empty() {
            return Ok(GroupOffsets::new());
        }
        health::beat();
        self.backend.committed(partitions)
    }

    pub fn commit(&self, offsets: &GroupOffsets, mode: CommitMode) -> Result<()> {
        self.backend.commit(offsets, mode)
    }

    pub fn is_evicted(&self) -> bool {
        self.membership().is_none()
    }

    pub(super) fn membership(&self) -> Option<Membership> {
        self.backend.membership()
    }
}
