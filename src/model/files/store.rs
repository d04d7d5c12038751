//! A store of model versions. A version appears whole, and the highest is served unless one is pinned.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::loading::{load, open_servable, read_model};
use super::{CARD, Card, CardFile, Snapshot, TEACHER};
use crate::model::{Model, Options};
use crate::store::durable;
use crate::store::{Claim, Lease, LocalFolder, Store, StoreFailure, Term};

const VERSIONS: &str = "versions";
const TURNS: &str = "turns";
/// How long one who has frozen in the middle of a change keeps others waiting.
const TURN_LENGTH: Duration = Duration::from_secs(10);
const PIN: &str = "pin.json";
const PIN_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Pin {
    version: String,
}

pub fn version_number(version: &str) -> Option<u64> {
    version.split_once('-')?.0.parse().ok()
}

#[derive(Clone)]
pub struct ModelStore(Store);

impl fmt::Display for ModelStore {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl ModelStore {
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self(Store::folder(folder.as_ref()))
    }

    /// `location` is a folder or a URL.
    pub fn open(location: &Path) -> Result<Self> {
        Store::open(location).map(Self)
    }

    pub fn store(&self) -> &Store {
        &self.0
    }

    /// Whether the error is that of a bucket that does not answer.
    pub fn is_outage(&self, error: &anyhow::Error) -> bool {
        self.0.is_remote() && error.is::<StoreFailure>()
    }

    /// The version's folder or URL.
    pub fn place(&self, version: &str) -> String {
        self.0.place(&key_of(version))
    }

    pub fn fetch(&self, version: &str, with_teacher: bool) -> Result<LocalFolder> {
        self.fetch_folder(&key_of(version), with_teacher)
    }

    pub(super) fn fetch_folder(&self, folder: &str, with_teacher: bool) -> Result<LocalFolder> {
        self.0.fetch(folder, |name| with_teacher || !name.starts_with(TEACHER))
    }

    /// Numbers and names, oldest first.
    fn versions(&self) -> Result<Vec<(u64, String)>> {
        let names = if self.0.is_remote() {
            let objects = self.0.walk(VERSIONS)?;
            let cards =
                objects.iter().filter_map(|object| object.name.split_once('/').filter(|(_, file)| *file == CARD));
            cards.map(|(version, _)| version.into()).collect()
        } else {
            self.0.folders(VERSIONS)?
        };
        let mut versions: Vec<_> = names.into_iter().filter_map(|name| Some((version_number(&name)?, name))).collect();
        versions.sort();
        Ok(versions)
    }

    /// Every version, newest first.
    pub fn newest_first(&self) -> Result<Vec<String>> {
        Ok(self.versions()?.into_iter().rev().map(|(_, version)| version).collect())
    }

    pub fn newest(&self) -> Result<Option<String>> {
        Ok(self.newest_first()?.into_iter().next())
    }

    /// The version to serve.
    pub fn current(&self) -> Result<Option<String>> {
        self.pinned()?.map_or_else(|| self.newest(), |pinned| Ok(Some(pinned)))
    }

    /// The version with this name or number.
    pub fn find(&self, wanted: &str) -> Result<String> {
        let found = self.versions()?.into_iter().find(|(number, name)| name == wanted || wanted.parse() == Ok(*number));
        Ok(found.with_context(|| format!("{self} has no version {wanted:?}: see `model list`"))?.1)
    }

    pub fn pinned(&self) -> Result<Option<String>> {
        let read = || self.0.read_versioned::<Pin>(PIN, PIN_FORMAT)?.map(|pin| self.find(&pin.version)).transpose();
        read().map_err(|error| match error.is::<StoreFailure>() {
            true => error,
            false => error.context("the pin is of no use: run `model unpin`"),
        })
    }

    /// Waits until nobody else is changing the versions or the pin, and keeps them out until the lease is dropped.
    pub fn take_turn(&self) -> Result<Lease> {
        Claim::new(&self.0, TURNS, TURN_LENGTH).wait()
    }

    pub fn pin(&self, version: &str) -> Result<()> {
        let folder = self.fetch(version, true)?;
        open_servable(&folder)?.teacher()?;
        self.0.write(PIN, &durable::versioned(PIN_FORMAT, &Pin { version: version.into() })?[..])
    }

    pub fn unpin(&self) -> Result<()> {
        self.0.remove(PIN)
    }

    /// Publishes `target` again, as an import, and lifts any pin. The default is the version before the current one.
    pub fn roll_back(&self, target: Option<String>) -> Result<String> {
        let current = self.current()?.with_context(|| format!("{self} holds no model"))?;
        let target = target.map_or_else(|| self.version_before(&current), Ok)?;
        let version = self.publish(&self.copy_of(&target, current)?)?;
        self.unpin().map(|()| version)
    }

