//! A consumer of the cluster in memory. Its group rebalances cooperatively: a partition moves once it is given up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::broker::{Broker, GroupMetadata};
use super::{Link, RARELY};
use crate::kafka::backend::{ConsumerBackend, ConsumerKind, Membership, OffsetSpec};
use crate::kafka::{CommitMode, Event, GroupOffsets, Metadata, Offsets, Partition, StartAt};
use crate::runtime::clock;
use crate::runtime::simulation::{draw, fault};

pub struct MemoryConsumer {
    link: Link,
    kind: ConsumerKind,
    metadata: GroupMetadata,
    subscription: Vec<String>,
    cursors: BTreeMap<Partition, Cursor>,
    paused: BTreeSet<Partition>,
}

#[derive(Default)]
struct Cursor {
    position: i64,
    last_record: Option<i64>,
    has_reported_the_end: bool,
}

impl MemoryConsumer {
    pub fn new(link: Link, group: &str, kind: ConsumerKind) -> Self {
        Self {
            link,
            kind,
            metadata: GroupMetadata { group: group.into(), member: None },
            subscription: Vec::new(),
            cursors: BTreeMap::new(),
            paused: BTreeSet::new(),
        }
    }

    fn next_event(&mut self) -> Result<Option<Event>> {
        let link = self.link.clone();
        let mut broker = link.request(RARELY)?;
        Ok(self.rebalance(&mut broker).or_else(|| self.fetch(&broker)))
    }

    fn rebalance(&mut self, broker: &mut Broker) -> Option<Event> {
        if self.subscription.is_empty() {
            return None;
        }
        let Some((id, known_generation)) = self.metadata.member else {
            self.metadata.member = Some((broker.join(&self.metadata.group, &self.link.node), 0));
            return None;
        };
        let subscribed = Vec::from_iter(self.subscription.iter().flat_map(|topic| broker.partitions(topic)));
        let group = broker.group(&self.metadata.group);
        let Some(rank) = group.members.keys().position(|&member| member == id) else {
            self.metadata.member = None;
            let partitions = std::mem::take(&mut self.cursors).into_keys().collect();
            return Some(Event::Revoked { partitions, evicted: true });
        };
        group.generation += usize::from(fault(500));
        self.metadata.member = Some((id, group.generation));
        if known_generation != group.generation {
            for cursor in self.cursors.values_mut().filter(|_| fault(2)) {
                cursor.position = cursor.last_record.unwrap_or(cursor.position);
            }
        }

        // Each generation deals the partitions out in another way.
        let is_ours = |index: usize| (index + group.generation) % group.members.len() == rank;
        let target = BTreeSet::from_iter((0..subscribed.len()).filter(|&at| is_ours(at)).map(|at| &subscribed[at]));
        let is_free = |partition| group.members.values().all(|member| !member.owned.contains(partition));
        let free = Vec::from_iter(target.iter().copied().filter(|&partition| is_free(partition)).cloned());
        let owned = &mut group.members.get_mut(&id)?.owned;
        let lost = Vec::from_iter(owned.extract_if(.., |partition| !target.contains(partition)));
        if !lost.is_empty() {
            self.cursors.retain(|partition, _| !lost.contains(partition));
            return Some(Event::Revoked { partitions: lost, evicted: false });
        }
        owned.extend(free.iter().cloned());
        (!free.is_empty()).then_some(Event::Assigned(free))
    }

    fn fetch(&mut self, broker: &Broker) -> Option<Event> {
        let mut cursors = Vec::from_iter(self.cursors.iter_mut().filter(|(one, _)| !self.paused.contains(*one)));
        let first = draw(0..cursors.len().max(1) as u64);
        cursors.rotate_left(first as usize);
        for (partition, cursor) in cursors {
            if let Some(record) = broker.fetch(partition, &mut cursor.position) {
                cursor.last_record = Some(record.offset);
                cursor.has_reported_the_end = false;
                return Some(Event::Record(record));
            }
            if self.kind != ConsumerKind::Member && !cursor.has_reported_the_end {
                cursor.has_reported_the_end = true;
                return Some(Event::End(partition.number));
            }
        }
        None
    }
}

