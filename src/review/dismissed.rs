//! The names that are never to be suggested for the list. The model store holds their hashes.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::ModelStore;
use crate::records::IdHash;
use crate::store::durable;

const FILE: &str = "review/dismissed.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct DismissedNames {
    names: BTreeSet<IdHash>,
}

impl DismissedNames {
    pub fn read(models: &ModelStore) -> Result<Self> {
        Ok(models.store().read_versioned(FILE, FORMAT)?.unwrap_or_default())
    }

    pub fn write(models: &ModelStore, names: &[String], are_dismissed: bool) -> Result<()> {
        let _lock = models.lock()?;
        let mut all = Self::read(models)?;
        for name in names.iter().map(|name| IdHash::of(name)) {
            _ = if are_dismissed { all.names.insert(name) } else { all.names.remove(&name) };
        }
        models.store().write(FILE, &durable::versioned(FORMAT, &all)?[..])
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.contains(&IdHash::of(name))
    }
}
