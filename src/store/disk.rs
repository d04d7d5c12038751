//! A store on a disk. What it has confirmed survives a power cut.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;

use super::folders::{ByRename, FolderProtocol};
use super::{Backend, Digest, Entry, durable};

pub struct Disk(pub PathBuf);

impl fmt::Display for Disk {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.display().fmt(out)
    }
}

impl Backend for Disk {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let Some(mut file) = unless_gone(File::open(self.0.join(key)))? else { return Ok(None) };
        let range = range.unwrap_or(0..u64::MAX);
        let mut content = Vec::new();
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end.saturating_sub(range.start)).read_to_end(&mut content)?;
        Ok(Some(content.into()))
    }

    fn write(&self, key: &str, content: &mut (dyn Read + Send)) -> Result<()> {
        durable::replace_quietly(&self.0.join(key), |file| Ok(io::copy(content, file).map(drop)?))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<bool> {
        durable::create(&self.0.join(key), content)
    }

    /// Also moves a folder.
    fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let (from, to) = (self.0.join(from), self.0.join(to));
        if !from.try_exists()? {
            return Ok(false);
        }
        durable::make_folder(durable::folder_of(&to))?;
        match fs::rename(&from, &to) {
            Ok(()) => durable::sync(durable::folder_of(&to)).map(|()| true),
            Err(_) if !from.try_exists()? => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn remove(&self, key: &str) -> Result<()> {
        let path = self.0.join(key);
        unless_gone(fs::remove_file(&path))?.map_or(Ok(()), |()| durable::sync(durable::folder_of(&path)))
    }

    /// It is moved away first, so that nobody can read or publish half of it.
    fn remove_folder(&self, folder: &str) -> Result<()> {
        let path = self.0.join(folder);
        let trash = path.with_file_name(format!("{}{:016x}", durable::UNFINISHED_PREFIX, self.token()));
        if unless_gone(fs::rename(&path, &trash))?.is_some() {
            unless_gone(fs::remove_dir_all(&trash))?;
        }
        Ok(())
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in unless_gone(fs::read_dir(self.0.join(folder)))?.into_iter().flatten() {
            let entry = entry?;
            let Some(metadata) = unless_gone(entry.path().metadata())? else { continue };
            let Ok(name) = entry.file_name().into_string() else { continue };
            let modified = metadata.modified().ok();
            entries.push(Entry { name, is_folder: metadata.is_dir(), size: metadata.len(), modified });
        }
        Ok(entries)
    }

    fn open(&self, key: &str) -> Result<Option<File>> {
        Ok(unless_gone(File::open(self.0.join(key)))?)
    }

    /// By a hard link. It fails on a file system that has none.
    fn share(&self, from: &str, to: &str, digest: &Digest) -> Result<bool> {
        let Some(source) = self.open(from)? else { return Ok(false) };
        if Digest::of(source)? != *digest {
            return Ok(false);
        }
        let target = self.0.join(to);
        durable::make_folder(durable::folder_of(&target))?;
        fs::hard_link(self.0.join(from), &target)?;
        durable::sync(durable::folder_of(&target))?;
        Ok(true)
    }

    fn folder_protocol(&self) -> &'static dyn FolderProtocol {
        &ByRename
    }

    fn root(&self) -> Option<&Path> {
        Some(&self.0)
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
