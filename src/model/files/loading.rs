//! From what a user names, a store or one version's folder, to a model that is ready to serve.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::snapshot::{CARD, StoredModel};
use super::{ModelStore, Snapshot};
use crate::model::{Model, Options, WeightSource};
use crate::store::LocalFolder;

/// Loads one version's folder, or a store's current version.
pub fn load(location: &Path, options: &Options) -> Result<Arc<Model>> {
    serve(open_servable(&locate(location, false)?)?, options)
}

/// The same, and its teacher if it has one that can be loaded.
pub fn load_with_teacher(location: &Path, options: &Options) -> Result<(Arc<Model>, Option<Arc<Model>>)> {
    let folder = locate(location, true)?;
    let stored = open_servable(&folder)?;
    let teacher = stored.teacher().and_then(|teacher| teacher.map(|teacher| serve(teacher, options)).transpose());
    let teacher = teacher.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
    Ok((serve(stored, options)?, teacher))
}

/// All the weights of what [`load`] would serve, and its version.
pub fn read_model(location: &Path) -> Result<(Snapshot, String)> {
    let folder = locate(location, true)?;
    open_servable(&folder)?.read()
}

fn serve(StoredModel { version, definition, weights, .. }: StoredModel, options: &Options) -> Result<Arc<Model>> {
    Ok(Arc::new(Model::new(version, &definition, &weights, options)?))
}

fn locate(location: &Path, with_teacher: bool) -> Result<LocalFolder> {
    let models = ModelStore::open(location)?;
    if let Some(path) = models.store().path("") {
        ensure!(path.is_dir(), "the model {} is not a folder", path.display());
    }
    if models.store().read(CARD)?.is_some() {
        return models.fetch_folder("", with_teacher);
    }
    let version = models.current()?;
    let version = version.with_context(|| format!("{models} holds no model: it has neither {CARD} nor a version"))?;
    models.fetch(&version, with_teacher)
}

pub(super) fn open_servable(folder: &Path) -> Result<StoredModel> {
    let stored = StoredModel::open(folder)?;
    let profile = stored.weights.check(&stored.definition.shape.profile_tensors());
    profile.with_context(|| format!("the model in {} cannot be served", folder.display()))?;
    Ok(stored)
}
