//! Reads the dead-letter topic, and sends records back to where they came from.
//!
//! For each reason a consumer group, `<group>.replay.<reason>`, says how far letters have been replayed. The note
//! beside its offset lists later ones that were replayed singly. Both are committed with the records themselves.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::{Offset, TopicPartitionList};
use tracing::warn;

use super::RoleContext;
use super::answers::Replay;
use super::probe::Probe;
use crate::kafka::{Event, LEFT_OUT, Origin, Outgoing, Partition, Reader, Record, Writer};
use crate::settings::Settings;

const POLL: Duration = Duration::from_millis(100);
const SILENCE: Duration = Duration::from_secs(30);
const BYTES_PER_WRITE: usize = 4 << 20;
const NOTE_PREFIX: &str = "replayed/1:";

/// The partition and the offset of a letter in the dead-letter topic.
pub type Place = (i32, i64);

pub struct Letter {
    pub record: Record,
    pub origin: Origin,
    pub is_replayed: bool,
}

impl Letter {
    pub fn place(&self) -> Place {
        (self.record.partition.number, self.record.offset)
    }
}

pub struct DeadLetters {
    duty: RoleContext,
    partitions: Vec<Partition>,
    by_reason: BTreeMap<String, Ledger>,
}

/// Which letters of one reason have been replayed.
struct Ledger {
    group: Reader,
    /// By partition: all before the first, and those in the second.
    done: BTreeMap<i32, (i64, BTreeSet<i64>)>,
    outgoing: Vec<Outgoing>,
    bytes: usize,
}

impl DeadLetters {
    pub fn open(settings: Settings) -> Result<Self> {
        let duty = RoleContext::new("replay", settings.into());
        let topic = &duty.settings.topics.dead_letters;
        let partitions = Reader::alone(&duty)?
            .partitions(topic)
            .map_err(|error| Probe::connect(duty.settings.clone()).err().unwrap_or(error))?;
        ensure!(!partitions.is_empty(), "the topic {topic} does not exist");
        Ok(Self { duty, partitions, by_reason: BTreeMap::new() })
    }

    /// Visits this pipeline's letters up to the topic's present end, for as long as `visit` says to go on.
    pub fn read(&mut self, mut visit: impl FnMut(&mut Self, Letter) -> Result<bool>) -> Result<()> {
        let mut reader = Reader::alone(&self.duty)?;
        // A replayed record may come back at once, and is not for this run.
        let mut ends = reader.ends(&self.partitions)?;
        reader.assign(self.partitions.iter().map(|partition| (partition, Offset::Beginning)))?;
        let (mut heard, mut foreign) = (Instant::now(), 0);
        while !ends.is_empty() {
            match reader.poll(POLL)? {
                Some(Event::Record(record)) if ends.get(&record.partition).is_some_and(|&end| record.offset < end) => {
                    match Origin::of(&record).filter(|origin| self.is_ours(origin)) {
                        Some(origin) => {
                            let is_whole = self.obstacle(&origin, false).is_none();
                            let is_replayed = self.ledger(&origin.code)?.has(&record, is_whole);
                            if !visit(self, Letter { record, origin, is_replayed })? {
                                break;
                            }
                        }
                        None => foreign += 1,
                    }
                }
                Some(Event::Record(record)) => drop(ends.remove(&record.partition)),
                Some(Event::End(number)) => ends.retain(|partition, _| partition.number != number),
                _ if heard.elapsed() < SILENCE => continue,
                _ => bail!("the broker has sent no dead letter for {} s", SILENCE.as_secs()),
            }
            heard = Instant::now();
        }
        if foreign > 0 {
            warn!("{foreign} records are not dead letters of the group {}", self.duty.settings.kafka.group);
        }
        Ok(())
    }

    fn is_ours(&self, origin: &Origin) -> bool {
        let is_a_code =
            !origin.code.is_empty() && origin.code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        is_a_code && origin.group == self.duty.settings.kafka.group
    }

    fn ledger(&mut self, reason: &str) -> Result<&mut Ledger> {
        Ok(match self.by_reason.entry(reason.into()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(new) => {
                let duty = self.duty.named(&format!("{}.{reason}", self.duty.name));
                new.insert(Ledger::read(Reader::alone(&duty)?, &self.partitions)?)
            }
        })
    }