    /// `target`, to be published in place of `replaced`.
    pub fn copy_of(&self, target: &str, replaced: String) -> Result<Snapshot> {
        let (mut snapshot, _) = read_model(&self.fetch(target, true)?)?;
        snapshot.card = Card {
            imported_from: Some(self.original_of(target)),
            replaces: Some(replaced),
            original_created: Some(self.card_file(target)?.learned_until()),
            rollback: None,
            ..snapshot.card
        };
        Ok(snapshot)
    }

    /// What `version` is a copy of, if a rollback made it.
    fn original_of(&self, version: &str) -> String {
        let card = self.card(version).ok().filter(|card| card.replaces.is_some());
        card.and_then(|card| card.imported_from).unwrap_or_else(|| version.into())
    }

    /// Counted from a copy's original, so that a second rollback goes further back and does not undo the first.
    fn version_before(&self, version: &str) -> Result<String> {
        let number = version_number(&self.original_of(version));
        let earlier = self.versions()?.into_iter().rev().find(|(other, _)| Some(*other) < number);
        Ok(earlier
            .with_context(|| format!("the store keeps no version before {version}: see trainer.keep_versions"))?
            .1)
    }

    pub fn card_file(&self, version: &str) -> Result<CardFile> {
        CardFile::read(&self.0, &format!("{}/{CARD}", key_of(version)))
    }

    pub fn card(&self, version: &str) -> Result<Card> {
        Ok(self.card_file(version)?.card)
    }

    /// The newest version that came by [`Self::import`], even if later ones cover it.
    pub fn newest_import(&self) -> Result<Option<String>> {
        for version in self.newest_first()? {
            match self.card(&version) {
                Ok(card) if card.imported_from.is_some() => return Ok(Some(version)),
                Err(error) if self.is_outage(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn load(&self, version: &str, options: &Options) -> Result<Arc<Model>> {
        load(&self.fetch(version, false)?, options)
    }

    /// All of a version's weights, and its teacher's.
    pub fn read(&self, version: &str) -> Result<Snapshot> {
        Ok(Snapshot::read(&self.fetch(version, true)?)?.0)
    }

    /// Fails now if a later [`Self::publish`] would find the store unwritable.
    pub fn prepare(&self) -> Result<()> {
        let probe = format!("{VERSIONS}/{}{}", durable::UNFINISHED_PREFIX, self.0.token());
        let tried = self.0.write(&probe, &b"probe"[..]).and_then(|()| self.0.remove(&probe));
        tried.with_context(|| format!("cannot write to the model store {self}"))
    }

    /// Makes `snapshot` the current version, and returns its name.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<String> {
        self.publish_during(None, snapshot)
    }

    /// The same, but nothing appears once `term` is over.
    pub fn publish_during(&self, term: Option<&Term>, snapshot: &Snapshot) -> Result<String> {
        let number = self.versions()?.last().map_or(1, |(number, _)| number + 1);
        self.0.add_folder(VERSIONS, CARD, term, |folder| snapshot.write(folder, number))
    }

    /// Publishes the model at `source`, a store or one version's folder, after checking all of it.
    pub fn import(&self, source: &Path) -> Result<String> {
        let (mut snapshot, version) = read_model(source)?;
        // Its types are now a person's choice, and do not follow the list.
        let list_types = Some(Default::default());
        snapshot.card = Card { imported_from: Some(version), list_types, ..snapshot.card.without_its_past() };
        self.publish(&snapshot)
    }

    pub fn remove(&self, version: &str) -> Result<()> {
        if self.0.is_remote() {
            self.0.remove(&format!("{}/{CARD}", key_of(version)))?;
        }
        self.0.remove_folder(&key_of(version))
    }

    /// What crashes left unfinished: drafts on a disk, and versions without a card in a bucket.
    pub(super) fn remove_leftovers(&self) -> Result<()> {
        let mut is_abandoned = BTreeMap::new();
        for object in self.0.walk(VERSIONS)? {
            let Some((folder, file)) = object.name.split_once('/') else { continue };
            let is_draft = if self.0.is_remote() { file != CARD } else { object.is_unfinished() };
            *is_abandoned.entry(folder.to_owned()).or_insert(true) &= is_draft && object.is_old();
        }
        is_abandoned.retain(|_, is_abandoned| *is_abandoned);
        is_abandoned.keys().try_for_each(|folder| self.0.remove_folder(&key_of(folder)))
    }
}

fn key_of(version: &str) -> String {
    format!("{VERSIONS}/{version}")
}

#[cfg(test)]
impl ModelStore {
    pub fn folder(&self, version: &str) -> std::path::PathBuf {
        self.place(version).into()
    }

    pub fn trainer_folder(&self) -> std::path::PathBuf {
        self.0.place("trainer").into()
    }
}
