//! librdkafka's consumer, with its rebalance callback turned into events.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rdkafka::client::Client;
use rdkafka::consumer::{self, BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tracing::debug;

use super::admin::NativeClient;
use super::consumer_context::{RebalanceContext, accept_assignment, partitions_of};
use super::login::LoggedIn;
use super::{commit_list, config, partition_list};
use crate::kafka::backend::{ConsumerBackend, ConsumerKind, Membership, OffsetSpec};
use crate::kafka::{
    ClientConfig, CommitMode, Denied, ErrorCode, Event, GroupOffset, GroupOffsets, Headers, Offsets, Partition,
    REQUEST_TIMEOUT, Record, StartAt, WRITE_TIMEOUT,
};

/// Long enough to get past the log lines in the queue, as a poll that does not wait may not.
const DRAINING_POLL: Duration = Duration::from_millis(20);

pub struct NativeConsumer {
    inner: LoggedIn<BaseConsumer<RebalanceContext>>,
    subscribed: bool,
    /// The group waits for an answer to [`Event::Assigned`].
    owes_assignment: bool,
    /// Under the classic protocol, the latest generation whose rebalances have all been served. When partitions are
    /// added, librdkafka rejoins even before it has reported a revocation, and a commit with its own generation would
    /// then pass for partitions that another member has.
    served_generation: Option<Arc<ConsumerGroupMetadata>>,
    /// As of the last rebalance, until a poll has shown that no other is queued behind it.
    next_generation: Option<ConsumerGroupMetadata>,
    /// Under the newer one, the epoch also changes without a rebalance.
    is_classic: bool,
}

impl NativeConsumer {
    pub fn new(client: &ClientConfig, kind: ConsumerKind) -> Result<Self> {
        let config = config::for_consumer(client, kind);
        Ok(Self {
            inner: LoggedIn::new(client, &config, RebalanceContext::new)?,
            subscribed: false,
            owes_assignment: false,
            served_generation: None,
            next_generation: None,
            is_classic: config::is_classic(&config),
        })
    }

    pub fn inner(&self) -> &BaseConsumer<RebalanceContext> {
        &self.inner
    }

    pub fn commit_and_wait(&self, offsets: TopicPartitionList) -> Result<KafkaResult<()>> {
        self.inner.call(WRITE_TIMEOUT, move |inner| inner.commit(&offsets, consumer::CommitMode::Sync))
    }
}

impl NativeClient for NativeConsumer {
    fn native(&self) -> &Client<impl ClientContext> {
        self.inner().client()
    }
}

impl ConsumerBackend for NativeConsumer {
    fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.subscribed = true;
        self.inner.context().leave_polling_to_the_owner();
        Ok(self.inner().subscribe(topics)?)
    }

    fn poll(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let inner = self.inner();
        let timeout = if self.next_generation.is_some() { timeout.max(DRAINING_POLL) } else { timeout };
        self.inner.session.check()?;
        let polled = inner.context().in_turn(|| inner.poll(timeout))?;
        let has_failed = matches!(polled, Some(Err(_)));
        let event = match polled {
            Some(Ok(message)) => Some(Event::Record(record_of(&message))),
            Some(Err(KafkaError::PartitionEOF(number))) => Some(Event::End(number)),
            // A member waits for the right, since it may have other topics to read.
            Some(Err(KafkaError::MessageConsumption(ErrorCode::TopicAuthorizationFailed))) if !self.subscribed => {
                bail!(Denied::Topic)
            }
            // The reporter has logged it, and librdkafka retries all that is not fatal.
            Some(Err(_)) => match inner.client().fatal_error() {
                Some((_, reason)) => bail!("the consumer failed: {reason}"),
                None => None,
            },
            // A poll that serves a rebalance returns nothing else.
            None => inner.context().event.lock().take(),
        };
        match event {
            Some(Event::Assigned(_) | Event::Revoked { .. }) if self.is_classic => {
                self.next_generation = self.inner().group_metadata();
            }
            _ if has_failed || self.next_generation.is_none() => {}
            _ => self.served_generation = self.next_generation.take().map(Arc::new),
        }
        self.owes_assignment |= matches!(event, Some(Event::Assigned(_)));
        self.inner().context().topic_ids.check()?;
        Ok(event)
    }

    fn assign(&mut self, starts: &[(Partition, StartAt)]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, start) in starts {
            let offset = match *start {
                StartAt::Beginning => Offset::Beginning,
                StartAt::Offset(offset) => Offset::Offset(offset),
                StartAt::Committed => Offset::Stored,
            };
            list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
        }
        self.owes_assignment = false;
        if self.subscribed {
            Ok(accept_assignment(self.inner(), &list)?)
        } else {
            Ok(self.inner().incremental_assign(&list)?)
        }
    }

    fn unassign_all(&mut self) -> Result<()> {
        Ok(self.inner().incremental_unassign(&self.inner().assignment()?)?)
    }

    fn assignment(&self) -> Result<Vec<Partition>> {
        Ok(partitions_of(&self.inner().assignment()?))
    }

    fn pause(&mut self, partitions: &[Partition]) -> Result<()> {
        Ok(self.inner().pause(&partition_list(partitions, Offset::Invalid)?)?)
    }

    fn resume(&mut self, partitions: &[Partition]) -> Result<()> {
        Ok(self.inner().resume(&partition_list(partitions, Offset::Invalid)?)?)
    }

    fn seek(&mut self, partition: &Partition, offset: i64) -> Result<()> {
        Ok(self.inner().seek(&partition.topic, partition.number, Offset::Offset(offset), REQUEST_TIMEOUT)?)
    }

    fn positions(&self) -> Result<Offsets> {
        let mut positions = Offsets::new();
        for entry in self.inner.context().in_turn(|| self.inner.position())??.elements() {
            if let Offset::Offset(offset @ 0..) = entry.offset() {
                positions.insert(Partition::new(entry.topic(), entry.partition()), offset);
            }
        }
        Ok(positions)
    }

    fn list_offsets(&self, partitions: &[Partition], spec: OffsetSpec) -> Result<Offsets> {
        let spec = match spec {
            OffsetSpec::Beginning => Offset::Beginning,
            OffsetSpec::End => Offset::End,
        };
        let answer = self.inner().offsets_for_times(partition_list(partitions, spec)?, REQUEST_TIMEOUT);
        let mut offsets = Offsets::new();
        for entry in answer.context("cannot list offsets")?.elements() {
            let partition = Partition::new(entry.topic(), entry.partition());
            match (entry.error(), entry.offset()) {
                (Ok(()), Offset::Offset(offset)) => offsets.insert(partition, offset),
                (outcome, _) => bail!("cannot list the offsets of {partition}: {outcome:?}"),
            };
        }
        Ok(offsets)
    }

    fn committed(&self, partitions: &[Partition]) -> Result<GroupOffsets> {
        // Long enough for a killed process's transaction to time out, which holds the answer back.
        let answer = self.inner().committed_offsets(partition_list(partitions, Offset::Invalid)?, 3 * REQUEST_TIMEOUT);
        let mut committed = GroupOffsets::new();
        for entry in answer.context("cannot read the group's offsets")?.elements() {
            let partition = Partition::new(entry.topic(), entry.partition());
            entry.error().with_context(|| format!("cannot read the group's offset for {partition}"))?;
            if let Offset::Offset(next) = entry.offset() {
                committed.insert(partition, GroupOffset { next, metadata: entry.metadata().into() });
            }
        }
        Ok(committed)
    }

    fn commit(&self, offsets: &GroupOffsets, mode: CommitMode) -> Result<()> {
        let offsets = commit_list(offsets)?;
        Ok(match mode {
            CommitMode::Async => self.inner.commit(&offsets, consumer::CommitMode::Async),
            CommitMode::Sync => self.commit_and_wait(offsets)?,
        }?)
    }

    fn membership(&self) -> Option<Membership> {
        // Eviction is checked last: an evicted member's proof is blank, and the broker accepts a blank one from anybody.
        let metadata = self.served_generation.clone().or_else(|| self.inner().group_metadata().map(Arc::new))?;
        if self.inner().assignment_lost() { None } else { Some(Box::new(metadata)) }
    }
}

