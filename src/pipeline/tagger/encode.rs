//! From a result to the bytes of its records.

use anyhow::Result;

use crate::kafka::Written;
use crate::records::avro::Registry;
use crate::records::avro::results::{self, MENTION_SCHEMA, RESULT_SCHEMA};
use crate::records::{Mention, TagResult};
use crate::settings::{OutputFormat, Settings};

pub struct Encoder {
    result: Format,
    /// If there is a topic for them.
    mention: Option<Format>,
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    /// With the schema's id.
    Avro(u32),
}

impl Encoder {
    /// Registers the schemas that are needed.
    pub fn new(Settings { output, registry, topics, .. }: &Settings) -> Result<Self> {
        let registry = (output.format == OutputFormat::Avro).then(|| Registry::new(registry)).transpose()?;
        let format = |topic, schema| match &registry {
            Some(registry) => registry.find_or_register(topic, schema).map(Format::Avro),
            None => Ok(Format::Json),
        };
        let mention = (!topics.mentions.is_empty()).then(|| format(&topics.mentions, MENTION_SCHEMA)).transpose()?;
        Ok(Self { result: format(&topics.entities, RESULT_SCHEMA)?, mention })
    }

    pub fn encode(&self, result: TagResult) -> Result<Written> {
        let value = match self.result {
            Format::Json => to_json(&result)?,
            Format::Avro(id) => results::write_result(&result, id)?,
        };
        let encode = |format, mention: Mention| {
            let value = match format {
                Format::Json => serde_json::to_vec(&mention)?,
                Format::Avro(id) => results::write_mention(&mention, id)?,
            };
            Ok((mention.entity.kb_id.clone(), value))
        };
        let mentions = self.mention.iter().flat_map(|&format| result.mentions().map(move |one| encode(format, one)));
        let mentions = mentions.collect::<Result<_>>()?;
        Ok(Written { value, mentions, origins: result.entities.iter().map(|entity| entity.origin.clone()).collect() })
    }
}

fn to_json(result: &TagResult) -> serde_json::Result<Vec<u8>> {
    // A close guess spares growing the buffer by steps.
    let mut json = Vec::with_capacity(400 * (1 + result.entities.len()) + result.text.as_ref().map_or(0, String::len));
    serde_json::to_writer(&mut json, result).map(|()| json)
}
