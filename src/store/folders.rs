//! Folders that appear and disappear whole. A disk renames them, and a bucket writes a marker file last.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::durable::UNFINISHED_PREFIX;
use super::{Digest, Entry, Store, Term};

/// The folders in `parent`. Each has a file named `marker`.
pub struct AtomicFolders<'a> {
    pub store: &'a Store,
    pub parent: &'a str,
    pub marker: &'a str,
}

impl AtomicFolders<'_> {
    /// Unfinished folders are left out.
    pub fn names(&self) -> Result<Vec<String>> {
        self.protocol().names(self)
    }

    /// `fill` writes the other files and returns the marker's content. Nothing appears once `term` is over.
    pub fn add(&self, name: &str, term: Option<&Term>, mut fill: impl FnMut(&Draft) -> Result<Vec<u8>>) -> Result<()> {
        self.protocol().add(self, &self.key(name), term, &mut fill)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.protocol().remove(self, &self.key(name))
    }

    /// Removes the folders that crashes left unfinished.
    pub fn remove_abandoned(&self) -> Result<()> {
        let mut is_abandoned = BTreeMap::new();
        for object in self.store.walk(self.parent)? {
            let Some((name, _)) = object.name.split_once('/') else { continue };
            let looks_abandoned = object.is_old() && !self.protocol().shows_finished(self, &object);
            *is_abandoned.entry(name.to_owned()).or_insert(true) &= looks_abandoned;
        }
        for (name, is_abandoned) in is_abandoned {
            if is_abandoned {
                self.store.remove_folder(&self.key(&name))?;
            }
        }
        Ok(())
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.parent)
    }

    fn protocol(&self) -> &'static dyn FolderProtocol {
        self.store.backend.folder_protocol()
    }
}

/// A folder that is being written.
pub struct Draft<'a> {
    store: &'a Store,
    /// Where the files are written.
    staging: &'a str,
    /// Where they will be found.
    target: &'a str,
}

impl Draft<'_> {
    pub fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        self.store.write(&format!("{}/{name}", self.staging), content)
    }

    /// Writes a file for [`Store::open_checked`]. `duplicate` is the key of one that was written with the same content.
    pub fn write_checked(
        &self,
        name: &str,
        content: impl Read + Clone + Send,
        digest: &Digest,
        duplicate: Option<&str>,
    ) -> Result<()> {
        let key = format!("{}/{name}", self.staging);
        if !duplicate.is_some_and(|duplicate| self.store.try_share(duplicate, &key, digest)) {
            self.store.write(&key, content.clone())?;
        }
        self.store.cache_written(&self.final_key(name), content, digest);
        Ok(())
    }

    /// The file's key once the folder has appeared.
    pub fn final_key(&self, name: &str) -> String {
        format!("{}/{name}", self.target)
    }
}

type Fill<'a> = &'a mut dyn FnMut(&Draft) -> Result<Vec<u8>>;

/// How a back end makes a folder appear whole.
pub trait FolderProtocol {
    fn names(&self, folders: &AtomicFolders) -> Result<Vec<String>>;
    fn add(&self, folders: &AtomicFolders, target: &str, term: Option<&Term>, fill: Fill) -> Result<()>;
    fn remove(&self, folders: &AtomicFolders, target: &str) -> Result<()>;
    /// Whether an object, named within the parent, proves that its folder was finished.
    fn shows_finished(&self, folders: &AtomicFolders, object: &Entry) -> bool;
}

pub struct ByRename;

impl FolderProtocol for ByRename {
    fn names(&self, folders: &AtomicFolders) -> Result<Vec<String>> {
        let mut names = folders.store.folders(folders.parent)?;
        names.retain(|name| !name.starts_with(UNFINISHED_PREFIX));
        Ok(names)
    }

    fn add(&self, folders: &AtomicFolders, target: &str, term: Option<&Term>, fill: Fill) -> Result<()> {
        let store = folders.store;
        let staging_parent = term.map_or(folders.parent.into(), Term::outbox);
        let staging = &format!("{staging_parent}/{UNFINISHED_PREFIX}{}", store.token());
        let mut write_and_rename = || {
            let draft = Draft { store, staging, target };
            let marker = fill(&draft).with_context(|| format!("cannot write to {}", store.place(folders.parent)))?;
            draft.write(folders.marker, &marker)?;
            match term {
                Some(term) => term.publish(staging, target)?,
                None => ensure!(store.rename(staging, target)?, "the draft is gone"),
            }
            Ok(())
        };
        let outcome = write_and_rename();
        if outcome.is_err() {
            store.remove_folder(staging).ok();
        }
        outcome
    }

    fn remove(&self, folders: &AtomicFolders, target: &str) -> Result<()> {
        folders.store.remove_folder(target)
    }

    fn shows_finished(&self, _: &AtomicFolders, object: &Entry) -> bool {
        !object.is_unfinished()
    }
}

pub struct ByMarker;

impl FolderProtocol for ByMarker {
    fn names(&self, folders: &AtomicFolders) -> Result<Vec<String>> {
        let objects = folders.store.walk(folders.parent)?;
        Ok(objects.iter().filter_map(|object| marked_folder(folders, object)).map(String::from).collect())
    }

    fn add(&self, folders: &AtomicFolders, target: &str, term: Option<&Term>, fill: Fill) -> Result<()> {
        let draft = Draft { store: folders.store, staging: target, target };
        let marker = fill(&draft)?;
        match term {
            Some(term) => term.write(&draft.final_key(folders.marker), &marker[..]),
            None => draft.write(folders.marker, &marker),
        }
    }

    fn remove(&self, folders: &AtomicFolders, target: &str) -> Result<()> {
        folders.store.remove(&format!("{target}/{}", folders.marker))?;
        folders.store.remove_folder(target)
    }

    fn shows_finished(&self, folders: &AtomicFolders, object: &Entry) -> bool {
        marked_folder(folders, object).is_some()
    }
}

/// The folder whose marker `object` is.
fn marked_folder<'a>(folders: &AtomicFolders, object: &'a Entry) -> Option<&'a str> {
    let (name, file) = object.name.split_once('/')?;
    (file == folders.marker).then_some(name)
}
