//! `card.json`: a model's card, with all that is needed to read the other files of its folder.

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Card;
use super::shards::Checksums;
use crate::model::{Authority, Decoding, Shape};
use crate::store::durable;

/// Format 3 added the light encoder and `teacher`, and format 4 the shards and `student`.
const FORMAT: u32 = 4;
const OLDEST_FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct CardFile {
    pub version: String,
    pub created: DateTime<Utc>,
    pub encoder: String,
    pub types: Vec<String>,
    #[serde(flatten)]
    pub card: Card,
    pub decoding: Decoding,
    #[serde(default)]
    pub authority: Authority,
    /// The version of the transformer that taught it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher: Option<String>,
    /// The version of its fallback student.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub student: Option<String>,
    pub(super) shape: StoredShape,
    /// Of `weights.safetensors`, which has every tensor that is in no shard.
    pub(super) weights_checksum: String,
    #[serde(default, skip_serializing_if = "Checksums::is_empty")]
    pub(super) shards: Checksums,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredShape {
    #[serde(flatten)]
    pub sizes: Shape,
    /// False only in a model that was trained on from one of format 1.
    natural_spelling: bool,
}

impl From<Shape> for StoredShape {
    fn from(sizes: Shape) -> Self {
        Self { sizes, natural_spelling: true }
    }
}

impl CardFile {
    /// It has learned no answer that training first saw after this.
    pub fn learned_until(&self) -> DateTime<Utc> {
        self.card.original_created.unwrap_or(self.created)
    }

    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        let format = durable::format_of(json)?;
        ensure!(format >= OLDEST_FORMAT, "it has format {format}, which is no longer read: train the model again");
        let file: Self = durable::parse_versioned(json, FORMAT)?;
        ensure!(
            file.shape.natural_spelling,
            "it comes from a model of format 1, which is no longer read: train the model again"
        );
        Ok(file)
    }

    pub(super) fn to_json(&self) -> Result<Vec<u8>> {
        durable::versioned_pretty(FORMAT, self)
    }
}
