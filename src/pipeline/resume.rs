//! Where to go on reading: after the last record dealt with, if the topic is still the one that held it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tracing::{error, warn};

use super::RoleContext;
use crate::archive::{LastRecord, PartitionLog, RecordId, Resume};
use crate::kafka::{Committed, Partition, Reader, topics};

const NOTE_PREFIX: &str = "last/1:";

/// For each partition the offset after its mark, or `None` to read it from its beginning.
pub fn next_offsets(
    duty: &RoleContext,
    reader: &Reader,
    marks: BTreeMap<Partition, Option<RecordId>>,
) -> Result<BTreeMap<Partition, Option<i64>>> {
    let committed = reader.committed(&Vec::from_iter(marks.keys().cloned()))?;
    let decisions = decide(duty, reader, &marks, &committed)?;
    Ok(decisions
        .into_iter()
        .map(|(partition, (resume, log))| (partition.clone(), report(partition, resume, log)))
        .collect())
}

/// The same for the tagger, whose marks are the notes beside its group's offsets.
pub fn next_offsets_of_group(
    duty: &RoleContext,
    reader: &Reader,
    partitions: &[Partition],
) -> Result<BTreeMap<Partition, Option<i64>>> {
    let committed = reader.committed(partitions)?;
    let marks = partitions.iter().map(|partition| (partition.clone(), committed.get(partition).and_then(read_note)));
    let marks = BTreeMap::from_iter(marks);
    let starts = decide(duty, reader, &marks, &committed)?.into_iter().map(|(partition, (resume, log))| {
        let resume = match (resume, committed.get(partition)) {
            // An operator has set it, or `kafka.start`.
            (Resume::FromTheStart, Some(&Committed { next, .. })) => Resume::decide(
                Some(RecordId { offset: next - 1, hash: 0 }),
                PartitionLog { end_offset: i64::MAX, ..log },
            ),
            (resume, _) => resume,
        };
        (partition.clone(), report(partition, resume, log))
    });
    Ok(starts.collect())
}

/// The partitions whose marked records are known to be no longer there.
pub fn gone(duty: &RoleContext, reader: &Reader, mut marks: BTreeMap<Partition, RecordId>) -> Vec<Partition> {
    let topics = BTreeSet::from_iter(marks.keys().map(|partition| partition.topic.clone()));
    let Ok(existing) = topics.iter().map(|topic| reader.partitions(topic)).collect::<Result<Vec<_>>>() else {
        return Vec::new();
    };
    let existing = existing.concat();
    let offsets = marks.iter().filter(|(partition, _)| existing.contains(partition));
    match Reader::peek(duty, offsets.map(|(partition, mark)| (partition.clone(), mark.offset)).collect()) {
        Ok(found) => marks.retain(|partition, mark| found.get(partition) != Some(mark)),
        Err(_) => marks.retain(|partition, _| !existing.contains(partition)),
    }
    marks.into_keys().collect()
}

/// What to commit beside the offset after `last`. A commit that was on its way while the topic was replaced lands on
/// the new topic, and only this shows it up.
pub fn note(last: RecordId) -> String {
    format!("{NOTE_PREFIX}{}:{:016x}", last.offset, last.hash)
}

fn read_note(committed: &Committed) -> Option<RecordId> {
    let (offset, hash) = committed.note.strip_prefix(NOTE_PREFIX)?.split_once(':')?;
    // Python's client leaves stray bytes after a note when it copies an offset.
    let mark = RecordId { offset: offset.parse().ok()?, hash: u64::from_str_radix(hash.get(..16)?, 16).ok()? };
    (mark.offset == committed.next - 1).then_some(mark)
}

fn decide<'a>(
    duty: &RoleContext,
    reader: &Reader,
    marks: &'a BTreeMap<Partition, Option<RecordId>>,
    committed: &BTreeMap<Partition, Committed>,
) -> Result<BTreeMap<&'a Partition, (Resume, PartitionLog)>> {
    let partitions: Vec<_> = marks.keys().cloned().collect();
    let (beginnings, ends) = (reader.beginnings(&partitions)?, reader.ends(&partitions)?);
    let in_the_log = marks.iter().filter_map(|(partition, mark)| {
        let offset = mark.as_ref()?.offset;
        (beginnings[partition]..ends[partition]).contains(&offset).then(|| (partition.clone(), offset))
    });
    let found = Reader::peek(duty, in_the_log.collect())?;
    // The group's offset may be one that was on its way while the topic was replaced, so alone it proves nothing.
    let may_have_lost = |partition: &Partition, mark: Option<RecordId>| {
        let is_within = mark.is_some_and(|mark| (beginnings[partition]..ends[partition]).contains(&mark.offset));
        !is_within
            || topics::is_compacted(duty, &partition.topic).unwrap_or_else(|error| {
                warn!(
                    "{error:#}; the last record read from {partition} is gone, and compaction is taken for the cause"
                );
                true
            })
    };
    let decisions = marks.iter().map(|(partition, &mark)| {
        let last_record = match found.get(partition) {
            Some(found) => LastRecord::Hash(found.hash),
            None if committed.contains_key(partition) && may_have_lost(partition, mark) => {
                LastRecord::AbsentButCommitted
            }
            None => LastRecord::Absent,
        };
        let log = PartitionLog { first_offset: beginnings[partition], end_offset: ends[partition], last_record };
        (partition, (Resume::decide(mark, log), log))
    });
    Ok(decisions.collect())
}

fn report(partition: &Partition, resume: Resume, log: PartitionLog) -> Option<i64> {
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
