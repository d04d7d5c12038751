//! The archiver: results and answers from their topics into Parquet.
//!
//! The archive's journals say how far it has come. The group's offsets only follow, so that lag can be seen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Offset;
use rdkafka::consumer::CommitMode;
use tracing::{debug, warn};

use super::answers::{SeenIds, parse_answer, parse_result};
use super::kafka::{Event, Partition, Reader, Record, offset_list, topics};
use super::{Duty, Every, resume};
use crate::archive::{Archive, Bookmark, Journal, Mark, Rows};

/// For each partition. They are written with every flush.
const ANSWER_IDS_KEPT: usize = 10_000;
const POLL: Duration = Duration::from_millis(100);
/// The part of `kafka.drain_seconds` that may go to reading the last records. The tagger may have used half.
const LAST_READ_SHARE: f64 = 0.4;

pub(super) fn session(duty: &Duty) -> Result<()> {
    let names = [duty.settings.topics.entities.as_str(), &duty.settings.topics.feedback];
    if topics::wait_for(duty, names)?.is_none() {
        return Ok(());
    }
    let mut reader = Reader::member(duty)?;
    reader.subscribe(&names)?;
    let mut archiver =
        Archiver { duty, reader, shelves: BTreeMap::new(), is_member: false, complaint: Every::seconds(10) };
    while !duty.stopping() {
        archiver.step()?;
    }
    // First what is in hand, since a broker that is down would use up the time.
    archiver.flush_all()?;
    if !archiver.read_to_the_end()? {
        warn!("some records were not read within kafka.drain_seconds; the next archiver will archive them");
    }
    archiver.flush_all()
}

struct Archiver<'a> {
    duty: &'a Duty,
    reader: Reader,
    shelves: BTreeMap<Partition, Shelf>,
    is_member: bool,
    complaint: Every,
}

/// One partition's journal, and the rows that wait for it.
struct Shelf {
    journal: Journal,
    /// Where reading began, unless at the partition's beginning.
    start: Option<i64>,
    answer_ids: SeenIds,
    batch: Option<Batch>,
}

struct Batch {
    rows: Rows,
    first_offset: i64,
    last: Mark,
    bytes: usize,
    began: Instant,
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
                    // The next owner reads their waiting rows again.
                    self.shelves.retain(|partition, _| !partitions.contains(partition));
                    self.is_member = !evicted;
                    self.duty.set_ready(!evicted);
                }
                Event::End(_) => {}
            }
            if bytes >= settings.flush_bytes || began.elapsed() > POLL {
                break;
            }
        }
        let due = if bytes >= settings.flush_bytes {
            self.batches().max_by_key(|(_, batch)| batch.bytes)
        } else {
            let oldest = self.batches().min_by_key(|(_, batch)| batch.began);
            oldest.filter(|(_, batch)| batch.began.elapsed().as_secs_f64() >= settings.flush_seconds)
        };
        if let Some(partition) = due.map(|(partition, _)| partition.clone())
            && let Some(shelf) = self.shelves.get_mut(&partition)
        {
            shelf.flush(&partition, &self.reader)?;
        }
        Ok(())
    }

    /// Whether it got, in time, to where its partitions ended when it began.
    fn read_to_the_end(&mut self) -> Result<bool> {
        let deadline =
            Instant::now() + Duration::from_secs_f64(LAST_READ_SHARE * self.duty.settings.kafka.drain_seconds);
        while !self.is_member && Instant::now() < deadline {
            self.step()?;
        }
        let partitions = Vec::from_iter(self.shelves.keys().cloned());
        let (beginnings, mut ends) = (self.reader.beginnings(&partitions)?, self.reader.ends(&partitions)?);
        loop {
            let positions = self.reader.positions()?;
            ends.retain(|partition, end| {
                let reached = |shelf: &Shelf| {
                    positions.get(partition).copied().or(shelf.start).max(beginnings.get(partition).copied())
                };
                self.shelves.get(partition).is_some_and(|shelf| reached(shelf) < Some(*end))
            });
            if ends.is_empty() || Instant::now() >= deadline {
                return Ok(ends.is_empty() && self.is_member);
            }
            self.step()?;
        }
    }

    fn flush_all(&mut self) -> Result<()> {
        self.shelves.iter_mut().try_for_each(|(partition, shelf)| shelf.flush(partition, &self.reader))
    }

    fn batches(&self) -> impl Iterator<Item = (&Partition, &Batch)> {
        self.shelves.iter().filter_map(|(partition, shelf)| Some((partition, shelf.batch.as_ref()?)))
    }

    fn take_up(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let archive = Archive::new(&self.duty.settings.store.archive);
        let mut marks = BTreeMap::new();
        for partition in partitions {
            let journal = Journal::open(&archive, &partition.topic, partition.number)?;
            let bookmark = journal.bookmark();
            marks.insert(partition.clone(), bookmark.map(|bookmark| bookmark.last));
            let answer_ids = SeenIds::new(ANSWER_IDS_KEPT, bookmark.map_or(&[], |bookmark| &bookmark.answer_ids));
            self.shelves.insert(partition, Shelf { journal, start: None, answer_ids, batch: None });
        }
        let starts = resume::next_offsets(self.duty, &self.reader, marks)?;
        for (partition, &start) in &starts {
            self.shelves.entry(partition.clone()).and_modify(|shelf| shelf.start = start);
        }
        self.reader.assign(
            starts.iter().map(|(partition, next)| (partition, next.map_or(Offset::Beginning, Offset::Offset))),
        )?;
        self.is_member = true;
        self.duty.set_ready(true);
        Ok(())
    }

    fn take(&mut self, record: &Record) {
        let Some(shelf) = self.shelves.get_mut(&record.partition) else { return };
        let last = record.mark();
        let batch = shelf.batch.get_or_insert_with(|| Batch {
            rows: Rows::default(),
            first_offset: record.offset,
            last,
            bytes: 0,
            began: Instant::now(),
        });
        batch.last = last;
        batch.bytes += record.size();
        let outcome = if record.partition.topic == self.duty.settings.topics.entities {
            parse_result(record).map(|result| batch.rows.results.push(result))
        } else {
            parse_answer(record).map(|answer| {
                if !shelf.answer_ids.is_repeat(&answer.feedback) {
                    batch.rows.answers.push(answer);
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

impl Shelf {
    fn flush(&mut self, partition: &Partition, reader: &Reader) -> Result<()> {
        let Some(Batch { rows, first_offset, last, .. }) = self.batch.take() else { return Ok(()) };
        self.journal.append(&rows, Bookmark { first_offset, last, answer_ids: self.answer_ids.hashes() })?;
        debug!("archived offsets {first_offset} to {} of {partition}", last.offset);
        Ok(reader.commit(&offset_list([(partition, Offset::Offset(last.offset + 1))])?, CommitMode::Async)?)
    }
}
