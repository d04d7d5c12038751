//! The cards of versions that have been pruned, so that a store still shows how its models came along.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Card, CardFile, ModelStore, version_number};
use crate::store::durable;

const HISTORY: &str = "history.json";
const FORMAT: u32 = 1;
const MOST_PRUNED: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct Past {
    pub version: String,
    pub created: DateTime<Utc>,
    #[serde(flatten)]
    pub card: Card,
}

#[derive(Default, Serialize, Deserialize)]
struct History {
    versions: Vec<Past>,
}

impl ModelStore {
    /// The versions that it has and has had, oldest first. One that is damaged is left out.
    pub fn history(&self) -> Result<Vec<Past>> {
        self.pruned_and(&self.newest_first()?)
    }

    /// Before they are removed, and during one's turn.
    pub(super) fn remember(&self, doomed: &[String]) -> Result<()> {
        if doomed.is_empty() {
            return Ok(());
        }
        let mut versions = self.pruned_and(doomed)?;
        versions.drain(..versions.len().saturating_sub(MOST_PRUNED));
        self.store().write(HISTORY, &durable::versioned(FORMAT, &History { versions })?[..])
    }

    fn pruned_and(&self, versions: &[String]) -> Result<Vec<Past>> {
        let mut all = self.store().read_versioned::<History>(HISTORY, FORMAT)?.unwrap_or_default().versions;
        let files = versions.iter().filter_map(|version| self.card_file(version).ok());
        all.extend(files.map(|CardFile { version, created, card, .. }| Past { version, created, card }));
        all.sort_by_key(|past| version_number(&past.version));
        all.dedup_by(|a, b| a.version == b.version);
        Ok(all)
    }
}
