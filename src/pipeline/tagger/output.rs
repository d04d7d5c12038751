//! From a result to the bytes of its records.

use anyhow::Result;
use serde::Deserialize;

use crate::pipeline::Config;
use crate::pipeline::writer::EncodedResult;
use crate::records::TagResult;
use crate::records::avro::Registry;
use crate::records::avro::results::{self, MENTION_SCHEMA, RESULT_SCHEMA};

/// The `[output]` settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutputOptions {
    format: OutputFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutputFormat {
    #[default]
    Json,
    Avro,
}

impl OutputOptions {
    pub fn uses_registry(&self) -> bool {
        self.format == OutputFormat::Avro
    }
}

pub struct ResultSerializer {
    result: Encoding,
    /// If there is a topic for them.
    mention: Option<Encoding>,
}

#[derive(Clone, Copy)]
enum Encoding {
    Json,
    Avro { schema_id: u32 },
}

impl ResultSerializer {
    /// Registers the schemas that are needed.
    pub fn new(Config { output, registry, topics, .. }: &Config) -> Result<Self> {
        let registry = output.uses_registry().then(|| Registry::new(registry)).transpose()?;
        let encoding = |topic, schema| match &registry {
            Some(registry) => registry.find_or_register(topic, schema).map(|schema_id| Encoding::Avro { schema_id }),
            None => Ok(Encoding::Json),
        };
        let mention = if topics.mentions.is_empty() { None } else { Some(encoding(&topics.mentions, MENTION_SCHEMA)?) };
        Ok(Self { result: encoding(&topics.entities, RESULT_SCHEMA)?, mention })
    }

    pub fn encode(&self, result: TagResult) -> Result<EncodedResult> {
        let value = match self.result {
            Encoding::Json => to_json(&result)?,
            Encoding::Avro { schema_id } => results::write_result(&result, schema_id)?,
        };
        let mut mentions = Vec::new();
        if let Some(encoding) = self.mention {
            for mention in result.mentions() {
                let value = match encoding {
                    Encoding::Json => serde_json::to_vec(&mention)?,
                    Encoding::Avro { schema_id } => results::write_mention(&mention, schema_id)?,
                };
                mentions.push((mention.entity.kb_id.clone(), value));
            }
        }
        let entities = result.entities.into_iter().map(|entity| (entity.origin, entity.r#type)).collect();
        Ok(EncodedResult { value, mentions, entities })
    }
}

fn to_json(result: &TagResult) -> serde_json::Result<Vec<u8>> {
    // A close guess spares growing the buffer by steps.
    let mut json = Vec::with_capacity(400 * (1 + result.entities.len()) + result.text.as_ref().map_or(0, String::len));
    serde_json::to_writer(&mut json, result)?;
    Ok(json)
}
