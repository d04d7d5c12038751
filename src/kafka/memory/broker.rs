//! The cluster's state, and Kafka's rules for changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Flaw;
use crate::kafka::{GroupOffsets, Partition, Record};
use crate::runtime::clock::Timer;
use crate::runtime::simulation::Node;

pub const MAX_MESSAGE_BYTES: usize = 2000;
/// Both are shorter than the real ones, so that a short run meets them often.
const SESSION_TIMEOUT: Duration = Duration::from_secs(1);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(3);

pub type TransactionId = usize;
pub type MemberId = usize;

#[derive(Default)]
pub struct Broker {
    flaw: Option<Flaw>,
    logs: BTreeMap<Partition, Log>,
    groups: BTreeMap<String, Group>,
    open: BTreeMap<TransactionId, Transaction>,
    aborted: BTreeSet<TransactionId>,
    /// For each transactional id, the epoch of its newest producer.
    epochs: BTreeMap<String, usize>,
    /// Gives ids, epochs and timestamps.
    counter: usize,
}

#[derive(Default)]
struct Log {
    /// By offset. `None` is a transaction's marker.
    entries: Vec<Option<(Record, Option<TransactionId>)>>,
}

struct Transaction {
    transactional_id: String,
    started: Timer,
    /// The first offset in each partition that it has written to.
    first_offsets: BTreeMap<Partition, i64>,
    offsets: Option<(String, GroupOffsets)>,
}

#[derive(Default)]
pub struct Group {
    pub offsets: GroupOffsets,
    pub generation: usize,
    pub members: BTreeMap<MemberId, Member>,
}

pub struct Member {
    node: Node,
    pub owned: BTreeSet<Partition>,
}

/// What a consumer knows of its place in its group.
#[derive(Clone)]
pub struct GroupMetadata {
    pub group: String,
    /// Its id and its generation, unless it never joined.
    pub member: Option<(MemberId, usize)>,
}

impl Broker {
    pub fn new(flaw: Option<Flaw>) -> Self {
        Self { flaw, ..Self::default() }
    }

    fn next_number(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    pub fn apply_timeouts(&mut self) {
        for group in self.groups.values_mut() {
            let before = group.members.len();
            group.members.retain(|_, member| member.node.silent_for() < Some(SESSION_TIMEOUT));
            group.generation += before - group.members.len();
        }
        while let Some((_, late)) = self.open.iter().find(|(_, open)| open.started.elapsed() > TRANSACTION_TIMEOUT) {
            let transactional_id = late.transactional_id.clone();
            self.fence(&transactional_id);
        }
    }

    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        for partition in Partition::all_of(name, partitions) {
            self.logs.insert(partition, Log::default());
        }
    }

    pub fn partitions(&self, topic: &str) -> Vec<Partition> {
        self.logs.keys().filter(|partition| partition.topic == topic).cloned().collect()
    }

    pub fn topics(&self) -> Vec<(String, usize)> {
        let names = BTreeSet::from_iter(self.logs.keys().map(|partition| &partition.topic));
        names.into_iter().map(|name| (name.clone(), self.partitions(name).len())).collect()
    }

    /// The last stable offset: no consumer reads past an open transaction.
    pub fn end(&self, partition: &Partition) -> i64 {
        let open = self.open.values().filter_map(|transaction| transaction.first_offsets.get(partition).copied());
        open.min().unwrap_or(self.logs[partition].entries.len() as i64)
    }

    pub fn append(&mut self, mut record: Record, transaction: Option<TransactionId>) -> Record {
        record.timestamp = record.timestamp.or(Some(self.next_number() as i64));
        let log = self.logs.get_mut(&record.partition).expect("the partition exists");
        record.offset = log.entries.len() as i64;
        log.entries.push(Some((record.clone(), transaction)));
        if let Some(open) = transaction.and_then(|id| self.open.get_mut(&id)) {
            open.first_offsets.entry(record.partition.clone()).or_insert(record.offset);
        }
        record
    }

