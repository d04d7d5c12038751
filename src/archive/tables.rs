//! The tables' columns. `docs/storage.md` describes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::{Float32Builder, ListBuilder, StringBuilder, StructBuilder};
use arrow_array::{
    ArrayRef, Float32Array, Int32Array, Int64Array, RecordBatch, StringArray, StructArray, TimestampMillisecondArray,
};
use arrow_schema::{DataType, Field};
use chrono::{DateTime, NaiveDate, Utc};

use super::files::{self, Times};
use crate::records::{Entity, Feedback, TagResult, Target};

pub const MESSAGES: &str = "messages";
pub const ENTITIES: &str = "entities";
pub const SUGGESTIONS: &str = "suggestions";
pub const FEEDBACK: &str = "feedback";
pub const TRAINING: &str = "training";
pub const ALL: [&str; 5] = [MESSAGES, ENTITIES, SUGGESTIONS, FEEDBACK, TRAINING];

/// What one flush adds.
#[derive(Default)]
pub struct Rows {
    pub results: Vec<TagResult>,
    pub answers: Vec<AnswerRow>,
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
pub struct Part {
    table: &'static str,
    date: NaiveDate,
    times: Times,
    pub rows: RecordBatch,
}

impl Part {
    pub fn key(&self, stem: &str) -> String {
        files::key(self.table, self.date, stem, &self.times)
    }
}

impl Rows {
    pub(super) fn parts(&self) -> Result<Vec<Part>> {
        let spans = |table, of: fn(&TagResult) -> &[Entity]| {
            let found: Vec<_> = self.results.iter().flat_map(|r| of(r).iter().map(move |e| (r, e))).collect();
            by_date(table, &found, |(result, _)| result.time, entities)
        };
        let mut parts = spans(ENTITIES, |result| &result.entities)?;
        parts.extend(spans(SUGGESTIONS, |result| result.suggestions.as_deref().unwrap_or_default())?);
        // Messages go last, so that a reader who sees a message also sees its entities.
        parts.extend(by_date(MESSAGES, &self.results, |result| result.time, messages)?);
        parts.extend(by_date(FEEDBACK, &self.answers, |answer| answer.time, feedback)?);
        Ok(parts)
    }
}

pub(super) fn training(rows: &[TrainingRow]) -> Result<Vec<Part>> {
    let columns = |rows: &[&TrainingRow]| {
        vec![
            ("window_id", strings(rows, |row| Some(row.window_id))),
            ("message_id", strings(rows, |row| Some(row.message_id))),
            ("event_time", times(rows, |row| row.time)),
            ("span_start", positions(rows, |row| row.start)),
            ("span_end", positions(rows, |row| row.end)),
            ("type", strings(rows, |row| row.r#type)),
            ("label_source", strings(rows, |row| Some(row.label_source))),
            ("weight", floats(rows, |row| row.weight)),
        ]
    };
    by_date(TRAINING, rows, |row| row.time, columns)
}

type Columns = Vec<(&'static str, ArrayRef)>;

fn messages(rows: &[&TagResult]) -> Columns {
    vec![
        ("id", strings(rows, |row| Some(&row.id))),
        ("event_time", times(rows, |row| row.time)),
        ("source_topic", strings(rows, |row| Some(&row.source.topic))),
        ("source_partition", Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.source.partition)))),
        ("source_offset", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.source.offset)))),
        ("source_id", strings(rows, |row| row.source.id.as_deref())),
        ("text", strings(rows, |row| row.text.as_deref())),
        ("model_version", strings(rows, |row| row.model_version.as_deref())),
        ("kb_version", strings(rows, |row| row.kb_version.as_deref())),
        ("fields", strings(rows, |row| row.fields.as_ref().map(|fields| fields.0.get()))),
    ]
}

