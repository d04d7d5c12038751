//! One model as a folder: `card.json`, `tokenizer.json` and `weights.safetensors`. A student has its teacher within.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Card, WeightsFile};
use crate::model::{Authority, Decoding, Definition, Neighbours, Shape, WeightSource, Weights};
use crate::store::{Store, durable};

/// Format 1 lacks `decoding` and `natural_spelling`, whose defaults are what it meant.
const TRANSFORMER_FORMAT: u32 = 2;
/// Adds the light encoder and `teacher`. A transformer is still written as before, so that older taggers can read it.
const FORMAT: u32 = 3;
/// Written last, so a folder without it holds no model.
pub const CARD: &str = "card.json";
/// The teacher's folder, and the end of its version.
pub const TEACHER: &str = "teacher";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "weights.safetensors";

#[derive(Serialize, Deserialize)]
pub struct CardFile {
    pub version: String,
    pub created: DateTime<Utc>,
    pub encoder: String,
    pub types: Vec<String>,
    #[serde(flatten)]
    pub card: Card,
    #[serde(default)]
    pub decoding: Decoding,
    #[serde(default)]
    pub authority: Authority,
    /// The version of the transformer that taught it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher: Option<String>,
    shape: Shape,
    weights_checksum: String,
}

impl CardFile {
    /// It has learned no answer that a window first had after this.
    pub fn learned_until(&self) -> DateTime<Utc> {
        self.card.original_created.unwrap_or(self.created)
    }

    pub(super) fn read(store: &Store, key: &str) -> Result<Self> {
        store.read_versioned(key, FORMAT)?.with_context(|| format!("{} is missing", store.place(key)))
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub definition: Definition,
    pub weights: Weights,
    pub card: Card,
    pub teacher: Option<Arc<Snapshot>>,
}

impl Snapshot {
    /// Fills `folder` and returns the version, which adds part of a checksum to `number` to tell stores apart.
    pub fn write(&self, folder: &Path, number: u64) -> Result<String> {
        self.write_as(folder, &|checksum| format!("{number:06}-{}", &checksum[..8]))
    }

    fn write_as(&self, folder: &Path, name: &dyn Fn(&str) -> String) -> Result<String> {
        let Definition { encoder, shape, types, decoding, authority, tokenizer_json, .. } = self.definition.clone();
        if let Some(json) = tokenizer_json {
            durable::replace(&folder.join(TOKENIZER), |file| Ok(file.write_all(json.as_bytes())?))?;
        }
        let weights_checksum = self.weights.write(&folder.join(WEIGHTS))?;
        let (version, format) = (name(&weights_checksum), if shape.is_light() { FORMAT } else { TRANSFORMER_FORMAT });
        let write_within =
            |teacher: &Self| teacher.write_as(&folder.join(TEACHER), &|_| format!("{version}/{TEACHER}"));
        let teacher = self.teacher.as_deref().map(write_within).transpose()?;
        let (created, card) = (Utc::now(), self.card.clone());
        let file =
            CardFile { version, created, encoder, types, card, decoding, authority, teacher, shape, weights_checksum };
        durable::write_versioned(&folder.join(CARD), format, &file)?;
        Ok(file.version)
    }

    /// Of its types, and its teacher's, just those in `types` are then retired.
    pub fn retire(&mut self, types: &BTreeSet<String>) {
        let own = self.definition.types.iter().filter(|name| types.contains(*name));
        self.definition.authority.retired_types = own.cloned().collect();
        self.teacher.iter_mut().for_each(|teacher| Arc::make_mut(teacher).retire(types));
    }

    /// A copy that later steps of training leave as it is.
    pub fn detached(&self) -> Result<Self> {
        let copy = |(name, tensor): (&String, &candle_core::Tensor)| Ok((name.clone(), tensor.force_contiguous()?));
        Ok(Self { weights: Weights(self.weights.0.iter().map(copy).collect::<Result<_>>()?), ..self.clone() })
    }

    /// The model in `folder`, and its version.
    pub fn read(folder: &Path) -> Result<(Self, String)> {
        StoredModel::open(folder)?.read()
    }
}

/// A checked model, whose weights are still on the disk.
pub(super) struct StoredModel {
    pub version: String,
    pub definition: Definition,
    pub weights: WeightsFile,
    card: Card,
    teachers_folder: Option<PathBuf>,
}

impl StoredModel {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let file = CardFile::read(&Store::folder(folder), CARD)?;
            let weights = WeightsFile::open(&folder.join(WEIGHTS), &file.weights_checksum)?;
            file.shape.check(&weights, file.types.len())?;
            let tokenizer = (file.shape.vocabulary > 0).then(|| fs::read_to_string(folder.join(TOKENIZER)));
            let tokenizer = tokenizer.transpose().context(TOKENIZER)?.map(Into::into);
            ensure!(file.teacher.is_none() || file.shape.is_light(), "only a light model can have a teacher");
            file.decoding.check()?;
            Neighbours::read(&weights, &file.shape, file.types.len())?;
            let definition = Definition::new(file.encoder, file.shape, file.types, tokenizer)?;
            let definition = Definition { decoding: file.decoding, authority: file.authority, ..definition };
            let teachers_folder = file.teacher.map(|_| folder.join(TEACHER));
            anyhow::Ok(Self { version: file.version, definition, weights, card: file.card, teachers_folder })
        };
        open().with_context(|| format!("cannot load the model in {}", folder.display()))
    }

    pub fn teacher(&self) -> Result<Option<Self>> {
        let Some(teacher) = self.teachers_folder.as_deref().map(Self::open).transpose()? else { return Ok(None) };
        ensure!(!teacher.definition.shape.is_light(), "the teacher of {} is no transformer", self.version);
        let profile = teacher.weights.check(&teacher.definition.shape.profile_tensors());
        profile.with_context(|| format!("the teacher of {} cannot be served", self.version))?;
        Ok(Some(teacher))
    }

    pub fn read(self) -> Result<(Snapshot, String)> {
        let teacher = self.teacher()?.map(Self::read).transpose()?.map(|(teacher, _)| Arc::new(teacher));
        Ok((
            Snapshot { definition: self.definition, weights: self.weights.whole()?, card: self.card, teacher },
            self.version,
        ))
    }
}
