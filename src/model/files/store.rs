//! A store of model versions. A version appears whole, and the highest is served unless one is pinned.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::shards::ShardKeys;
use super::sharing::RecentShards;
use super::writer::{ModelWriter, version_name};
use super::{CARD, Card, CardFile, ModelFolder, Snapshot, read_model};
use crate::model::{Model, Options};
use crate::store::{AtomicFolders, Lease, LeaseContender, OWNERS, Store, Term, durable, is_outage};

const VERSIONS: &str = "versions";
const LOCK: &str = "turns";
/// How long a process that freezes while it holds the lock keeps others waiting.
const LOCK_LEASE: Duration = Duration::from_secs(10);
const PIN: &str = "pin.json";
const PIN_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Pin {
    version: String,
}

pub fn version_number(version: &str) -> Option<u64> {
    version.split_once('-')?.0.parse().ok()
}

/// Clones share what has been written and downloaded, so a process should open a store once.
#[derive(Clone)]
pub struct ModelStore {
    store: Store,
    recent_shards: Arc<Mutex<RecentShards>>,
}

impl From<Store> for ModelStore {
    fn from(store: Store) -> Self {
        Self { store: store.with_cache(VERSIONS), recent_shards: Arc::default() }
    }
}

impl fmt::Display for ModelStore {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.store.fmt(out)
    }
}

