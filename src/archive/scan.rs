//! Reads a table's day while others add to it and compact it.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMillisecondType};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use chrono::{DateTime, NaiveDate, Utc};

use super::Archive;
use super::files::{self, DataFile, TimeRange};
use crate::records;
use crate::store::is_outage;
use crate::text::CodePointSpan;

/// From the first to the last, both included, where they are given.
#[derive(Clone, Copy, Default)]
pub struct Days {
    pub from: Option<NaiveDate>,
    pub to: Option<NaiveDate>,
}

/// The times of some results.
#[derive(Default)]
pub struct ResultTimes(BTreeSet<i64>);

impl ResultTimes {
    pub fn by_day<'a>(result_ids: impl IntoIterator<Item = &'a str>) -> BTreeMap<NaiveDate, Self> {
        let mut days: BTreeMap<_, Self> = BTreeMap::new();
        for time in result_ids.into_iter().filter_map(records::event_time) {
            days.entry(time.date_naive()).or_default().0.insert(time.timestamp_millis());
        }
        days
    }

    pub fn overlap(&self, times: &TimeRange) -> bool {
        self.0.range(times.start()..).next().is_some_and(|first| first <= times.end())
    }
}

pub struct Scan<'a> {
    pub table: &'a str,
    pub date: NaiveDate,
    pub columns: &'a [&'a str],
    pub wanted: &'a dyn Fn(&TimeRange) -> bool,
}

impl Days {
    pub fn contains(self, date: NaiveDate) -> bool {
        self.from.is_none_or(|from| from <= date) && self.to.is_none_or(|to| date <= to)
    }
}

impl Archive {
    pub(super) fn days(&self, table: &str, days: Days) -> Result<Vec<NaiveDate>> {
        let folders = self.store.folders(table)?;
        let dates = folders.iter().filter_map(|name| name.strip_prefix("date=")?.parse().ok());
        Ok(dates.filter(|&date| days.contains(date)).collect())
    }

    pub(super) fn files(&self, table: &str, date: NaiveDate) -> Result<Vec<DataFile>> {
        let folder = files::folder(table, date);
        let entries = self.store.list(&folder)?.into_iter();
        let files = entries.filter(|entry| !entry.is_folder && entry.name.ends_with(files::EXTENSION)).map(|entry| {
            let (key, times) = (format!("{folder}/{}", entry.name), files::times_of(&entry.name, date));
            DataFile { key, size: entry.size, times }
        });
        Ok(files.collect())
    }

    /// Visits every row that may be wanted, and during a compaction some twice. Returns the errors of damaged files.
    pub(super) fn scan(
        &self,
        Scan { table, date, columns, wanted }: Scan,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<Vec<anyhow::Error>> {
        let (mut tried, mut failed) = (HashSet::new(), Vec::new());
        // A listing takes time, and can miss both a merged file and those that it replaces. The next has that file.
        let mut listed = [self.files(table, date)?, self.files(table, date)?].concat();
        loop {
            let failures = failed.len();
            for file in listed.iter().filter(|&file| wanted(&file.times) && tried.insert(file.clone())) {
                if let Err(error) = file.read(&self.store, Some(columns), wanted, &mut |batch| visit(&batch)) {
                    failed.push((file.clone(), error));
                }
            }
            if failed.len() == failures {
                return Ok(failed.into_iter().map(|(_, error)| error).collect());
            }
            // The rows of a file that has gone are in one that has come.
            listed = self.files(table, date)?;
            failed.retain(|(file, _)| listed.contains(file));
            if let Some(outage) = failed.iter().position(|(_, error)| is_outage(error)) {
                return Err(failed.swap_remove(outage).1);
            }
        }
    }

    /// The same, for a caller who must have every row.
    pub(super) fn scan_all(&self, scan: Scan, visit: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        self.scan(scan, visit)?.into_iter().next().map_or(Ok(()), Err)
    }
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).with_context(|| format!("it has no column `{name}`"))
}

pub fn strings<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a StringArray> {
    column(batch, name)?.as_string_opt().with_context(|| format!("`{name}` is not a column of strings"))
}

pub fn string<'a>(batch: &'a RecordBatch, name: &str, row: usize) -> Result<Option<&'a str>> {
    strings(batch, name).map(|strings| strings.is_valid(row).then(|| strings.value(row)))
}

pub fn owned_string(batch: &RecordBatch, name: &str, row: usize) -> Result<Option<String>> {
    Ok(string(batch, name, row)?.map(Into::into))
}

/// Of a column that older files lack.
pub fn newer_string<'a>(batch: &'a RecordBatch, name: &str, row: usize) -> Result<Option<&'a str>> {
    if batch.column_by_name(name).is_some() { string(batch, name, row) } else { Ok(None) }
}

pub fn integer(batch: &RecordBatch, name: &str, row: usize) -> Result<i64> {
    let integers = column(batch, name)?.as_primitive_opt::<Int64Type>();
    Ok(integers.with_context(|| format!("`{name}` is not a column of integers"))?.value(row))
}

pub fn span(batch: &RecordBatch, row: usize) -> Result<CodePointSpan> {
    let (start, end) = (integer(batch, "span_start", row)?, integer(batch, "span_end", row)?);
    Ok(CodePointSpan { start: start.try_into()?, end: end.try_into()? })
}

pub fn event_time(batch: &RecordBatch, row: usize) -> Result<DateTime<Utc>> {
    time(batch, "event_time", row)
}

pub fn time(batch: &RecordBatch, name: &str, row: usize) -> Result<DateTime<Utc>> {
    let times = column(batch, name)?.as_primitive_opt::<TimestampMillisecondType>();
    let time = times.and_then(|times| DateTime::from_timestamp_millis(times.value(row)));
    time.with_context(|| format!("`{name}` is not a time"))
}

pub fn policy(batch: &RecordBatch, row: usize) -> Result<&str> {
    let policies = column(batch, "ask")?.as_struct_opt().and_then(|ask| ask.column_by_name("policy"));
    Ok(policies.and_then(|column| column.as_string_opt::<i32>()).context("`ask.policy` is not a string")?.value(row))
}

/// The items of one row of a column of lists, unless it is null.
pub fn list(lists: Option<&ArrayRef>, row: usize) -> Result<Option<ArrayRef>> {
    let lists = lists.and_then(|lists| lists.as_list_opt::<i32>()).context("a column of lists is missing")?;
    Ok(lists.is_valid(row).then(|| lists.value(row)))
}

/// One row of a column of lists of `{type, <weight>}`.
pub fn weighted_types(lists: Option<&ArrayRef>, weight: &str, row: usize) -> Result<Vec<(String, f32)>> {
    let Some(items) = list(lists, row)? else { return Ok(Vec::new()) };
    let read = || {
        let field = |name| items.as_struct_opt()?.column_by_name(name);
        let names = field("type")?.as_string_opt::<i32>()?;
        let weights = field(weight)?.as_primitive_opt::<arrow_array::types::Float32Type>()?;
        Some(names.iter().zip(weights).filter_map(|(name, weight)| Some((name?.into(), weight?))).collect())
    };
    read().with_context(|| format!("a list does not hold `type` and `{weight}`"))
}
