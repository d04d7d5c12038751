//! From a result to the bytes of its records.

use anyhow::Result;
use serde::Deserialize;

use crate::pipeline::Config;
use crate::pipeline::writer::EncodedResult;
use crate::records::avro::{self, Registry, SchemaKind};
use crate::records::framing::frame;
use crate::records::{TagResult, json_schema, protobuf};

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
    /// JSON in Confluent's framing.
    JsonSchema,
    Avro,
    Protobuf,
}

impl OutputOptions {
    pub fn uses_registry(&self) -> bool {
        self.format != OutputFormat::Json
    }
}

pub struct ResultSerializer {
    result: Encoding,
    /// If there is a topic for them.
    mention: Option<Encoding>,
}

/// The schema's kind and id, unless it is plain JSON.
type Encoding = Option<(SchemaKind, u32)>;

impl ResultSerializer {
    /// Registers the schemas that are needed.
    pub fn new(Config { output, registry, topics, .. }: &Config) -> Result<Self> {
        let has_mentions = !topics.mentions.is_empty();
        let (kind, result, mention) = match output.format {
            OutputFormat::Json => return Ok(Self { result: None, mention: has_mentions.then_some(None) }),
            OutputFormat::JsonSchema => (SchemaKind::Json, json_schema::RESULT_SCHEMA, json_schema::mention_schema()),
            OutputFormat::Avro => {
                (SchemaKind::Avro, avro::results::RESULT_SCHEMA, avro::results::MENTION_SCHEMA.into())
            }
            OutputFormat::Protobuf => {
                (SchemaKind::Protobuf, protobuf::results::SCHEMA, protobuf::results::SCHEMA.into())
            }
        };
        let registry = Registry::new(registry)?;
        let encoding = |topic, schema| registry.find_or_register(topic, kind, schema).map(|id| Some((kind, id)));
        let mention = has_mentions.then(|| encoding(&topics.mentions, &mention)).transpose()?;
        Ok(Self { result: encoding(&topics.entities, result)?, mention })
    }

    pub fn encode(&self, mut result: TagResult) -> Result<EncodedResult> {
        let value = match self.result {
            None => to_json(&result)?,
            Some((SchemaKind::Json, id)) => [frame(id), to_json(&result)?].concat(),
            Some((SchemaKind::Avro, id)) => avro::results::write_result(&result, id)?,
            Some((SchemaKind::Protobuf, id)) => protobuf::results::write_result(&mut result, id)?,
        };
        let mut mentions = Vec::new();
        if let Some(encoding) = self.mention {
            for mention in result.mentions() {
                let value = match encoding {
                    None => serde_json::to_vec(&mention)?,
                    Some((SchemaKind::Json, id)) => [frame(id), serde_json::to_vec(&mention)?].concat(),
                    Some((SchemaKind::Avro, id)) => avro::results::write_mention(&mention, id)?,
                    Some((SchemaKind::Protobuf, id)) => protobuf::results::write_mention(&mention, id)?,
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
