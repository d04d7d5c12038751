//! The archiver: results and answers from their topics into Parquet.
//!
//! The archive's journals say how far it has come. The group's offsets only follow, so that lag can be seen.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tracing::{debug, warn};

use super::context::IDLE_AFTER;
use super::ownership::{self, Access};
use super::parse::{ReplayFlag, SeenIds, event_time, key_text, original_offset, parse_answer, parse_result};
use super::{RoleContext, resume, topics};
use crate::archive::{Archive, Erasures, MaintenanceRecovery, PartitionWriter, PendingBatch};
use crate::kafka::{CommitMode, Consumer, Event, GroupOffsets, Partition, Record, StartAt, TopicReplaced};
use crate::records::TagResult;
use crate::runtime::clock::{self, Throttle, Timer};
use crate::runtime::metrics::METRICS;
use crate::runtime::{check_seconds, spawn};

/// For each partition. They are written with every flush.
const ANSWER_IDS_KEPT: usize = 10_000;
const POLL: Duration = Duration::from_millis(100);
/// The part of `kafka.drain_seconds` that may go to reading the last records. The tagger may have used half.
const LAST_READ_SHARE: f64 = 0.4;
const RECOVERY_INTERVAL: Duration = Duration::from_secs(10);

/// The `[archive]` settings.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ArchiveOptions {
    pub flush_seconds: f64,
    /// Flush early once the records held, over all partitions, are this large.
    pub flush_bytes: usize,
    pub include_text: bool,
}

impl Default for ArchiveOptions {
    fn default() -> Self {
        Self { flush_seconds: 60.0, flush_bytes: 64 << 20, include_text: true }
    }
}

impl ArchiveOptions {
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(self.flush_bytes > 0, "archive.flush_bytes must be above 0");
        check_seconds("archive.flush_seconds", self.flush_seconds)
    }
}

pub(super) fn run(context: &RoleContext) -> Result<()> {
    let archive = Archive::open(&context.config.store.archive)?;
    let stop = context.stop.clone();
    let mut recovery = MaintenanceRecovery::new(&archive);
    spawn("upkeep", move || {
        while !stop.is_requested() {
            // The archiver's own thread meets the same store, and warns.
            recovery.finish_interrupted().unwrap_or_else(|error| debug!("{error:#}"));
            stop.sleep(RECOVERY_INTERVAL);
        }
    })?;
    context.restart_on_failure(|| serve(context, &archive))
}

fn serve(context: &RoleContext, archive: &Archive) -> Result<()> {
    // Before joining, so that an archiver without its store does not keep disturbing the group.
    let erasures = Erasures::read(archive)?;
    let names = [context.config.topics.entities.as_str(), &context.config.topics.feedback];
    if !topics::wait_for(context, &names)? {
        return Ok(());
    }
    ownership::claim_topics(context)?;
    ownership::settle_store(context, archive.store(), Access::Claim)?;
    let mut consumer = Consumer::member(&context.kafka)?;
    consumer.subscribe(&names)?;
    let mut archiver = ArchiveLoop {
        context,
        archive,
        erasures,
        consumer,
        owned: BTreeMap::new(),
        assigned: None,
        warning: Throttle::seconds(10),
        periodic_commit: Throttle::seconds(10),
    };
    while !context.stop.is_requested() {
        archiver.step().inspect_err(|error| archiver.save_if_topic_replaced(error))?;
    }
    // First what is in hand, since a broker that is down would use up the time.
    archiver.flush_all()?;
    if !archiver.read_to_the_end()? {
        warn!("some records were not read within kafka.drain_seconds; the next archiver will archive them");
    }
    archiver.flush_all()
}

struct ArchiveLoop<'a> {
    context: &'a RoleContext,
    archive: &'a Archive,
    erasures: Erasures,
    consumer: Consumer,
    owned: BTreeMap<Partition, OwnedPartition>,
    /// Since the last assignment, unless it has been evicted.
    assigned: Option<Timer>,
    warning: Throttle,
    periodic_commit: Throttle,
}

