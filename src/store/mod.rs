//! Where archives and models are kept: a folder, or a bucket of an object store. Knows nothing of what is in them.
//!
//! All that the protocols above ask of a store is that an object appears whole, that a listing shows what has been
//! written, and that of several writers who create one name only one succeeds.

mod backend;
mod bucket;
mod cache;
mod checked;
mod disk;
pub mod durable;
mod folders;
mod lease;
#[cfg(test)]
pub mod memory;
mod request;
mod scratch;
mod series;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use backend::Backend;
pub use backend::Entry;
use bucket::{Address, Bucket};
use cache::FileCache;
pub use checked::Digest;
use disk::Disk;
pub use folders::{AtomicFolders, Draft};
pub use lease::{Lease, LeaseContender, LeaseHandle, Term};
pub use scratch::ScratchFolder;
pub use series::Series;

use crate::runtime::health;

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {place}")]
struct StoreFailure {
    verb: &'static str,
    place: String,
}

/// The folder that says whose a store is.
pub const OWNERS: &str = "_owners";

/// Whether the store could not be read or written, which says nothing about what it holds.
pub fn is_outage(error: &anyhow::Error) -> bool {
    // A file that is open already is read past the store.
    let errno = error.root_cause().downcast_ref::<std::io::Error>().and_then(Errno::from_io_error);
    error.is::<StoreFailure>() || matches!(errno, Some(Errno::IO | Errno::STALE))
}

#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    cache: Option<Arc<FileCache>>,
}

impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.backend.fmt(out)
    }
}

impl Store {
    fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Arc::new(backend), cache: None }
    }

    /// `location` is a folder or a URL. Nothing is read or written yet.
    pub fn open(location: &Path) -> Result<Self> {
        Ok(match Address::parse(location)? {
            Address::Folder(path) => Self::folder(&path),
            Address::Bucket(url) => Self::new(Bucket::connect(url)?),
        })
    }

    /// Whether [`Self::open`] would understand it.
    pub fn check_location(location: &Path) -> Result<()> {
        Address::parse(location).map(drop)
    }

    pub fn folder(root: &Path) -> Self {
        Self::new(Disk(root.into()))
    }

    /// A bucket with no faults and no server.
    #[cfg(test)]
    pub fn bucket_in_memory() -> Self {
        Self::new(Bucket::in_memory())
    }

    /// Keeps local copies of the checked files of the last few folders used in `parent`, unless they are local anyway.
    pub fn with_cache(self, parent: &str) -> Self {
        Self { cache: self.is_remote().then(|| Arc::new(FileCache::new(parent))), ..self }
    }

    fn cache_for(&self, key: &str) -> Option<&FileCache> {
        self.cache.as_deref().filter(|cache| cache.covers(key))
    }

    /// Where `key` is on the disk, unless the store is a bucket.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.backend.root().map(|root| if key.is_empty() { root.into() } else { root.join(key) })
    }

    pub fn is_remote(&self) -> bool {
        self.backend.root().is_none()
    }

    /// What another program needs to open `key`: a full path, or a URL without escapes.
    pub fn address(&self, key: &str) -> Result<String> {
        self.backend.address(key)
    }

    /// The path or URL, for messages.
    pub fn place(&self, key: &str) -> String {
        format!("{}/{key}", self.to_string().trim_end_matches('/'))
    }

    pub fn token(&self) -> String {
        format!("{:016x}", self.backend.token())
    }

    fn explain<T>(&self, verb: &'static str, key: &str, outcome: Result<T>) -> Result<T> {
        // A store that answers, if only with an error, is no reason to restart the process.
        health::beat();
        outcome.with_context(|| StoreFailure { verb, place: self.place(key) })
    }

    pub fn read(&self, key: &str) -> Result<Option<Bytes>> {
        self.explain("read", key, self.backend.read(key, None))
    }

    pub fn read_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.explain("read", key, self.backend.read(key, Some(range)))
    }

    /// What [`durable::versioned`] gave.
    pub fn read_versioned<T: DeserializeOwned>(&self, key: &str, format: u32) -> Result<Option<T>> {
        let parsed = self.read(key)?.map(|json| durable::parse_versioned(&json, format));
        parsed.transpose().with_context(|| format!("cannot read {}", self.place(key)))
    }

    /// Replaces what was there.
    pub fn write(&self, key: &str, mut content: impl Read + Send) -> Result<()> {
        self.explain("write", key, self.backend.write(key, &mut content))
    }

    /// Of several writers that race with different content, exactly one gets `true`.
    pub fn create(&self, key: &str, content: &[u8]) -> Result<bool> {
        let created = self.explain("write", key, self.backend.create(key, content))?;
        // A request whose answer was lost is sent again, and then finds its own object in the way.
        Ok(created || self.read(key)?.is_some_and(|found| found == content))
    }

    /// Replaces `to`, unless `from` is gone. Whether it was still there.
    pub fn rename(&self, from: &str, to: &str) -> Result<bool> {
        self.explain("publish", to, self.backend.rename(from, to))
    }

    pub fn remove(&self, key: &str) -> Result<()> {
        self.explain("remove", key, self.backend.remove(key))
    }

    pub fn remove_folder(&self, folder: &str) -> Result<()> {
        self.explain("remove", folder, self.backend.remove_folder(folder))
    }

    /// Removes the files that killed writers have left unfinished, directly in `folder`.
    pub fn remove_abandoned(&self, folder: &str) -> Result<()> {
        let abandoned =
            self.list(folder)?.into_iter().filter(|one| !one.is_folder && one.is_unfinished() && one.is_old());
        abandoned.into_iter().try_for_each(|one| self.remove(format!("{folder}/{}", one.name).trim_start_matches('/')))
    }

    /// Sorted by name.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.explain("list", folder, self.backend.list(folder)).map(sorted)
    }

    /// The objects at any depth, sorted by their names within `folder`.
    pub fn walk(&self, folder: &str) -> Result<Vec<Entry>> {
        self.explain("list", folder, self.backend.walk(folder)).map(sorted)
    }

    /// The names of the folders in a folder.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list(folder)?.into_iter().filter(|entry| entry.is_folder).map(|entry| entry.name).collect())
    }
}

fn sorted(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries
}
