//! Records as received and as sent, and their offsets.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Once;
use std::{fmt, panic};

use rdkafka::message::{Header, Headers as _, OwnedHeaders};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Self { topic: topic.into(), number }
    }

    pub fn all_of(topic: &str, count: usize) -> Vec<Self> {
        (0..).take(count).map(|number| Self::new(topic, number)).collect()
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}[{}]", self.topic, self.number)
    }
}

pub type Offsets = BTreeMap<Partition, i64>;
pub type GroupOffsets = BTreeMap<Partition, GroupOffset>;

/// What a consumer group commits for one partition.
#[derive(Clone)]
pub struct GroupOffset {
    pub next: i64,
    pub metadata: String,
}

impl From<i64> for GroupOffset {
    fn from(next: i64) -> Self {
        Self { next, metadata: String::new() }
    }
}

/// A record as received.
#[derive(Clone, Default)]
pub struct Record {
    pub partition: Partition,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Option<Headers>,
}

impl Record {
    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + [&self.key, &self.value].into_iter().flatten().map(Vec::len).sum::<usize>()
    }

    /// Tells it from the record at the same offset in a later topic of the same name. Stored, so it must not change.
    pub fn hash(&self) -> u64 {
        let seed = self.timestamp.unwrap_or_default().cast_unsigned();
        xxh3_64_with_seed(self.value.as_deref().unwrap_or_default(), seed)
    }
}

/// A record to send.
#[derive(Default)]
pub struct Message<'a> {
    /// Names it in the report of a failed delivery.
    pub id: usize,
    pub topic: &'a str,
    /// `None` lets the key choose.
    pub partition: Option<i32>,
    /// `None` for the time of sending.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Option<Headers>,
}

/// Kept in librdkafka's form and copied whole, since reading them one by one panics on a name that is not UTF-8.
#[derive(Clone, Default)]
pub struct Headers(pub(super) OwnedHeaders);

pub type NameAndValue<'a> = (&'a str, Option<&'a [u8]>);

impl Headers {
    pub fn with(self, name: &str, value: Option<&[u8]>) -> Self {
        Self(self.0.insert(Header { key: name, value }))
    }

    /// Each name and value, or `None` where the name cannot be read.
    pub fn read(&self) -> Vec<Option<NameAndValue<'_>>> {
        (0..self.0.count()).map(|index| self.at(index)).collect()
    }

    /// The value of the last with this name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        (0..self.0.count()).rev().filter_map(|index| self.at(index)).find(|header| header.0 == name)?.1
    }

    /// If any has one of these names, those whose names cannot be read go too.
    pub fn without(&self, names: &[&str]) -> Self {
        let readable = || (0..self.0.count()).filter_map(|index| self.at(index));
        if !readable().any(|(name, _)| names.contains(&name)) {
            return self.clone();
        }
        let mut kept = Self::default();
        for (name, value) in readable().filter(|(name, _)| !names.contains(name)) {
            kept = kept.with(name, value);
        }
        kept
    }

    fn at(&self, index: usize) -> Option<NameAndValue<'_>> {
        thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });
        static SILENCE: Once = Once::new();
        SILENCE.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !IS_READING.get() {
                    report(panic);
                }
            }));
        });
        IS_READING.set(true);
        let header = panic::catch_unwind(panic::AssertUnwindSafe(|| self.0.try_get(index)));
        IS_READING.set(false);
        header.ok().flatten().map(|header| (header.key, header.value))
    }
}