    /// The next committed record, after which it leaves `position`.
    pub fn fetch(&self, partition: &Partition, position: &mut i64) -> Option<Record> {
        let log = &self.logs[partition];
        if !(0..=log.entries.len() as i64).contains(position) {
            *position = 0;
        }
        while *position < self.end(partition) {
            let entry = &log.entries[*position as usize];
            *position += 1;
            let Some((record, transaction)) = entry else { continue };
            let is_aborted = transaction.is_some_and(|id| self.aborted.contains(&id));
            if !is_aborted || self.flaw == Some(Flaw::ShowsAbortedRecords) {
                return Some(record.clone());
            }
        }
        None
    }

    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    pub fn join(&mut self, group: &str, node: &Node) -> MemberId {
        let id = self.next_number();
        let group = self.group(group);
        group.members.insert(id, Member { node: node.clone(), owned: BTreeSet::new() });
        group.generation += 1;
        id
    }

    /// Whether the group takes offsets from this consumer.
    pub fn accepts(&mut self, metadata: &GroupMetadata) -> bool {
        let Some((id, generation)) = metadata.member else { return self.group(&metadata.group).members.is_empty() };
        let accepts_anybody = self.flaw == Some(Flaw::AcceptsEvictedMembers);
        let group = self.group(&metadata.group);
        accepts_anybody || (group.members.contains_key(&id) && group.generation == generation)
    }

    pub fn commit_offsets(&mut self, group: &str, mut offsets: GroupOffsets) {
        if self.flaw == Some(Flaw::DropsOffsetMetadata) {
            offsets.values_mut().for_each(|offset| offset.metadata.clear());
        }
        self.group(group).offsets.extend(offsets);
    }

    /// Whether an open transaction may yet change the group's offset for any of `partitions`.
    pub fn has_pending_offsets(&self, group: &str, partitions: &[Partition]) -> bool {
        let mut pending = self.open.values().filter_map(|transaction| transaction.offsets.as_ref());
        pending.any(|(name, offsets)| name == group && partitions.iter().any(|one| offsets.contains_key(one)))
    }

    /// Aborts the open transaction with this id, if any, and returns the only epoch that is valid from now on.
    pub fn fence(&mut self, transactional_id: &str) -> usize {
        if let Some((&id, _)) = self.open.iter().find(|(_, open)| open.transactional_id == transactional_id) {
            self.end_transaction(id, false);
        }
        let epoch = self.next_number();
        self.epochs.insert(transactional_id.into(), epoch);
        epoch
    }

    pub fn is_fenced(&self, transactional_id: &str, epoch: usize) -> bool {
        self.epochs.get(transactional_id) != Some(&epoch)
    }

    pub fn begin_transaction(&mut self, transactional_id: &str) -> TransactionId {
        let id = self.next_number();
        let transaction = Transaction {
            transactional_id: transactional_id.into(),
            started: Timer::start(),
            first_offsets: BTreeMap::new(),
            offsets: None,
        };
        self.open.insert(id, transaction);
        id
    }

    pub fn is_open(&self, id: TransactionId) -> bool {
        self.open.contains_key(&id)
    }

    pub fn add_offsets(&mut self, id: TransactionId, group: &str, offsets: GroupOffsets) {
        self.open.get_mut(&id).expect("the transaction is open").offsets = Some((group.into(), offsets));
    }

    /// Does nothing if it has ended already.
    pub fn end_transaction(&mut self, id: TransactionId, commit: bool) {
        let Some(transaction) = self.open.remove(&id) else { return };
        for partition in transaction.first_offsets.keys() {
            self.logs.get_mut(partition).expect("the partition exists").entries.push(None);
        }
        if !commit {
            self.aborted.insert(id);
        }
        if let Some((group, offsets)) = transaction.offsets
            && (commit || self.flaw == Some(Flaw::CommitsAbortedOffsets))
        {
            self.commit_offsets(&group, offsets);
        }
    }
}
