//! Removes the versions that `retention` does not keep. Nothing goes until all that the choice rests on has been read.

use anyhow::Result;
use chrono::{DateTime, Utc};

use super::loading::open_servable;
use super::retention::{self, Facts, Version};
use super::{CardFile, ModelStore};
use crate::store::StoreFailure;

impl ModelStore {
    /// Keeps the `newest` versions and those that [`retention`] adds, and a fallback for the newest and the pinned one.
    pub fn prune(&self, newest: usize) -> Result<()> {
        self.prune_at(newest, Utc::now())
    }

    pub(super) fn prune_at(&self, newest: usize, now: DateTime<Utc>) -> Result<()> {
        let doomed = self.doomed(newest, now)?;
        // The room is worth more than the record.
        self.remember(&doomed).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        doomed.iter().try_for_each(|version| self.remove(version))?;
        self.remove_leftovers()
    }

    fn doomed(&self, newest: usize, now: DateTime<Utc>) -> Result<Vec<String>> {
        let newest_first = self.newest_first()?;
        if newest_first.len() <= newest {
            return Ok(Vec::new());
        }
        let pinned = self.pinned().or_else(|error| if error.is::<StoreFailure>() { Err(error) } else { Ok(None) })?;
        let (mut versions, mut best, mut rollback) = (Vec::new(), None, None);
        for name in newest_first.iter().rev() {
            let file = self.readable_card(name)?;
            best = file.as_ref().map_or(best, |file| file.card.best().map(String::from));
            // It marks the versions before it as given up, so that the trainer does not go back to one.
            rollback = file.as_ref().and_then(|file| file.card.replaces.as_ref()).map(|_| name).or(rollback);
            versions.push(Version { name: name.clone(), facts: file.as_ref().map(facts) });
        }
        // The versions that something else in the store refers to.
        let named = Vec::from_iter(pinned.iter().chain(&best).chain(rollback).map(String::as_str));

        let kept = retention::to_keep(&versions, newest, &named, now);
        let mut doomed = Vec::from_iter(newest_first.iter().filter(|name| !kept.contains(name.as_str())).cloned());
        for served in newest_first.first().into_iter().chain(&pinned) {
            let earlier = newest_first.iter().skip_while(|&version| version != served).skip(1);
            self.spare_until_sound(earlier, &mut doomed)?;
        }
        Ok(doomed)
    }

    /// `None` if it is damaged. A bucket that does not answer says nothing about it.
    fn readable_card(&self, version: &str) -> Result<Option<CardFile>> {
        match self.card_file(version) {
            Err(error) if self.is_outage(&error) => Err(error),
            read => Ok(read.inspect_err(|error| tracing::warn!("model {version} is not pruned: {error:#}")).ok()),
        }
    }

    /// Apart from the pure choice, since a version is known to be sound only once all of it has been read.
    fn spare_until_sound<'a>(
        &self,
        versions: impl Iterator<Item = &'a String>,
        doomed: &mut Vec<String>,
    ) -> Result<()> {
        for version in versions {
            doomed.retain(|other| other != version);
            if doomed.is_empty() || open_servable(&self.fetch(version, false)?).is_ok() {
                break;
            }
        }
        Ok(())
    }
}

fn facts(CardFile { created, card, .. }: &CardFile) -> Facts {
    Facts {
        created: *created,
        is_imported: card.imported_from.is_some() && card.replaces.is_none(),
        gold_f1: card.gate.as_ref().and_then(|gate| gate.f1),
    }
}
