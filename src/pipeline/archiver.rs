//! The archiver: results and answers from their topics into Parquet.
//!
//! The archive's journals say how far it has come. The group's offsets only follow, so that lag can be seen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::CommitMode;
use tracing::{debug, warn};

use super::answers::{Replay, SeenIds, parse_answer, parse_result};
use super::{Every, RoleContext, resume, spawn};
use crate::archive::{Archive, Erasures, MaintenanceRecovery, PartitionWriter, PendingBatch};
use crate::kafka::{Event, Partition, Reader, Record, TopicReplaced, offset_list, topics};
use crate::records::TagResult;
use crate::runtime::metrics::METRICS;

/// For each partition. They are written with every flush.
const ANSWER_IDS_KEPT: usize = 10_000;
const POLL: Duration = Duration::from_millis(100);
/// The part of `kafka.drain_seconds` that may go to reading the last records. The tagger may have used half.
const LAST_READ_SHARE: f64 = 0.4;
const UPKEEP_LOOK: Duration = Duration::from_secs(10);

pub(super) fn run(duty: &RoleContext) -> Result<()> {
    let archive = Archive::open(&duty.settings.store.archive)?;
    let (watching, mut recovery) = (duty.clone(), MaintenanceRecovery::new(&archive));
    spawn("upkeep", move || {
        while !watching.stopping() {
            // The session meets the same store, and says so louder.
            recovery.finish_interrupted().unwrap_or_else(|error| debug!("{error:#}"));
            watching.sleep(UPKEEP_LOOK);
        }
    })?;
    duty.keep_trying(|| session(duty, &archive))
}

fn session(duty: &RoleContext, archive: &Archive) -> Result<()> {
    // Before joining, so that an archiver without its store does not keep disturbing the group.
    let erasures = Erasures::read(archive)?;
    let names = [duty.settings.topics.entities.as_str(), &duty.settings.topics.feedback];
    if !topics::wait_for(duty, &names)? {
        return Ok(());
    }
    let mut reader = Reader::member(duty)?;
    reader.subscribe(&names)?;
    let (desks, complaint, reminder) = (BTreeMap::new(), Every::seconds(10), Every::seconds(10));
    let mut archiver = Archiver { duty, archive, erasures, reader, desks, is_member: false, complaint, reminder };
    while !duty.stopping() {
        archiver.step().inspect_err(|error| archiver.salvage(error))?;
    }
    // First what is in hand, since a broker that is down would use up the time.
    archiver.flush_all()?;
    if !archiver.read_to_the_end()? {
        warn!("some records were not read within kafka.drain_seconds; the next archiver will archive them");
    }
    archiver.flush_all()
}

struct Archiver<'a> {
    duty: &'a RoleContext,
    archive: &'a Archive,
    erasures: Erasures,
    reader: Reader,
    desks: BTreeMap<Partition, Desk>,
    is_member: bool,
    complaint: Every,
    reminder: Every,
}

/// What is kept for one partition.
struct Desk {
    shelf: PartitionWriter,
    /// The first offset that is not archived, unless that is the partition's beginning.
    next: Option<i64>,
    answer_ids: SeenIds,
}

