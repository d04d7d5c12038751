//! Which records the trainer has dealt with, so that a restart loses none and dead-letters none twice.
//!
//! A checkpoint holds each partition's last record, and the offsets before it that were still unsettled: those are
//! read from Kafka again. Records that were dead-lettered since the checkpoint are listed in the metadata of the
//! group's offset, which is committed in the same transaction as the dead letters.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::archive::RecordId;
use crate::kafka::{GroupOffset, GroupOffsets, Partition, Record};
use crate::pipeline::resume;

const FORMAT: u32 = 1;
const METADATA_PREFIX: &str = "dead-lettered/1:";
/// Brokers take 4,096 bytes by default, and one more write must fit.
const FULL_METADATA: usize = 3000;

/// What is saved with a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    format: u32,
    partitions: Vec<SavedPartition>,
    pub answer_ids: Vec<u64>,
    /// By partition, where the results in memory began. They may not have reached the archive yet.
    #[serde(default)]
    pub remembered: BTreeMap<i32, i64>,
}

#[derive(Serialize, Deserialize)]
struct SavedPartition {
    partition: Partition,
    last: RecordId,
    unsettled: BTreeSet<i64>,
}

impl Position {
    pub fn read(saved: &Value) -> Result<Self> {
        if saved.is_null() {
            return Ok(Self::default());
        }
        ensure!(saved["format"] == FORMAT, "the checkpoint's position has format {}, not {FORMAT}", saved["format"]);
        Self::deserialize(saved).context("cannot read the checkpoint's position")
    }
}

pub struct OffsetTracker(BTreeMap<Partition, PartitionState>);

#[derive(Default)]
struct PartitionState {
    last: Option<RecordId>,
    /// Offsets up to `last` that are yet to be read again.
    to_read_again: BTreeSet<i64>,
    /// Still on the way from the first of those to `last`.
    rereading: bool,
    dead_lettered: BTreeSet<i64>,
    /// Whether the partition is being read. One of a topic that the settings no longer name is not.
    active: bool,
}

impl OffsetTracker {
    pub fn new(position: Position) -> Self {
        let states = position.partitions.into_iter().map(|SavedPartition { partition, last, unsettled }| {
            (partition, PartitionState { last: Some(last), to_read_again: unsettled, ..PartitionState::default() })
        });
        Self(states.collect())
    }

    pub fn last(&self, partition: &Partition) -> Option<RecordId> {
        self.0.get(partition)?.last
    }

    /// Where to start reading. `next` is the offset after the last record, or `None` if that no longer holds.
    pub fn start(&mut self, partition: &Partition, next: Option<i64>, metadata: &str) -> Option<i64> {
        let state = self.0.entry(partition.clone()).or_default();
        if next.is_none() {
            *state = PartitionState::default();
        }
        state.active = true;
        state.dead_lettered = from_metadata(metadata);
        state.rereading = !state.to_read_again.is_empty();
        state.to_read_again.first().copied().or(next)
    }

    /// Notes that a record was read, and says whether it is still to be dealt with.
    pub fn admit(&mut self, record: &Record) -> bool {
        let state = self.0.entry(record.partition.clone()).or_default();
        let last = state.last.map_or(-1, |last| last.offset);
        let read_before = state.rereading && record.offset <= last;
        let unsettled = state.to_read_again.contains(&record.offset);
        while state.to_read_again.first().is_some_and(|&first| first <= record.offset) {
            state.to_read_again.pop_first();
        }
        state.rereading &= record.offset < last;
        if !read_before {
            if record.offset <= last {
                // Offsets went back, so the topic is a new one.
                state.dead_lettered.clear();
            }
            state.last = Some(resume::id_of(record));
        }
        (unsettled || !read_before) && !state.dead_lettered.contains(&record.offset)
    }

    pub fn dead_lettered(&mut self, record: &Record) {
        self.0.entry(record.partition.clone()).or_default().dead_lettered.insert(record.offset);
    }

    /// Only a checkpoint makes room.
    pub fn is_metadata_full(&self) -> bool {
        self.0.values().any(|state| to_metadata(&state.dead_lettered).len() > FULL_METADATA)
    }

