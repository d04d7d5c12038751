//! Kafka clients. Knows nothing of roles, lists, settings or the archive.
//!
//! [`Consumer`], [`Producer`] and the rest hold the protocol: what to do on a rebalance or an abort.
//! They reach a cluster through the traits of `backend`, which `librdkafka` implements, and for tests `memory`.

mod aws;
mod backend;
mod client;
mod compacted;
mod consumer;
mod librdkafka;
mod lookup;
#[cfg(test)]
pub mod memory;
mod producer;
mod protocol;
mod record;

use std::time::Duration;

pub use backend::{CommitMode, Event, Metadata, NewTopic, StartAt, TopicReplaced};
pub use client::{Client, ClientConfig};
pub use compacted::{CompactedReader, CompactedWriter};
pub use consumer::Consumer;
pub use librdkafka::{AsyncProducer, Denied, Probe, Properties, Unreachable};
pub use lookup::{hashes_at, latest_records, read_ranges, records_from};
pub use producer::{Aborted, Fencing, Producer};
pub use rdkafka::error::RDKafkaErrorCode as ErrorCode;
pub use record::{GroupOffset, GroupOffsets, Headers, Message, Offsets, Partition, Record};

/// For one request to a broker.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a write may go on failing before it is given up.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