impl Drop for NativeConsumer {
    fn drop(&mut self) {
        if self.owes_assignment {
            self.assign(&[]).unwrap_or_else(|error| debug!("{error:#}"));
        }
        self.inner.context().closing.store(true, Ordering::Relaxed);
    }
}

fn record_of(message: &BorrowedMessage) -> Record {
    Record {
        partition: Partition::new(message.topic(), message.partition()),
        offset: message.offset(),
        timestamp: message.timestamp().to_millis(),
        key: message.key().map(Vec::from),
        value: message.payload().map(Vec::from),
        headers: message.headers().map(|headers| Headers(headers.detach())),
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;

    use super::*;
    use crate::kafka::Properties;
    use crate::kafka::librdkafka::login::LiveClient;
    use crate::runtime::clock::{self, Timer};

    #[test]
    fn a_consumer_fails_rather_than_skip_what_a_poll_for_its_token_has_taken() -> Result<()> {
        let cluster = MockCluster::new(1)?;
        cluster.create_topic("news", 1, 1)?;
        let (brokers, properties) = (cluster.bootstrap_servers(), Properties::default());
        let client = ClientConfig { brokers, group: "test".into(), transactional: false, properties };
        let mut consumer = NativeConsumer::new(&client, ConsumerKind::Standalone)?;
        consumer.assign(&[(Partition::new("news", 0), StartAt::Beginning)])?;
        // It never asks for a token, so one of these polls takes the end of the partition.
        let timer = Timer::start();
        while consumer.positions().is_ok() {
            assert!(timer.elapsed() < WRITE_TIMEOUT);
            consumer.inner().serve_token_request();
            clock::sleep(Duration::from_millis(1));
        }
        assert!(consumer.poll(Duration::ZERO).is_err());
        Ok(())
    }
}
