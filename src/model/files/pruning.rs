//! Removes the versions that `retention` does not keep. Nothing goes until all that the choice rests on has been read.

use anyhow::Result;
use chrono::{DateTime, Utc};

use super::retention::{self, Facts, Version};
use super::{CardFile, ModelStore};
use crate::store::is_outage;

impl ModelStore {
    /// Keeps the `newest` versions and those that [`retention`] adds, and a fallback for the newest and the pinned one.
    pub fn prune(&self, newest: usize) -> Result<()> {
        self.prune_at(newest, Utc::now())
    }

    pub(super) fn prune_at(&self, newest: usize, now: DateTime<Utc>) -> Result<()> {
        let expired = self.expired_versions(newest, now)?;
        // Freeing the space matters more than the history.
        if let Err(error) = self.add_to_history(&expired) {
            tracing::warn!("{error:#}");
        }
        for version in &expired {
            self.remove(version)?;
        }
        self.store().remove_abandoned("")?;
        self.version_folders().remove_abandoned()
    }

    fn expired_versions(&self, newest: usize, now: DateTime<Utc>) -> Result<Vec<String>> {
        let newest_first = self.newest_first()?;
        if newest_first.len() <= newest {
            return Ok(Vec::new());
        }
        let pinned = match self.pinned() {
            Err(error) if is_outage(&error) => return Err(error),
            outcome => outcome.ok().flatten(),
        };
        let mut versions = Vec::new();
        let mut best = None;
        // It marks the versions before it as given up, so that the trainer does not go back to one.
        let mut latest_rollback = None;
        for name in newest_first.iter().rev() {
            let file = self.readable_card(name)?;
            if let Some(CardFile { card, .. }) = &file {
                best = card.best().map(String::from);
                if card.replaces.is_some() {
                    latest_rollback = Some(name.as_str());
                }
            }
            versions.push(Version { name: name.clone(), facts: file.as_ref().map(facts) });
        }
        let referenced: Vec<_> = [pinned.as_deref(), best.as_deref(), latest_rollback].into_iter().flatten().collect();

        let kept = retention::to_keep(&versions, newest, &referenced, now);
        let mut expired = newest_first.clone();
        expired.retain(|name| !kept.contains(name.as_str()));
        for served in newest_first.first().into_iter().chain(&pinned) {
            let earlier = newest_first.iter().skip_while(|&version| version != served).skip(1);
            self.keep_a_fallback(earlier, &mut expired)?;
        }
        Ok(expired)
    }

    /// `None` if it is damaged. A store that cannot be read says nothing about it.
    fn readable_card(&self, version: &str) -> Result<Option<CardFile>> {
        match self.card_file(version) {
            Ok(file) => Ok(Some(file)),
            Err(error) if is_outage(&error) => Err(error),
            Err(error) => {
                tracing::warn!("model {version} is not pruned: {error:#}");
                Ok(None)
            }
        }
    }

    /// Keeps `versions` up to the first that is sound. That takes reading all of it, so `retention` cannot tell.
    fn keep_a_fallback<'a>(&self, versions: impl Iterator<Item = &'a String>, expired: &mut Vec<String>) -> Result<()> {
        for version in versions {
            expired.retain(|other| other != version);
            if expired.is_empty() || self.is_sound(version)? {
                break;
            }
        }
        Ok(())
    }

    fn is_sound(&self, version: &str) -> Result<bool> {
        match self.model_folder(version).open_servable() {
            Err(error) if is_outage(&error) => Err(error),
            opened => Ok(opened.is_ok()),
        }
    }
}

fn facts(CardFile { created, card, .. }: &CardFile) -> Facts {
    Facts {
        created: *created,
        is_imported: card.imported_from.is_some() && card.replaces.is_none(),
        gold_f1: card.gate.as_ref().and_then(|gate| gate.f1),
    }
}
