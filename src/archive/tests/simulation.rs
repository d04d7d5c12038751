//! The commit protocol under seeded faults: competing archivers, a compactor, an eraser and a reader, on a log that is
//! trimmed and replaced. No group keeps the archivers apart, so every moment is a rebalance at its worst.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::*;
use crate::records::Erasure;
use crate::store::memory::{Flaw, Process, Program, Simulator, for_seeds};

const STEPS: u32 = 4000;
const FLUSH_AFTER: Duration = Duration::from_millis(150);

#[derive(Default)]
struct Oracle {
    /// The topic in each of its lives. A record is its number among all, which is also its hash.
    topics: Vec<Vec<i64>>,
    first_offset: i64,
    /// Records of which an archiver has been told that they are archived.
    confirmed: BTreeSet<i64>,
    /// Records that someone has set out to forget, and whether that was confirmed.
    forgotten: BTreeMap<i64, bool>,
    missed_by_the_reader: Option<i64>,
}

struct Simulation(Mutex<Oracle>);

impl Simulation {
    fn with<T>(&self, change: impl FnOnce(&mut Oracle) -> T) -> T {
        change(&mut self.0.lock())
    }

    fn broker(&self, process: &Process) -> Result<()> {
        let (event, count) = (process.draw(0..40), i64::from(process.draw(1..4)));
        self.with(|oracle| {
            let next = oracle.topics.concat().len() as i64;
            let topic = oracle.topics.last_mut().unwrap();
            match event {
                0 => {
                    oracle.topics.push(Vec::new());
                    oracle.first_offset = 0;
                }
                1..4 => {
                    let archived = topic.iter().rposition(|record| oracle.confirmed.contains(record));
                    oracle.first_offset = archived.map_or(0, |offset| offset as i64 + 1);
                }
                _ => topic.extend(next..next + count),
            }
        });
        process.sleep(40)
    }

    /// One session, which lasts for so many polls.
    fn archiver(&self, process: &Process, polls: usize) -> Result<()> {
        let archive = Archive { store: process.store() };
        let (mut erasures, mut writer) = (Erasures::read(&archive)?, PartitionWriter::open(&archive, "entities", 0)?);
        let (life, mut next) = self.with(|oracle| {
            let (topic, first_offset) = (oracle.topics.last().unwrap(), oracle.first_offset);
            let found =
                writer.last().filter(|id| id.offset >= first_offset).and_then(|id| topic.get(id.offset as usize));
            let last_record = found.map_or(LastRecord::Absent, |&record| LastRecord::Hash(record as u64));
            match Resume::decide(
                writer.last(),
                PartitionLog { first_offset, end_offset: topic.len() as i64, last_record },
            ) {
                Resume::ReadFrom(offset) => (oracle.topics.len(), offset),
                _ => (oracle.topics.len(), first_offset),
            }
        });
        let mut waiting = Vec::new();
        for poll in 1..=polls {
            process.sleep(3)?;
            let is_replaced = self.with(|oracle| oracle.topics.len() != life);
            let fetched = self.with(|oracle| oracle.topics[life - 1][next as usize..].to_vec());
            for record in fetched.into_iter().filter(|_| !is_replaced) {
                writer
                    .push(RecordId { offset: next, hash: record as u64 }, 1, process.now())
                    .results
                    .push(result(record));
                waiting.push(record);
                next += 1;
            }
            if is_replaced
                || poll == polls
                || writer.batch().is_some_and(|batch| process.now() - batch.began >= FLUSH_AFTER)
            {
                writer.flush(&mut erasures, &[])?;
                self.with(|oracle| oracle.confirmed.extend(waiting.drain(..)));
            }
            ensure!(!is_replaced, "the topic was replaced");
        }
        Ok(())
    }

    fn eraser(&self, process: &Process) -> Result<()> {
        process.sleep(500)?;
        let (archive, newest) = (Archive { store: process.store() }, self.with(|oracle| oracle.topics.concat().len()));
        let record = (newest as i64 - i64::from(process.draw(0..8))).max(0);
        let (results, users) = ([result(record).id].into(), BTreeSet::new());
        self.with(|oracle| _ = oracle.forgotten.entry(record).or_default());
        Erasures::read(&archive)?.add(&Erasure::new(&results, &users))?;
        ensure!(archive.forget(&results, &users)?.unreadable.is_empty(), "it says that it has failed");
        self.with(|oracle| oracle.forgotten.insert(record, true));
        Ok(())
    }

