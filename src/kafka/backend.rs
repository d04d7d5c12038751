//! All that is asked of a cluster.

use std::any::Any;
use std::time::Duration;

use anyhow::Result;

use super::{ClientConfig, ErrorCode, GroupOffsets, Message, Offsets, Partition, Record, Unreachable};

pub trait Backend: Send + Sync {
    fn consumer(&self, config: &ClientConfig, kind: ConsumerKind) -> Result<Box<dyn ConsumerBackend>>;
    fn producer(&self, config: &ClientConfig, transactional_id: Option<&str>) -> Result<Box<dyn ProducerBackend>>;
    fn connection(&self, config: &ClientConfig) -> Result<Box<dyn Connection>>;
    fn create_topics(&self, config: &ClientConfig, topics: &[NewTopic]) -> Result<Vec<Creation>>;
    fn cleanup_policy(&self, config: &ClientConfig, topic: &str) -> Result<String>;
    /// Of the client's own group.
    fn has_members(&self, config: &ClientConfig) -> Result<bool>;
}

/// Every client can be asked this.
pub trait Metadata {
    /// Empty if the topic does not exist.
    fn partitions(&self, topic: &str) -> Result<Vec<Partition>>;
    /// Every topic's name, and how many partitions it has.
    fn topics(&self) -> Result<Vec<(String, usize)>>;
    fn reaches_a_broker(&self) -> bool;
}

/// A client for metadata alone, which can say why it gets no answer.
pub trait Connection: Metadata {
    /// Waits, and collects the reports of failed connections.
    fn wait(&self, duration: Duration);
    /// What caused `error`, if it was a failed connection.
    fn diagnose(&self, error: &anyhow::Error) -> Option<Unreachable>;
    /// Whether the brokers that have answered so far are from Kafka 2.8 on, which has ids for topics.
    fn has_topic_ids(&self) -> bool;
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    /// `None` leaves it to the broker.
    pub partitions: Option<i32>,
    pub config: &'a [(&'a str, &'a str)],
}

/// The name of a topic that was created, or of one that was not and why.
pub type Creation = Result<String, (String, ErrorCode)>;

#[derive(Clone, Copy, PartialEq)]
pub enum ConsumerKind {
    /// Gets its partitions from its group.
    Member,
    /// Picks its own partitions, all of one topic, and so can go without polling for any length of time.
    Standalone,
    /// Reads offsets alone, and no open transaction holds it up.
    Observer,
}

pub enum Event {
    Record(Record),
    /// The group waits until `assign` has said where to start each of these, even if there are none.
    Assigned(Vec<Partition>),
    /// These are someone else's now. Work on them that is not committed must be dropped.
    Revoked {
        partitions: Vec<Partition>,
        evicted: bool,
    },
    /// The partition with this number has no more for now. A group's member never gets this.
    End(i32),
}

#[derive(Clone, Copy)]
pub enum StartAt {
    Beginning,
    Offset(i64),
    /// The group's offset.
    Committed,
}

#[derive(Clone, Copy)]
pub enum OffsetSpec {
    Beginning,
    End,
}

#[derive(Clone, Copy)]
pub enum CommitMode {
    Sync,
    Async,
}

/// Its offsets mean other records now, so only a new consumer may read on.
#[derive(Debug, thiserror::Error)]
#[error("the topic {0} was deleted and created again")]
pub struct TopicReplaced(pub(super) String);

/// What proves to the broker that a consumer still owns its partitions. Only its own backend can read it.
pub type Membership = Box<dyn Any>;

/// It reads only committed records, and goes back to a partition's beginning when its offset is out of range.
pub trait ConsumerBackend: Metadata {
    fn subscribe(&mut self, topics: &[&str]) -> Result<()>;
    /// Fails with [`TopicReplaced`] rather than read on in a new topic.
    fn poll(&mut self, timeout: Duration) -> Result<Option<Event>>;
    /// Adds partitions to those being read.
    fn assign(&mut self, starts: &[(Partition, StartAt)]) -> Result<()>;
    fn unassign_all(&mut self) -> Result<()>;
    fn assignment(&self) -> Result<Vec<Partition>>;
    fn pause(&mut self, partitions: &[Partition]) -> Result<()>;
    fn resume(&mut self, partitions: &[Partition]) -> Result<()>;
    fn seek(&mut self, partition: &Partition, offset: i64) -> Result<()>;
    fn positions(&self) -> Result<Offsets>;
    fn list_offsets(&self, partitions: &[Partition], spec: OffsetSpec) -> Result<Offsets>;
    /// Waits for any open transaction that holds offsets of these partitions.
    fn committed(&self, partitions: &[Partition]) -> Result<GroupOffsets>;
    fn commit(&self, offsets: &GroupOffsets, mode: CommitMode) -> Result<()>;
    /// `None` after an eviction.
    fn membership(&self) -> Option<Membership>;
}

/// With neither flag, nobody knows what became of the transaction.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct TransactionError {
    pub message: String,
    pub is_retriable: bool,
    pub requires_abort: bool,
}

/// The id of a message that was not delivered, and why.
pub type DeliveryFailure = (usize, ErrorCode);

pub trait ProducerBackend: Metadata {
    /// Queues it, and waits for room if need be. An error is also noted among the delivery failures.
    fn send(&self, message: Message) -> Result<()>;
    /// The same without waiting.
    fn try_send(&self, message: Message) -> Result<()> {
        self.send(message)
    }
    /// Whether any message has been neither delivered nor given up.
    fn is_sending(&self) -> bool;
    fn first_failure(&self) -> Option<ErrorCode>;
    fn take_failures(&self) -> Vec<DeliveryFailure>;
    /// Why the producer is of no more use, if so.
    fn fatal_error(&self) -> Option<String>;

    /// Fences every earlier producer with the same transactional id.
    fn init_transactions(&self) -> Result<(), TransactionError>;
    fn begin_transaction(&self) -> Result<(), TransactionError>;
    fn send_offsets(&self, offsets: &GroupOffsets, membership: &Membership) -> Result<(), TransactionError>;
    fn commit_transaction(&self) -> Result<(), TransactionError>;
    fn abort_transaction(&self) -> Result<(), TransactionError>;
}