struct OwnedPartition {
    writer: PartitionWriter,
    /// The first offset that is not archived, unless that is the partition's beginning.
    next: Option<i64>,
    answer_ids: SeenIds,
}

impl ArchiveLoop<'_> {
    /// Reads for a moment and flushes at most one partition, so that polls stay close together.
    fn step(&mut self) -> Result<()> {
        let is_full = self.read()?;
        // A rebalance refuses commits, and a quiet partition has no later flush to make up for one.
        if self.periodic_commit.due() {
            self.commit_offsets(&self.partitions())?;
        }
        if self.assigned.is_some_and(|timer| timer.elapsed() > IDLE_AFTER) && self.batches().next().is_none() {
            self.context.note_progress();
        }
        match self.due_for_flush(is_full) {
            Some(partition) => self.flush(&partition),
            None => Ok(()),
        }
    }

    /// Whether the pending rows have reached `archive.flush_bytes`.
    fn read(&mut self) -> Result<bool> {
        let limit = self.context.config.archive.flush_bytes;
        let timer = Timer::start();
        let mut bytes: usize = self.batches().map(|(_, batch)| batch.bytes).sum();
        while let Some(event) = self.consumer.poll(POLL)? {
            match event {
                Event::Record(record) => {
                    bytes += record.size();
                    self.add(&record);
                }
                Event::Assigned(partitions) => self.on_assigned(partitions)?,
                Event::Revoked { partitions, evicted } => {
                    self.on_revoked(&partitions)?;
                    self.assigned = self.assigned.filter(|_| !evicted);
                    self.context.set_ready(!evicted);
                }
                Event::End(_) => {}
            }
            if bytes >= limit || timer.elapsed() > POLL {
                break;
            }
        }
        Ok(bytes >= limit)
    }

    fn due_for_flush(&self, is_full: bool) -> Option<Partition> {
        if is_full {
            return self.batches().max_by_key(|(_, batch)| batch.bytes).map(|(largest, _)| largest.clone());
        }
        let (oldest, batch) = self.batches().min_by_key(|(_, batch)| batch.began)?;
        let age = clock::now() - batch.began;
        // After a failure, only a flush shows that all is well again.
        let is_due = age.as_secs_f64() >= self.context.config.archive.flush_seconds || self.context.is_recovering();
        is_due.then(|| oldest.clone())
    }

    /// Whether it got, in time, to where its partitions ended when it began.
    fn read_to_the_end(&mut self) -> Result<bool> {
        let timer = Timer::start();
        let limit = Duration::from_secs_f64(LAST_READ_SHARE * self.context.config.kafka.drain_seconds);
        while self.assigned.is_none() && timer.elapsed() < limit {
            self.step()?;
        }
        let partitions = self.partitions();
        let beginnings = self.consumer.beginnings(&partitions)?;
        let mut unreached = self.consumer.ends(&partitions)?;
        loop {
            let positions = self.consumer.positions()?;
            unreached.retain(|partition, end| {
                let Some(owned) = self.owned.get(partition) else { return false };
                let position = positions.get(partition).copied().or(owned.next);
                position.max(beginnings.get(partition).copied()) < Some(*end)
            });
            if unreached.is_empty() || timer.elapsed() >= limit {
                return Ok(unreached.is_empty() && self.assigned.is_some());
            }
            self.step()?;
        }
    }

    /// Archives the pending rows, and says whether there were any. The group is not told.
    fn write_rows(&mut self, partition: &Partition) -> Result<bool> {
        let Some(owned) = self.owned.get_mut(partition) else { return Ok(false) };
        let Some(batch) = owned.writer.batch() else { return Ok(false) };
        let last = batch.last.offset;
        let records = batch.rows.results.len() + batch.rows.answers.len();
        owned.writer.flush(&mut self.erasures, &owned.answer_ids.hashes())?;
        METRICS.archived.with_label_values(&[&partition.topic]).inc_by(records as u64);
        debug!("archived {partition} up to offset {last}");
        owned.next = Some(last + 1);
        self.context.note_progress();
        Ok(true)
    }

    fn flush(&mut self, partition: &Partition) -> Result<()> {
        if self.write_rows(partition)? {
            self.commit_offsets(std::slice::from_ref(partition))?;
        }
        Ok(())
    }

    fn flush_all(&mut self) -> Result<()> {
        self.partitions().iter().try_for_each(|partition| self.flush(partition))
    }

    fn commit_offsets(&self, partitions: &[Partition]) -> Result<()> {
        let mut offsets = GroupOffsets::new();
        for partition in partitions {
            if let Some(next) = self.owned.get(partition).and_then(|owned| owned.next) {
                offsets.insert(partition.clone(), next.into());
            }
        }
        if offsets.is_empty() { Ok(()) } else { self.consumer.commit(&offsets, CommitMode::Async) }
    }

    /// The pending rows can be read nowhere else once their topic is gone.
    fn save_if_topic_replaced(&mut self, cause: &anyhow::Error) {
        if cause.is::<TopicReplaced>() {
            let saved = self.partitions().iter().try_for_each(|partition| self.write_rows(partition).map(drop));
            saved.unwrap_or_else(|error| warn!("{error:#}"));
        }
    }

    /// The next owner reads the pending rows again, unless they are no longer in Kafka.
    fn on_revoked(&mut self, partitions: &[Partition]) -> Result<()> {
        let pending = self.batches().filter(|(partition, _)| partitions.contains(partition));
        let last_records = pending.map(|(partition, batch)| (partition.clone(), batch.last)).collect();
        for partition in resume::gone(&self.context.kafka, &self.consumer, last_records) {
            self.write_rows(&partition)?;
        }
        self.owned.retain(|partition, _| !partitions.contains(partition));
        Ok(())
    }

    fn on_assigned(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let mut last_records = BTreeMap::new();
        for partition in partitions {
            let writer = PartitionWriter::open(self.archive, &partition.topic, partition.number)?;
            last_records.insert(partition.clone(), writer.last());
            let answer_ids = SeenIds::new(ANSWER_IDS_KEPT, writer.answer_ids());
            self.owned.insert(partition, OwnedPartition { writer, next: None, answer_ids });
        }
        let mut starts = Vec::new();
        for (partition, next) in resume::after(&self.context.kafka, &self.consumer, &last_records)? {
            self.owned.entry(partition.clone()).and_modify(|owned| owned.next = next);
            starts.push((partition, next.map_or(StartAt::Beginning, StartAt::Offset)));
        }
        self.consumer.assign(starts)?;
        self.assigned = Some(Timer::start());
        self.context.set_ready(true);
        Ok(())
    }

    fn partitions(&self) -> Vec<Partition> {
        self.owned.keys().cloned().collect()
    }

    fn batches(&self) -> impl Iterator<Item = (&Partition, &PendingBatch)> {
        self.owned.iter().filter_map(|(partition, owned)| Some((partition, owned.writer.batch()?)))
    }

    fn add(&mut self, record: &Record) {
        let Some(owned) = self.owned.get_mut(&record.partition) else { return };
        let config = &self.context.config;
        let rows = owned.writer.push(resume::id_of(record), record.size(), clock::now());
        let outcome = if record.partition.topic == config.topics.entities {
            parse_result(record).map(|result| {
                let text = result.text.filter(|_| config.archive.include_text);
                let (key, tagged_at) = (record.key.as_deref().map(key_text), event_time(record).ok());
                let original_offset =
                    original_offset(record.headers.as_ref(), &result.source.topic, result.source.partition);
                rows.results.push(TagResult { text, key, tagged_at, original_offset, ..result });
            })
        } else {
            parse_answer(record).map(|answer| {
                let is_repeat = owned.answer_ids.is_repeat(&answer.feedback);
                let is_new = match ReplayFlag::of(record) {
                    Some(flag) => flag == ReplayFlag::Mended,
                    None => !is_repeat,
                };
                if is_new {
                    rows.answers.push(answer);
                }
            })
        };
        if let Err(rejection) = outcome
            && self.warning.due()
        {
            let (offset, partition, code) = (record.offset, &record.partition, rejection.code);
            warn!("offset {offset} of {partition} is not archived ({code}); the trainer dead-letters such records");
        }
    }
}