    fn reader(&self, process: &Process) -> Result<()> {
        process.sleep(60)?;
        let Some(record) = self.with(|oracle| oracle.confirmed.last().copied()) else { return Ok(()) };
        let id = result(record).id;
        let found = Archive { store: process.store() }.find(&[id.as_str()].into())?;
        if found.get(&id).is_none_or(|shown| shown.questions.is_empty()) {
            self.with(|oracle| {
                if !oracle.forgotten.contains_key(&record) {
                    oracle.missed_by_the_reader.get_or_insert(record);
                }
            });
        }
        Ok(())
    }
}

/// Returns every file that is left, by which two runs can be compared.
fn simulate(seed: u64, flaw: Option<Flaw>) -> Result<Vec<String>> {
    let simulation = Simulation(Mutex::new(Oracle { topics: vec![Vec::new()], ..Oracle::default() }));
    let compact = |process: &Process| {
        let archive = Archive { store: process.store() };
        // Merges then take three steps.
        if seed % 2 == 1 {
            archive.note_list_reader()?;
        }
        archive.compact(Days::default(), up_to(1 << 20)).map(drop)
    };
    let archiver = |process: &Process| simulation.archiver(process, 200);
    let programs: [Program; 7] = [
        &|process| simulation.broker(process),
        &archiver,
        &archiver,
        &archiver,
        &|process| process.sleep(200).and_then(|()| compact(process)),
        &|process| simulation.eraser(process),
        &|process| simulation.reader(process),
    ];
    let afterwards = Simulator::run(seed, STEPS, flaw, &programs);
    let archive = Archive { store: afterwards.store() };
    simulation.archiver(&afterwards, 1)?;
    MaintenanceRecovery::new(&archive).finish_interrupted()?;

    let (oracle, mut violations) = (simulation.0.into_inner(), Vec::new());
    for (table, column) in [(tables::MESSAGES, "id"), (tables::ENTITIES, "message_id")] {
        let archived = ids(&archive, table, column)?;
        let times = |record: i64| archived.iter().filter(|&id| *id == result(record).id).count();
        for (life, topic) in oracle.topics.iter().enumerate() {
            // What a deleted topic took with it can only be its end.
            let read = topic.iter().rposition(|&record| times(record) > 0 || oracle.confirmed.contains(&record));
            for (offset, &record) in topic.iter().enumerate() {
                let is_due = life + 1 == oracle.topics.len() || Some(offset) <= read;
                match (times(record), oracle.forgotten.get(&record)) {
                    (2.., _) => violations.push(format!("record {record} is doubled in {table}")),
                    (1, Some(true)) => violations.push(format!("record {record} is not forgotten in {table}")),
                    (0, None) if is_due => violations.push(format!("record {record} is lost from {table}")),
                    _ => {}
                }
            }
        }
    }
    violations.extend(oracle.missed_by_the_reader.map(|record| format!("the reader missed record {record}")));
    ensure!(violations.is_empty(), violations.join("; "));
    ensure!(oracle.confirmed.len() > 10, "too little was archived to tell anything");
    Ok(archive.store.walk(tables::MESSAGES)?.into_iter().map(|file| file.name).collect())
}

#[test]
fn each_row_is_archived_once_whatever_happens() -> Result<()> {
    for_seeds(40, |seed| simulate(seed, None).map(drop))
}

#[test]
fn a_seed_gives_the_same_run_again() -> Result<()> {
    assert_eq!(simulate(7, None)?, simulate(7, None)?);
    assert_ne!(simulate(7, None)?, simulate(8, None)?);
    Ok(())
}

#[test]
fn each_check_catches_a_planted_bug() {
    for (flaw, violation) in [
        (Flaw::CreatesTwice, "is doubled"),
        (Flaw::LosesMoves, "is lost"),
        (Flaw::LosesMoves, "reader missed"),
        (Flaw::KeepsRemoved, "is not forgotten"),
    ] {
        let is_caught = |seed| simulate(seed, Some(flaw)).is_err_and(|error| error.to_string().contains(violation));
        assert!((0..100).any(is_caught), "{flaw:?}");
    }
}
