//! Adds the results of texts from files, each once, however often a file is tagged.
//!
//! Files have no offsets that last, so the `messages` table itself says which rows are there already.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use tracing::info;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use super::{PartitionWriter, PendingBatch, RecordId};
use crate::archive::scan::{self, Scan, owned_string, string};
use crate::archive::{Archive, Days, Erasures, tables};
use crate::records::{self, Source, TagResult};
use crate::store::{Lease, LeaseContender, durable};

/// No Kafka topic can have this name, so a pipeline may share the archive.
const JOURNAL: &str = "@files";
const NAMES: &str = "_files/names";
const NAME_FORMAT: u32 = 1;
const LOCK: &str = "_files/turns";
const LOCK_LEASE: Duration = Duration::from_secs(5);
/// Roughly what a result takes beside its text, and each of its entities.
const OVERHEAD_BYTES: usize = 400;
/// A day that so many flushes have reached is compacted at the end.
const MANY_FLUSHES: usize = 4;
const MERGED_BYTES: u64 = 128 << 20;

pub struct FileWriter {
    archive: Archive,
    writer: PartitionWriter,
    erasures: Erasures,
    /// By the row's key and time.
    known: BTreeMap<(u128, i64), KnownRow>,
    next_offset: i64,
    flushes: BTreeMap<NaiveDate, usize>,
    _lock: Lease,
}

struct KnownRow {
    versions: u64,
    /// A file may repeat a row, and each copy is one message.
    copies: u32,
}

#[derive(Serialize, Deserialize)]
struct FileName {
    name: String,
}

impl Archive {
    /// The `source_topic` of the file at this full path: the `name` by which it was first given.
    pub fn name_of_file(&self, full_path: &[u8], name: &str) -> Result<String> {
        let key = format!("{NAMES}/{:032x}.json", xxh3_128(full_path));
        self.store.create(&key, &durable::versioned(NAME_FORMAT, &FileName { name: name.into() })?)?;
        Ok(self.store.read_versioned::<FileName>(&key, NAME_FORMAT)?.map_or_else(|| name.into(), |first| first.name))
    }
}

impl FileWriter {
    /// Waits for any other that writes files to this archive.
    pub fn open(archive: &Archive, names: &BTreeSet<&str>) -> Result<Self> {
        let mut contender = LeaseContender::new(&archive.store, LOCK, LOCK_LEASE);
        let lock = match contender.try_take()? {
            Some(lock) => lock,
            None => {
                info!("waiting for another `tag --out` that writes to {}, or was killed just now", archive.store);
                contender.wait()?
            }
        };
        // Before the table is read: a rival who commits after this makes our next flush fail.
        let writer = PartitionWriter::open(archive, JOURNAL, 0)?;
        let next_offset = writer.last().map_or(0, |last| last.offset + 1);
        let known = if next_offset == 0 { BTreeMap::new() } else { known_rows(archive, names)? };
        let (archive, erasures) = (archive.clone(), Erasures::read(archive)?);
        Ok(Self { archive, writer, erasures, known, next_offset, flushes: BTreeMap::new(), _lock: lock })
    }

    /// Whether this row is archived already. `like` is any result of the lists and the model in use.
    pub fn take_known(&mut self, source: &Source, time: DateTime<Utc>, text: &str, like: &TagResult) -> Result<bool> {
        if self.known.is_empty() {
            return Ok(false);
        }
        let (key, milliseconds) = (row_key(source, text), time.timestamp_millis());
        let row = format!("text {} of {}", source.offset + 1, source.topic);
        let advice = "give another --out, or delete this one";
        for key in [key, xxh3_128(records::result_id(source, time, text).as_bytes())] {
            let Some(known) = self.known.get_mut(&(key, milliseconds)) else { continue };
            ensure!(
                known.versions == versions(like.kb_version.as_deref(), like.model_version.as_deref()),
                "{} has {row} already, as other lists or another model tagged it; {advice}",
                self.archive.store
            );
            known.copies -= 1;
            if known.copies == 0 {
                self.known.remove(&(key, milliseconds));
            }
            return Ok(true);
        }
        // Without an id, the same words in the same line on another day are another message.
        let is_same_message = |other: i64| source.id.is_some() || other == 0 || milliseconds == 0;
        if self.known.range((key, i64::MIN)..=(key, i64::MAX)).any(|(&(_, other), _)| is_same_message(other)) {
            bail!("{} has {row} already, with another time (--time-column); {advice}", self.archive.store);
        }
        Ok(false)
    }

