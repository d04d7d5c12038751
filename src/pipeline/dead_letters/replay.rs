//! Reads the dead-letter topic, and sends records back to where they came from.
//!
//! For each reason a consumer group, `<group>.replay.<reason>`, says how far dead letters have been replayed. Its
//! offsets' metadata lists later ones that were replayed singly. Both are committed with the records themselves.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::{ErrorHeaders, LEFT_OUT};
use crate::kafka::{Consumer, Event, Fencing, GroupOffset, GroupOffsets, Headers, Partition, Record, StartAt};
use crate::pipeline::parse::{REPLAYED_FROM, ReplayFlag, original_offset};
use crate::pipeline::writer::{Outgoing, Writer};
use crate::pipeline::{Config, RoleContext, dry_run};
use crate::runtime::clock::Timer;

const POLL: Duration = Duration::from_millis(100);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const BYTES_PER_WRITE: usize = 4 << 20;
const METADATA_PREFIX: &str = "replayed/1:";

/// A partition and an offset of the dead-letter topic.
pub type DeadLetterId = (i32, i64);

pub struct DeadLetter {
    pub record: Record,
    pub error: ErrorHeaders,
    pub is_replayed: bool,
    original_headers: Headers,
}

impl DeadLetter {
    pub fn id(&self) -> DeadLetterId {
        (self.record.partition.number, self.record.offset)
    }
}

pub struct DeadLetterTopic {
    context: RoleContext,
    partitions: Vec<Partition>,
    by_reason: BTreeMap<String, ReplayGroup>,
}

/// Which dead letters of one reason have been replayed.
struct ReplayGroup {
    consumer: Consumer,
    replayed: BTreeMap<Partition, Replayed>,
    /// Counted as replayed, and not yet committed.
    pending: Vec<Outgoing>,
    pending_bytes: usize,
}

#[derive(Default)]
struct Replayed {
    before: i64,
    singly: BTreeSet<i64>,
}

impl DeadLetterTopic {
    pub fn open(config: Config) -> Result<Self> {
        let context = RoleContext::new("replay", config.into());
        let topic = &context.config.topics.dead_letters;
        let partitions = Consumer::standalone(&context.kafka)?.metadata().partitions(topic);
        // A probe can say why there is no answer.
        let partitions = partitions.map_err(|error| dry_run::connect(&context.config).err().unwrap_or(error))?;
        ensure!(!partitions.is_empty(), "the topic {topic} does not exist");
        Ok(Self { context, partitions, by_reason: BTreeMap::new() })
    }

    /// Visits this pipeline's dead letters up to the topic's present end, for as long as `visit` says to go on.
    pub fn read(&mut self, mut visit: impl FnMut(&mut Self, DeadLetter) -> Result<bool>) -> Result<()> {
        let mut consumer = Consumer::standalone(&self.context.kafka)?;
        // A replayed record may come back at once, and is not for this run.
        let mut ends = consumer.ends(&self.partitions)?;
        consumer.assign(self.partitions.iter().map(|partition| (partition.clone(), StartAt::Beginning)))?;
        let mut silence = Timer::start();
        let mut foreign = 0;
        while !ends.is_empty() {
            match consumer.poll(POLL)? {
                Some(Event::Record(record)) if ends.get(&record.partition).is_some_and(|&end| record.offset < end) => {
                    match self.parse(record)? {
                        Some(letter) => {
                            if !visit(self, letter)? {
                                break;
                            }
                        }
                        None => foreign += 1,
                    }
                }
                Some(Event::Record(record)) => _ = ends.remove(&record.partition),
                Some(Event::End(number)) => ends.retain(|partition, _| partition.number != number),
                _ if silence.elapsed() < READ_TIMEOUT => continue,
                _ => bail!("the broker has sent no dead letter for {} s", READ_TIMEOUT.as_secs()),
            }
            silence = Timer::start();
        }
        if foreign > 0 {
            warn!("{foreign} records are not dead letters of the group {}", self.context.config.kafka.group);
        }
        Ok(())
    }

    /// `None` if it is not one of this pipeline's dead letters.
    fn parse(&mut self, record: Record) -> Result<Option<DeadLetter>> {
        let Some((error, original_headers)) = ErrorHeaders::split(&record) else { return Ok(None) };
        let is_a_code =
            !error.code.is_empty() && error.code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_a_code || error.group != self.context.config.kafka.group {
            return Ok(None);
        }
        // One that cannot be replayed as it is gets passed over, and counts only if it was named.
        let is_replayable = self.obstacle(&error, false).is_none();
        let is_replayed = self.group(&error.code)?.replayed.get(&record.partition).is_some_and(|replayed| {
            (is_replayable && record.offset < replayed.before) || replayed.singly.contains(&record.offset)
        });
        Ok(Some(DeadLetter { record, error, is_replayed, original_headers }))
    }

    fn group(&mut self, reason: &str) -> Result<&mut ReplayGroup> {
        Ok(match self.by_reason.entry(reason.into()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(new) => {
                let context = self.context.named(&format!("{}.{reason}", self.context.name));
                new.insert(ReplayGroup::read(Consumer::standalone(&context.kafka)?, &self.partitions)?)
            }
        })
    }

