//! Writes each row of a partition once, whoever crashes or competes.
//!
//! A flush stages its files where no reader looks, creates the manifest with the next number, and then moves the
//! files into their tables. Creating the manifest is the commit: only one writer can, and whoever opens the journal
//! next finishes the moves. So every manifest but the newest is fully published.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Archive, Mark, Rows, files, folder};
use crate::durable;

const FORMAT: u32 = 1;
const MANIFEST: &str = "json";
const STAGED: &str = "staged";
/// Only the newest is read. The rest keep a listing from coming up empty while another writer prunes.
const MANIFESTS_KEPT: u64 = 8;
/// When a half-written manifest is surely no longer being written.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The records that one flush covers.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub first_offset: i64,
    pub last: Mark,
    /// Hashes of the latest answers' own ids, oldest first.
    pub answer_ids: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    number: u64,
    bookmark: Bookmark,
    files: Vec<Move>,
}

#[derive(Serialize, Deserialize)]
struct Move {
    /// In the journal's folder.
    staged: String,
    /// Under the archive's root.
    published: String,
}

pub struct Journal {
    root: PathBuf,
    folder: PathBuf,
    partition: i32,
    newest: Option<Manifest>,
}

impl Journal {
    /// Opens a partition's journal, and finishes the flush that its last owner may have left half done.
    pub fn open(archive: &Archive, topic: &str, partition: i32) -> Result<Self> {
        let folder = archive.root.join("_journal").join(topic).join(partition.to_string());
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        folder.ancestors().skip(1).take(3).try_for_each(durable::sync)?;
        let mut journal = Self { root: archive.root.clone(), folder, partition, newest: None };
        if let Some(number) = journal.newest_number()? {
            let manifest = read_manifest(&journal.manifest_path(number))?;
            journal.publish(manifest)?;
        }
        Ok(journal)
    }

    pub fn bookmark(&self) -> Option<&Bookmark> {
        self.newest.as_ref().map(|manifest| &manifest.bookmark)
    }

    /// Adds the rows of the records up to `bookmark`. After an error, open the journal again to learn where it stands.
    pub fn append(&mut self, rows: &Rows, bookmark: Bookmark) -> Result<()> {
        let manifest = self.stage(rows, bookmark)?;
        self.commit(&manifest)?;
        self.publish(manifest)
    }

    fn stage(&self, rows: &Rows, bookmark: Bookmark) -> Result<Manifest> {
        let number = self.newest.as_ref().map_or(0, |newest| newest.number + 1);
        let token = format!("{:016x}", rand::random::<u64>());
        let name = format!("part-{}-{}-{token}.parquet", self.partition, bookmark.first_offset);
        let mut manifest = Manifest { format: FORMAT, number, bookmark, files: Vec::new() };
        for (index, part) in rows.parts()?.into_iter().enumerate() {
            let staged = format!("{number:020}.{token}-{index}.{STAGED}");
            let path = self.folder.join(&staged);
            let published = format!("{}/{name}", folder(part.table, part.date));
            manifest.files.push(Move { staged, published });
            let write = || -> Result<()> {
                let mut file = File::create_new(&path)?;
                files::write(&mut file, &part.rows)?;
                Ok(file.sync_all()?)
            };
            if let Err(error) = write() {
                // Or each retry would take more of a disk that is already full.
                self.discard(&manifest);
                return Err(error.context(format!("cannot write {}", path.display())));
            }
        }
        Ok(manifest)
    }

    fn commit(&self, manifest: &Manifest) -> Result<()> {
        let path = self.manifest_path(manifest.number);
        let created = durable::create(&path, |file| Ok(serde_json::to_writer(file, manifest)?))?;
        // A writer that slept for long may find its number free because it was pruned. If instead the number was
        // rightly ours, the writer of the newer manifest has published our files. Either way ours can go.
        let won = created && self.newest_number()? == Some(manifest.number);
        if !won {
            self.discard(manifest);
        }
        ensure!(won, "another archiver has written to {} meanwhile", self.folder.display());
        Ok(())
    }

    fn publish(&mut self, manifest: Manifest) -> Result<()> {
        for file in &manifest.files {
            let (staged, published) = (self.folder.join(&file.staged), self.root.join(&file.published));
            move_once(&staged, &published).with_context(|| format!("cannot publish {}", published.display()))?;
        }
        self.prune(manifest.number)?;
        self.newest = Some(manifest);
        Ok(())
    }

    /// What cannot be removed now is removed by a later [`Self::prune`].
    fn discard(&self, manifest: &Manifest) {
        for file in &manifest.files {
            fs::remove_file(self.folder.join(&file.staged)).ok();
        }
    }

    /// Removes old manifests, and files staged for a number that someone else's files took.
    fn prune(&self, published: u64) -> Result<()> {
        for path in files::list(&self.folder)? {
            let old_manifest = number_of(&path, MANIFEST).is_some_and(|number| number + MANIFESTS_KEPT <= published);
            let orphan = number_of(&path, STAGED).is_some_and(|number| number <= published);
            if old_manifest || orphan || is_abandoned(&path) {
                unless_gone(fs::remove_file(&path)).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn newest_number(&self) -> Result<Option<u64>> {
        Ok(files::list(&self.folder)?.iter().filter_map(|path| number_of(path, MANIFEST)).max())
    }

    fn manifest_path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:020}.{MANIFEST}"))
    }
}

fn read_manifest(path: &Path) -> Result<Manifest> {
    let read = || {
        let manifest: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(manifest["format"] == FORMAT, "its format is {}, and this program reads {FORMAT}", manifest["format"]);
        Ok(serde_json::from_value(manifest)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A staged file that is gone has been moved already, even if someone has since deleted it from its table.
fn move_once(staged: &Path, published: &Path) -> Result<()> {
    if !staged.try_exists()? {
        return Ok(());
    }
    fs::create_dir_all(published.parent().context("it has no folder")?)?;
    if let Err(error) = fs::rename(staged, published)
        && staged.try_exists()?
    {
        return Err(error.into());
    }
    published.ancestors().skip(1).take(3).try_for_each(durable::sync)
}

fn number_of(path: &Path, extension: &str) -> Option<u64> {
    let name = path.file_name()?.to_str()?.strip_suffix(extension)?;
    name.split_once('.')?.0.parse().ok()
}

fn is_abandoned(path: &Path) -> bool {
    let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(durable::UNFINISHED_PREFIX))
        && age().is_some_and(|age| age > ABANDONED_AFTER)
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests;
