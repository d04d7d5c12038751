//! Reads and checks one model's folder, on a disk or in a bucket.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::shards::{self, ShardedWeights};
use super::weights_file::WeightsFile;
use super::{CARD, CardFile, ModelStore, STUDENT, Snapshot, TEACHER, TOKENIZER, WEIGHTS};
use crate::model::{Definition, ExitWeights, Model, Neighbours, Options, WeightSource};
use crate::store::{Store, is_outage};

/// Loads one version's folder, or a store's current version.
#[cfg(test)]
pub fn load(location: &Path, options: &Options) -> Result<Arc<Model>> {
    ModelFolder::locate(location)?.load(options)
}

/// All the weights of what [`ModelFolder::locate`] finds, and its version.
pub fn read_model(location: &Path) -> Result<(Snapshot, String)> {
    ModelFolder::locate(location)?.open_servable()?.read()
}

/// A version's model, and any teacher or student that came with it.
#[derive(Default)]
pub struct LoadedVersion {
    pub transformer: Option<Arc<Model>>,
    pub light: Option<Arc<Model>>,
}

/// Where a model is. Nothing has been read yet.
#[derive(Clone)]
pub struct ModelFolder {
    store: Store,
    /// Empty, or else it ends with a slash.
    prefix: String,
}

impl fmt::Display for ModelFolder {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.store.place(&self.prefix).trim_end_matches('/'))
    }
}

impl ModelFolder {
    /// An empty `key` means the store's root.
    pub(super) fn new(store: &Store, key: &str) -> Self {
        let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
        Self { store: store.clone(), prefix }
    }

    /// `location` is one version's folder, or a store, whose current version is then meant.
    pub fn locate(location: &Path) -> Result<Self> {
        let models = ModelStore::open(location)?;
        if let Some(path) = models.store().path("") {
            ensure!(path.is_dir(), "the model {} is not a folder", path.display());
        }
        if models.store().read(CARD)?.is_some() {
            return Ok(Self::new(models.store(), ""));
        }
        let version = models.current()?;
        let version =
            version.with_context(|| format!("{models} holds no model: it has neither {CARD} nor a version"))?;
        Ok(models.model_folder(&version))
    }

    pub fn load(&self, options: &Options) -> Result<Arc<Model>> {
        self.open_servable()?.load(options)
    }

    /// With its fallback student, or `with_teacher` its teacher, unless that is damaged.
    pub fn load_version(&self, options: &Options, with_teacher: bool) -> Result<LoadedVersion> {
        let model = self.open_servable()?;
        let is_light = model.definition.shape.is_light();
        let companion = if is_light && !with_teacher { Ok(None) } else { model.load_companion(options) };
        let companion = match companion {
            Ok(companion) => companion,
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => {
                tracing::warn!("{error:#}");
                None
            }
        };
        let model = Some(model.load(options)?);
        Ok(match is_light {
            true => LoadedVersion { transformer: companion, light: model },
            false => LoadedVersion { transformer: model, light: companion },
        })
    }

    pub(super) fn read_card(&self) -> Result<CardFile> {
        let key = self.key(CARD);
        let json = self.store.read(&key)?.with_context(|| format!("{} is missing", self.store.place(&key)))?;
        CardFile::parse(&json).with_context(|| format!("cannot read {}", self.store.place(&key)))
    }

    pub(super) fn open(&self) -> Result<StoredModel> {
        self.open_and_check().with_context(|| format!("cannot load the model in {self}"))
    }

    /// A checkpoint's model is not servable: it lacks the profile that int8 needs.
    pub(super) fn open_servable(&self) -> Result<StoredModel> {
        let model = self.open()?;
        model.check_profile().with_context(|| format!("the model in {self} cannot be served"))?;
        Ok(model)
    }

    pub(super) fn open_weights(&self, name: &str, checksum: &str) -> Result<WeightsFile> {
        WeightsFile::open(&self.store, &self.key(name), checksum)
    }

