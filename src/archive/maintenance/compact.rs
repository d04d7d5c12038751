//! Merges a day's small files. Each step adds one file and then removes those whose rows it holds.

use anyhow::Result;
use arrow_schema::SchemaRef;
use chrono::NaiveDate;
use parquet::arrow::ArrowWriter;

use super::Maintenance;
use crate::archive::files::{self, DataFile};
use crate::archive::{Archive, Days, tables};

/// A file of this share of the target is worth no further copying.
const LARGE_SHARE: u64 = 4;

#[derive(Default)]
pub struct CompactOutcome {
    pub merged: usize,
    pub written: usize,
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
    pub fn compact(&self, days: Days, target_bytes: u64) -> Result<CompactOutcome> {
        let mut outcome = CompactOutcome::default();
        self.with_maintenance(|maintenance| {
            outcome.unreadable.clear();
            let mut listed = Vec::new();
            for table in tables::ALL {
                for date in self.days(table, days)? {
                    let mut small = self.files(table, date)?;
                    small.retain(|file| file.size < target_bytes / LARGE_SHARE);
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
                let mut day = DayCompaction { archive: self, maintenance, table, date, outcome: &mut outcome };
                day.compact(files, target_bytes)?;
            }
            if outcome.written > 0 {
                // Or whoever opens the journal next would go through the last step's removals again.
                maintenance.journal.commit(maintenance.journal.begin())?;
            }
            Ok(())
        })?;
        Ok(outcome)
    }
}

struct DayCompaction<'a> {
    archive: &'a Archive,
    maintenance: &'a mut Maintenance,
    table: &'a str,
    date: NaiveDate,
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
        let mut change = self.maintenance.journal.begin();
        self.maintenance.stage(&mut change, key, &writer.into_inner()?)?;
        change.removed = files.iter().map(|file| file.key.clone()).collect();
        self.maintenance.commit(change)?;
        self.outcome.merged += files.len();
        self.outcome.written += 1;
        Ok(())
    }
}
