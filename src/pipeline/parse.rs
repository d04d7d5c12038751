//! What the roles must agree on: which records are valid, and which answers are repeats.

use std::collections::{HashSet, VecDeque};

use chrono::{DateTime, Datelike, Utc};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::dead_letters::Rejection;
use crate::archive::AnswerRow;
use crate::kafka::{Headers, Record};
use crate::records::framing::unframe;
use crate::records::{Feedback, SCHEMA, TagResult, avro, protobuf};

/// Answers wait in memory, so their size needs a limit.
pub const LARGEST_ANSWER: usize = 16 * 1024;

pub fn payload(record: &Record) -> Result<&[u8], Rejection> {
    record.value.as_deref().ok_or_else(|| Rejection::new("tombstone", "the record has no value"))
}

/// The start of 1970 if the record has no timestamp: the clock would give each retry another id.
pub fn event_time(record: &Record) -> Result<DateTime<Utc>, Rejection> {
    let milliseconds = record.timestamp.unwrap_or_default();
    match DateTime::from_timestamp_millis(milliseconds) {
        Some(time) if (1970..=9999).contains(&time.year()) => Ok(time),
        _ => Err(Rejection::new(
            "invalid_timestamp",
            format!("{milliseconds} ms is not between the years 1970 and 9999"),
        )),
    }
}

pub fn parse_answer(record: &Record) -> Result<AnswerRow, Rejection> {
    let invalid = |message: String| Rejection::new("invalid_feedback", message);
    let value = payload(record)?;
    if value.len() > LARGEST_ANSWER {
        return Err(invalid(format!("the answer has {} bytes, and the limit is {LARGEST_ANSWER}", value.len())));
    }
    let (feedback, target) = Feedback::parse(value).map_err(|error| invalid(error.to_string()))?;
    let time = feedback.time.map_or_else(|| event_time(record), Ok)?;
    let sent = event_time(record).unwrap_or(time);
    if !(1..=9999).contains(&time.year()) {
        return Err(invalid("`time` is not between the years 1 and 9999".into()));
    }
    Ok(AnswerRow { time, sent, feedback, target, partition: record.partition.number, offset: record.offset })
}

/// `topic:partition:offset` of an input before `dead-letters replay` sent it again. Its result has its headers.
pub const REPLAYED_FROM: &str = "spanstream.replayed_from";

/// `None` unless the header names this partition: a record may have inherited it from another topic's.
pub fn original_offset(headers: Option<&Headers>, topic: &str, partition: i32) -> Option<i64> {
    let place = str::from_utf8(headers?.get(REPLAYED_FROM)?).ok()?;
    place.strip_prefix(&format!("{topic}:{partition}:"))?.parse().ok()
}

/// The field by which `dead-letters replay` tells the archiver what to do with an answer.
const REPLAYED: &str = "replayed";

#[derive(Clone, Copy, PartialEq)]
pub enum ReplayFlag {
    /// The archive has had it already.
    Same,
    /// It is new to the archive, even if its `id` is not.
    Mended,
}

impl ReplayFlag {
    fn value(self) -> Value {
        match self {
            Self::Same => true.into(),
            Self::Mended => "mended".into(),
        }
    }

    /// The answer's value with this flag, if it is valid.
    pub fn added_to(self, answer: &Record) -> Option<Vec<u8>> {
        parse_answer(answer).ok()?;
        let mut fields: Map<String, Value> = serde_json::from_slice(answer.value.as_deref()?).ok()?;
        fields.insert(REPLAYED.into(), self.value());
        serde_json::to_vec(&fields).ok()
    }

    pub fn of(answer: &Record) -> Option<Self> {
        let json: Value = serde_json::from_slice(answer.value.as_deref()?).ok()?;
        [Self::Same, Self::Mended].into_iter().find(|flag| json[REPLAYED] == flag.value())
    }
}

pub fn parse_result(record: &Record) -> Result<TagResult, Rejection> {
    let invalid = |message: String| Rejection::new("invalid_result", message);
    // By the record itself, since a topic holds several formats after output.format has changed.
    let value = payload(record)?;
    let parsed = match unframe(value).map(|(_, rest)| rest) {
        Some(rest) if let Some(message) = rest.strip_prefix(protobuf::results::RESULT_INDEXES) => {
            protobuf::results::read_result(message)
        }
        Some(datum) if !datum.starts_with(b"{") => avro::results::read_result(datum),
        json => serde_json::from_slice(json.unwrap_or(value)).map_err(Into::into),
    };
    let result: TagResult = parsed.map_err(|error| invalid(format!("{error:#}")))?;
    if result.schema != SCHEMA {
        return Err(invalid(format!("its schema is {}, and this program reads {SCHEMA}", result.schema)));
    }
    Ok(result)
}

/// A key as people can read it, and without the schema that may come with JSON. Other bytes are written as `0x00ff`.
pub fn key_text(key: &[u8]) -> String {
    #[derive(Deserialize)]
    struct WithSchema<'a> {
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    let json = unframe(key).map(|(_, rest)| rest).filter(|rest| rest.starts_with(b"{\""));
    match str::from_utf8(json.unwrap_or(key)) {
        Ok(text) if text.starts_with("{\"schema\"") => {
            serde_json::from_str::<WithSchema>(text).map_or(text, |key| key.payload.get()).into()
        }
        Ok(text) if !text.contains(char::is_control) => text.into(),
        _ => key.iter().fold("0x".into(), |hex, byte| hex + &format!("{byte:02x}")),
    }
}

/// The latest answers' own ids, as hashes.
pub struct SeenIds {
    capacity: usize,
    order: VecDeque<u64>,
    members: HashSet<u64>,
}

impl SeenIds {
    pub fn new(capacity: usize, hashes: &[u64]) -> Self {
        Self { capacity, order: hashes.iter().copied().collect(), members: hashes.iter().copied().collect() }
    }

    /// Notes the answer's id. One without an id is never a repeat.
    pub fn is_repeat(&mut self, feedback: &Feedback) -> bool {
        let Some(id) = &feedback.id else { return false };
        let hash = xxh3_64(id.as_bytes());
        if !self.members.insert(hash) {
            return true;
        }
        self.order.push_back(hash);
        for forgotten in self.order.drain(..self.order.len().saturating_sub(self.capacity)) {
            self.members.remove(&forgotten);
        }
        false
    }

    /// Oldest first.
    pub fn hashes(&self) -> Vec<u64> {
        self.order.iter().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_written_as_text() {
        let keys: [&[u8]; 5] =
            [b"Zo\xc3\xab", br#"{"schema":{},"payload":{"id":1}}"#, b"\0\0\0\0\x07{\"id\":1}", b"\0\0\0\x01", b"\xff"];
        assert_eq!(keys.map(key_text), ["Zoë", r#"{"id":1}"#, r#"{"id":1}"#, "0x00000001", "0xff"]);
    }

    #[test]
    fn remembers_the_latest_ids_across_a_restart() {
        let answer =
            |id: Option<&str>| serde_json::from_value(serde_json::json!({"answer": "none", "id": id})).unwrap();
        let mut seen = SeenIds::new(2, &[]);
        let repeats = [Some("a"), None, None, Some("a"), Some("b"), Some("c")].map(|id| seen.is_repeat(&answer(id)));
        assert_eq!(repeats, [false, false, false, true, false, false]);
        let mut restored = SeenIds::new(2, &seen.hashes());
        assert_eq!(["c", "b", "a"].map(|id| restored.is_repeat(&answer(Some(id)))), [true, true, false]);
    }
}
