//! Follows the pointers of `[input]` into a record that has been read as JSON.

use std::ops::Range;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::changes::{self, ChangeMarks, UNAVAILABLE};
use super::{Details, InputFormat, InputOptions};
use crate::pipeline::dead_letters::Rejection;
use crate::records::{Fields, Op};
use crate::text::corpus::{TimeParser, YEAR_ONE};
use crate::text::json::Record;

/// Kafka Connect writes a date as days since 1970. These are of 1900 to 2069.
const EPOCH_DAYS: Range<i64> = -25_567..36_525;
/// As days they would be of 1974 and 1975, but they are more likely years.
const YEARS: Range<i64> = 1500..2101;

#[derive(Default)]
pub struct Content {
    pub text: String,
    pub id: Option<String>,
    pub time: Option<DateTime<Utc>>,
    pub details: Details,
}

/// `record` is `None` for a tombstone.
pub fn extract(options: &InputOptions, marks: &ChangeMarks, record: Option<Record>) -> Result<Content, Rejection> {
    let op = record.as_ref().map_or(Some(Op::Delete), |record| marks.op(&record.value));
    let mut record = record.unwrap_or_else(|| Value::Null.into());
    let mut content = Content::default();
    content.details.op = op.or(options.upsert.then_some(Op::Upsert));
    content.details.fields = record.carry(&options.carry.0).map(Fields);
    if let (InputFormat::Text, Value::String(text)) = (options.format, &mut record.value) {
        content.text = std::mem::take(text);
        return Ok(content);
    }
    content.id = record.id_at(&options.id);
    if matches!(content.details.op, Some(Op::Delete | Op::Truncate)) {
        content.id = content.id.or_else(|| record.id_at(&changes::in_before(&options.id)));
        return Ok(content);
    }
    if let Some(written) = Some(&options.time).filter(|pointer| !pointer.is_empty()).and_then(|at| record.id_at(at)) {
        content.time = parse_time(&written).map_err(|()| {
            let message =
                format!("{} (input.time) is {written:?}, and no time in ISO 8601 or since 1970", options.time);
            Rejection::new("invalid_timestamp", message)
        })?;
    }
    let passes =
        |(pointer, allowed): (&String, &Vec<String>)| allowed.contains(&record.id_at(pointer).unwrap_or_default());
    content.details.list_only = !options.model_filter.0.iter().all(passes);
    content.text = take_text(&options.text.0, &mut record, &mut content.details)?;
    Ok(content)
}

/// `None` for a missing value. Avro and Protobuf write that as the start of 1970, and Go and .NET as that of the year 1.
pub fn parse_time(written: &str) -> Result<Option<DateTime<Utc>>, ()> {
    let time = match written.parse() {
        Ok(-1) => None,
        Ok(days) if EPOCH_DAYS.contains(&days) && !YEARS.contains(&days) => DateTime::from_timestamp(days * 86_400, 0),
        _ => TimeParser::new(None).parse(written).map_err(drop)?,
    };
    Ok(time.filter(|time| ![0, YEAR_ONE * 1000].contains(&time.timestamp_millis())))
}

fn take_text(pointers: &[String], record: &mut Record, details: &mut Details) -> Result<String, Rejection> {
    let not_a_string = |pointer| Rejection::new("not_a_string", format!("{pointer} (input.text) is not a string"));
    let (mut text, mut has_text, mut null) = (String::new(), false, None);
    for pointer in pointers {
        match record.take(pointer) {
            Some(Value::String(field)) if field == UNAVAILABLE => details.unchanged.push(pointer.clone()),
            Some(Value::String(field)) if pointers.len() == 1 => return Ok(field),
            Some(Value::String(field)) => {
                details.join(&mut text, pointer, &field);
                has_text = true;
            }
            Some(Value::Null) => null = Some(pointer),
            Some(_) => return Err(not_a_string(pointer)),
            None if changes::is_within_unavailable(&record.value, pointer) => details.unchanged.push(pointer.clone()),
            None => {}
        }
    }
    if !details.unchanged.is_empty() {
        details.op = Some(Op::Upsert);
    }
    match null {
        _ if has_text || !details.unchanged.is_empty() => Ok(text),
        // An update that clears the text must take its entities away.
        Some(_) if details.op.is_some() => Ok(text),
        Some(pointer) => Err(not_a_string(pointer)),
        None => {
            Err(Rejection::new("missing_field", format!("there is nothing at {} (input.text)", pointers.join(" or "))))
        }
    }
}
