//! The tables, and how rows are split into files.

mod arrays;
mod columns;

use std::collections::BTreeMap;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::DataType;
use chrono::{DateTime, NaiveDate, Utc};

use self::columns::NamedArrays;
use super::files::{self, TimeRange};
use crate::records::{Entity, Feedback, TagResult, Target};

pub const MESSAGES: &str = "messages";
pub const ENTITIES: &str = "entities";
pub const SUGGESTIONS: &str = "suggestions";
pub const FEEDBACK: &str = "feedback";
pub const TRAINING: &str = "training";
pub const RETAGS: &str = "retags";
pub const RETAGGED_ENTITIES: &str = "retagged_entities";
/// A message's row is written after those of its entities, so a reader who lists in this order finds them.
pub const ALL: [&str; 7] = [FEEDBACK, RETAGS, RETAGGED_ENTITIES, MESSAGES, ENTITIES, SUGGESTIONS, TRAINING];

/// What one flush adds.
#[derive(Default)]
pub struct Rows {
    pub results: Vec<TagResult>,
    pub answers: Vec<AnswerRow>,
    pub retags: Vec<Retag>,
}

/// An archived message, tagged again.
pub struct Retag {
    pub result: TagResult,
    /// Of a message's retags, the latest counts.
    pub time: DateTime<Utc>,
}

pub struct AnswerRow {
    /// As the answer states it, or else `sent`.
    pub time: DateTime<Utc>,
    /// Its record's timestamp. It is not archived.
    pub sent: DateTime<Utc>,
    pub feedback: Feedback,
    pub target: Target,
    /// Its place in the feedback topic, which decides which of a user's answers is the later.
    pub partition: i32,
    pub offset: i64,
}

pub struct TrainingRow<'a> {
    pub window_id: &'a str,
    pub message_id: &'a str,
    pub time: DateTime<Utc>,
    pub start: usize,
    pub end: usize,
    pub r#type: Option<&'a str>,
    pub label_source: &'a str,
    pub weight: f32,
}

/// The rows of one file.
pub struct FileRows {
    table: &'static str,
    date: NaiveDate,
    times: TimeRange,
    pub rows: RecordBatch,
}

impl FileRows {
    pub fn key(&self, stem: &str) -> String {
        files::key(self.table, self.date, stem, &self.times)
    }
}

impl Rows {
    pub(super) fn files(&self) -> Result<Vec<FileRows>> {
        let spans = |table, of: fn(&TagResult) -> &[Entity]| {
            let found: Vec<_> = self.results.iter().flat_map(|r| of(r).iter().map(move |e| (r, e))).collect();
            by_date(table, &found, |(result, _)| result.time, columns::entities)
        };
        let mut parts = spans(ENTITIES, |result| &result.entities)?;
        parts.extend(spans(SUGGESTIONS, |result| result.suggestions.as_deref().unwrap_or_default())?);
        // Messages go last, so that a reader who sees a message also sees its entities.
        parts.extend(by_date(MESSAGES, &self.results, |result| result.time, columns::messages)?);
        parts.extend(by_date(FEEDBACK, &self.answers, |answer| answer.time, columns::feedback)?);
        let found =
            Vec::from_iter(self.retags.iter().flat_map(|one| one.result.entities.iter().map(move |e| (one, e))));
        parts.extend(by_date(RETAGGED_ENTITIES, &found, |(retag, _)| retag.result.time, columns::retagged_entities)?);
        parts.extend(by_date(RETAGS, &self.retags, |retag| retag.result.time, columns::retags)?);
        Ok(parts)
    }
}

/// The names and types of a table's columns.
pub(super) fn columns_of(table: &str) -> Vec<(&'static str, DataType)> {
    let empty = match table {
        MESSAGES => columns::messages(&[]),
        FEEDBACK => columns::feedback(&[]),
        TRAINING => columns::training(&[]),
        RETAGS => columns::retags(&[]),
        RETAGGED_ENTITIES => columns::retagged_entities(&[]),
        _ => columns::entities(&[]),
    };
    empty.into_iter().map(|(name, values)| (name, values.data_type().clone())).collect()
}

pub(super) fn training_files(rows: &[TrainingRow]) -> Result<Vec<FileRows>> {
    by_date(TRAINING, rows, |row| row.time, columns::training)
}

fn by_date<T>(
    table: &'static str,
    rows: &[T],
    time: impl Fn(&T) -> DateTime<Utc>,
    columns: impl Fn(&[&T]) -> NamedArrays,
) -> Result<Vec<FileRows>> {
    let mut days: BTreeMap<NaiveDate, Vec<&T>> = BTreeMap::new();
    for row in rows {
        days.entry(time(row).date_naive()).or_default().push(row);
    }
    let parts = days.into_iter().map(|(date, rows)| {
        // Always nullable: left to the data, the files of one table would differ in their schemas.
        let columns = columns(&rows).into_iter().map(|(name, values)| (name, values, true));
        let milliseconds = rows.iter().map(|row| time(row).timestamp_millis());
        let times = milliseconds.clone().fold(i64::MAX, i64::min)..=milliseconds.fold(i64::MIN, i64::max);
        Ok(FileRows { table, date, times, rows: RecordBatch::try_from_iter_with_nullable(columns)? })
    });
    parts.collect()
}
