//! An encoder's weights are stored as shards: a file for the embeddings, and one for each layer. A shard that has not
//! changed, as a frozen one never does, is shared with an earlier folder and not written again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};

use super::weights_file::WeightsFile;
use crate::model::{Shape, WeightSource, Weights};

/// By the shard's name.
pub type Checksums = BTreeMap<String, String>;

/// The keys of the shards in one folder, by their checksums.
pub type ShardKeys = HashMap<String, String>;

#[derive(Default)]
pub struct Split {
    pub shards: BTreeMap<String, Weights>,
    /// The head, and what serving adds. These are small, and change with every step.
    pub rest: Weights,
}

pub fn split(weights: &Weights, shape: &Shape) -> Split {
    // The profile is named after the layers, but changes even for a frozen one.
    let profile: BTreeSet<String> = shape.profile_tensors().into_iter().map(|(name, _)| name).collect();
    let mut split = Split::default();
    for (name, tensor) in &weights.0 {
        let part = match shard_of(name) {
            Some(shard) if !profile.contains(name) => split.shards.entry(shard).or_default(),
            _ => &mut split.rest,
        };
        part.insert(name, tensor.clone());
    }
    split
}

pub fn shard_of(tensor: &str) -> Option<String> {
    let mut parts = tensor.split('.');
    match parts.next()? {
        "layers" => Some(format!("layer-{}", parts.next()?)),
        part @ ("embeddings" | "light") => Some(part.into()),
        _ => None,
    }
}

/// A shard's name comes from a card, and must not lead out of the folder.
pub fn file_name(shard: &str) -> Result<String> {
    ensure!(shard.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'), "{shard:?} is not the name of a shard");
    Ok(format!("{shard}.safetensors"))
}

/// The tensors of several files.
pub struct ShardedWeights(pub Vec<WeightsFile>);

impl ShardedWeights {
    fn file_with(&self, name: &str) -> Result<&WeightsFile> {
        self.0.iter().find(|file| file.contains(name)).with_context(|| format!("the tensor {name} is missing"))
    }
}

impl WeightSource for ShardedWeights {
    fn names(&self) -> Vec<String> {
        self.0.iter().flat_map(WeightsFile::names).collect()
    }

    fn dimensions(&self, name: &str) -> Result<&[usize]> {
        self.file_with(name)?.dimensions(name)
    }

    fn in_pieces(&self, name: &str, take: &mut dyn FnMut(&[f32])) -> Result<()> {
        self.file_with(name)?.in_pieces(name, take)
    }
}
