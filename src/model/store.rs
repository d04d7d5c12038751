//! A folder of model versions. A version appears by one rename, and the highest is the current one.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::files::{CARD, CardFile, StoredModel};
use super::{Card, Model, Options, Scorer, Snapshot, WeightSource};
use crate::durable;

/// No write takes this long, so what is unfinished by then was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct ModelStore {
    root: PathBuf,
}

/// Loads one version's folder, or a store's current version.
pub fn load(path: &Path, options: &Options) -> Result<Arc<dyn Scorer>> {
    let StoredModel { version, definition, weights, .. } = open_servable(path)?;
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
        let numbered = |name: String| Some((name.split_once('-')?.0.parse().ok()?, name));
        let mut versions: Vec<_> =
            entries.iter().filter_map(|entry| numbered(entry.file_name().into_string().ok()?)).collect();
        versions.sort();
        Ok(versions)
    }

    /// Every version, newest first.
    pub fn newest_first(&self) -> Result<Vec<String>> {
        Ok(self.versions()?.into_iter().rev().map(|(_, version)| version).collect())
    }

    pub fn current(&self) -> Result<Option<String>> {
        Ok(self.newest_first()?.into_iter().next())
    }

    pub fn card(&self, version: &str) -> Result<Card> {
        Ok(CardFile::read(&self.folder(version))?.card)
    }

    /// The newest version that came by [`Self::import`], even if later ones cover it.
    pub fn newest_import(&self) -> Result<Option<String>> {
        let is_import = |version: &String| self.card(version).is_ok_and(|card| card.imported_from.is_some());
        Ok(self.newest_first()?.into_iter().find(is_import))
    }

    pub fn load(&self, version: &str, options: &Options) -> Result<Arc<dyn Scorer>> {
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
        snapshot.card.imported_from = Some(version);
        self.publish(&snapshot)
    }

    /// Removes all but the newest `keep` versions, and what crashes left unfinished.
    pub fn prune(&self, keep: usize) -> Result<()> {
        let mut doomed: Vec<PathBuf> =
            self.newest_first()?.iter().skip(keep).map(|version| self.folder(version)).collect();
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
