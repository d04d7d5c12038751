//! One model as a folder: `card.json`, `tokenizer.json` and `weights.safetensors`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::passages::Splitter;
use super::reuse::Latest;
use super::shape::Shape;
use super::source::WeightsFile;
use super::{Card, Decoding, Disguise, Neighbours, Passage, WeightSource, Weights};
use crate::durable;
use crate::text::ByteSpan;

/// Format 1 lacks `decoding` and `natural_spelling`, whose defaults are what it meant.
const FORMAT: u32 = 2;
pub(super) const CARD: &str = "card.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "weights.safetensors";

/// All of a model but its weights.
#[derive(Clone)]
pub struct Definition {
    pub encoder: String,
    pub shape: Shape,
    pub types: Vec<String>,
    pub decoding: Decoding,
    tokenizer_json: Arc<str>,
    pub(super) splitter: Arc<Splitter>,
}

impl Definition {
    pub(super) fn new(encoder: String, shape: Shape, types: Vec<String>, tokenizer_json: String) -> Result<Self> {
        static SPLITTER: Latest<Splitter> = Latest::new();
        let hash = xxh3_128_with_seed(tokenizer_json.as_bytes(), xxh3_64(&serde_json::to_vec(&shape)?));
        let splitter = SPLITTER.get_or_make(hash, || Splitter::new(&tokenizer_json, &shape))?;
        Ok(Self {
            encoder,
            shape,
            types,
            decoding: Decoding::default(),
            tokenizer_json: tokenizer_json.into(),
            splitter,
        })
    }

    pub fn split(&self, text: &str) -> Result<Vec<Passage>> {
        self.split_disguised(text, |_| Disguise::None)
    }

    /// `disguise` is asked about each word, in order.
    pub fn split_disguised(&self, text: &str, disguise: impl FnMut(ByteSpan) -> Disguise) -> Result<Vec<Passage>> {
        self.splitter.split(text, disguise)
    }

    /// The words that `max_span_words` counts.
    pub fn words(&self, text: &str) -> Vec<ByteSpan> {
        self.splitter.words(text)
    }

    pub fn class_of(&self, r#type: &str) -> Option<usize> {
        self.types.iter().position(|known| known == r#type).map(|index| index + 1)
    }
}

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
    shape: Shape,
    weights_checksum: String,
}

impl CardFile {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        durable::read_versioned(&folder.join(CARD), FORMAT)
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub definition: Definition,
    pub weights: Weights,
    pub card: Card,
}

impl Snapshot {
    /// Fills `folder` and returns the version, which adds part of a checksum to `number` to tell stores apart.
    pub fn write(&self, folder: &Path, number: u64) -> Result<String> {
        let Definition { encoder, shape, types, decoding, tokenizer_json, .. } = self.definition.clone();
        durable::replace(&folder.join(TOKENIZER), |file| Ok(file.write_all(tokenizer_json.as_bytes())?))?;
        let weights_checksum = self.weights.write(&folder.join(WEIGHTS))?;
        let version = format!("{number:06}-{}", &weights_checksum[..8]);
        let file = CardFile {
            version,
            created: Utc::now(),
            encoder,
            types,
            card: self.card.clone(),
            decoding,
            shape,
            weights_checksum,
        };
        durable::write_versioned(&folder.join(CARD), FORMAT, &file)?;
        Ok(file.version)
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
}

impl StoredModel {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let file = CardFile::read(folder)?;
            let weights = WeightsFile::open(&folder.join(WEIGHTS), &file.weights_checksum)?;
            file.shape.check(&weights, file.types.len())?;
            let tokenizer = fs::read_to_string(folder.join(TOKENIZER)).context(TOKENIZER)?;
            file.decoding.check()?;
            Neighbours::read(&weights, &file.shape, file.types.len())?;
            let definition = Definition::new(file.encoder, file.shape, file.types, tokenizer)?;
            let definition = Definition { decoding: file.decoding, ..definition };
            anyhow::Ok(Self { version: file.version, definition, weights, card: file.card })
        };
        open().with_context(|| format!("cannot load the model in {}", folder.display()))
    }

    pub fn read(self) -> Result<(Snapshot, String)> {
        Ok((Snapshot { definition: self.definition, weights: self.weights.whole()?, card: self.card }, self.version))
    }
}
