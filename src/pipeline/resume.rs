//! Where to go on reading: after the last record dealt with, if the topic is still the one that held it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tracing::{error, warn};

use crate::archive::{LastRecord, PartitionLog, RecordId, Resume};
use crate::kafka::{self, Client, Consumer, GroupOffset, GroupOffsets, Offsets, Partition, Record};

const METADATA_PREFIX: &str = "last/1:";

/// For each partition, the last record dealt with, if any.
pub type LastRecords = BTreeMap<Partition, Option<RecordId>>;
/// For each partition the offset to read next, or `None` for its beginning.
pub type NextOffsets = BTreeMap<Partition, Option<i64>>;

pub fn id_of(record: &Record) -> RecordId {
    RecordId { offset: record.offset, hash: record.hash() }
}

/// For a role that keeps its last records in a store.
pub fn after(client: &Client, consumer: &Consumer, last_records: &LastRecords) -> Result<NextOffsets> {
    let committed = consumer.committed(&Vec::from_iter(last_records.keys().cloned()))?;
    let mut next_offsets = NextOffsets::new();
    for (partition, log) in read_logs(client, consumer, last_records, &committed)? {
        let next = next_offset(&partition, Resume::decide(last_records[&partition], log), log);
        next_offsets.insert(partition, next);
    }
    Ok(next_offsets)
}

/// For the tagger, which keeps them in its group's offsets, as [`offset_after`] gives those.
pub fn from_group(client: &Client, consumer: &Consumer, committed: &GroupOffsets) -> Result<NextOffsets> {
    let last_records =
        committed.iter().map(|(partition, offset)| (partition.clone(), last_record_of(offset))).collect();
    let mut next_offsets = NextOffsets::new();
    for (partition, log) in read_logs(client, consumer, &last_records, committed)? {
        let resume = match last_records[&partition] {
            // An operator has set the offset, or it is the group's starting point.
            None => {
                let last = RecordId { offset: committed[&partition].next - 1, hash: 0 };
                Resume::decide(Some(last), PartitionLog { end_offset: i64::MAX, ..log })
            }
            last => Resume::decide(last, log),
        };
        let next = next_offset(&partition, resume, log);
        next_offsets.insert(partition, next);
    }
    Ok(next_offsets)
}

/// What to commit after `last`. A commit that was on its way while the topic was replaced lands on the new topic, and
/// only the record's hash shows it up.
pub fn offset_after(last: &Record) -> GroupOffset {
    GroupOffset { next: last.offset + 1, metadata: format!("{METADATA_PREFIX}{}:{:016x}", last.offset, last.hash()) }
}

fn last_record_of(committed: &GroupOffset) -> Option<RecordId> {
    let (offset, hash) = committed.metadata.strip_prefix(METADATA_PREFIX)?.split_once(':')?;
    // Python's client leaves stray bytes after the metadata when it copies an offset.
    let last = RecordId { offset: offset.parse().ok()?, hash: u64::from_str_radix(hash.get(..16)?, 16).ok()? };
    (last.offset == committed.next - 1).then_some(last)
}

/// The partitions whose `records` are known to be no longer there.
pub fn gone(client: &Client, consumer: &Consumer, mut records: BTreeMap<Partition, RecordId>) -> Vec<Partition> {
    let mut existing = Offsets::new();
    for topic in BTreeSet::from_iter(records.keys().map(|partition| &partition.topic)) {
        let Ok(partitions) = consumer.metadata().partitions(topic) else { return Vec::new() };
        for partition in partitions {
            if let Some(record) = records.get(&partition) {
                existing.insert(partition, record.offset);
            }
        }
    }
    match kafka::hashes_at(client, existing.clone()) {
        Ok(hashes) => records.retain(|partition, record| hashes.get(partition) != Some(&record.hash)),
        Err(_) => records.retain(|partition, _| !existing.contains_key(partition)),
    }
    records.into_keys().collect()
}

/// Asks the broker about each partition, and about what lies at its last record's offset.
fn read_logs(
    client: &Client,
    consumer: &Consumer,
    last_records: &LastRecords,
    committed: &GroupOffsets,
) -> Result<BTreeMap<Partition, PartitionLog>> {
    let partitions = Vec::from_iter(last_records.keys().cloned());
    let beginnings = consumer.beginnings(&partitions)?;
    let ends = consumer.ends(&partitions)?;
    let mut in_range = Offsets::new();
    for (partition, last) in last_records {
        if let Some(last) = last.filter(|last| (beginnings[partition]..ends[partition]).contains(&last.offset)) {
            in_range.insert(partition.clone(), last.offset);
        }
    }
    let hashes = kafka::hashes_at(client, in_range.clone())?;
    // The group's offset may be one that was on its way while the topic was replaced, so alone it proves nothing.
    let may_have_lost_it = |partition| !in_range.contains_key(partition) || may_be_compacted(client, partition);
    let mut logs = BTreeMap::new();
    for partition in &partitions {
        let last_record = match hashes.get(partition) {
            Some(&hash) => LastRecord::Hash(hash),
            None if committed.contains_key(partition) && may_have_lost_it(partition) => LastRecord::AbsentButCommitted,
            None => LastRecord::Absent,
        };
        let log = PartitionLog { first_offset: beginnings[partition], end_offset: ends[partition], last_record };
        logs.insert(partition.clone(), log);
    }
    Ok(logs)
}

fn may_be_compacted(client: &Client, partition: &Partition) -> bool {
    client.is_compacted(&partition.topic).unwrap_or_else(|error| {
        warn!("{error:#}; the last record read from {partition} is gone, and compaction is taken for the cause");
        true
    })
}

/// Also logs why a partition is read from its beginning.
fn next_offset(partition: &Partition, resume: Resume, log: PartitionLog) -> Option<i64> {
    match resume {
        Resume::FromTheStart => {}
        Resume::ReadFrom(offset) => return Some(offset),
        Resume::RecordsExpired { missing } => {
            error!("offsets {missing} to {} of {partition} were deleted before they were read", log.first_offset - 1);
        }
        Resume::TopicWasReplaced => warn!("{partition} was deleted and created again; reading it from its beginning"),
    }
    None
}
