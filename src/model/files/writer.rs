//! Writes one model's folder.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::Utc;

use super::shards::{self, Checksums, ShardKeys};
use super::weights_file::EncodedWeights;
use super::{CARD, CardFile, STUDENT, Snapshot, TEACHER, TOKENIZER, WEIGHTS};
use crate::model::Weights;
use crate::store::Draft;

/// Adds the start of the card's `weights_checksum` to `number`, to tell the versions of different stores apart.
pub fn version_name(number: u64, snapshot: &Snapshot) -> Result<String> {
    let rest = shards::split(&snapshot.weights, &snapshot.definition.shape).rest;
    Ok(format!("{number:06}-{}", &EncodedWeights::new(&rest)?.digest.checksum[..8]))
}

pub struct ModelWriter<'a> {
    draft: &'a Draft<'a>,
    /// Shards of other folders that this one may share.
    shareable: ShardKeys,
    /// This folder's shards so far.
    pub written: ShardKeys,
}

impl<'a> ModelWriter<'a> {
    pub fn new(draft: &'a Draft<'a>, shareable: ShardKeys) -> Self {
        Self { draft, shareable, written: ShardKeys::new() }
    }

    /// Writes all but the card, which must come last.
    pub fn write_model(&mut self, snapshot: &Snapshot, version: &str) -> Result<CardFile> {
        let mut file = self.write_model_at("", snapshot, version)?;
        if let Some(teacher) = &snapshot.teacher {
            file.teacher = Some(self.write_companion(TEACHER, teacher, version)?);
        }
        if let Some(student) = &snapshot.student {
            file.student = Some(self.write_companion(STUDENT, student, version)?);
        }
        Ok(file)
    }

    fn write_model_at(&mut self, prefix: &str, snapshot: &Snapshot, version: &str) -> Result<CardFile> {
        let definition = &snapshot.definition;
        let split = shards::split(&snapshot.weights, &definition.shape);
        // First, since a link has the age of its original, and a draft with only old files counts as abandoned.
        let weights_checksum = self.write_weights(&format!("{prefix}{WEIGHTS}"), &split.rest)?;
        let shards = self.write_shards(prefix, &split.shards)?;
        if let Some(json) = &definition.tokenizer_json {
            self.draft.write(&format!("{prefix}{TOKENIZER}"), json.as_bytes())?;
        }
        Ok(CardFile {
            version: version.into(),
            created: Utc::now(),
            encoder: definition.encoder.clone(),
            types: definition.types.clone(),
            card: snapshot.card.clone(),
            decoding: definition.decoding,
            authority: definition.authority.clone(),
            teacher: None,
            student: None,
            shape: definition.shape.clone().into(),
            weights_checksum,
            shards,
        })
    }

    /// Writes a teacher or a student into the folder `name`, and returns its version.
    fn write_companion(&mut self, name: &str, companion: &Snapshot, version: &str) -> Result<String> {
        let prefix = format!("{name}/");
        let file = self.write_model_at(&prefix, companion, &format!("{version}/{name}"))?;
        self.draft.write(&format!("{prefix}{CARD}"), &file.to_json()?)?;
        Ok(file.version)
    }

    /// Writes a file that is never shared, and returns its checksum.
    pub fn write_weights(&self, name: &str, weights: &Weights) -> Result<String> {
        let encoded = EncodedWeights::new(weights)?;
        self.draft.write_checked(name, encoded.reader(), &encoded.digest, None)?;
        Ok(encoded.digest.checksum)
    }

    fn write_shards(&mut self, prefix: &str, shards: &BTreeMap<String, Weights>) -> Result<Checksums> {
        let mut checksums = Checksums::new();
        for (shard, weights) in shards {
            let name = format!("{prefix}{}", shards::file_name(shard)?);
            let encoded = EncodedWeights::new(weights)?;
            let checksum = &encoded.digest.checksum;
            let duplicate = self.shareable.get(checksum).map(String::as_str);
            self.draft.write_checked(&name, encoded.reader(), &encoded.digest, duplicate)?;
            self.written.insert(checksum.clone(), self.draft.final_key(&name));
            checksums.insert(shard.clone(), checksum.clone());
        }
        Ok(checksums)
    }
}
