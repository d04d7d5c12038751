//! What a disk, a bucket or the simulation's memory must provide.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::checked::temporary_file;
use super::folders::{ByMarker, FolderProtocol};
use super::{Digest, durable};

/// Larger objects travel in parts of this size, so that no request outlasts its timeout.
pub const PART_BYTES: u64 = 16 << 20;
/// No write takes this long, so what is unfinished by then was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Keys are relative, with `/` between their parts. The provided methods are those of an object store.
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

    fn size(&self, key: &str) -> Result<Option<u64>> {
        Ok(self.read(key, None)?.map(|content| content.len() as u64))
    }

    /// The object itself, or a temporary copy of it.
    fn open(&self, key: &str) -> Result<Option<File>> {
        let Some(size) = self.size(key)? else { return Ok(None) };
        let mut file = temporary_file()?;
        for start in (0..size).step_by(PART_BYTES as usize) {
            let Some(part) = self.read(key, Some(start..size.min(start + PART_BYTES)))? else { return Ok(None) };
            file.write_all(&part).context("cannot write a temporary file (TMPDIR)")?;
        }
        file.rewind()?;
        Ok(Some(file))
    }

    /// Gives `to` the content of `from` without sending it again, if `from` still matches `digest`. Whether it did.
    /// Either can then be removed without the other.
    fn share(&self, _from: &str, _to: &str, _digest: &Digest) -> Result<bool> {
        Ok(false)
    }

    fn folder_protocol(&self) -> &'static dyn FolderProtocol {
        &ByMarker
    }

    /// Where the store is, if on this machine's disk.
    fn root(&self) -> Option<&Path> {
        None
    }

    fn address(&self, key: &str) -> Result<String> {
        let root = self.root().context("the store has no address")?;
        let path = std::path::absolute(root.join(key))?;
        path.into_os_string().into_string().ok().context("the store's path is not UTF-8")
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
    pub(super) fn folder(name: &str) -> Self {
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
