//! Whole folders, for code that reads and writes plain files. A bucket's go through the temporary directory.

use std::fs::File;
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::bucket::PART_BYTES;
use super::{Store, Term};
use crate::store::durable::{self, UNFINISHED_PREFIX};

/// A store's folder on this machine: itself, or a copy that is removed with this value.
pub enum LocalFolder {
    Itself(PathBuf),
    Copy(TempDir),
}

impl Deref for LocalFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        match self {
            Self::Itself(path) => path,
            Self::Copy(folder) => folder.path(),
        }
    }
}

impl Store {
    /// A copy has only those files whose names, within the folder, are `wanted`.
    pub fn fetch(&self, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<LocalFolder> {
        if let Some(path) = self.path(folder) {
            return Ok(LocalFolder::Itself(path));
        }
        let copy = scratch()?;
        for entry in self.walk(folder)?.iter().filter(|entry| wanted(&entry.name)) {
            let (key, path) = (format!("{folder}/{}", entry.name), copy.path().join(&entry.name));
            let key = key.trim_start_matches('/');
            let cannot = || format!("cannot copy {} to {}", self.place(key), path.display());
            std::fs::create_dir_all(durable::folder_of(&path)).with_context(cannot)?;
            let mut file = File::create(&path).with_context(cannot)?;
            for start in (0..entry.size).step_by(PART_BYTES as usize) {
                let part = self.read_range(key, start..entry.size.min(start + PART_BYTES))?;
                file.write_all(&part.context("it is gone").with_context(cannot)?).with_context(cannot)?;
            }
        }
        Ok(LocalFolder::Copy(copy))
    }

    /// Adds the folder that `fill` writes and names, under `parent`. It appears whole; in a bucket, by the file
    /// `last` coming last. With a `term` it does not appear once that is over.
    pub fn add_folder(
        &self,
        parent: &str,
        last: &str,
        term: Option<&Term>,
        fill: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<String> {
        let draft = format!("{}/{UNFINISHED_PREFIX}{}", term.map_or(parent.into(), Term::outbox), self.token());
        let Some(path) = self.path(&draft) else { return self.upload(parent, last, term, fill) };
        let add = || {
            durable::make_folder(&path).with_context(|| format!("cannot write to {}", self.place(parent)))?;
            let name = fill(&path)?;
            match term {
                Some(term) => term.publish(&draft, &format!("{parent}/{name}"))?,
                None => self.rename(&draft, &format!("{parent}/{name}"))?.then_some(()).context("the draft is gone")?,
            }
            Ok(name)
        };
        add().inspect_err(|_| drop(self.remove_folder(&draft)))
    }

    fn upload(
        &self,
        parent: &str,
        last: &str,
        term: Option<&Term>,
        fill: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<String> {
        let draft = scratch()?;
        let name = fill(draft.path())?;
        let mut files = Store::folder(draft.path()).walk(".")?;
        files.sort_by_key(|file| file.name == last);
        for file in files {
            let (key, content) = (format!("{parent}/{name}/{}", file.name), File::open(draft.path().join(&file.name))?);
            match term.filter(|_| file.name == last) {
                Some(term) => term.write(&key, content)?,
                None => self.write(&key, content)?,
            }
        }
        Ok(name)
    }
}

fn scratch() -> Result<TempDir> {
    TempDir::with_prefix("spanstream-").context("cannot make a temporary folder (TMPDIR)")
}
