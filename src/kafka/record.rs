//! A record as received.

use std::fmt;

use anyhow::Result;
use chrono::{DateTime, Datelike, Utc};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Message, OwnedHeaders};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Rejection;
use crate::archive::RecordId;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}[{}]", self.topic, self.number)
    }
}

pub fn offset_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

#[derive(Default)]
pub struct Record {
    pub partition: Partition,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Copied whole: reading them one by one panics on a name that is not UTF-8.
    pub headers: Option<OwnedHeaders>,
}

impl From<BorrowedMessage<'_>> for Record {
    fn from(message: BorrowedMessage) -> Self {
        Self {
            partition: Partition { topic: message.topic().into(), number: message.partition() },
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: message.headers().map(BorrowedHeaders::detach),
        }
    }
}

impl Record {
    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + [&self.key, &self.value].into_iter().flatten().map(Vec::len).sum::<usize>()
    }

    pub fn mark(&self) -> RecordId {
        let seed = self.timestamp.unwrap_or_default().cast_unsigned();
        RecordId { offset: self.offset, hash: xxh3_64_with_seed(self.value.as_deref().unwrap_or_default(), seed) }
    }

    /// The start of 1970 if the record has no timestamp: the clock would give each retry another id.
    pub fn time(&self) -> Result<DateTime<Utc>, Rejection> {
        let milliseconds = self.timestamp.unwrap_or_default();
        DateTime::from_timestamp_millis(milliseconds).filter(|time| (1970..=9999).contains(&time.year())).ok_or_else(
            || Rejection::new("invalid_timestamp", format!("{milliseconds} ms is not between the years 1970 and 9999")),
        )
    }

    pub fn payload(&self) -> Result<&[u8], Rejection> {
        self.value.as_deref().ok_or_else(|| Rejection::new("tombstone", "the record has no value"))
    }
}
