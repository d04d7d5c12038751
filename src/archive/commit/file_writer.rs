//! Adds the results of texts from files, through a journal of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::NaiveDate;
use tracing::info;

use super::spill::Spill;
use super::{KnownRows, PartitionWriter, RecordId};
use crate::archive::{Archive, CompactOptions, Days, Erasures};
use crate::records::TagResult;
use crate::store::{Lease, LeaseContender};

/// No Kafka topic can have this name, so a pipeline may share the archive.
const JOURNAL: &str = "@files";
const LOCK: &str = "_files/turns";
const LOCK_LEASE: Duration = Duration::from_secs(5);
/// Roughly what a result takes beside its text, and each of its entities.
const OVERHEAD_BYTES: usize = 400;
/// Results in no order are sorted first, if they span more days than this.
const FEW_DAYS: usize = 8;
/// The most work that a kill loses while they are.
const LONGEST_SPILL: Duration = Duration::from_secs(900);
/// A day that so many flushes have reached is compacted at the end.
const MANY_FLUSHES: usize = 4;

pub struct FileWriter {
    archive: Archive,
    writer: PartitionWriter,
    erasures: Erasures,
    flush_bytes: usize,
    flush_after: Duration,
    pending: Vec<TagResult>,
    pending_bytes: usize,
    pending_since: Instant,
    spill: Option<Spill>,
    flushes: BTreeMap<NaiveDate, usize>,
    _lock: Lease,
}

impl FileWriter {
    /// Waits for any other that writes files to this archive.
    pub fn open(archive: &Archive, flush_bytes: usize, flush_after: Duration) -> Result<Self> {
        let mut contender = LeaseContender::new(&archive.store, LOCK, LOCK_LEASE);
        let lock = match contender.try_take()? {
            Some(lock) => lock,
            None => {
                info!("waiting for another `tag --out` that writes to {}, or was killed just now", archive.store);
                contender.wait()?
            }
        };
        Ok(Self {
            archive: archive.clone(),
            writer: PartitionWriter::open(archive, JOURNAL, 0)?,
            erasures: Erasures::read(archive)?,
            flush_bytes,
            flush_after,
            pending: Vec::new(),
            pending_bytes: 0,
            pending_since: Instant::now(),
            spill: None,
            flushes: BTreeMap::new(),
            _lock: lock,
        })
    }

    /// They stay complete: a rival who adds any makes our next flush fail. `versions` are the list's and the model's.
    pub fn known_rows(&self, time_column: Option<&str>, versions: [Option<&str>; 2]) -> KnownRows {
        KnownRows::new(&self.archive, time_column, versions)
    }

    pub fn push(&mut self, result: TagResult) -> Result<()> {
        self.pending_bytes += size_of_result(&result);
        self.pending.push(result);
        self.flush_if_due()
    }

    pub fn flush_if_due(&mut self) -> Result<()> {
        if self.pending_bytes < self.flush_bytes && self.pending_since.elapsed() < self.flush_after {
            return Ok(());
        }
        if self.spill.is_none() && is_scattered(&self.pending) {
            self.spill = Some(Spill::new()?);
        }
        let pending = self.take_pending();
        match &mut self.spill {
            Some(spill) if spill.began.elapsed() < LONGEST_SPILL => spill.add(&pending),
            _ => self.write(pending),
        }
    }

    /// Archives all that was pushed.
    pub fn flush(&mut self) -> Result<()> {
        let pending = self.take_pending();
        self.write(pending)
    }

    /// Merges the files of the days that many flushes have reached.
    pub fn compact(&self) -> Result<()> {
        let mut crowded = self.flushes.iter().filter(|(_, flushes)| **flushes >= MANY_FLUSHES).map(|(date, _)| *date);
        let Some(first) = crowded.next() else { return Ok(()) };
        let days = Days { from: Some(first), to: Some(crowded.next_back().unwrap_or(first)) };
        self.archive.compact(days, CompactOptions::default()).map(drop)
    }

    fn take_pending(&mut self) -> Vec<TagResult> {
        self.pending_bytes = 0;
        self.pending_since = Instant::now();
        std::mem::take(&mut self.pending)
    }

    /// These, and any that are spilled.
    fn write(&mut self, results: Vec<TagResult>) -> Result<()> {
        match self.spill.take() {
            None => self.append(results),
            Some(mut spill) => {
                spill.add(&results)?;
                drop(results);
                for chunk in spill.chunks() {
                    self.append(chunk?);
                    if self.writer.batch().is_some_and(|batch| batch.bytes >= self.flush_bytes) {
                        self.commit()?;
                    }
                }
            }
        }
        self.commit()?;
        // Or a slow store would leave the next flush due at once.
        self.pending_since = Instant::now();
        Ok(())
    }

    fn append(&mut self, results: Vec<TagResult>) {
        let last = self.writer.batch().map(|batch| batch.last).or(self.writer.last());
        for (offset, result) in (last.map_or(0, |last| last.offset + 1)..).zip(results) {
            self.writer
                .push(RecordId { offset, hash: 0 }, size_of_result(&result), Instant::now())
                .results
                .push(result);
        }
    }

    fn commit(&mut self) -> Result<()> {
        for date in days(self.writer.batch().map_or(&[], |batch| &batch.rows.results)) {
            *self.flushes.entry(date).or_default() += 1;
        }
        self.writer.flush(&mut self.erasures, &[])
    }
}

fn days(results: &[TagResult]) -> BTreeSet<NaiveDate> {
    results.iter().map(|result| result.time.date_naive()).collect()
}

/// Whether later results are likely to come back to the same many days.
fn is_scattered(results: &[TagResult]) -> bool {
    let is_in_order = results.is_sorted_by_key(|result| result.time.date_naive())
        || results.iter().rev().is_sorted_by_key(|result| result.time.date_naive());
    !is_in_order && days(results).len() > FEW_DAYS
}

fn size_of_result(result: &TagResult) -> usize {
    let spans = result.entities.len() + result.suggestions.as_ref().map_or(0, Vec::len);
    let carried = result.fields.as_ref().map_or(0, |fields| fields.0.get().len());
    OVERHEAD_BYTES * (1 + spans) + result.text.as_ref().map_or(0, String::len) + carried
}
