//! The weights of a checkpoint: a model's folder that also holds the optimiser's state.
//!
//! An encoder's four buffers would be most of what a trainer writes, so they are stored more cheaply. Its shards hold
//! the moving average, which the version just published has too. The weights' small offsets from that, and Adam's
//! second moment, are in `bf16`. The first moment is left out: ten steps rebuild it.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor};
use half::bf16;

use super::writer::{ModelWriter, version_name};
use super::{CARD, ModelFolder, ModelStore, Snapshot, shards};
use crate::model::{WeightSource, Weights, read_values};
use crate::runtime::cores;
use crate::store::{AtomicFolders, Term};

const OPTIMISER: &str = "optimiser.safetensors";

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
        let (mut snapshot, mut optimiser) = (snapshot.clone(), optimiser.clone());
        compact(&mut snapshot.weights, &mut optimiser)?;

        self.store().remove_folder(key)?;
        let (mut checksum, mut written) = Default::default();
        AtomicFolders { store: self.store(), parent, marker: CARD }.add(name, Some(term), |draft| {
            let mut writer = ModelWriter::new(draft, self.recent_shards().for_checkpoint());
            let file = writer.write_model(&snapshot, &version)?;
            checksum = writer.write_weights(OPTIMISER, &optimiser)?;
            written = writer.written;
            file.to_json()
        })?;
        self.recent_shards().add_checkpoint(written);
        Ok(checksum)
    }

    /// The model and the optimiser's tensors.
    pub fn read_checkpoint(&self, key: &str, checksum: &str) -> Result<(Snapshot, Weights)> {
        let folder = ModelFolder::new(self.store(), key);
        let mut optimiser = folder.open_weights(OPTIMISER, checksum)?.whole()?;
        let mut snapshot = folder.open()?.read()?.0;
        for (name, weight) in &mut snapshot.weights.0 {
            if let Some(offset) = optimiser.0.remove(&format!("{name}/offset")) {
                optimiser.insert(format!("{name}/average"), weight.clone());
                *weight = (&*weight + offset)?;
            }
        }
        Ok((snapshot, optimiser))
    }
}

fn compact(weights: &mut Weights, optimiser: &mut Weights) -> Result<()> {
    for (name, weight) in weights.0.iter_mut().filter(|(name, _)| shards::shard_of(name).is_some()) {
        let Some(average) = optimiser.0.remove(&format!("{name}/average")) else { continue };
        cores::give_way();
        optimiser.insert(format!("{name}/offset"), offset_in_bf16(weight, &average)?);
        *weight = average;
        optimiser.0.remove(&format!("{name}/mean"));
        if let Some(square) = optimiser.0.get_mut(&format!("{name}/square")) {
            *square = square.to_dtype(DType::BF16)?;
        }
    }
    Ok(())
}

fn offset_in_bf16(weight: &Tensor, average: &Tensor) -> candle_core::Result<Tensor> {
    let offsets = read_values(weight, |weights| {
        read_values(average, |averages| {
            Ok(Vec::from_iter(weights.iter().zip(averages).map(|(weight, average)| bf16::from_f32(weight - average))))
        })
    })?;
    Tensor::from_vec(offsets, weight.shape(), weight.device())
}
