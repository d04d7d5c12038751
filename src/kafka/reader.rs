//! A consumer whose rebalances arrive in line with its records, so that a role needs no locks and no callbacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use tracing::debug;

use super::client;
use super::rebalances::{Rebalances, take};
use super::{Partition, REQUEST_TIMEOUT, Record, offset_list, topics};
use crate::archive::RecordId;
use crate::pipeline::{RoleContext, spawn};
use crate::settings::Topics;

/// Closing blocks for as long as the broker is down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const LEADER_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Event {
    Record(Record),
    /// The group waits until [`Reader::assign`] has said where to start each of these, even if there are none.
    Assigned(Vec<Partition>),
    /// These are someone else's now. Work on them that is not committed must be dropped.
    Revoked {
        partitions: Vec<Partition>,
        evicted: bool,
    },
    /// The partition with this number has no more for now. Only from a reader made by [`Reader::alone`].
    End(i32),
}

/// Its offsets mean other records now, so only a new session may read on.
#[derive(Debug, thiserror::Error)]
#[error("the topic {0} was deleted and created again")]
pub struct TopicReplaced(String);

/// A group's offset for one partition.
pub struct Committed {
    pub next: i64,
    pub note: String,
}

pub struct Reader {
    /// Taken only when dropped.
    consumer: Option<BaseConsumer<Rebalances>>,
    subscribed: bool,
    owes_assignment: bool,
    paused: BTreeSet<Partition>,
    /// The offset last given out for each partition, since it was assigned or moved.
    delivered: BTreeMap<Partition, i64>,
}

impl Reader {
    /// A reader that will [`Self::subscribe`].
    pub fn member(duty: &RoleContext) -> Result<Self> {
        Self::new(&client::consumer_config(duty))
    }

    /// A reader of one topic that picks its own partitions, and so can go without polling for any length of time.
    pub fn alone(duty: &RoleContext) -> Result<Self> {
        Self::new(client::consumer_config(duty).set("enable.partition.eof", "true").remove("group.instance.id"))
    }

    /// A reader of offsets alone, which no open transaction holds up.
    pub fn observer(duty: &RoleContext) -> Result<Self> {
        Self::new(client::consumer_config(duty).set("isolation.level", "read_uncommitted").remove("group.instance.id"))
    }

    fn new(config: &rdkafka::ClientConfig) -> Result<Self> {
        let consumer = Some(client::create(config, Rebalances::new())?);
        Ok(Self {
            consumer,
            subscribed: false,
            owes_assignment: false,
            paused: BTreeSet::new(),
            delivered: BTreeMap::new(),
        })
    }

    fn consumer(&self) -> &BaseConsumer<Rebalances> {
        self.consumer.as_ref().expect("present until dropped")
    }

