//! What has been worked out for recent words.

use std::collections::HashMap;

use anyhow::Result;
use parking_lot::RwLock;

const MOST_WORDS: usize = 1 << 16;

pub struct WordCache<T>(RwLock<HashMap<Box<str>, T>>);

impl<T: Clone> WordCache<T> {
    pub fn new() -> Self {
        Self(RwLock::default())
    }

    pub fn get_or_make(&self, word: &str, make: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(known) = self.0.read().get(word) {
            return Ok(known.clone());
        }
        let made = make()?;
        let mut cache = self.0.write();
        if cache.len() >= MOST_WORDS {
            cache.clear();
        }
        cache.insert(word.into(), made.clone());
        Ok(made)
    }
}
