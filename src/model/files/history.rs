//! The cards of versions that have been pruned, so that a store still shows how its models developed.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Card, CardFile, ModelStore, version_number};
use crate::store::durable;

const HISTORY: &str = "history.json";
const FORMAT: u32 = 1;
const MAX_ENTRIES: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct HistoryEntry {
    pub version: String,
    pub created: DateTime<Utc>,
    #[serde(flatten)]
    pub card: Card,
}

#[derive(Default, Serialize, Deserialize)]
struct History {
    versions: Vec<HistoryEntry>,
}

impl ModelStore {
    /// The versions that it has and has had, oldest first. One that is damaged is left out.
    pub fn history(&self) -> Result<Vec<HistoryEntry>> {
        self.history_with(&self.newest_first()?)
    }

    /// Before they are removed, and under the store's lock.
    pub(super) fn add_to_history(&self, expired: &[String]) -> Result<()> {
        if expired.is_empty() {
            return Ok(());
        }
        let mut versions = self.history_with(expired)?;
        versions.drain(..versions.len().saturating_sub(MAX_ENTRIES));
        self.store().write(HISTORY, &durable::versioned(FORMAT, &History { versions })?[..])
    }

    fn history_with(&self, versions: &[String]) -> Result<Vec<HistoryEntry>> {
        let mut all = self.store().read_versioned::<History>(HISTORY, FORMAT)?.unwrap_or_default().versions;
        let files = versions.iter().filter_map(|version| self.card_file(version).ok());
        all.extend(files.map(|CardFile { version, created, card, .. }| HistoryEntry { version, created, card }));
        all.sort_by_key(|entry| version_number(&entry.version));
        all.dedup_by(|a, b| a.version == b.version);
        Ok(all)
    }
}
