//! A list file that is read again when it changes.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::report;
use crate::kb::{List, ListFile};

pub struct WatchedFile {
    file: ListFile,
    pub lists: Vec<List>,
    pub is_broken: bool,
    last_read: Option<FileVersion>,
    last_seen: Option<FileVersion>,
}

/// What changes with a file's content, also where an editor or Kubernetes puts another file in its place.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    inode: u64,
    length: u64,
    times: [i64; 4],
}

impl FileVersion {
    fn of(file: &ListFile) -> Option<Self> {
        let metadata = file.path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        Some(Self { inode: metadata.ino(), length: metadata.len(), times })
    }
}

impl WatchedFile {
    pub fn open(file: &ListFile) -> Result<Self> {
        let version = FileVersion::of(file);
        Ok(Self { file: file.clone(), lists: file.read()?, is_broken: false, last_read: version, last_seen: version })
    }

    /// Whether it has new rows. A file that is still being written is left until two calls find it the same.
    pub fn refresh(&mut self) -> bool {
        let version = FileVersion::of(&self.file);
        let is_stable = self.last_seen == version;
        self.last_seen = version;
        if !is_stable || self.last_read == version {
            return false;
        }
        let outcome = self.file.read();
        if FileVersion::of(&self.file) != version {
            return false;
        }
        self.last_read = version;
        self.is_broken = outcome.is_err();
        match outcome {
            Ok(lists) => self.lists = lists,
            Err(error) => report(error),
        }
        !self.is_broken
    }
}
