//! What trusted answers say of names, beyond the texts that they were given on.

use std::collections::{BTreeMap, HashMap};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::words::Words;
use crate::text::short_forms::without_title;

/// The same for a name of one type in any case and punctuation. Records hold these, so it cannot change.
pub fn name_key(name: &str, r#type: &str) -> String {
    format!("{:016x}", xxh3_64_with_seed(r#type.as_bytes(), Words::of(without_title(name)).hash()))
}

/// By [`name_key`], how often each id was picked. The empty one says that the list lacks it.
#[derive(Default)]
pub struct Votes(HashMap<String, BTreeMap<String, u32>>);

impl Votes {
    pub fn add(&mut self, name_key: &str, id: &str) {
        *self.0.entry(name_key.into()).or_default().entry(id.into()).or_default() += 1;
    }

    pub fn remove(&mut self, name_key: &str, id: &str) {
        let Some(ids) = self.0.get_mut(name_key) else { return };
        if let Some(count) = ids.remove(id).filter(|&count| count > 1) {
            ids.insert(id.into(), count - 1);
        }
        if ids.is_empty() {
            self.0.remove(name_key);
        }
    }

    pub(super) fn on(&self, name: &str, r#type: &str) -> Option<&BTreeMap<String, u32>> {
        if self.0.is_empty() { None } else { self.0.get(&name_key(name, r#type)) }
    }
}
