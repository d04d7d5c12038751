//! Numbered records in a folder. Whoever creates the next number wins, so no writer needs a lock.

use anyhow::Result;
use bytes::Bytes;

use super::{Entry, Store};

/// Only the newest is read. The rest keep a listing from coming up empty while another writer prunes.
const KEPT: u64 = 8;
const SUFFIX: &str = ".json";

#[derive(Clone)]
pub struct Series {
    pub store: Store,
    pub folder: String,
}

impl Series {
    pub fn new(store: &Store, folder: impl Into<String>) -> Self {
        Self { store: store.clone(), folder: folder.into() }
    }

    pub fn key(&self, number: u64) -> String {
        format!("{}/{number:020}{SUFFIX}", self.folder)
    }

    pub fn newest_number(&self) -> Result<Option<u64>> {
        Ok(self.store.list(&self.folder)?.iter().filter_map(number_of).max())
    }

    pub fn newest(&self) -> Result<Option<(u64, Bytes)>> {
        let mut listed = self.newest_number()?;
        while let Some(number) = listed {
            let content = self.store.read(&self.key(number))?;
            // Had the number been pruned meanwhile, this might be the record of a writer who lost.
            listed = self.newest_number()?;
            if let Some(content) = content.filter(|_| listed == Some(number)) {
                return Ok(Some((number, content)));
            }
        }
        Ok(None)
    }

    /// Whether this is now the newest record. If not, it may still have been that for a while.
    pub fn append(&self, number: u64, content: &[u8]) -> Result<bool> {
        // A writer that slept for long may find its number free because it was pruned.
        Ok(self.store.create(&self.key(number), content)? && self.newest_number()? == Some(number))
    }

    /// Removes the records long before `newest`, and the other files of the folder that are `obsolete`.
    pub fn prune(&self, newest: u64, obsolete: impl Fn(&Entry) -> bool) -> Result<()> {
        for entry in self.store.list(&self.folder)? {
            let is_unneeded = match number_of(&entry) {
                Some(number) => number + KEPT <= newest,
                None => obsolete(&entry),
            };
            if is_unneeded {
                self.store.remove(&format!("{}/{}", self.folder, entry.name))?;
            }
        }
        Ok(())
    }
}

fn number_of(entry: &Entry) -> Option<u64> {
    entry.name.strip_suffix(SUFFIX)?.parse().ok()
}
