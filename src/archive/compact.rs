//! Merges a day's small files. Each step adds one file and then removes those whose rows it holds.

use anyhow::Result;
use arrow_schema::SchemaRef;
use chrono::NaiveDate;
use parquet::arrow::ArrowWriter;

use super::files::{self, DataFile};
use super::upkeep::Upkeep;
use super::{Archive, Days, tables};

/// A file of this share of the target is worth no further copying.
const LARGE_SHARE: u64 = 4;

#[derive(Default)]
pub struct Compacted {
    pub merged: usize,
    pub written: usize,
    /// Why some files were left as they are.
    pub unreadable: Vec<anyhow::Error>,
}

/// Files with the same columns, on their way into one.
struct Merger {
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
    files: Vec<DataFile>,
}

impl Archive {
    pub fn compact(&self, days: Days, target_bytes: u64) -> Result<Compacted> {
        let mut outcome = Compacted::default();
        self.with_upkeep(|upkeep| {
            outcome.unreadable.clear();
            let mut listed = Vec::new();
            for table in tables::ALL {
                for date in self.days(table, days)? {
                    let mut small = self.files(table, date)?;
                    small.retain(|file| file.size < target_bytes / LARGE_SHARE);
                    // In order of time, so that readers can skip row groups.
                    small.sort_by_key(|file| *file.times.start());
                    listed.extend((small.len() > 1).then_some((table, date, small)));
                }
            }
            // In a bucket a crash can leave a published file staged too, and it would then be published again.
            self.journals()?;
            listed.into_iter().try_for_each(|(table, date, files)| {
                Day { archive: self, upkeep, table, date, outcome: &mut outcome }.compact(files, target_bytes)
            })?;
            // Or whoever opens the journal next would go through the last step's removals again.
            if outcome.written > 0 { upkeep.journal.commit(upkeep.journal.begin()).map(drop) } else { Ok(()) }
        })?;
        Ok(outcome)
    }
}

struct Day<'a> {
    archive: &'a Archive,
    upkeep: &'a mut Upkeep,
    table: &'a str,
    date: NaiveDate,
    outcome: &'a mut Compacted,
}

impl Day<'_> {
    fn compact(&mut self, files: Vec<DataFile>, target_bytes: u64) -> Result<()> {
        let mut mergers: Vec<Merger> = Vec::new();
        for file in files {
            let batches = match file.read_whole(&self.archive.store) {
                Ok(batches) => batches,
                Err(error) => {
                    self.upkeep.check_not_overtaken()?;
                    self.outcome.unreadable.push(error);
                    continue;
                }
            };
            let Some(schema) = batches.first().map(|batch| batch.schema()) else { continue };
            let mut merger = match mergers.iter().position(|merger| merger.schema == schema) {
                Some(index) => mergers.swap_remove(index),
                None => Merger { writer: files::writer(schema.clone())?, schema, files: Vec::new() },
            };
            batches.iter().try_for_each(|batch| merger.writer.write(batch))?;
            merger.files.push(file);
            match merger.writer.bytes_written() as u64 >= target_bytes {
                true => self.publish(merger)?,
                false => mergers.push(merger),
            }
        }
        mergers.into_iter().try_for_each(|merger| self.publish(merger))
    }

    fn publish(&mut self, Merger { writer, files, .. }: Merger) -> Result<()> {
        let [first, _, ..] = &files[..] else { return Ok(()) };
        let times = *first.times.start()..=files.iter().map(|file| *file.times.end()).fold(i64::MIN, i64::max);
        let key = files::key(self.table, self.date, &format!("merged-{}", self.archive.store.token()), &times);
        let mut change = self.upkeep.journal.begin();
        self.upkeep.journal.stage(&mut change, key, &writer.into_inner()?)?;
        change.removed = files.iter().map(|file| file.key.clone()).collect();
        self.upkeep.commit(change)?;
        self.outcome.merged += files.len();
        self.outcome.written += 1;
        Ok(())
    }
}
