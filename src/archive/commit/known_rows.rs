//! Which rows of a file are archived already. Files have no offsets that last, so the `messages` table itself tells.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tracing::warn;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::archive::scan::{Scan, string};
use crate::archive::{Archive, Days, tables};
use crate::store::durable;

const NAMES_BY_PATH: &str = "_files/paths";
const FILES_BY_NAME: &str = "_files/names";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct FileRecord {
    name: String,
    /// None for a pipe.
    path: Option<String>,
    time_column: Option<String>,
}

/// Only whoever holds the lock on files may use it.
pub struct KnownRows {
    archive: Archive,
    time_column: Option<String>,
    /// By name, what earlier runs have noted of the files that this one has.
    earlier: BTreeMap<String, FileRecord>,
    /// By the hash of a message's id, that of the versions which tagged it.
    rows: HashMap<u128, u64>,
    /// What this run tags with.
    versions: u64,
    has_warned: bool,
}

impl KnownRows {
    pub(super) fn new(archive: &Archive, time_column: Option<&str>, versions: [Option<&str>; 2]) -> Self {
        Self {
            archive: archive.clone(),
            time_column: time_column.map(Into::into),
            earlier: BTreeMap::new(),
            rows: HashMap::new(),
            versions: hash_of_versions(versions),
            has_warned: false,
        }
    }

    /// Notes the file at this full path, or a pipe, and gives its `source_topic`. That is the name by which it was
    /// first given, unless another file that still exists has that name.
    pub fn register(&mut self, full_path: Option<&Path>, given: &str) -> Result<String> {
        let path = full_path.map(|path| path.display().to_string());
        let first = path.as_deref().map(|path| self.read(NAMES_BY_PATH, path)).transpose()?.flatten();
        let mut name = first.map_or(given.into(), |first| first.name);
        let owner = self.read(FILES_BY_NAME, &name)?.and_then(|owner| owner.path);
        if let (Some(path), Some(owner)) = (&path, owner)
            && owner != *path
            && PathBuf::from(owner).exists()
        {
            name.clone_from(path);
        }
        let record = FileRecord { name: name.clone(), path, time_column: self.time_column.clone() };
        match self.read(FILES_BY_NAME, &name)? {
            Some(earlier) => _ = self.earlier.insert(name.clone(), earlier),
            None => self.write(FILES_BY_NAME, &name, &record)?,
        }
        if let Some(path) = &record.path {
            self.write(NAMES_BY_PATH, path, &record)?;
        }
        Ok(name)
    }

    fn read(&self, folder: &str, key: &str) -> Result<Option<FileRecord>> {
        self.archive.store.read_versioned(&place(folder, key), FORMAT)
    }

    fn write(&self, folder: &str, key: &str, record: &FileRecord) -> Result<()> {
        self.archive.store.write(&place(folder, key), &durable::versioned(FORMAT, record)?[..])
    }

    /// Once all files are registered. The table is read only if one of them has been here before.
    pub fn load(&mut self) -> Result<()> {
        if self.earlier.is_empty() {
            return Ok(());
        }
        let Self { archive, earlier, rows, time_column, .. } = self;
        let columns = &["id", "source_topic", "kb_version", "model_version"];
        for date in archive.days(tables::MESSAGES, Days::default())? {
            archive.scan_all(Scan { table: tables::MESSAGES, date, columns, wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    let name = string(batch, "source_topic", row)?;
                    let Some(file) = name.and_then(|name| earlier.get(name)) else { continue };
                    if file.path.is_some() && file.time_column != *time_column {
                        bail!(
                            "{} has {} already, with another --time-column; give another --out",
                            archive.store,
                            file.name
                        );
                    }
                    let versions = [string(batch, "kb_version", row)?, string(batch, "model_version", row)?];
                    let id = string(batch, "id", row)?.unwrap_or_default();
                    rows.insert(xxh3_128(id.as_bytes()), hash_of_versions(versions));
                }
                Ok(())
            })?;
        }
        // An earlier run that added no row has settled nothing.
        for (name, mut file) in std::mem::take(&mut self.earlier) {
            file.time_column.clone_from(&self.time_column);
            self.write(FILES_BY_NAME, &name, &file)?;
        }
        Ok(())
    }

    /// Whether the row whose result would have this id is archived already.
    pub fn contains(&mut self, result_id: &str) -> bool {
        let Some(&versions) = self.rows.get(&xxh3_128(result_id.as_bytes())) else { return false };
        if versions != self.versions && !std::mem::replace(&mut self.has_warned, true) {
            warn!(
                "rows that other lists or another model tagged stay as they are; `spanstream backfill` tags them again"
            );
        }
        true
    }
}

fn place(folder: &str, key: &str) -> String {
    format!("{folder}/{:032x}.json", xxh3_128(key.as_bytes()))
}

fn hash_of_versions([kb, model]: [Option<&str>; 2]) -> u64 {
    // In a cascade some results name the student's teacher, after a slash.
    let model = model.and_then(|model| model.split('/').next());
    xxh3_64(format!("{kb:?}{model:?}").as_bytes())
}