fn entities(rows: &[&(&TagResult, &Entity)]) -> Columns {
    let candidates = rows.iter().map(|(_, entity)| entity.candidates.iter().map(|c| (c.r#type.as_str(), c.score)));
    let asked = rows.iter().map(|(_, entity)| entity.ask.types.iter().map(|a| (a.r#type.as_str(), a.propensity)));
    let ask = [
        ("policy", strings(rows, |(_, entity)| Some(entity.ask.policy.as_str()))),
        ("types", weighted_types("propensity", asked)),
    ];
    let ask = ask.map(|(name, values)| (Arc::new(Field::new(name, values.data_type().clone(), true)), values));
    vec![
        ("id", strings(rows, |(_, entity)| Some(&entity.id))),
        ("message_id", strings(rows, |(result, _)| Some(&result.id))),
        ("event_time", times(rows, |(result, _)| result.time)),
        ("span_start", positions(rows, |(_, entity)| entity.start)),
        ("span_end", positions(rows, |(_, entity)| entity.end)),
        ("text", strings(rows, |(_, entity)| Some(&entity.text))),
        ("type", strings(rows, |(_, entity)| Some(&entity.r#type))),
        ("score", floats(rows, |(_, entity)| entity.score)),
        ("origin", strings(rows, |(_, entity)| Some(entity.origin.as_str()))),
        ("kb_ids", string_lists(rows, |(_, entity)| Some(&entity.kb_ids))),
        ("candidates", weighted_types("score", candidates)),
        ("ask", Arc::new(StructArray::from(Vec::from(ask)))),
        ("model_version", strings(rows, |(result, _)| result.model_version.as_deref())),
    ]
}

fn feedback(rows: &[&AnswerRow]) -> Columns {
    vec![
        ("id", strings(rows, |row| row.feedback.id.as_deref())),
        ("message_id", strings(rows, |row| Some(&row.target.result_id))),
        ("entity_id", strings(rows, |row| row.feedback.entity.as_deref())),
        ("event_time", times(rows, |row| row.time)),
        ("user_id", strings(rows, |row| row.feedback.user.as_deref())),
        ("answer", strings(rows, |row| Some(row.feedback.answer.as_str()))),
        ("type", strings(rows, |row| row.feedback.r#type.as_deref())),
        ("span_start", positions(rows, |row| row.target.span.start)),
        ("span_end", positions(rows, |row| row.target.span.end)),
        ("shown", string_lists(rows, |row| row.feedback.shown.as_ref())),
        ("source_partition", Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.partition)))),
        ("source_offset", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.offset)))),
    ]
}

fn by_date<T>(
    table: &'static str,
    rows: &[T],
    time: impl Fn(&T) -> DateTime<Utc>,
    columns: impl Fn(&[&T]) -> Columns,
) -> Result<Vec<Part>> {
    let mut days: BTreeMap<NaiveDate, Vec<&T>> = BTreeMap::new();
    for row in rows {
        days.entry(time(row).date_naive()).or_default().push(row);
    }
    let parts = days.into_iter().map(|(date, rows)| {
        // Always nullable: left to the data, the files of one table would differ in their schemas.
        let columns = columns(&rows).into_iter().map(|(name, values)| (name, values, true));
        let moments = rows.iter().map(|row| time(row).timestamp_millis());
        let times = moments.clone().fold(i64::MAX, i64::min)..=moments.fold(i64::MIN, i64::max);
        Ok(Part { table, date, times, rows: RecordBatch::try_from_iter_with_nullable(columns)? })
    });
    parts.collect()
}

fn strings<'a, T>(rows: &[&'a T], value: impl Fn(&'a T) -> Option<&'a str>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row)).collect::<StringArray>())
}

fn times<T>(rows: &[&T], value: impl Fn(&T) -> DateTime<Utc>) -> ArrayRef {
    let milliseconds = rows.iter().map(|row| value(row).timestamp_millis());
    Arc::new(TimestampMillisecondArray::from_iter_values(milliseconds).with_timezone("UTC"))
}

fn positions<T>(rows: &[&T], value: impl Fn(&T) -> usize) -> ArrayRef {
    Arc::new(rows.iter().map(|row| i64::try_from(value(row)).ok()).collect::<Int64Array>())
}

fn floats<T>(rows: &[&T], value: impl Fn(&T) -> f32) -> ArrayRef {
    Arc::new(Float32Array::from_iter_values(rows.iter().map(|row| value(row))))
}

fn string_lists<'a, T>(rows: &[&'a T], value: impl Fn(&'a T) -> Option<&'a Vec<String>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in rows {
        lists.append_option(value(row).map(|list| list.iter().map(Some)));
    }
    Arc::new(lists.finish())
}

/// Lists of `{type, <weight>}`.
fn weighted_types<'a>(weight: &str, rows: impl Iterator<Item = impl Iterator<Item = (&'a str, f32)>>) -> ArrayRef {
    let fields = vec![Field::new("type", DataType::Utf8, true), Field::new(weight, DataType::Float32, true)];
    let mut lists = ListBuilder::new(StructBuilder::from_fields(fields, 0));
    for row in rows {
        let items = lists.values();
        for (name, value) in row {
            items.field_builder::<StringBuilder>(0).expect("declared above").append_value(name);
            items.field_builder::<Float32Builder>(1).expect("declared above").append_value(value);
            items.append(true);
        }
        lists.append(true);
    }
    Arc::new(lists.finish())
}