    /// Sends the dead letters of these reasons, or of all, that have not been replayed. Returns how many.
    pub fn replay_all(&mut self, reasons: &[String]) -> Result<usize> {
        let mut writer = Writer::open(&self.context, Fencing::ById)?;
        let mut sent = 0;
        self.read(|topic, letter| {
            if !letter.is_replayed && (reasons.is_empty() || reasons.contains(&letter.error.code)) {
                sent += topic.replay_in_order(letter, &mut writer)?;
            }
            Ok(true)
        })?;
        for group in self.by_reason.values_mut() {
            sent += group.commit(&mut writer)?;
        }
        Ok(sent)
    }

    /// Returns how many records were committed, which is none until enough are pending.
    fn replay_in_order(&mut self, letter: DeadLetter, writer: &mut Writer) -> Result<usize> {
        let (partition, offset) = (letter.record.partition.clone(), letter.record.offset);
        let reason = letter.error.code.clone();
        let Ok(record) = self.original(letter, None).inspect_err(|error| warn!("{error:#}")) else { return Ok(0) };
        let group = self.group(&reason)?;
        let replayed = group.replayed.entry(partition).or_default();
        replayed.before = offset + 1;
        replayed.singly.retain(|&other| other >= offset);
        group.pending_bytes += record.size();
        group.pending.push(Outgoing::replay(record));
        if group.pending_bytes >= BYTES_PER_WRITE { group.commit(writer) } else { Ok(0) }
    }

    /// Sends one dead letter, with another value if one is given.
    pub fn replay_one(&mut self, id @ (number, offset): DeadLetterId, value: Option<Vec<u8>>) -> Result<()> {
        let mut writer = Writer::open(&self.context, Fencing::ById)?;
        let mut found = None;
        self.read(|_, letter| {
            found = Some(letter).filter(|letter| letter.id() == id);
            Ok(found.is_none())
        })?;
        let letter = found.with_context(|| format!("there is no dead letter {number}:{offset}"))?;
        ensure!(!letter.is_replayed, "{number}:{offset} has been replayed already");
        let (partition, reason) = (letter.record.partition.clone(), letter.error.code.clone());
        let record = self.original(letter, value)?;
        let group = self.group(&reason)?;
        group.replayed.entry(partition).or_default().singly.insert(offset);
        group.pending.push(Outgoing::replay(record));
        group.commit(&mut writer).map(drop)
    }

    /// Why the dead letter cannot be replayed.
    fn obstacle(&self, error: &ErrorHeaders, has_new_value: bool) -> Option<&'static str> {
        let topics = &self.context.config.topics;
        if !topics.is_input(&error.partition.topic) && topics.feedback != error.partition.topic {
            return Some("is neither an input nor an answer");
        }
        if !has_new_value && error.message.starts_with(LEFT_OUT) {
            return Some("does not hold its record: give that with --value");
        }
        None
    }

    fn original(&self, letter: DeadLetter, new_value: Option<Vec<u8>>) -> Result<Record> {
        let DeadLetter { mut record, error, original_headers, .. } = letter;
        if let Some(obstacle) = self.obstacle(&error, new_value.is_some()) {
            bail!("the letter {}:{} {obstacle}", record.partition.number, record.offset);
        }
        let flag = if new_value.is_some() { ReplayFlag::Mended } else { ReplayFlag::Same };
        record.partition = error.partition;
        record.timestamp = error.timestamp.filter(|_| error.code != "invalid_timestamp");
        record.headers = Some(original_headers);
        record.value = new_value.or(record.value);
        if record.partition.topic == self.context.config.topics.feedback {
            record.value = flag.added_to(&record).or(record.value);
        } else {
            note_first_place(&mut record, error.offset);
        }
        Ok(record)
    }
}

/// So that the archive's views do not let it undo later changes. A second replay keeps the place of the first.
fn note_first_place(record: &mut Record, offset: i64) {
    let Partition { topic, number } = &record.partition;
    if original_offset(record.headers.as_ref(), topic, *number).is_none() {
        let headers = record.headers.take().unwrap_or_default().without(&[REPLAYED_FROM]);
        record.headers = Some(headers.with(REPLAYED_FROM, Some(format!("{topic}:{number}:{offset}").as_bytes())));
    }
}

impl ReplayGroup {
    fn read(consumer: Consumer, partitions: &[Partition]) -> Result<Self> {
        let mut replayed = BTreeMap::new();
        for (partition, GroupOffset { next, metadata }) in consumer.committed(partitions)? {
            let listed = metadata.strip_prefix(METADATA_PREFIX).unwrap_or_default();
            let singly = listed.split(',').filter_map(|offset| offset.parse().ok()).collect();
            replayed.insert(partition, Replayed { before: next, singly });
        }
        Ok(Self { consumer, replayed, pending: Vec::new(), pending_bytes: 0 })
    }

    /// Returns how many records it has sent.
    fn commit(&mut self, writer: &mut Writer) -> Result<usize> {
        let mut offsets = GroupOffsets::new();
        for (partition, Replayed { before, singly }) in &self.replayed {
            let listed = Vec::from_iter(singly.iter().map(i64::to_string)).join(",");
            offsets.insert(
                partition.clone(),
                GroupOffset { next: *before, metadata: format!("{METADATA_PREFIX}{listed}") },
            );
        }
        let mut batch = std::mem::take(&mut self.pending);
        while !batch.is_empty() && !writer.write(&mut batch, &offsets, &self.consumer)? {
            ensure!(writer.max_batch() >= batch.len(), "the broker refuses some of the records: see --letter");
        }
        self.pending_bytes = 0;
        Ok(batch.len())
    }
}
