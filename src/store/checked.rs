//! Large files that are known by their checksums, so that one content is neither written nor downloaded twice.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3;

use super::Store;
use super::durable::BUFFER_BYTES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Digest {
    /// XXH3, as 16 hexadecimal digits.
    pub checksum: String,
    pub size: u64,
}

impl Digest {
    pub fn of(mut content: impl Read) -> io::Result<Self> {
        let (mut hash, mut size) = (Xxh3::new(), 0);
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = content.read(&mut buffer)? {
            hash.update(&buffer[..length]);
            size += length as u64;
        }
        Ok(Self { checksum: format!("{:016x}", hash.digest()), size })
    }
}

impl Store {
    /// The file can be read even after `key` is removed. It may be shared, so read it by offsets and do not seek.
    pub fn open_checked(&self, key: &str, checksum: &str) -> Result<Arc<File>> {
        let file = match self.cached(key, checksum)? {
            Some(file) => file,
            None => self.open_and_verify(key, checksum)?,
        };
        if let Some(cache) = self.cache_for(key) {
            cache.insert_read(key, checksum, file.clone());
        }
        Ok(file)
    }

    fn open_and_verify(&self, key: &str, checksum: &str) -> Result<Arc<File>> {
        let file = self.explain("read", key, self.backend.open(key))?;
        let file = file.with_context(|| format!("{} is missing", self.place(key)))?;
        let digest = self.explain("read", key, Digest::of(&file).map_err(Into::into))?;
        ensure!(digest.checksum == checksum, "cannot read {}: it is damaged: the checksum differs", self.place(key));
        Ok(Arc::new(file))
    }

    /// The cache does not stand in for an object that is gone or cut short, since other readers depend on that.
    fn cached(&self, key: &str, checksum: &str) -> Result<Option<Arc<File>>> {
        let Some(file) = self.cache_for(key).and_then(|cache| cache.get(checksum)) else { return Ok(None) };
        let stored_size = self.explain("read", key, self.backend.size(key))?;
        Ok((stored_size == Some(file.metadata()?.len())).then_some(file))
    }

    /// Whether `to` now has the content of `from`. If not, it must be written.
    pub(super) fn try_share(&self, from: &str, to: &str, digest: &Digest) -> bool {
        self.backend.share(from, to, digest).unwrap_or_else(|error| {
            tracing::debug!("{} is written in full: {error:#}", self.place(to));
            false
        })
    }

    pub(super) fn cache_written(&self, key: &str, content: impl Read, digest: &Digest) {
        let Some(cache) = self.cache_for(key) else { return };
        match cache.get(&digest.checksum).map_or_else(|| copy_to_temporary_file(content), Ok) {
            Ok(file) => cache.insert_written(key, &digest.checksum, file),
            Err(error) => tracing::warn!("{} will be downloaded when it is needed: {error:#}", self.place(key)),
        }
    }
}

/// It has no name, so even a process that is killed leaves nothing behind.
pub(super) fn temporary_file() -> Result<File> {
    tempfile::tempfile().context("cannot make a temporary file (TMPDIR)")
}

fn copy_to_temporary_file(mut content: impl Read) -> Result<Arc<File>> {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, temporary_file()?);
    io::copy(&mut content, &mut writer)?;
    writer.rewind()?;
    Ok(Arc::new(writer.into_inner()?))
}