impl Archiver<'_> {
    /// Reads for a moment and flushes at most one partition, so that polls stay close together.
    fn step(&mut self) -> Result<()> {
        let settings = &self.duty.settings.archive;
        let began = Instant::now();
        let mut bytes: usize = self.batches().map(|(_, batch)| batch.bytes).sum();
        while let Some(event) = self.reader.poll(POLL)? {
            match event {
                Event::Record(record) => {
                    bytes += record.size();
                    self.take(&record);
                }
                Event::Assigned(partitions) => self.take_up(partitions)?,
                Event::Revoked { partitions, evicted } => {
                    self.hand_over(&partitions)?;
                    self.is_member = !evicted;
                    self.duty.set_ready(!evicted);
                }
                Event::End(_) => {}
            }
            if bytes >= settings.flush_bytes || began.elapsed() > POLL {
                break;
            }
        }
        // A rebalance refuses commits, and a quiet partition has no later flush to make up for one.
        if self.reminder.due() {
            self.tell_the_group(self.desks.keys())?;
        }
        let due = if bytes >= settings.flush_bytes {
            self.batches().max_by_key(|(_, batch)| batch.bytes)
        } else {
            let oldest = self.batches().min_by_key(|(_, batch)| batch.began);
            oldest.filter(|(_, batch)| batch.began.elapsed().as_secs_f64() >= settings.flush_seconds)
        };
        due.map(|(partition, _)| partition.clone()).map_or(Ok(()), |partition| self.flush(&partition))
    }

    /// Whether it got, in time, to where its partitions ended when it began.
    fn read_to_the_end(&mut self) -> Result<bool> {
        let deadline =
            Instant::now() + Duration::from_secs_f64(LAST_READ_SHARE * self.duty.settings.kafka.drain_seconds);
        while !self.is_member && Instant::now() < deadline {
            self.step()?;
        }
        let partitions = Vec::from_iter(self.desks.keys().cloned());
        let (beginnings, mut ends) = (self.reader.beginnings(&partitions)?, self.reader.ends(&partitions)?);
        loop {
            let positions = self.reader.positions()?;
            ends.retain(|partition, end| {
                let reached = |desk: &Desk| {
                    positions.get(partition).copied().or(desk.next).max(beginnings.get(partition).copied())
                };
                self.desks.get(partition).is_some_and(|desk| reached(desk) < Some(*end))
            });
            if ends.is_empty() || Instant::now() >= deadline {
                return Ok(ends.is_empty() && self.is_member);
            }
            self.step()?;
        }
    }

    /// Archives the rows that wait, and says whether there were any. The group is not told.
    fn store(&mut self, partition: &Partition) -> Result<bool> {
        let Some(Desk { shelf, answer_ids, next }) = self.desks.get_mut(partition) else { return Ok(false) };
        let Some(PendingBatch { last, rows, .. }) = shelf.batch() else { return Ok(false) };
        let (last, records) = (last.offset, rows.results.len() + rows.answers.len());
        shelf.flush(&mut self.erasures, &answer_ids.hashes())?;
        METRICS.archived.with_label_values(&[&partition.topic]).inc_by(records as u64);
        debug!("archived {partition} up to offset {last}");
        *next = Some(last + 1);
        Ok(true)
    }

    fn flush(&mut self, partition: &Partition) -> Result<()> {
        if self.store(partition)? { self.tell_the_group([partition]) } else { Ok(()) }
    }

    fn tell_the_group<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>) -> Result<()> {
        let known = |partition| Some((partition, Offset::Offset(self.desks.get(partition)?.next?)));
        let offsets = offset_list(partitions.into_iter().filter_map(known))?;
        if offsets.count() > 0 {
            self.reader.commit(&offsets, CommitMode::Async)?;
        }
        Ok(())
    }

    fn flush_all(&mut self) -> Result<()> {
        Vec::from_iter(self.desks.keys().cloned()).iter().try_for_each(|partition| self.flush(partition))
    }

    /// The rows that wait can be read nowhere else once their topic is gone.
    fn salvage(&mut self, cause: &anyhow::Error) {
        if cause.is::<TopicReplaced>() {
            let partitions = Vec::from_iter(self.desks.keys().cloned());
            let stored = partitions.iter().try_for_each(|partition| self.store(partition).map(drop));
            stored.unwrap_or_else(|error| warn!("{error:#}"));
        }
    }

    /// The next owner reads the waiting rows again, unless they are no longer in Kafka.
    fn hand_over(&mut self, partitions: &[Partition]) -> Result<()> {
        let waiting = self.batches().filter(|(partition, _)| partitions.contains(partition));
        let marks = waiting.map(|(partition, batch)| (partition.clone(), batch.last)).collect();
        resume::gone(self.duty, &self.reader, marks).iter().try_for_each(|gone| self.store(gone).map(drop))?;
        self.desks.retain(|partition, _| !partitions.contains(partition));
        Ok(())
    }

    fn batches(&self) -> impl Iterator<Item = (&Partition, &PendingBatch)> {
        self.desks.iter().filter_map(|(partition, desk)| Some((partition, desk.shelf.batch()?)))
    }

    fn take_up(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let mut marks = BTreeMap::new();
        for partition in partitions {
            let shelf = PartitionWriter::open(self.archive, &partition.topic, partition.number)?;
            marks.insert(partition.clone(), shelf.last());
            let answer_ids = SeenIds::new(ANSWER_IDS_KEPT, shelf.answer_ids());
            self.desks.insert(partition, Desk { shelf, next: None, answer_ids });
        }
        let starts = resume::next_offsets(self.duty, &self.reader, marks)?;
        for (partition, &start) in &starts {
            self.desks.entry(partition.clone()).and_modify(|desk| desk.next = start);
        }
        self.reader.assign(
            starts.iter().map(|(partition, next)| (partition, next.map_or(Offset::Beginning, Offset::Offset))),
        )?;
        self.is_member = true;
        self.duty.set_ready(true);
        Ok(())
    }

    fn take(&mut self, record: &Record) {
        let Some(Desk { shelf, answer_ids, .. }) = self.desks.get_mut(&record.partition) else { return };
        let (rows, settings) = (shelf.push(record.mark(), record.size(), Instant::now()), &self.duty.settings);
        let outcome = if record.partition.topic == settings.topics.entities {
            parse_result(record).map(|result| {
                let text = result.text.filter(|_| settings.archive.include_text);
                rows.results.push(TagResult { text, ..result });
            })
        } else {
            parse_answer(record).map(|answer| {
                let is_repeat = answer_ids.is_repeat(&answer.feedback);
                if Replay::of(record).map_or(!is_repeat, |replay| replay == Replay::Mended) {
                    rows.answers.push(answer);
                }
            })
        };
        if let Err(rejection) = outcome
            && self.complaint.due()
        {
            let Record { offset, partition, .. } = record;
            warn!(
                "offset {offset} of {partition} is not archived ({}); the trainer dead-letters such records",
                rejection.code
            );
        }
    }
}
