//! Lets a reader keep a list of files while they are compacted.
//!
//! A table's folder must never hold a row twice for long, and a listed file must not vanish. So once an archive has such
//! readers, a merge takes three steps, each in a later run than the last and with time between:
//!
//! 1. The merged file is written under `_merging/`, with a record of what it replaces. New lists name it in their place.
//! 2. It is copied into its table, and the small files are removed. New lists name that copy.
//! 3. The file under `_merging/` and its record are removed.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};

use super::Maintenance;
use crate::archive::commit::Manifest;
use crate::archive::{Archive, Days, files};
use crate::store::{durable, is_outage};

pub const FOLDER: &str = "_merging";
/// Exists once anybody has taken a list.
const READERS: &str = "_merging/readers";
const RECORD_SUFFIX: &str = ".json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Merge {
    /// The merged file's key in its table.
    pub target: String,
    pub replaces: Vec<String>,
    is_in_its_table: bool,
    /// The earliest time for the next step.
    until: DateTime<Utc>,
}

impl Merge {
    fn copy(&self) -> String {
        format!("{FOLDER}/{}", self.target)
    }

    fn is_among(&self, keys: &BTreeSet<String>) -> bool {
        self.replaces.iter().chain([&self.target]).any(|key| keys.contains(key))
    }

    fn record(&self) -> String {
        format!("{}{RECORD_SUFFIX}", self.copy())
    }
}

impl Maintenance {
    /// The first step.
    pub(super) fn begin_merge(
        &mut self,
        target: String,
        replaces: Vec<String>,
        content: &[u8],
        keep: Duration,
    ) -> Result<()> {
        let merge = Merge { target, replaces, is_in_its_table: false, until: Utc::now() + keep };
        let change = self.stage_with_record(&merge, merge.copy(), content)?;
        self.commit(change)
    }

    /// The file appears before the record that names it.
    fn stage_with_record(&mut self, merge: &Merge, key: String, content: &[u8]) -> Result<Manifest> {
        let mut change = self.journal.begin();
        self.stage(&mut change, key, content)?;
        self.stage(&mut change, merge.record(), &durable::versioned(FORMAT, merge)?)?;
        Ok(change)
    }
}

impl Archive {
    pub(super) fn has_list_readers(&self) -> Result<bool> {
        Ok(self.store.read(READERS)?.is_some())
    }

    /// Comes before the first [`Self::stable_files`]. Only the first reader ever needs the right to write.
    pub fn note_list_reader(&self) -> Result<()> {
        if self.has_list_readers()? {
            return Ok(());
        }
        self.store.write(READERS, &durable::versioned(FORMAT, &serde_json::Map::new())?[..])?;
        // A compaction that is under way starts again, and then knows.
        self.with_maintenance(Maintenance::fence)
    }

    /// The keys of files that hold each of a table's rows once, and that no compaction removes for a while.
    pub fn stable_files(&self, table: &str) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for date in self.days(table, Days::default())? {
            // In this order: a merge that changes the folder while it is listed has its record for long after.
            let mut keys = self.keys(table, date)?;
            for merge in self.merges(table, date)? {
                // Its day has been deleted, unless the first listing fell into the second step.
                if !merge.is_among(&keys) && !merge.is_among(&self.keys(table, date)?) {
                    continue;
                }
                merge.replaces.iter().chain([&merge.target]).for_each(|key| _ = keys.remove(key));
                keys.insert(if merge.is_in_its_table { merge.target } else { merge.copy() });
            }
            all.extend(keys);
        }
        Ok(all)
    }

    fn keys(&self, table: &str, date: NaiveDate) -> Result<BTreeSet<String>> {
        Ok(self.files(table, date)?.into_iter().map(|file| file.key).collect())
    }

    pub(super) fn merges(&self, table: &str, date: NaiveDate) -> Result<Vec<Merge>> {
        let folder = format!("{FOLDER}/{}", files::folder(table, date));
        let mut merges = Vec::new();
        for entry in self.store.list(&folder)?.iter().filter(|entry| entry.name.ends_with(RECORD_SUFFIX)) {
            merges.extend(self.store.read_versioned::<Merge>(&format!("{folder}/{}", entry.name), FORMAT)?);
        }
        Ok(merges)
    }

    pub(super) fn next_merge_step(&self) -> Result<Option<DateTime<Utc>>> {
        let mut times = Vec::new();
        for table in self.store.folders(FOLDER)? {
            for date in self.days(&format!("{FOLDER}/{table}"), Days::default())? {
                times.extend(self.merges(&table, date)?.iter().map(|merge| merge.until));
            }
        }
        Ok(times.into_iter().min())
    }

    /// Takes the second or the third step of each merge whose time has come. Returns how many steps that were.
    pub(super) fn advance_merges(&self, maintenance: &mut Maintenance, table: &str, keep: Duration) -> Result<usize> {
        let mut steps = 0;
        for date in self.days(&format!("{FOLDER}/{table}"), Days::default())? {
            for merge in self.merges(table, date)?.into_iter().filter(|merge| merge.until <= Utc::now()) {
                let listed = self.keys(table, date)?;
                // A day that its owner has deleted meanwhile must not come back.
                let is_due = !merge.is_in_its_table && merge.replaces.iter().all(|key| listed.contains(key));
                let change = if !is_due || !self.has_a_whole_copy(&merge, table, date)? {
                    let mut change = maintenance.journal.begin();
                    change.removed = vec![merge.record(), merge.copy()];
                    change
                } else {
                    self.stage_in_its_table(maintenance, merge, keep)?
                };
                maintenance.commit(change)?;
                steps += 1;
            }
        }
        Ok(steps)
    }

    fn has_a_whole_copy(&self, merge: &Merge, table: &str, date: NaiveDate) -> Result<bool> {
        let copy = self.files(&format!("{FOLDER}/{table}"), date)?.into_iter().find(|file| file.key == merge.copy());
        match copy.map(|file| file.read(&self.store, None, &|_| true, &mut |_| Ok(()))) {
            Some(Err(error)) if is_outage(&error) => Err(error),
            outcome => Ok(matches!(outcome, Some(Ok(())))),
        }
    }

    fn stage_in_its_table(&self, maintenance: &mut Maintenance, merge: Merge, keep: Duration) -> Result<Manifest> {
        let content = self.store.read(&merge.copy())?;
        maintenance.check_no_conflict()?;
        let content = content.with_context(|| format!("{} is missing", self.store.place(&merge.copy())))?;
        let merge = Merge { is_in_its_table: true, until: Utc::now() + keep, ..merge };
        let mut change = maintenance.stage_with_record(&merge, merge.target.clone(), &content)?;
        change.removed = merge.replaces;
        Ok(change)
    }
}
