//! Results and mentions in the schemas of `schemas/*.avsc`.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::value::RawValue;

use super::{DatumReader, WriterSchema, frame, unframe};
use crate::records::{Entity, Fields, Mention, Source, TagResult};

pub const RESULT_SCHEMA: &str = include_str!("../../../schemas/result.avsc");
pub const MENTION_SCHEMA: &str = include_str!("../../../schemas/mention.avsc");

static SCHEMAS: LazyLock<[Schema; 2]> =
    LazyLock::new(|| [RESULT_SCHEMA, MENTION_SCHEMA].map(|text| Schema::parse_str(text).expect("tested")));
static WRITERS: LazyLock<[GenericDatumWriter; 2]> =
    LazyLock::new(|| SCHEMAS.each_ref().map(|schema| GenericDatumWriter::builder(schema).build().expect("tested")));
static WRITTEN: LazyLock<WriterSchema> = LazyLock::new(|| WriterSchema::parse(RESULT_SCHEMA, &[]).expect("tested"));
static READER: LazyLock<DatumReader> = LazyLock::new(|| WRITTEN.reader().expect("tested"));

/// `id` is the registry's for [`RESULT_SCHEMA`].
pub fn write_result(result: &TagResult, id: u32) -> Result<Vec<u8>> {
    let value = record([
        ("schema", Avro::Int(result.schema.cast_signed())),
        ("id", result.id.as_str().into()),
        ("time", Avro::TimestampMillis(result.time.timestamp_millis())),
        ("source", source(&result.source)),
        ("text", result.text.as_deref().into()),
        ("fields", result.fields.as_ref().map(|fields| fields.0.get()).into()),
        ("model_version", result.model_version.as_deref().into()),
        ("kb_version", result.kb_version.as_deref().into()),
        ("entities", list(&result.entities, entity)),
        ("suggestions", result.suggestions.as_ref().map(|spans| list(spans, entity)).into()),
    ]);
    write(&WRITERS[0], id, &value)
}

/// `id` is the registry's for [`MENTION_SCHEMA`].
pub fn write_mention(mention: &Mention, id: u32) -> Result<Vec<u8>> {
    let value = record([
        ("schema", Avro::Int(mention.schema.cast_signed())),
        ("result", mention.result.into()),
        ("time", Avro::TimestampMillis(mention.time.timestamp_millis())),
        ("source", source(mention.source)),
        ("fields", mention.fields.map(|fields| fields.0.get()).into()),
        ("model_version", mention.model_version.into()),
        ("kb_version", mention.kb_version.into()),
        ("entity", entity(mention.entity)),
    ]);
    write(&WRITERS[1], id, &value)
}

/// With our own schema, so that neither the archive nor the trainer depends on the registry. A later version may
/// therefore add fields only at the record's end.
pub fn read_result(value: &[u8]) -> Result<TagResult> {
    let (_, datum) = unframe(value).context("it is too short for Avro")?;
    let (mut json, _) = READER.read_start(datum)?;
    let fields = json["fields"].take().as_str().map(|text| RawValue::from_string(text.into())).transpose()?;
    Ok(TagResult { fields: fields.map(Fields), ..serde_json::from_value(json)? })
}

fn write(writer: &GenericDatumWriter, id: u32, value: &Avro) -> Result<Vec<u8>> {
    let mut bytes = frame(id);
    writer.write_value_ref(&mut bytes, value)?;
    Ok(bytes)
}

fn source(source: &Source) -> Avro {
    record([
        ("topic", source.topic.as_str().into()),
        ("partition", source.partition.into()),
        ("offset", source.offset.into()),
        ("id", source.id.as_deref().into()),
    ])
}

fn entity(entity: &Entity) -> Avro {
    let position = |position: &usize| Avro::Long(*position as i64);
    let weighted = |name: &str, key, weight: f32| record([("type", name.into()), (key, weight.into())]);
    let asked = list(&entity.ask.types, |asked| weighted(&asked.r#type, "propensity", asked.propensity));
    record([
        ("id", entity.id.as_str().into()),
        ("start", position(&entity.start)),
        ("end", position(&entity.end)),
        ("utf8", list(&entity.utf8, position)),
        ("utf16", list(&entity.utf16, position)),
        ("text", entity.text.as_str().into()),
        ("type", entity.r#type.as_str().into()),
        ("score", entity.score.into()),
        ("origin", entity.origin.as_str().into()),
        ("kb_ids", list(&entity.kb_ids, |id| id.as_str().into())),
        ("candidates", list(&entity.candidates, |one| weighted(&one.r#type, "score", one.score))),
        ("ask", record([("policy", entity.ask.policy.as_str().into()), ("types", asked)])),
    ])
}

fn record<const N: usize>(fields: [(&str, Avro); N]) -> Avro {
    Avro::Record(fields.map(|(name, value)| (name.into(), value)).into())
}

fn list<T>(items: &[T], item: impl Fn(&T) -> Avro) -> Avro {
    Avro::Array(items.iter().map(item).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(offset: i64) -> TagResult {
        let entity = serde_json::json!({
            "id": "entity", "start": 0, "end": 3, "utf8": [0, 4], "utf16": [0, 3], "text": "Zoë", "type": "PER",
            "score": 0.9, "origin": "model", "kb_ids": ["Q1"], "candidates": [{"type": "PER", "score": 0.9}],
            "ask": {"policy": "uniform", "types": [{"type": "PER", "propensity": 0.5}, {"type": "LOC", "propensity": 0.5}]},
        });
        TagResult {
            schema: crate::records::SCHEMA,
            id: format!("result-{offset}"),
            time: chrono::DateTime::from_timestamp_millis(86_400_000 + offset).unwrap(),
            source: Source { topic: "text".into(), partition: 0, offset, id: None },
            text: Some("Zoë left.".into()),
            fields: None,
            model_version: None,
            kb_version: None,
            entities: vec![serde_json::from_value(entity).unwrap()],
            suggestions: None,
        }
    }

    #[test]
    fn a_result_is_read_back_whole_and_no_part_of_one_passes_for_it() {
        let fields = Some(Fields(RawValue::from_string(r#"{"n":123456789012345678901234567890}"#.into()).unwrap()));
        for result in [result(1), TagResult { text: None, fields, suggestions: Some(result(2).entities), ..result(3) }]
        {
            let bytes = write_result(&result, 258).unwrap();
            assert_eq!((&bytes[..5], read_result(&bytes).unwrap()), (&[0, 0, 0, 1, 2][..], result.clone()));
            assert!((0..bytes.len()).all(|length| read_result(&bytes[..length]).is_err()));
            assert!(result.mentions().all(|mention| write_mention(&mention, 1).is_ok()));
        }
    }
}
