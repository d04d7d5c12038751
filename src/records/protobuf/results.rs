//! Results and mentions as the messages of `schemas/spanstream.proto`.

use std::sync::LazyLock;

use anyhow::Result;
use prost_reflect::DynamicMessage;
use prost_reflect::prost::Message;
use serde_json::Value;

use super::ProtoFile;
use crate::records::framing::frame;
use crate::records::{Fields, Mention, TagResult};

pub const SCHEMA: &str = include_str!("../../../schemas/spanstream.proto");
/// The message indexes of the file's first message, as they are written.
pub const RESULT_INDEXES: &[u8] = &[0];
const MENTION_INDEXES: &[u8] = &[2, 2];

static FILE: LazyLock<ProtoFile> = LazyLock::new(|| ProtoFile::parse(SCHEMA, &[]).expect("tested"));

/// `id` is the registry's for [`SCHEMA`].
pub fn write_result(result: &mut TagResult, id: u32) -> Result<Vec<u8>> {
    // They stay text, and may hold numbers that no parser takes.
    let fields = result.fields.take();
    let json = serde_json::to_value(&*result);
    result.fields = fields;
    write(0, [&frame(id), RESULT_INDEXES].concat(), json?, result.fields.as_ref())
}

pub fn write_mention(mention: &Mention, id: u32) -> Result<Vec<u8>> {
    let json = serde_json::to_value(Mention { fields: None, ..*mention })?;
    write(1, [&frame(id), MENTION_INDEXES].concat(), json, mention.fields)
}

fn write(index: usize, mut bytes: Vec<u8>, mut json: Value, fields: Option<&Fields>) -> Result<Vec<u8>> {
    if let Some(fields) = fields {
        json["fields"] = fields.0.get().into();
    }
    DynamicMessage::deserialize(FILE.message(&[index])?.clone(), json)?.encode(&mut bytes)?;
    Ok(bytes)
}

/// With our own schema, so that neither the archive nor the trainer depends on the registry.
pub fn read_result(message: &[u8]) -> Result<TagResult> {
    let result = TagResult::from_typed(super::read(FILE.message(&[0])?, message)?)?;
    Ok(TagResult { suggestions: result.suggestions.filter(|spans| !spans.is_empty()), ..result })
}
