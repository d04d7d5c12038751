//! What the trainer and the archiver must agree on: which answers are valid, and which are repeats.

use std::collections::{HashSet, VecDeque};

use chrono::Datelike;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use crate::archive::AnswerRow;
use crate::kafka::{Record, Rejection};
use crate::records::avro;
use crate::records::{Feedback, SCHEMA, TagResult};

/// Answers wait in memory, so their size needs a limit.
pub const LARGEST_ANSWER: usize = 16 * 1024;

pub fn parse_answer(record: &Record) -> Result<AnswerRow, Rejection> {
    let invalid = |message: String| Rejection::new("invalid_feedback", message);
    let payload = record.payload()?;
    if payload.len() > LARGEST_ANSWER {
        return Err(invalid(format!("the answer has {} bytes, and the limit is {LARGEST_ANSWER}", payload.len())));
    }
    let (feedback, target) = Feedback::parse(payload).map_err(|error| invalid(error.to_string()))?;
    let time = feedback.time.map_or_else(|| record.time(), Ok)?;
    let sent = record.time().unwrap_or(time);
    if !(1..=9999).contains(&time.year()) {
        return Err(invalid("`time` is not between the years 1 and 9999".into()));
    }
    Ok(AnswerRow { time, sent, feedback, target, partition: record.partition.number, offset: record.offset })
}

/// The field by which `dead-letters replay` tells the archiver what to do with an answer.
const REPLAYED: &str = "replayed";

#[derive(Clone, Copy, PartialEq)]
pub enum Replay {
    /// The archive has had it already.
    Same,
    /// It is new to the archive, even if its `id` is not.
    Mended,
}

impl Replay {
    fn value(self) -> Value {
        match self {
            Self::Same => true.into(),
            Self::Mended => "mended".into(),
        }
    }

    /// The answer's value with this mark, if it is valid.
    pub fn mark(self, answer: &Record) -> Option<Vec<u8>> {
        parse_answer(answer).ok()?;
        let mut fields: Map<String, Value> = serde_json::from_slice(answer.value.as_deref()?).ok()?;
        fields.insert(REPLAYED.into(), self.value());
        serde_json::to_vec(&fields).ok()
    }

    pub fn of(answer: &Record) -> Option<Self> {
        let json: Value = serde_json::from_slice(answer.value.as_deref()?).ok()?;
        [Self::Same, Self::Mended].into_iter().find(|replay| json[REPLAYED] == replay.value())
    }
}

pub fn parse_result(record: &Record) -> Result<TagResult, Rejection> {
    let invalid = |message: String| Rejection::new("invalid_result", message);
    // By the record itself, since a topic holds both formats after output.format has changed.
    let result: TagResult = match record.payload()? {
        value if avro::unframe(value).is_some() => avro::results::read_result(value),
        value => serde_json::from_slice(value).map_err(Into::into),
    }
    .map_err(|error| invalid(format!("{error:#}")))?;
    if result.schema != SCHEMA {
        return Err(invalid(format!("its schema is {}, and this program reads {SCHEMA}", result.schema)));
    }
    Ok(result)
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