    /// The group's offsets, to be committed together with the dead letters for `rejected`.
    pub fn group_offsets<'a>(&self, rejected: impl Iterator<Item = &'a Record> + Clone) -> GroupOffsets {
        let mut offsets = GroupOffsets::new();
        for (partition, state) in self.0.iter().filter(|(_, state)| state.active) {
            let Some(last) = state.last else { continue };
            let mut dead_lettered = state.dead_lettered.clone();
            let of_this_partition = rejected.clone().filter(|record| record.partition == *partition);
            dead_lettered.extend(of_this_partition.map(|record| record.offset));
            offsets.insert(
                partition.clone(),
                GroupOffset { next: last.offset + 1, metadata: to_metadata(&dead_lettered) },
            );
        }
        offsets
    }

    pub fn position<'a>(&self, unsettled: impl Iterator<Item = &'a Record>, answer_ids: Vec<u64>) -> Position {
        let mut saved = BTreeMap::new();
        for (partition, state) in &self.0 {
            let Some(last) = state.last else { continue };
            let unsettled = state.to_read_again.clone();
            saved.insert(partition, SavedPartition { partition: partition.clone(), last, unsettled });
        }
        for record in unsettled {
            if let Some(saved) = saved.get_mut(&record.partition) {
                saved.unsettled.insert(record.offset);
            }
        }
        Position { format: FORMAT, partitions: saved.into_values().collect(), answer_ids, remembered: BTreeMap::new() }
    }

    /// Forgets the dead letters of records that no restart from `position` will read again.
    pub fn checkpointed(&mut self, position: &Position) {
        for SavedPartition { partition, last, unsettled } in &position.partitions {
            if let Some(state) = self.0.get_mut(partition) {
                state.dead_lettered.retain(|offset| *offset > last.offset || unsettled.contains(offset));
            }
        }
    }
}

/// Runs of offsets are written as `first-last`.
fn to_metadata(offsets: &BTreeSet<i64>) -> String {
    let offsets = Vec::from_iter(offsets.iter().copied());
    let runs = offsets.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{METADATA_PREFIX}{}", Vec::from_iter(runs).join(","))
}

/// Metadata that is not ours, such as that left by a tool that resets offsets, lists nothing.
fn from_metadata(metadata: &str) -> BTreeSet<i64> {
    let runs = metadata.strip_prefix(METADATA_PREFIX).unwrap_or_default().split(',').filter_map(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    runs.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(offset: i64) -> Record {
        Record { offset, ..Record::default() }
    }

    fn metadata(tracker: &OffsetTracker, rejected: &[Record]) -> String {
        tracker.group_offsets(rejected.iter())[&Partition::default()].metadata.clone()
    }

    fn save(tracker: &mut OffsetTracker, unsettled: &[Record]) -> Value {
        let position = tracker.position(unsettled.iter(), Vec::new());
        tracker.checkpointed(&position);
        serde_json::to_value(position).unwrap()
    }

    /// Starts from a checkpoint and reads up to `end`. Also gives the offsets that were admitted.
    fn restart(saved: &Value, metadata: &str, end: i64) -> (OffsetTracker, Vec<i64>) {
        let mut tracker = OffsetTracker::new(Position::read(saved).unwrap());
        let next = tracker.last(&Partition::default()).map(|last| last.offset + 1);
        let start = tracker.start(&Partition::default(), next, metadata).unwrap_or(0);
        let admitted = (start..end).filter(|&offset| tracker.admit(&record(offset))).collect();
        (tracker, admitted)
    }

    #[test]
    fn a_restart_reads_again_only_what_was_unsettled_or_came_later() {
        let (mut tracker, admitted) = restart(&Value::Null, "", 6);
        assert_eq!(admitted, [0, 1, 2, 3, 4, 5]);
        let saved = save(&mut tracker, &[record(1), record(3)]);
        assert_eq!(restart(&saved, "", 8).1, [1, 3, 6, 7]);

        let (mut interrupted, admitted) = restart(&saved, "", 2);
        assert_eq!(admitted, [1]);
        assert_eq!(restart(&save(&mut interrupted, &[]), "", 7).1, [3, 6]);
    }

    #[test]
    fn what_was_dead_lettered_after_the_checkpoint_is_passed_over() {
        let (mut tracker, _) = restart(&Value::Null, "", 4);
        let saved = save(&mut tracker, &[record(1), record(2)]);
        let committed = metadata(&tracker, &[1, 5, 6, 7].map(record));
        assert_eq!(committed, "dead-lettered/1:1,5-7");
        assert_eq!(restart(&saved, &committed, 9).1, [2, 4, 8]);

        let (mut halfway, _) = restart(&saved, &committed, 6);
        save(&mut halfway, &[]);
        assert_eq!(metadata(&halfway, &[]), "dead-lettered/1:6-7");
    }

    #[test]
    fn what_is_dead_lettered_while_a_checkpoint_is_written_stays_in_the_metadata() {
        let (mut tracker, _) = restart(&Value::Null, "", 3);
        let position = tracker.position([record(1)].iter(), Vec::new());
        tracker.admit(&record(3));
        for offset in [0, 1, 3] {
            tracker.dead_lettered(&record(offset));
        }
        tracker.checkpointed(&position);
        assert_eq!(metadata(&tracker, &[]), "dead-lettered/1:1,3");
    }

    #[test]
    fn a_replaced_topic_is_read_in_full() {
        let (mut tracker, _) = restart(&Value::Null, "", 4);
        tracker.dead_lettered(&record(1));
        assert!((0..3).all(|offset| tracker.admit(&record(offset))));
    }
}