    pub fn subscribe(&mut self, topics: &[&str]) -> Result<()> {
        self.subscribed = true;
        Ok(self.consumer().subscribe(topics)?)
    }

    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let consumer = self.consumer();
        let event = match consumer.poll(timeout) {
            Some(Ok(message)) => Some(Event::Record(message.into())),
            Some(Err(KafkaError::PartitionEOF(number))) => Some(Event::End(number)),
            // The reporter has logged it, and librdkafka retries all that is not fatal.
            Some(Err(_)) => match consumer.client().fatal_error() {
                Some((_, reason)) => bail!("the consumer failed: {reason}"),
                None => None,
            },
            // A poll that serves a rebalance returns nothing else.
            None => consumer.context().take_event(),
        };
        self.owes_assignment |= matches!(event, Some(Event::Assigned(_)));
        if let Some(topic) = self.consumer().context().replaced_topic() {
            bail!(TopicReplaced(topic.clone()));
        }
        Ok(event.filter(|event| !matches!(event, Event::Record(record) if self.is_repeat(record))))
    }

    /// A rebalance rewinds even the partitions that stay, to a position that librdkafka advances only just after it
    /// has handed a record out. So the latest record can come again.
    fn is_repeat(&mut self, record: &Record) -> bool {
        match self.delivered.get_mut(&record.partition) {
            Some(last) => std::mem::replace(last, record.offset) == record.offset,
            None => self.delivered.insert(record.partition.clone(), record.offset).is_some(),
        }
    }

    /// Adds partitions to those being read.
    pub fn assign<'a>(&mut self, starts: impl IntoIterator<Item = (&'a Partition, Offset)>) -> Result<()> {
        let starts = offset_list(starts)?;
        self.owes_assignment = false;
        for partition in partitions_of(&starts) {
            self.delivered.remove(&partition);
        }
        let outcome =
            if self.subscribed { take(self.consumer(), &starts) } else { self.consumer().incremental_assign(&starts) };
        outcome.context("cannot take up partitions")
    }

    /// Ends the reading of all partitions that were assigned by hand.
    pub fn let_go(&mut self) -> Result<()> {
        Ok(self.consumer().incremental_unassign(&self.consumer().assignment()?)?)
    }

    /// Lets polling go on without records arriving. It discards what was prefetched, so it is not free.
    pub fn pause(&mut self) -> Result<()> {
        let assigned = self.consumer().assignment()?;
        self.consumer().pause(&assigned)?;
        self.paused.extend(partitions_of(&assigned));
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        // Also those revoked meanwhile: librdkafka would still have them paused if they came back.
        let paused = std::mem::take(&mut self.paused);
        if !paused.is_empty() {
            self.consumer().resume(&offset_list(paused.iter().map(|partition| (partition, Offset::Invalid)))?)?;
        }
        Ok(())
    }

    pub fn seek(&mut self, partition: &Partition, offset: i64) -> Result<()> {
        self.delivered.remove(partition);
        let outcome = self.consumer().seek(&partition.topic, partition.number, Offset::Offset(offset), REQUEST_TIMEOUT);
        outcome.with_context(|| format!("cannot move to offset {offset} of {partition}"))
    }

    pub fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        topics::partitions(self.consumer().client(), topic)
    }

    pub fn inputs(&self, names: &Topics) -> Result<Vec<Partition>> {
        topics::inputs(self.consumer().client(), names)
    }

    pub fn reaches_a_broker(&self) -> bool {
        topics::brokers(self.consumer().client()).is_ok()
    }

    /// The offset after the last that was read, transaction markers included, where any was.
    pub fn positions(&self) -> Result<BTreeMap<Partition, i64>> {
        let list = self.consumer().position().context("cannot tell how far the consumer has read")?;
        let positions = partitions_of(&list).into_iter().zip(list.elements());
        Ok(positions
            .filter_map(|(partition, entry)| Some((partition, entry.offset().to_raw().filter(|&raw| raw >= 0)?)))
            .collect())
    }

    /// The first offset that each partition still has.
    pub fn beginnings(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, i64>> {
        self.offsets_at(partitions, Offset::Beginning)
    }

    /// The offset after the last that can be read.
    pub fn ends(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, i64>> {
        self.offsets_at(partitions, Offset::End)
    }

    fn offsets_at(&self, partitions: &[Partition], edge: Offset) -> Result<BTreeMap<Partition, i64>> {
        let began = Instant::now();
        loop {
            match self.ask_offsets(partitions, edge) {
                // The leader of a new partition needs a moment.
                Err(_) if began.elapsed() < LEADER_TIMEOUT => thread::sleep(Duration::from_millis(100)),
                outcome => return outcome,
            }
        }
    }

    fn ask_offsets(&self, partitions: &[Partition], edge: Offset) -> Result<BTreeMap<Partition, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let question = offset_list(partitions.iter().map(|partition| (partition, edge)))?;
        let answer = self.consumer().offsets_for_times(question, REQUEST_TIMEOUT).context("cannot list offsets")?;
        let offsets = partitions_of(&answer).into_iter().zip(answer.elements()).map(|(partition, entry)| {
            match (entry.error(), entry.offset()) {
                (Ok(()), Offset::Offset(offset)) => Ok((partition, offset)),
                (outcome, _) => bail!("cannot list the offsets of {partition}: {outcome:?}"),
            }
        });
        offsets.collect()
    }

    /// Those of `partitions` for which the group has an offset.
    pub fn committed(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Committed>> {
        let mut committed = BTreeMap::new();
        if partitions.is_empty() {
            return Ok(committed);
        }
        let question = offset_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        // Long enough for a killed process's transaction to time out, which holds the answer back.
        let answer = self.consumer().committed_offsets(question, 3 * REQUEST_TIMEOUT);
        let answer = answer.context("cannot read the group's offsets")?;
        for (partition, entry) in partitions_of(&answer).into_iter().zip(answer.elements()) {
            entry.error().with_context(|| format!("cannot read the group's offset for {partition}"))?;
            if let Offset::Offset(next) = entry.offset() {
                committed.insert(partition, Committed { next, note: entry.metadata().into() });
            }
        }
        Ok(committed)
    }

    /// Waits for the group's coordinator. `false` if the brokers refuse to name it, which a commit would only wait out.
    pub(super) fn may_see_the_group(&self, any: &TopicPartitionList) -> Result<bool> {
        use RDKafkaErrorCode::GroupAuthorizationFailed;
        let (began, mut timeout) = (Instant::now(), Duration::from_millis(100));
        loop {
            let Err(error) = self.consumer().committed_offsets(any.clone(), timeout) else { return Ok(true) };
            let reported = self.consumer().poll(timeout).and_then(Result::err);
            if reported.iter().chain([&error]).any(|one| one.rdkafka_error_code() == Some(GroupAuthorizationFailed)) {
                return Ok(false);
            }
            ensure!(began.elapsed() < 2 * REQUEST_TIMEOUT, "the group's coordinator does not answer: {error}");
            timeout = LEADER_TIMEOUT.min(2 * timeout);
        }
    }

    pub fn commit(&self, offsets: &TopicPartitionList, mode: CommitMode) -> KafkaResult<()> {
        self.consumer().commit(offsets, mode)
    }

    /// What proves to the broker that this reader still owns its partitions; `None` if it does not.
    pub(super) fn membership(&self) -> Option<ConsumerGroupMetadata> {
        // In this order: an evicted member's proof is blank, and the broker accepts a blank one from anybody.
        self.consumer().group_metadata().filter(|_| !self.consumer().assignment_lost())
    }

    /// The marks of the records at these offsets, where there are any.
    pub fn peek(duty: &RoleContext, mut offsets: BTreeMap<Partition, i64>) -> Result<BTreeMap<Partition, RecordId>> {
        let mut marks = BTreeMap::new();
        while let Some(topic) = offsets.keys().next().map(|partition| partition.topic.clone()) {
            let mut open = BTreeMap::from_iter(offsets.extract_if(.., |partition, _| partition.topic == topic));
            let (mut reader, mut heard) = (Self::alone(duty)?, Instant::now());
            reader.assign(open.iter().map(|(partition, &offset)| (partition, Offset::Offset(offset))))?;
            while let Some((partition, offset)) = open.first_key_value() {
                ensure!(heard.elapsed() < REQUEST_TIMEOUT, "cannot read offset {offset} of {partition}");
                let (partition, mark) = match reader.poll(Duration::from_millis(100))? {
                    Some(Event::Record(record)) => (record.partition.clone(), Some(record.mark())),
                    Some(Event::End(number)) => (Partition { topic: topic.clone(), number }, None),
                    _ => continue,
                };
                if let Some(offset) = open.remove(&partition) {
                    reader.consumer().pause(&offset_list([(&partition, Offset::Invalid)])?)?;
                    marks.extend(mark.filter(|mark| mark.offset == offset).map(|mark| (partition, mark)));
                    heard = Instant::now();
                }
            }
        }
        Ok(marks)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if self.owes_assignment {
            self.assign([]).unwrap_or_else(|error| debug!("{error:#}"));
        }
        let Some(consumer) = self.consumer.take() else { return };
        consumer.context().close();
        let (closing, closed) = mpsc::channel::<()>();
        if spawn("closing", move || drop((consumer, closing))).is_ok() {
            closed.recv_timeout(CLOSE_TIMEOUT).ok();
        }
    }
}

pub(super) fn partitions_of(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements().iter().map(|entry| Partition { topic: entry.topic().into(), number: entry.partition() }).collect()
}
