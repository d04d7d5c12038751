//! Which records the trainer has dealt with, so that a restart loses none and dead-letters none twice.
//!
//! A checkpoint holds each partition's last record, and the offsets before it that were still unsettled: those are
//! read from Kafka again. Records that were dead-lettered since the checkpoint are listed in the note beside the
//! group's offset, which is committed in the same transaction as the dead letters.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::archive::RecordId;
use crate::kafka::{Partition, Record};

const FORMAT: u32 = 1;
const NOTE_PREFIX: &str = "dead-lettered/1:";
/// Brokers take 4,096 bytes by default, and one more write must fit.
const FULL_NOTE: usize = 3000;

/// What is saved with a checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    format: u32,
    partitions: Vec<Saved>,
    pub answer_ids: Vec<u64>,
    /// By partition, where the results in memory began. They may not have reached the archive yet.
    #[serde(default)]
    pub remembered: BTreeMap<i32, i64>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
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

pub struct Progress(BTreeMap<Partition, Track>);

#[derive(Default)]
struct Track {
    last: Option<RecordId>,
    /// Offsets up to `last` that are yet to be read again.
    to_read_again: BTreeSet<i64>,
    /// Still on the way from the first of those to `last`.
    rereading: bool,
    dead_lettered: BTreeSet<i64>,
    /// Whether the partition is being read. One of a topic that the settings no longer name is not.
    active: bool,
}

impl Progress {
    pub fn new(position: Position) -> Self {
        let tracks = position.partitions.into_iter().map(|Saved { partition, last, unsettled }| {
            (partition, Track { last: Some(last), to_read_again: unsettled, ..Track::default() })
        });
        Self(tracks.collect())
    }

    pub fn mark(&self, partition: &Partition) -> Option<RecordId> {
        self.0.get(partition)?.last
    }

    /// Where to start reading. `next` is the offset after the mark, or `None` if the mark does not hold.
    pub fn begin(&mut self, partition: &Partition, next: Option<i64>, note: &str) -> Option<i64> {
        let track = self.0.entry(partition.clone()).or_default();
        if next.is_none() {
            *track = Track::default();
        }
        track.active = true;
        track.dead_lettered = read_note(note);
        track.rereading = !track.to_read_again.is_empty();
        track.to_read_again.first().copied().or(next)
    }

    /// Notes that a record was read, and says whether it is still to be dealt with.
    pub fn admit(&mut self, record: &Record) -> bool {
        let track = self.0.entry(record.partition.clone()).or_default();
        let last = track.last.map_or(-1, |last| last.offset);
        let read_before = track.rereading && record.offset <= last;
        let unsettled = track.to_read_again.contains(&record.offset);
        while track.to_read_again.first().is_some_and(|&first| first <= record.offset) {
            track.to_read_again.pop_first();
        }
        track.rereading &= record.offset < last;
        if !read_before {
            if record.offset <= last {
                // Offsets went back, so the topic is a new one.
                track.dead_lettered.clear();
            }
            track.last = Some(record.mark());
        }
        (unsettled || !read_before) && !track.dead_lettered.contains(&record.offset)
    }

    pub fn dead_lettered(&mut self, record: &Record) {
        self.0.entry(record.partition.clone()).or_default().dead_lettered.insert(record.offset);
    }

    /// Only a checkpoint makes room.
    pub fn notes_are_full(&self) -> bool {
        self.0.values().any(|track| write_note(&track.dead_lettered).len() > FULL_NOTE)
    }

    /// The group's offsets, to be committed together with the dead letters for `rejected`.
    pub fn offsets<'a>(&self, rejected: impl Iterator<Item = &'a Record> + Clone) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, track) in self.0.iter().filter(|(_, track)| track.active) {
            let Some(last) = track.last else { continue };
            let mut dead_lettered = track.dead_lettered.clone();
            dead_lettered.extend(rejected.clone().filter(|r| r.partition == *partition).map(|r| r.offset));
            let mut entry = list.add_partition(&partition.topic, partition.number);
            entry.set_offset(Offset::Offset(last.offset + 1))?;
            entry.set_metadata(write_note(&dead_lettered));
        }
        Ok(list)
    }

    pub fn position<'a>(&self, unsettled: impl Iterator<Item = &'a Record>, answer_ids: Vec<u64>) -> Position {
        let mut saved = BTreeMap::new();
        for (partition, track) in &self.0 {
            if let Some(last) = track.last {
                saved.insert(
                    partition,
                    Saved { partition: partition.clone(), last, unsettled: track.to_read_again.clone() },
                );
            }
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
        for Saved { partition, last, unsettled } in &position.partitions {
            if let Some(track) = self.0.get_mut(partition) {
                track.dead_lettered.retain(|offset| *offset > last.offset || unsettled.contains(offset));
            }
        }
    }
}

