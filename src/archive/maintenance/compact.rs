//! Merges a day's small files. Each step adds one file and then removes those whose rows it holds, at once or as
//! `merges` says.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use arrow_schema::SchemaRef;
use chrono::{DateTime, NaiveDate, Utc};
use parquet::arrow::ArrowWriter;

use super::Maintenance;
use crate::archive::files::{self, DataFile};
use crate::archive::{Archive, Days, tables};

/// A file of this share of the target is worth no further copying.
const LARGE_SHARE: u64 = 4;

#[derive(Clone, Copy)]
pub struct CompactOptions {
    pub target_bytes: u64,
    /// How long a reader's list of files stays good.
    pub keep: Duration,
}

impl Default for CompactOptions {
    fn default() -> Self {
        Self { target_bytes: 128 << 20, keep: Duration::from_secs(8 * 3600) }
    }
}

#[derive(Default)]
pub struct CompactOutcome {
    pub merged: usize,
    pub written: usize,
    /// Whether the small files stay for now.
    is_deferred: bool,
    /// The soonest time at which an unfinished merge can go on.
    pub next_step: Option<DateTime<Utc>>,
    /// Why some files were left as they are.
    pub unreadable: Vec<anyhow::Error>,
}

/// Files with the same columns, on their way into one.
struct MergedFile {
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
    files: Vec<DataFile>,
}

impl Archive {
    pub fn compact(&self, days: Days, CompactOptions { target_bytes, keep }: CompactOptions) -> Result<CompactOutcome> {
        let mut outcome = CompactOutcome::default();
        self.with_maintenance(|maintenance| {
            outcome.unreadable.clear();
            outcome.is_deferred = self.has_list_readers()?;
            let (mut listed, mut steps) = (Vec::new(), 0);
            for table in tables::ALL {
                steps += self.advance_merges(maintenance, table, keep)?;
                for date in self.days(table, days)? {
                    self.store.remove_abandoned(&files::folder(table, date))?;
                    let merges = self.merges(table, date)?.into_iter();
                    let merging =
                        BTreeSet::from_iter(merges.flat_map(|one| one.replaces.into_iter().chain([one.target])));
                    let mut small = self.files(table, date)?;
                    small.retain(|file| file.size < target_bytes / LARGE_SHARE && !merging.contains(&file.key));
                    // In order of time, so that readers can skip row groups.
                    small.sort_by_key(|file| *file.times.start());
                    if small.len() > 1 {
                        listed.push((table, date, small));
                    }
                }
            }
            // In a bucket a crash can leave a published file staged too, and it would then be published again.
            self.journals()?;
            for (table, date, files) in listed {
                let mut day = DayCompaction { archive: self, maintenance, table, date, keep, outcome: &mut outcome };
                day.compact(files, target_bytes)?;
            }
            if outcome.written + steps > 0 {
                // Or whoever opens the journal next would go through the last step's removals again.
                maintenance.journal.commit(maintenance.journal.begin())?;
            }
            Ok(())
        })?;
        outcome.next_step = self.next_merge_step()?;
        Ok(outcome)
    }
}

struct DayCompaction<'a> {
    archive: &'a Archive,
    maintenance: &'a mut Maintenance,
    table: &'a str,
    date: NaiveDate,
    keep: Duration,
    outcome: &'a mut CompactOutcome,
}

impl DayCompaction<'_> {
    fn compact(&mut self, files: Vec<DataFile>, target_bytes: u64) -> Result<()> {
        let mut unfinished: Vec<MergedFile> = Vec::new();
        for file in files {
            let batches = match file.read_whole(&self.archive.store) {
                Ok(batches) => batches,
                Err(error) => {
                    self.maintenance.check_no_conflict()?;
                    self.outcome.unreadable.push(error);
                    continue;
                }
            };
            let Some(schema) = batches.first().map(|batch| batch.schema()) else { continue };
            let mut merged = match unfinished.iter().position(|merged| merged.schema == schema) {
                Some(index) => unfinished.swap_remove(index),
                None => MergedFile { writer: files::writer(schema.clone())?, schema, files: Vec::new() },
            };
            batches.iter().try_for_each(|batch| merged.writer.write(batch))?;
            merged.files.push(file);
            match merged.writer.bytes_written() as u64 >= target_bytes {
                true => self.publish(merged)?,
                false => unfinished.push(merged),
            }
        }
        unfinished.into_iter().try_for_each(|merged| self.publish(merged))
    }

    fn publish(&mut self, MergedFile { writer, files, .. }: MergedFile) -> Result<()> {
        let [first, _, ..] = &files[..] else { return Ok(()) };
        let times = *first.times.start()..=files.iter().map(|file| *file.times.end()).fold(i64::MIN, i64::max);
        let key = files::key(self.table, self.date, &format!("merged-{}", self.archive.store.token()), &times);
        let (content, replaced) = (writer.into_inner()?, files.iter().map(|file| file.key.clone()).collect());
        if self.outcome.is_deferred {
            self.maintenance.begin_merge(key, replaced, &content, self.keep)?;
        } else {
            let mut change = self.maintenance.journal.begin();
            self.maintenance.stage(&mut change, key, &content)?;
            change.removed = replaced;
            self.maintenance.commit(change)?;
        }
        self.outcome.merged += files.len();
        self.outcome.written += 1;
        Ok(())
    }
}