    /// Sends the letters of these reasons, or of all, that have not been replayed. Returns how many.
    pub fn replay_all(&mut self, reasons: &[String]) -> Result<usize> {
        let (mut writer, mut sent) = (Writer::sole(&self.duty)?, 0);
        self.read(|letters, letter| {
            if letter.is_replayed || !(reasons.is_empty() || reasons.contains(&letter.origin.code)) {
                return Ok(true);
            }
            let ((number, offset), reason) = (letter.place(), letter.origin.code.clone());
            match letters.original(letter, None) {
                Ok(record) => {
                    let (topic, ledger) = (letters.duty.settings.topics.dead_letters.clone(), letters.ledger(&reason)?);
                    let (next, singly) = ledger.done.entry(number).or_default();
                    (*next, *singly) = (offset + 1, singly.split_off(&offset));
                    ledger.bytes += record.size();
                    ledger.outgoing.push(Outgoing::replay(record));
                    if ledger.bytes >= BYTES_PER_WRITE {
                        sent += ledger.commit(&mut writer, &topic)?;
                    }
                }
                Err(error) => warn!("{error:#}"),
            }
            Ok(true)
        })?;
        for ledger in self.by_reason.values_mut() {
            sent += ledger.commit(&mut writer, &self.duty.settings.topics.dead_letters)?;
        }
        Ok(sent)
    }

    /// Sends one letter, with another value if one is given.
    pub fn replay_one(&mut self, place @ (number, offset): Place, value: Option<Vec<u8>>) -> Result<()> {
        let (mut writer, mut found) = (Writer::sole(&self.duty)?, None);
        self.read(|_, letter| {
            found = Some(letter).filter(|letter| letter.place() == place);
            Ok(found.is_none())
        })?;
        let letter = found.with_context(|| format!("there is no dead letter {number}:{offset}"))?;
        ensure!(!letter.is_replayed, "{number}:{offset} has been replayed already");
        let (reason, topic) = (letter.origin.code.clone(), self.duty.settings.topics.dead_letters.clone());
        let record = self.original(letter, value)?;
        let ledger = self.ledger(&reason)?;
        ledger.done.entry(number).or_default().1.insert(offset);
        ledger.outgoing.push(Outgoing::replay(record));
        ledger.commit(&mut writer, &topic).map(drop)
    }

    /// Why the letter cannot be replayed.
    fn obstacle(&self, origin: &Origin, is_mended: bool) -> Option<&'static str> {
        let topics = &self.duty.settings.topics;
        if !topics.is_input(&origin.partition.topic) && topics.feedback != origin.partition.topic {
            return Some("is neither an input nor an answer");
        }
        (!is_mended && origin.message.starts_with(LEFT_OUT))
            .then_some("does not hold its record: give that with --value")
    }

    fn original(&self, letter: Letter, mended: Option<Vec<u8>>) -> Result<Record> {
        if let Some(obstacle) = self.obstacle(&letter.origin, mended.is_some()) {
            bail!("the letter {}:{} {obstacle}", letter.record.partition.number, letter.record.offset);
        }
        let Letter { record, origin: Origin { partition, timestamp, code, headers, .. }, .. } = letter;
        let is_answer = partition.topic == self.duty.settings.topics.feedback;
        let timestamp = timestamp.filter(|_| code != "invalid_timestamp");
        let replay = if mended.is_some() { Replay::Mended } else { Replay::Same };
        let record = Record { partition, timestamp, headers: Some(headers), value: mended.or(record.value), ..record };
        let marked = is_answer.then(|| replay.mark(&record)).flatten();
        Ok(Record { value: marked.or(record.value), ..record })
    }
}

impl Ledger {
    fn read(group: Reader, partitions: &[Partition]) -> Result<Self> {
        let done = group.committed(partitions)?.into_iter().map(|(partition, committed)| {
            let singly = committed.note.strip_prefix(NOTE_PREFIX).unwrap_or_default().split(',');
            (partition.number, (committed.next, singly.filter_map(|offset| offset.parse().ok()).collect()))
        });
        Ok(Self { done: done.collect(), group, outgoing: Vec::new(), bytes: 0 })
    }

    /// A letter that is not whole is passed over, unless it is named.
    fn has(&self, Record { partition, offset, .. }: &Record, is_whole: bool) -> bool {
        self.done
            .get(&partition.number)
            .is_some_and(|(next, singly)| (is_whole && offset < next) || singly.contains(offset))
    }

    /// Returns how many records it has sent.
    fn commit(&mut self, writer: &mut Writer, topic: &str) -> Result<usize> {
        let mut offsets = TopicPartitionList::new();
        for (&number, (next, singly)) in &self.done {
            let mut entry = offsets.add_partition(topic, number);
            entry.set_offset(Offset::Offset(*next))?;
            entry.set_metadata(format!("{NOTE_PREFIX}{}", Vec::from_iter(singly.iter().map(i64::to_string)).join(",")));
        }
        let mut outgoing = std::mem::take(&mut self.outgoing);
        while !outgoing.is_empty() && !writer.write(&mut outgoing, &offsets, &self.group)? {
            ensure!(writer.capacity() >= outgoing.len(), "the broker refuses some of the records: see --letter");
        }
        self.bytes = 0;
        Ok(outgoing.len())
    }
}
