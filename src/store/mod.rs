//! Where archives and models are kept: a folder, or a bucket of an object store. Knows nothing of what is in them.
//!
//! All that the protocols above ask of a store is that an object appears whole, that a listing shows what has been
//! written, and that of several writers who create one name only one succeeds.

mod bucket;
pub mod durable;
mod folder;
mod lease;
mod local;
#[cfg(test)]
pub mod memory;
mod series;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use bucket::{Address, Bucket};
use folder::Folder;
pub use lease::{Claim, Hold, Lease, Term};
pub use local::LocalFolder;
pub use series::Series;

/// No write takes this long, so what is unfinished by then was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Keys are relative, with `/` between their parts.
pub trait Backend: fmt::Display + Send + Sync {
    /// All of the object, or a part. `None` if there is no such object.
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>>;
    fn write(&self, key: &str, content: &mut (dyn Read + Send)) -> Result<()>;
    /// Whether the name was free.
    fn create(&self, key: &str, content: &[u8]) -> Result<bool>;
    /// Whether there was anything to move. After a crash both names may exist.
    fn rename(&self, from: &str, to: &str) -> Result<bool>;
    /// What is gone already is no error.
    fn remove(&self, key: &str) -> Result<()>;
    /// What lies directly in a folder; nothing if there is no such folder.
    fn list(&self, folder: &str) -> Result<Vec<Entry>>;

    /// The objects at any depth, named relative to `folder`.
    fn walk(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        for entry in self.list(folder)? {
            if entry.is_folder {
                let within = self.walk(&format!("{folder}/{}", entry.name))?.into_iter();
                found.extend(within.map(|inner| Entry { name: format!("{}/{}", entry.name, inner.name), ..inner }));
            } else {
                found.push(entry);
            }
        }
        Ok(found)
    }

    fn remove_folder(&self, folder: &str) -> Result<()> {
        self.walk(folder)?.iter().try_for_each(|entry| self.remove(&format!("{folder}/{}", entry.name)))
    }

    /// Where the store is, if on this machine's disk.
    fn root(&self) -> Option<&Path> {
        None
    }

    /// Part of a name that no other writer will choose.
    fn token(&self) -> u64 {
        rand::random()
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    pub modified: Option<SystemTime>,
}

impl Entry {
    fn folder(name: &str) -> Self {
        Self { name: name.into(), is_folder: true, size: 0, modified: None }
    }

    pub fn is_old(&self) -> bool {
        self.modified.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > ABANDONED_AFTER)
    }

    /// Still being written, or left so by a crash.
    pub fn is_unfinished(&self) -> bool {
        self.name.starts_with(durable::UNFINISHED_PREFIX)
    }
}

/// Marks the errors of the store itself, which may pass, as against those of what it holds.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {place}")]
pub struct StoreFailure {
    verb: &'static str,
    place: String,
}

#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl fmt::Display for Store {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl Store {
    /// `location` is a folder or a URL. Nothing is read or written yet.
    pub fn open(location: &Path) -> Result<Self> {
        Ok(match Address::parse(location)? {
            Address::Folder(path) => Self::folder(&path),
            Address::Bucket(url) => Self(Arc::new(Bucket::connect(url)?)),
        })
    }

    /// Whether [`Self::open`] would understand it.
    pub fn check_location(location: &Path) -> Result<()> {
        Address::parse(location).map(drop)
    }

    pub fn folder(root: &Path) -> Self {
        Self(Arc::new(Folder(root.into())))
    }

    /// Where `key` is on the disk, unless the store is a bucket.
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.0.root().map(|root| if key.is_empty() { root.into() } else { root.join(key) })
    }

    pub fn is_remote(&self) -> bool {
        self.0.root().is_none()
    }

    /// The path or URL, for messages.
    pub fn place(&self, key: &str) -> String {
        format!("{}/{key}", self.to_string().trim_end_matches('/'))
    }

    pub fn token(&self) -> String {
        format!("{:016x}", self.0.token())
    }

    fn explain<T>(&self, verb: &'static str, key: &str, outcome: Result<T>) -> Result<T> {
        outcome.with_context(|| StoreFailure { verb, place: self.place(key) })
    }

    pub fn read(&self, key: &str) -> Result<Option<Bytes>> {
        self.explain("read", key, self.0.read(key, None))
    }

    pub fn read_range(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        self.explain("read", key, self.0.read(key, Some(range)))
    }

    /// What [`durable::versioned`] gave.
    pub fn read_versioned<T: DeserializeOwned>(&self, key: &str, format: u32) -> Result<Option<T>> {
        let parsed = self.read(key)?.map(|json| durable::parse_versioned(&json, format));
        parsed.transpose().with_context(|| format!("cannot read {}", self.place(key)))
    }

    /// Replaces what was there.
    pub fn write(&self, key: &str, mut content: impl Read + Send) -> Result<()> {
        self.explain("write", key, self.0.write(key, &mut content))
    }

    /// Of several writers that race with different content, exactly one gets `true`.
    pub fn create(&self, key: &str, content: &[u8]) -> Result<bool> {
        let created = self.explain("write", key, self.0.create(key, content))?;
        // A request whose answer was lost is sent again, and then finds its own object in the way.
        Ok(created || self.read(key)?.is_some_and(|found| found == content))
    }

    /// Replaces `to`, unless `from` is gone. Whether it was still there.
    pub fn rename(&self, from: &str, to: &str) -> Result<bool> {
        self.explain("publish", to, self.0.rename(from, to))
    }

    pub fn remove(&self, key: &str) -> Result<()> {
        self.explain("remove", key, self.0.remove(key))
    }

    pub fn remove_folder(&self, folder: &str) -> Result<()> {
        self.explain("remove", folder, self.0.remove_folder(folder))
    }

    /// Sorted by name.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.explain("list", folder, self.0.list(folder)).map(sorted)
    }

    /// The objects at any depth, sorted by their names within `folder`.
    pub fn walk(&self, folder: &str) -> Result<Vec<Entry>> {
        self.explain("list", folder, self.0.walk(folder)).map(sorted)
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