    pub fn push(&mut self, result: TagResult) {
        let spans = result.entities.len() + result.suggestions.as_ref().map_or(0, Vec::len);
        let carried = result.fields.as_ref().map_or(0, |fields| fields.0.get().len());
        let bytes = OVERHEAD_BYTES * (1 + spans) + result.text.as_ref().map_or(0, String::len) + carried;
        self.writer.push(RecordId { offset: self.next_offset, hash: 0 }, bytes, Instant::now()).results.push(result);
        self.next_offset += 1;
    }

    pub fn batch(&self) -> Option<&PendingBatch> {
        self.writer.batch()
    }

    pub fn flush(&mut self) -> Result<()> {
        let results = self.writer.batch().into_iter().flat_map(|batch| &batch.rows.results);
        for date in BTreeSet::from_iter(results.map(|result| result.time.date_naive())) {
            *self.flushes.entry(date).or_default() += 1;
        }
        self.writer.flush(&mut self.erasures, &[])
    }

    /// Texts that are not in order of time leave many small files in each day.
    pub fn compact(&self) -> Result<()> {
        let mut crowded = self.flushes.iter().filter(|(_, flushes)| **flushes >= MANY_FLUSHES).map(|(date, _)| *date);
        let Some(first) = crowded.next() else { return Ok(()) };
        let days = Days { from: Some(first), to: Some(crowded.next_back().unwrap_or(first)) };
        self.archive.compact(days, MERGED_BYTES).map(drop)
    }
}

fn known_rows(archive: &Archive, names: &BTreeSet<&str>) -> Result<BTreeMap<(u128, i64), KnownRow>> {
    let columns =
        &["id", "event_time", "source_topic", "source_offset", "source_id", "text", "kb_version", "model_version"];
    let mut known = BTreeMap::new();
    for date in archive.days(tables::MESSAGES, Days::default())? {
        archive.scan_all(Scan { table: tables::MESSAGES, date, columns, wanted: &|_| true }, |batch| {
            for row in 0..batch.num_rows() {
                let Some(name) = string(batch, "source_topic", row)?.filter(|name| names.contains(name)) else {
                    continue;
                };
                let (offset, id) =
                    (scan::integer(batch, "source_offset", row)?, owned_string(batch, "source_id", row)?);
                let key = match string(batch, "text", row)? {
                    Some(text) => row_key(&Source { topic: name.into(), partition: 0, offset, id }, text),
                    None => xxh3_128(string(batch, "id", row)?.unwrap_or_default().as_bytes()),
                };
                let versions = versions(string(batch, "kb_version", row)?, string(batch, "model_version", row)?);
                let time = scan::event_time(batch, row)?.timestamp_millis();
                known.entry((key, time)).or_insert(KnownRow { versions, copies: 0 }).copies += 1;
            }
            Ok(())
        })?;
    }
    Ok(known)
}

/// A row with an id is the same wherever it moves in its file.
fn row_key(source: &Source, text: &str) -> u128 {
    let place = source.id.clone().ok_or(source.offset);
    let mut hash = Xxh3::new();
    hash.update(format!("{:?}{place:?}", source.topic).as_bytes());
    hash.update(text.as_bytes());
    hash.digest128()
}

fn versions(kb: Option<&str>, model: Option<&str>) -> u64 {
    // In a cascade some results name the student's teacher, after a slash.
    let model = model.and_then(|model| model.split('/').next());
    xxh3_64(format!("{kb:?}{model:?}").as_bytes())
}
