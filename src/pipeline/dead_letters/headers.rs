//! The headers that Kafka Connect gives a dead letter, and one for the record's timestamp.

use super::Rejection;
use crate::kafka::{Headers, Partition, Record};

const PREFIX: &str = "__connect.errors.";
const NAMES: [&str; 8] = [
    "timestamp",
    "topic",
    "partition",
    "offset",
    "connector.name",
    "stage",
    "exception.class.name",
    "exception.message",
];

/// What a dead letter says about the record that it holds.
pub struct ErrorHeaders {
    pub timestamp: Option<i64>,
    pub partition: Partition,
    pub offset: i64,
    pub group: String,
    pub stage: String,
    pub code: String,
    pub message: String,
}

impl ErrorHeaders {
    pub fn new(record: &Record, rejection: &Rejection, group: &str, stage: &str) -> Self {
        Self {
            timestamp: record.timestamp,
            partition: record.partition.clone(),
            offset: record.offset,
            group: group.into(),
            stage: stage.into(),
            code: rejection.code.into(),
            message: rejection.message.clone(),
        }
    }

    pub fn append_to(self, mut headers: Headers) -> Headers {
        let values = [
            self.timestamp.map(|milliseconds| milliseconds.to_string()).unwrap_or_default(),
            self.partition.topic,
            self.partition.number.to_string(),
            self.offset.to_string(),
            self.group,
            self.stage,
            self.code,
            self.message,
        ];
        for (name, value) in NAMES.into_iter().zip(values) {
            headers = headers.with(&format!("{PREFIX}{name}"), Some(value.as_bytes()));
        }
        headers
    }

    /// These, and the original record's own headers: all of the dead letter's, if one has a name that cannot be read.
    /// `None` if it is no dead letter.
    pub fn split(dead_letter: &Record) -> Option<(Self, Headers)> {
        let all = dead_letter.headers.as_ref()?;
        let readable = all.read();
        let mut own = Headers::default();
        let mut values = NAMES.map(|_| String::new());
        for &(name, value) in readable.iter().flatten() {
            match NAMES.iter().position(|&known| name.strip_prefix(PREFIX) == Some(known)) {
                Some(index) => values[index] = String::from_utf8_lossy(value.unwrap_or_default()).into(),
                None => own = own.with(name, value),
            }
        }
        if readable.contains(&None) {
            own = all.clone();
        }
        let [timestamp, topic, number, offset, group, stage, code, message] = values;
        let error = Self {
            timestamp: timestamp.parse().ok(),
            partition: Partition { topic, number: number.parse().ok()? },
            offset: offset.parse().ok()?,
            group,
            stage,
            code,
            message,
        };
        Some((error, own))
    }
}
