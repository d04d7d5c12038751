//! The reasons to turn a record away, and the headers in which a dead letter gives them.

use std::{fmt, panic};

use rdkafka::message::{Header, Headers, OwnedHeaders};

use super::{Partition, Record};

/// Why a record cannot be used.
#[derive(Debug)]
pub struct Rejection {
    /// One of the few that `docs/records.md` lists.
    pub code: &'static str,
    pub message: String,
}

impl Rejection {
    pub fn new(code: &'static str, message: impl fmt::Display) -> Self {
        // A message may quote the record, and the dead letter must still fit the broker.
        const LONGEST: usize = 1000;
        let mut message = message.to_string();
        if message.len() > LONGEST {
            message.replace_range(message.floor_char_boundary(LONGEST).., "…");
        }
        Self { code, message }
    }

    /// Appends the headers that Kafka Connect gives a dead letter, and one for the record's timestamp.
    pub(super) fn describe(&self, record: &Record, group: &str, stage: &str, headers: OwnedHeaders) -> OwnedHeaders {
        let values = [
            &record.timestamp.map(|milliseconds| milliseconds.to_string()).unwrap_or_default(),
            record.partition.topic.as_str(),
            &record.partition.number.to_string(),
            &record.offset.to_string(),
            group,
            stage,
            self.code,
            &self.message,
        ];
        ERROR_HEADERS.into_iter().zip(values).fold(headers, |headers, (name, value)| {
            headers.insert(Header { key: &format!("{ERROR_PREFIX}{name}"), value: Some(value) })
        })
    }
}

const ERROR_PREFIX: &str = "__connect.errors.";
const ERROR_HEADERS: [&str; 8] = [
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
pub struct Origin {
    pub timestamp: Option<i64>,
    pub partition: Partition,
    pub offset: i64,
    pub group: String,
    pub stage: String,
    pub code: String,
    pub message: String,
    /// The record's own. All of the letter's, if one has a name that cannot be read.
    pub headers: OwnedHeaders,
}

impl Origin {
    /// `None` if the record is no dead letter.
    pub fn of(letter: &Record) -> Option<Self> {
        let all = letter.headers.as_ref()?;
        let (mut own, mut values, mut is_whole) = (OwnedHeaders::new(), ERROR_HEADERS.map(|_| String::new()), true);
        for index in 0..all.count() {
            let Some(header) = readable_header(all, index) else {
                is_whole = false;
                continue;
            };
            match header
                .key
                .strip_prefix(ERROR_PREFIX)
                .and_then(|name| ERROR_HEADERS.iter().position(|&one| one == name))
            {
                Some(place) => values[place] = String::from_utf8_lossy(header.value.unwrap_or_default()).into(),
                None => own = own.insert(header),
            }
        }
        let [timestamp, topic, number, offset, group, stage, code, message] = values;
        let (partition, headers) =
            (Partition { topic, number: number.parse().ok()? }, if is_whole { own } else { all.clone() });
        let (timestamp, offset) = (timestamp.parse().ok(), offset.parse().ok()?);
        Some(Self { timestamp, partition, offset, group, stage, code, message, headers })
    }
}

/// Silences the panic hook for a moment, so it is for commands and not for a running pipeline.
fn readable_header(headers: &OwnedHeaders, index: usize) -> Option<Header<'_, &[u8]>> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let header = panic::catch_unwind(panic::AssertUnwindSafe(|| headers.try_get(index)));
    panic::set_hook(hook);
    header.ok().flatten()
}