impl Metadata for MemoryConsumer {
    fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        self.link.partitions(topic)
    }

    fn topics(&self) -> Result<Vec<(String, usize)>> {
        self.link.topics()
    }

    fn reaches_a_broker(&self) -> bool {
        self.link.reaches_a_broker()
    }
}

impl ConsumerBackend for MemoryConsumer {
    fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.subscription = topics.iter().map(|&topic| topic.into()).collect();
        Ok(())
    }

    fn poll(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let event = self.next_event()?;
        if event.is_none() {
            clock::sleep(timeout);
        }
        Ok(event)
    }

    fn assign(&mut self, starts: &[(Partition, StartAt)]) -> Result<()> {
        for (partition, start) in starts {
            let position = match *start {
                StartAt::Beginning => 0,
                StartAt::Offset(offset) => offset,
                StartAt::Committed => {
                    let committed = self.committed(std::slice::from_ref(partition))?;
                    committed.get(partition).map_or(0, |offset| offset.next)
                }
            };
            self.seek(partition, position)?;
        }
        Ok(())
    }

    fn unassign_all(&mut self) -> Result<()> {
        self.cursors.clear();
        Ok(())
    }

    fn assignment(&self) -> Result<Vec<Partition>> {
        Ok(self.cursors.keys().cloned().collect())
    }

    fn pause(&mut self, partitions: &[Partition]) -> Result<()> {
        self.paused.extend(partitions.iter().cloned());
        Ok(())
    }

    fn resume(&mut self, partitions: &[Partition]) -> Result<()> {
        self.paused.retain(|partition| !partitions.contains(partition));
        Ok(())
    }

    fn seek(&mut self, partition: &Partition, position: i64) -> Result<()> {
        self.cursors.insert(partition.clone(), Cursor { position, ..Cursor::default() });
        Ok(())
    }

    fn positions(&self) -> Result<Offsets> {
        Ok(self.cursors.iter().map(|(partition, cursor)| (partition.clone(), cursor.position)).collect())
    }

    fn list_offsets(&self, partitions: &[Partition], spec: OffsetSpec) -> Result<Offsets> {
        let broker = self.link.request(RARELY)?;
        let offset = |partition| match spec {
            OffsetSpec::Beginning => 0,
            OffsetSpec::End => broker.end(partition),
        };
        Ok(partitions.iter().map(|partition| (partition.clone(), offset(partition))).collect())
    }

    fn committed(&self, partitions: &[Partition]) -> Result<GroupOffsets> {
        loop {
            let mut broker = self.link.request(RARELY)?;
            if !broker.has_pending_offsets(&self.metadata.group, partitions) {
                let mut offsets = broker.group(&self.metadata.group).offsets.clone();
                offsets.retain(|partition, _| partitions.contains(partition));
                return Ok(offsets);
            }
            drop(broker);
            clock::sleep(Duration::from_millis(100));
        }
    }

    fn commit(&self, offsets: &GroupOffsets, _: CommitMode) -> Result<()> {
        let mut broker = self.link.request(super::OFTEN)?;
        ensure!(broker.accepts(&self.metadata), "the group has rebalanced");
        broker.commit_offsets(&self.metadata.group, offsets.clone());
        Ok(())
    }

    fn membership(&self) -> Option<Membership> {
        let is_evicted = !self.subscription.is_empty() && self.metadata.member.is_none();
        if is_evicted { None } else { Some(Box::new(self.metadata.clone())) }
    }
}

impl Drop for MemoryConsumer {
    fn drop(&mut self) {
        if let Some((id, _)) = self.metadata.member
            && let Ok(mut broker) = self.link.request(RARELY)
        {
            let group = broker.group(&self.metadata.group);
            group.members.remove(&id);
            group.generation += 1;
        }
    }
}