/// Runs of offsets are written as `first-last`.
fn write_note(offsets: &BTreeSet<i64>) -> String {
    let offsets = Vec::from_iter(offsets.iter().copied());
    let runs = offsets.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("{NOTE_PREFIX}{}", Vec::from_iter(runs).join(","))
}

/// A note that is not ours, such as one left by a tool that resets offsets, lists nothing.
fn read_note(note: &str) -> BTreeSet<i64> {
    let runs = note.strip_prefix(NOTE_PREFIX).unwrap_or_default().split(',').filter_map(|run| {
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

    fn note(progress: &Progress, rejected: &[Record]) -> String {
        progress.offsets(rejected.iter()).unwrap().elements()[0].metadata().into()
    }

    fn save(progress: &mut Progress, unsettled: &[Record]) -> Value {
        let position = progress.position(unsettled.iter(), Vec::new());
        progress.checkpointed(&position);
        serde_json::to_value(position).unwrap()
    }

    /// Starts from a checkpoint and reads up to `end`. Also gives the offsets that were admitted.
    fn restart(saved: &Value, note: &str, end: i64) -> (Progress, Vec<i64>) {
        let mut progress = Progress::new(Position::read(saved).unwrap());
        let next = progress.mark(&Partition::default()).map(|mark| mark.offset + 1);
        let start = progress.begin(&Partition::default(), next, note).unwrap_or(0);
        let admitted = (start..end).filter(|&offset| progress.admit(&record(offset))).collect();
        (progress, admitted)
    }

    #[test]
    fn a_restart_reads_again_only_what_was_unsettled_or_came_later() {
        let (mut progress, admitted) = restart(&Value::Null, "", 6);
        assert_eq!(admitted, [0, 1, 2, 3, 4, 5]);
        let saved = save(&mut progress, &[record(1), record(3)]);
        assert_eq!(restart(&saved, "", 8).1, [1, 3, 6, 7]);

        let (mut interrupted, admitted) = restart(&saved, "", 2);
        assert_eq!(admitted, [1]);
        assert_eq!(restart(&save(&mut interrupted, &[]), "", 7).1, [3, 6]);
    }

    #[test]
    fn what_was_dead_lettered_after_the_checkpoint_is_passed_over() {
        let (mut progress, _) = restart(&Value::Null, "", 4);
        let saved = save(&mut progress, &[record(1), record(2)]);
        let committed = note(&progress, &[1, 5, 6, 7].map(record));
        assert_eq!(committed, "dead-lettered/1:1,5-7");
        assert_eq!(restart(&saved, &committed, 9).1, [2, 4, 8]);

        let (mut halfway, _) = restart(&saved, &committed, 6);
        save(&mut halfway, &[]);
        assert_eq!(note(&halfway, &[]), "dead-lettered/1:6-7");
    }

    #[test]
    fn what_is_dead_lettered_while_a_checkpoint_is_written_stays_in_the_note() {
        let (mut progress, _) = restart(&Value::Null, "", 3);
        let position = progress.position([record(1)].iter(), Vec::new());
        progress.admit(&record(3));
        [0, 1, 3].into_iter().for_each(|offset| progress.dead_lettered(&record(offset)));
        progress.checkpointed(&position);
        assert_eq!(note(&progress, &[]), "dead-lettered/1:1,3");
    }

    #[test]
    fn a_replaced_topic_is_read_in_full() {
        let (mut progress, _) = restart(&Value::Null, "", 4);
        progress.dead_lettered(&record(1));
        assert!((0..3).all(|offset| progress.admit(&record(offset))));
    }
}
