//! The weights of a checkpoint: a model's folder that also holds the optimiser's state.

use anyhow::{Context, Result};

use super::writer::{ModelWriter, version_name};
use super::{CARD, ModelFolder, ModelStore, Snapshot, shards};
use crate::model::{WeightSource, Weights};
use crate::store::{AtomicFolders, Term};

const OPTIMISER: &str = "optimiser.safetensors";
const AVERAGE_FOLDER: &str = "average/";
/// Among the optimiser's tensors, a weight's moving average has its name with this added.
const AVERAGE_SUFFIX: &str = "/average";

impl ModelStore {
    /// Replaces the folder `key`, unless `term` is over. Returns the checksum that [`Self::read_checkpoint`] needs.
    pub fn write_checkpoint(
        &self,
        term: &Term,
        key: &str,
        number: u64,
        snapshot: &Snapshot,
        optimiser: &Weights,
    ) -> Result<String> {
        let (parent, name) = key.rsplit_once('/').context("a checkpoint needs a parent folder")?;
        let version = version_name(number, snapshot)?;

        // The average is stored as a version is, so that the two can share shards.
        let (average, mut rest) = separate_average(optimiser);
        let average = shards::split(&average, &snapshot.definition.shape);
        insert_average(&mut rest, average.rest);

        self.store().remove_folder(key)?;
        let (mut checksum, mut written) = Default::default();
        AtomicFolders { store: self.store(), parent, marker: CARD }.add(name, Some(term), |draft| {
            let mut writer = ModelWriter::new(draft, self.recent_shards().for_checkpoint());
            let mut file = writer.write_model(snapshot, &version)?;
            checksum = writer.write_weights(OPTIMISER, &rest)?;
            writer.shareable.extend(self.recent_shards().for_average());
            file.average_shards = writer.write_shards(AVERAGE_FOLDER, &average.shards)?;
            written = writer.written;
            file.to_json()
        })?;
        self.recent_shards().add_checkpoint(written);
        Ok(checksum)
    }

    /// The model and the optimiser's tensors, as [`Self::write_checkpoint`] was given them.
    pub fn read_checkpoint(&self, key: &str, checksum: &str) -> Result<(Snapshot, Weights)> {
        let folder = ModelFolder::new(self.store(), key);
        let mut optimiser = folder.open_weights(OPTIMISER, checksum)?.whole()?;
        let model = folder.open()?;
        for (shard, checksum) in &model.file.average_shards {
            let name = format!("{AVERAGE_FOLDER}{}", shards::file_name(shard)?);
            insert_average(&mut optimiser, folder.open_weights(&name, checksum)?.whole()?);
        }
        Ok((model.read()?.0, optimiser))
    }
}

/// The moving average, under the weights' own names, and the other tensors.
fn separate_average(optimiser: &Weights) -> (Weights, Weights) {
    let (mut average, mut others) = (Weights::default(), Weights::default());
    for (name, tensor) in &optimiser.0 {
        match name.strip_suffix(AVERAGE_SUFFIX) {
            Some(weight) => average.insert(weight, tensor.clone()),
            None => others.insert(name, tensor.clone()),
        }
    }
    (average, others)
}

fn insert_average(optimiser: &mut Weights, average: Weights) {
    for (name, tensor) in average.0 {
        optimiser.insert(format!("{name}{AVERAGE_SUFFIX}"), tensor);
    }
}
