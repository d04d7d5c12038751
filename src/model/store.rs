//! A folder of model versions. A version appears by one rename, and the highest is served unless one is pinned.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::files::{CARD, CardFile, StoredModel};
use super::{Card, Model, Options, Snapshot, WeightSource};
use crate::durable;

/// No write takes this long, so what is unfinished by then was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

const PIN: &str = "pin.json";
const PIN_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Pin {
    version: String,
}

pub fn version_number(version: &str) -> Option<u64> {
    version.split_once('-')?.0.parse().ok()
}

#[derive(Clone, Debug)]
pub struct ModelStore {
    root: PathBuf,
}

/// Loads one version's folder, or a store's current version.
pub fn load(path: &Path, options: &Options) -> Result<Arc<Model>> {
    serve(open_servable(path)?, options)
}

/// The same, and its teacher if it has one that can be loaded.
pub fn load_with_teacher(path: &Path, options: &Options) -> Result<(Arc<Model>, Option<Arc<Model>>)> {
    let stored = open_servable(path)?;
    let teacher = stored.teacher().and_then(|teacher| teacher.map(|teacher| serve(teacher, options)).transpose());
    let teacher = teacher.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
    Ok((serve(stored, options)?, teacher))
}

/// All the weights of what [`load`] would serve.
pub fn read_model(path: &Path) -> Result<Snapshot> {
    Ok(open_servable(path)?.read()?.0)
}

fn serve(StoredModel { version, definition, weights, .. }: StoredModel, options: &Options) -> Result<Arc<Model>> {
    Ok(Arc::new(Model::new(version, &definition, &weights, options)?))
}

fn open_servable(path: &Path) -> Result<StoredModel> {
    ensure!(path.is_dir(), "the model {} is not a folder", path.display());
    let store = ModelStore::new(path);
    let folder =
        if path.join(CARD).exists() { Some(path.to_owned()) } else { store.current()?.map(|v| store.folder(&v)) };
    let folder =
        folder.with_context(|| format!("{} holds no model: it has neither {CARD} nor a version", path.display()))?;
    let stored = StoredModel::open(&folder)?;
    let profile = stored.weights.check(&stored.definition.shape.profile_tensors());
    profile.with_context(|| format!("the model in {} cannot be served", folder.display()))?;
    Ok(stored)
}

impl ModelStore {
    pub fn new(root: impl AsRef<Path>) -> Self {
        Self { root: root.as_ref().to_owned() }
    }

    /// Where the trainer keeps its own state.
    pub fn trainer_folder(&self) -> PathBuf {
        self.root.join("trainer")
    }

    pub fn folder(&self, version: &str) -> PathBuf {
        self.versions_folder().join(version)
    }

    fn versions_folder(&self) -> PathBuf {
        self.root.join("versions")
    }

    /// Numbers and names, oldest first.
    fn versions(&self) -> Result<Vec<(u64, String)>> {
        let entries = match fs::read_dir(self.versions_folder()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
        };
        let entries = entries.with_context(|| format!("cannot list the model store {}", self.root.display()))?;
        let numbered = |name: String| Some((version_number(&name)?, name));
        let mut versions: Vec<_> =
            entries.iter().filter_map(|entry| numbered(entry.file_name().into_string().ok()?)).collect();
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
        Ok(found.with_context(|| format!("{} has no version {wanted:?}: see `model list`", self.root.display()))?.1)
    }