    fn open_and_check(&self) -> Result<StoredModel> {
        let file = self.read_card()?;
        let shape = file.shape.sizes.clone();
        let mut weights = ShardedWeights(vec![self.open_weights(WEIGHTS, &file.weights_checksum)?]);
        for (shard, checksum) in &file.shards {
            weights.0.push(self.open_weights(&shards::file_name(shard)?, checksum)?);
        }
        shape.check(&weights, file.types.len())?;
        let tokenizer = if shape.vocabulary > 0 { Some(self.read_tokenizer().context(TOKENIZER)?) } else { None };
        ensure!(file.teacher.is_none() || shape.is_light(), "only a light model can have a teacher");
        ensure!(file.student.is_none() || !shape.is_light(), "only a transformer can have a student");
        file.decoding.check()?;
        Neighbours::read(&weights, &shape, file.types.len())?;
        ExitWeights::first_layer(&weights, &shape)?;

        let mut definition = Definition::new(file.encoder.clone(), shape, file.types.clone(), tokenizer)?;
        definition.decoding = file.decoding;
        definition.authority = file.authority.clone();
        Ok(StoredModel { folder: self.clone(), file, definition, weights })
    }

    fn read_tokenizer(&self) -> Result<Arc<str>> {
        let json = self.store.read(&self.key(TOKENIZER))?.context("it is missing")?;
        Ok(str::from_utf8(&json)?.into())
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

/// A checked model, whose weights are still in their files.
pub(super) struct StoredModel {
    folder: ModelFolder,
    pub file: CardFile,
    definition: Definition,
    weights: ShardedWeights,
}

impl StoredModel {
    /// A light model's teacher, or a transformer's student. A damaged student counts as none, since another is soon made.
    pub fn open_companion(&self) -> Result<Option<Self>> {
        if self.file.teacher.is_some() {
            return self.open_inner(TEACHER, false).map(Some);
        }
        match self.file.student.as_ref().map(|_| self.open_inner(STUDENT, true)).transpose() {
            Err(error) if !is_outage(&error) => {
                tracing::warn!("{error:#}; {} does without its student", self.file.version);
                Ok(None)
            }
            opened => opened,
        }
    }

    fn open_inner(&self, name: &str, is_light: bool) -> Result<Self> {
        let kind = if is_light { "light model" } else { "transformer" };
        let version = &self.file.version;
        let companion = ModelFolder::new(&self.folder.store, &self.folder.key(name)).open()?;
        ensure!(companion.definition.shape.is_light() == is_light, "the {name} of {version} is no {kind}");
        companion.check_profile().with_context(|| format!("the {name} of {version} cannot be served"))?;
        Ok(companion)
    }

    /// All its weights and its companion's, and its version.
    pub fn read(self) -> Result<(Snapshot, String)> {
        let companion = self.open_companion()?.map(Self::read_alone).transpose()?.map(Arc::new);
        let version = self.file.version.clone();
        let mut snapshot = self.read_alone()?;
        match snapshot.definition.shape.is_light() {
            true => snapshot.teacher = companion,
            false => snapshot.student = companion,
        }
        Ok((snapshot, version))
    }

    fn read_alone(self) -> Result<Snapshot> {
        Ok(Snapshot { card: self.file.card, ..Snapshot::untrained(self.definition, self.weights.whole()?) })
    }

    fn check_profile(&self) -> Result<()> {
        self.weights.check(&self.definition.shape.profile_tensors())
    }

    fn load(self, options: &Options) -> Result<Arc<Model>> {
        Ok(Arc::new(Model::new(self.file.version, &self.definition, &self.weights, options)?))
    }

    fn load_companion(&self, options: &Options) -> Result<Option<Arc<Model>>> {
        self.open_companion()?.map(|companion| companion.load(options)).transpose()
    }
}
