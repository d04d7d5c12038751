//! Which rows of a file are archived already. Files have no offsets that last, so the `messages` table itself tells.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_128};

use crate::archive::scan::{self, Scan, owned_string, string};
use crate::archive::{Archive, Days, tables};
use crate::records::{self, Source, TagResult};
use crate::store::durable;

const NAMES: &str = "_files/names";
const NAME_FORMAT: u32 = 1;

#[derive(Default)]
pub struct KnownRows {
    /// For messages.
    archive: String,
    /// By the row's key and time.
    rows: BTreeMap<(u128, i64), KnownRow>,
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

impl KnownRows {
    pub(super) fn read(archive: &Archive, names: &BTreeSet<&str>) -> Result<Self> {
        Ok(Self { archive: archive.store.to_string(), rows: known_rows(archive, names)? })
    }

    /// Whether this row is archived already. `like` is any result of the lists and the model in use.
    pub fn take(&mut self, source: &Source, time: DateTime<Utc>, text: &str, like: &TagResult) -> Result<bool> {
        if self.rows.is_empty() {
            return Ok(false);
        }
        let (key, milliseconds) = (row_key(source, text), time.timestamp_millis());
        let row = format!("text {} of {}", source.offset + 1, source.topic);
        let advice = "give another --out, or delete this one";
        for key in [key, xxh3_128(records::result_id(source, time, text).as_bytes())] {
            let Some(known) = self.rows.get_mut(&(key, milliseconds)) else { continue };
            ensure!(
                known.versions == versions(like.kb_version.as_deref(), like.model_version.as_deref()),
                "{} has {row} already, as other lists or another model tagged it; {advice}",
                self.archive
            );
            known.copies -= 1;
            if known.copies == 0 {
                self.rows.remove(&(key, milliseconds));
            }
            return Ok(true);
        }
        // Without an id, the same words in the same line on another day are another message.
        let is_same_message = |other: i64| source.id.is_some() || other == 0 || milliseconds == 0;
        if self.rows.range((key, i64::MIN)..=(key, i64::MAX)).any(|(&(_, other), _)| is_same_message(other)) {
            bail!("{} has {row} already, with another time (--time-column); {advice}", self.archive);
        }
        Ok(false)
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