    pub fn pinned(&self) -> Result<Option<String>> {
        let is_missing = |error: &anyhow::Error| {
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound)
        };
        match durable::read_versioned::<Pin>(&self.root.join(PIN), PIN_FORMAT) {
            Err(error) if is_missing(&error) => Ok(None),
            pin => {
                pin.and_then(|pin| self.find(&pin.version)).map(Some).context("the pin is of no use: run `model unpin`")
            }
        }
    }

    /// Waits until nobody else is changing the versions or the pin, and keeps them out until the file is dropped.
    pub fn take_turn(&self) -> Result<File> {
        let path = self.root.join("lock");
        // Reading is enough for a lock, and another user may have made the file.
        let file = File::open(&path).or_else(|_| fs::create_dir_all(&self.root).and_then(|()| File::create(&path)));
        file.and_then(|file| file.lock().map(|()| file)).with_context(|| format!("cannot lock {}", path.display()))
    }

    pub fn pin(&self, version: &str) -> Result<()> {
        open_servable(&self.folder(version))?.teacher()?;
        durable::write_versioned(&self.root.join(PIN), PIN_FORMAT, &Pin { version: version.into() })
    }

    pub fn unpin(&self) -> Result<()> {
        match fs::remove_file(self.root.join(PIN)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => {
                removed.with_context(|| format!("cannot remove {}", self.root.join(PIN).display()))?;
                durable::sync(&self.root)
            }
        }
    }

    /// Publishes `target` again, as an import, and lifts any pin. The default is the version before the current one.
    pub fn roll_back(&self, target: Option<String>) -> Result<String> {
        let current = self.current()?.with_context(|| format!("{} holds no model", self.root.display()))?;
        let target = target.map_or_else(|| self.version_before(&current), Ok)?;
        let (mut snapshot, _) = open_servable(&self.folder(&target))?.read()?;
        (snapshot.card.imported_from, snapshot.card.replaces) = (Some(self.original_of(&target)), Some(current));
        let version = self.publish(&snapshot)?;
        self.unpin().map(|()| version)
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
        CardFile::read(&self.folder(version))
    }

    pub fn card(&self, version: &str) -> Result<Card> {
        Ok(self.card_file(version)?.card)
    }

    /// The newest version that came by [`Self::import`], even if later ones cover it.
    pub fn newest_import(&self) -> Result<Option<String>> {
        let is_import = |version: &String| self.card(version).is_ok_and(|card| card.imported_from.is_some());
        Ok(self.newest_first()?.into_iter().find(is_import))
    }

    pub fn load(&self, version: &str, options: &Options) -> Result<Arc<Model>> {
        load(&self.folder(version), options)
    }

    /// Fails now if a later [`Self::publish`] would find the store unwritable.
    pub fn prepare(&self) -> Result<()> {
        self.stage().map(drop)
    }

    fn stage(&self) -> Result<tempfile::TempDir> {
        let stage = || {
            fs::create_dir_all(self.versions_folder())?;
            tempfile::Builder::new().prefix(durable::UNFINISHED_PREFIX).tempdir_in(self.versions_folder())
        };
        stage().with_context(|| format!("cannot write to the model store {}", self.root.display()))
    }

    /// Makes `snapshot` the current version, and returns its name.
    pub fn publish(&self, snapshot: &Snapshot) -> Result<String> {
        let staged = self.stage()?;
        let number = self.versions()?.last().map_or(1, |(number, _)| number + 1);
        let version = snapshot.write(staged.path(), number)?;
        let folder = self.folder(&version);
        fs::rename(staged.path(), &folder).with_context(|| format!("cannot publish {}", folder.display()))?;
        durable::sync(&self.versions_folder())?;
        Ok(version)
    }

    /// Publishes the model at `source`, a store or one version's folder, after checking all of it.
    pub fn import(&self, source: &Path) -> Result<String> {
        let (mut snapshot, version) = open_servable(source)?.read()?;
        (snapshot.card.imported_from, snapshot.card.replaces) = (Some(version), None);
        self.publish(&snapshot)
    }

    /// Removes all but the newest `keep` versions and the pinned one, and what crashes left unfinished.
    pub fn prune(&self, keep: usize) -> Result<()> {
        let (pinned, old) = (self.pinned().ok().flatten(), self.newest_first()?.into_iter().skip(keep));
        let mut doomed: Vec<PathBuf> =
            old.filter(|version| Some(version) != pinned.as_ref()).map(|version| self.folder(&version)).collect();
        for entry in fs::read_dir(self.versions_folder())? {
            let entry = entry?;
            let is_old = || {
                entry
                    .metadata()
                    .and_then(|facts| facts.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
            };
            if entry.file_name().to_string_lossy().starts_with(durable::UNFINISHED_PREFIX) && is_old() {
                doomed.push(entry.path());
            }
        }
        let remove = |folder: &PathBuf| {
            fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))
        };
        doomed.iter().try_for_each(remove)
    }
}
