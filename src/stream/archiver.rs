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
/// At shutdown, reading ends when the topics have been quiet for this long, or at the latest after `LAST_READ`.
const QUIET: Duration = Duration::from_millis(500);
const LAST_READ: Duration = Duration::from_secs(3);

pub(super) fn session(duty: &Duty) -> Result<()> {
    let names = [duty.settings.topics.entities.as_str(), &duty.settings.topics.feedback];
    if topics::wait_for(duty, names)?.is_none() {
        return Ok(());
    }
    let mut reader = Reader::member(duty)?;
    reader.subscribe(&names)?;
    let mut archiver = Archiver { duty, reader, shelves: BTreeMap::new(), complaint: Every::seconds(10) };
    while !duty.stopping() {
        archiver.step(POLL)?;
    }
    let stopped = Instant::now();
    while stopped.elapsed() < LAST_READ && archiver.step(QUIET)? {}
    let Archiver { reader, shelves, .. } = &mut archiver;
    shelves.iter_mut().try_for_each(|(partition, shelf)| shelf.flush(partition, reader))
}

struct Archiver<'a> {
    duty: &'a Duty,
    reader: Reader,
    shelves: BTreeMap<Partition, Shelf>,
    complaint: Every,
}

/// One partition's journal, and the rows that wait for it.
struct Shelf {
    journal: Journal,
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
    /// Reads for a moment and flushes at most one partition, so that polls stay close together. `false` when idle.
    fn step(&mut self, timeout: Duration) -> Result<bool> {
        let settings = &self.duty.settings.archive;
        let began = Instant::now();
        let mut bytes: usize = self.batches().map(|(_, batch)| batch.bytes).sum();
        let mut busy = false;
        while let Some(event) = self.reader.poll(timeout)? {
            busy = true;
            match event {
                Event::Record(record) => {
                    bytes += record.size();
                    self.take(&record);
                }
                Event::Assigned(partitions) => self.take_up(partitions)?,
                Event::Revoked { partitions, evicted } => {
                    // The next owner reads their waiting rows again.
                    self.shelves.retain(|partition, _| !partitions.contains(partition));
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
        Ok(busy)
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
            self.shelves.insert(partition, Shelf { journal, answer_ids, batch: None });
        }
        let starts = resume::next_offsets(self.duty, &self.reader, marks)?;
        self.reader.assign(
            starts.iter().map(|(partition, next)| (partition, next.map_or(Offset::Beginning, Offset::Offset))),
        )?;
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