impl ModelStore {
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Store::folder(folder.as_ref()).into()
    }

    /// `location` is a folder or a URL.
    pub fn open(location: &Path) -> Result<Self> {
        Store::open(location).map(Self::from)
    }

    /// Fails if nothing has ever been stored here, as is the case when the location is misspelt.
    pub fn expect_existing(&self) -> Result<()> {
        let is_ours =
            |name: &String| [VERSIONS, LOCK, "trainer", "lists", "review", "audits", OWNERS].contains(&name.as_str());
        let is_empty_folder = self.store.path("").is_some_and(|path| path.is_dir()) && self.store.list("")?.is_empty();
        let exists = is_empty_folder || self.store.folders("")?.iter().any(is_ours);
        anyhow::ensure!(exists, "{self} holds no model: there is no model store there");
        Ok(())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The version's folder or URL.
    pub fn place(&self, version: &str) -> String {
        self.store.place(&key_of(version))
    }

    pub fn model_folder(&self, version: &str) -> ModelFolder {
        ModelFolder::new(&self.store, &key_of(version))
    }

    pub(super) fn version_folders(&self) -> AtomicFolders<'_> {
        AtomicFolders { store: &self.store, parent: VERSIONS, marker: CARD }
    }

    pub(super) fn recent_shards(&self) -> MutexGuard<'_, RecentShards> {
        self.recent_shards.lock()
    }

    /// Numbers and names, oldest first.
    fn versions(&self) -> Result<Vec<(u64, String)>> {
        let names = self.version_folders().names()?;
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
        match self.pinned()? {
            Some(pinned) => Ok(Some(pinned)),
            None => self.newest(),
        }
    }

    /// The version with this name or number.
    pub fn find(&self, wanted: &str) -> Result<String> {
        let found = self.versions()?.into_iter().find(|(number, name)| name == wanted || wanted.parse() == Ok(*number));
        Ok(found.with_context(|| format!("{self} has no version {wanted:?}: see `model list`"))?.1)
    }

    pub fn pinned(&self) -> Result<Option<String>> {
        match self.read_pin() {
            Err(error) if !is_outage(&error) => Err(error.context("the pin is of no use: run `model unpin`")),
            outcome => outcome,
        }
    }

    fn read_pin(&self) -> Result<Option<String>> {
        let Some(pin) = self.store.read_versioned::<Pin>(PIN, PIN_FORMAT)? else { return Ok(None) };
        self.find(&pin.version).map(Some)
    }

    /// Waits until nobody else is changing the versions or the pin, and keeps them out until the lease is dropped.
    pub fn lock(&self) -> Result<Lease> {
        LeaseContender::new(&self.store, LOCK, LOCK_LEASE).wait()
    }

    pub fn pin(&self, version: &str) -> Result<()> {
        self.model_folder(version).open_servable()?.open_companion()?;
        self.store.write(PIN, &durable::versioned(PIN_FORMAT, &Pin { version: version.into() })?[..])
    }

    pub fn unpin(&self) -> Result<()> {
        self.store.remove(PIN)
    }

    /// Publishes `target` again, as an import, and lifts any pin. The default is the version before the current one.
    pub fn roll_back(&self, target: Option<String>) -> Result<String> {
        let current = self.current()?.with_context(|| format!("{self} holds no model"))?;
        let target = match target {
            Some(target) => target,
            None => self.version_before(&current)?,
        };
        let version = self.publish(&self.copy_of(&target, current)?)?;
        self.unpin()?;
        Ok(version)
    }

    /// `target`, to be published in place of `replaced`.
    pub fn copy_of(&self, target: &str, replaced: String) -> Result<Snapshot> {
        let (mut snapshot, _) = self.model_folder(target).open_servable()?.read()?;
        // One that was added later has learned answers that the rollback undoes.
        snapshot.student.take_if(|_| snapshot.card.original_created.is_some());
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
        let original = self.original_of(version);
        let learned_until = |version: &str| self.card_file(version).ok().map(|file| file.learned_until());
        // A transformer that was published again for its student's sake is the same model.
        let same =
            self.card_file(&original).ok().filter(|file| file.student.is_some()).map(|file| file.learned_until());
        let is_earlier = |(number, name): &(u64, String)| {
            Some(*number) < version_number(&original) && (same.is_none() || learned_until(name) != same)
        };
        let earlier = self.versions()?.into_iter().rev().find(is_earlier);
        let (_, name) = earlier
            .with_context(|| format!("the store keeps no version before {version}: see trainer.keep_versions"))?;
        Ok(name)
    }

    pub fn card_file(&self, version: &str) -> Result<CardFile> {
        self.model_folder(version).read_card()
    }

    pub fn card(&self, version: &str) -> Result<Card> {
        Ok(self.card_file(version)?.card)
    }

    /// The newest version that came by [`Self::import`], even if later ones cover it.
    pub fn newest_import(&self) -> Result<Option<String>> {
        for version in self.newest_first()? {
            match self.card(&version) {
                Ok(card) if card.imported_from.is_some() => return Ok(Some(version)),
                Err(error) if is_outage(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn load(&self, version: &str, options: &Options) -> Result<Arc<Model>> {
        self.model_folder(version).load(options)
    }

    /// All of a version's weights, and its teacher's or student's.
    pub fn read(&self, version: &str) -> Result<Snapshot> {
        Ok(self.model_folder(version).open()?.read()?.0)
    }

    /// Fails now if a later [`Self::publish`] would find the store unwritable.
    pub fn prepare(&self) -> Result<()> {
        let probe = format!("{VERSIONS}/{}{}", durable::UNFINISHED_PREFIX, self.store.token());
        let tried = self.store.write(&probe, &b"probe"[..]).and_then(|()| self.store.remove(&probe));
        tried.with_context(|| format!("cannot write to the model store {self}"))
    }

    /// Makes `snapshot` the current version, and returns its name.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<String> {
        self.publish_during(None, snapshot)
    }

    /// The same, but nothing appears once `term` is over.
    pub fn publish_during(&self, term: Option<&Term>, snapshot: &Snapshot) -> Result<String> {
        let number = self.versions()?.last().map_or(1, |(number, _)| number + 1);
        let version = version_name(number, snapshot)?;
        let mut written = ShardKeys::new();
        self.version_folders().add(&version, term, |draft| {
            let mut writer = ModelWriter::new(draft, self.recent_shards().for_version());
            let file = writer.write_model(snapshot, &version)?;
            written = writer.written;
            file.to_json()
        })?;
        self.recent_shards().add_version(written);
        Ok(version)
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
        self.version_folders().remove(version)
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
        self.store.place("trainer").into()
    }
}
