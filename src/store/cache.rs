//! Local copies of a bucket's large files, for the folders that were used last.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;

/// The folder being read, and the one before it, with which it may share files.
const FOLDERS_OF_A_READER: usize = 2;
/// A writer also reads two earlier folders to compare its own with.
const FOLDERS_OF_A_WRITER: usize = 3;

pub struct FileCache {
    /// Only the folders in this one are cached. It ends with a slash.
    prefix: String,
    /// The least recently used comes first.
    folders: Mutex<VecDeque<CachedFolder>>,
}

struct CachedFolder {
    name: String,
    by_checksum: HashMap<String, Arc<File>>,
}

impl FileCache {
    pub fn new(parent: &str) -> Self {
        Self { prefix: format!("{parent}/"), folders: Mutex::default() }
    }

    pub fn covers(&self, key: &str) -> bool {
        self.folder_of(key).is_some()
    }

    pub fn get(&self, checksum: &str) -> Option<Arc<File>> {
        self.folders.lock().iter().find_map(|folder| folder.by_checksum.get(checksum).cloned())
    }

    pub fn insert_read(&self, key: &str, checksum: &str, file: Arc<File>) {
        self.insert(key, checksum, file, FOLDERS_OF_A_READER);
    }

    pub fn insert_written(&self, key: &str, checksum: &str, file: Arc<File>) {
        self.insert(key, checksum, file, FOLDERS_OF_A_WRITER);
    }

    /// Only a folder that is new to the cache evicts others.
    fn insert(&self, key: &str, checksum: &str, file: Arc<File>, capacity: usize) {
        let Some(name) = self.folder_of(key) else { return };
        let mut folders = self.folders.lock();
        let position = folders.iter().position(|folder| folder.name == name);
        let mut folder = match position.and_then(|position| folders.remove(position)) {
            Some(folder) => folder,
            None => {
                while folders.len() >= capacity {
                    folders.pop_front();
                }
                CachedFolder { name: name.into(), by_checksum: HashMap::new() }
            }
        };
        folder.by_checksum.insert(checksum.into(), file);
        folders.push_back(folder);
    }

    fn folder_of<'a>(&self, key: &'a str) -> Option<&'a str> {
        Some(key.strip_prefix(&self.prefix)?.split_once('/')?.0)
    }
}
