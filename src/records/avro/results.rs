//! Results and mentions in the schemas of `schemas/*.avsc`.

use std::sync::LazyLock;

use anyhow::Result;
use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::Value;

use super::{DatumReader, WriterSchema, configure};
use crate::records::framing::frame;
use crate::records::{Entity, FieldSpan, Mention, Op, Source, TagResult, TextField};

pub const RESULT_SCHEMA: &str = include_str!("../../../schemas/result.avsc");
pub const MENTION_SCHEMA: &str = include_str!("../../../schemas/mention.avsc");

static SCHEMAS: LazyLock<[Schema; 2]> = LazyLock::new(|| [RESULT_SCHEMA, MENTION_SCHEMA].map(parse));
static WRITERS: LazyLock<[GenericDatumWriter; 2]> =
    LazyLock::new(|| SCHEMAS.each_ref().map(|schema| GenericDatumWriter::builder(schema).build().expect("tested")));
/// The first field that each earlier schema of results lacks, of its entities. The latest comes first.
const ADDED: [&str; 2] = ["field", "kb_id"];
/// Today's, and then those.
static WRITTEN: LazyLock<[WriterSchema; 3]> = LazyLock::new(|| {
    [RESULT_SCHEMA, &before(ADDED[0]), &before(ADDED[1])].map(|text| WriterSchema::parse(text, []).expect("tested"))
});
static READERS: LazyLock<[DatumReader; 3]> =
    LazyLock::new(|| WRITTEN.each_ref().map(|schema| schema.reader().expect("tested")));

fn parse(schema: &str) -> Schema {
    configure();
    Schema::parse_str(schema).expect("tested")
}

/// The schema of the results that topics hold from before entities had this field.
fn before(entity_field: &str) -> String {
    let mut schema: Value = serde_json::from_str(RESULT_SCHEMA).expect("tested");
    for (pointer, first) in [("/fields/8/type/items/fields", entity_field), ("/fields", "arrival_time")] {
        let fields = schema.pointer_mut(pointer).and_then(Value::as_array_mut).expect("tested");
        fields.truncate(fields.iter().position(|field| field["name"] == first).expect("tested"));
    }
    schema.to_string()
}

/// `id` is the registry's for [`RESULT_SCHEMA`].
pub fn write_result(result: &TagResult, id: u32) -> Result<Vec<u8>> {
    write(&WRITERS[0], id, &result_value(result))
}

fn result_value(result: &TagResult) -> Avro {
    record([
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
        ("arrival_time", result.arrival_time.map(|time| Avro::TimestampMillis(time.timestamp_millis())).into()),
        ("text_fields", list_or_null(&result.text_fields, text_field)),
        ("op", result.op.as_ref().map(Op::as_str).into()),
        ("unchanged", list_or_null(&result.unchanged, |pointer| pointer.as_str().into())),
        ("list_only", result.list_only.then_some(true).into()),
    ])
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
pub fn read_result(datum: &[u8]) -> Result<TagResult> {
    let latest = READERS[0].read_start(datum).and_then(|(json, _)| TagResult::from_typed(json));
    // What follows an entity that lacks some fields never makes a whole result with them.
    let older = |reader: &DatumReader| TagResult::from_typed(reader.read(datum).ok()?).ok();
    latest.or_else(|error| READERS[1..].iter().find_map(older).ok_or(error))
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

fn position(position: &usize) -> Avro {
    Avro::Long(*position as i64)
}

fn text_field(TextField { pointer, start, end }: &TextField) -> Avro {
    record([("pointer", pointer.as_str().into()), ("start", position(start)), ("end", position(end))])
}

fn field_span(span: &FieldSpan) -> Avro {
    record([
        ("pointer", span.pointer.as_str().into()),
        ("start", position(&span.start)),
        ("end", position(&span.end)),
        ("utf8", list(&span.utf8, position)),
        ("utf16", list(&span.utf16, position)),
    ])
}

fn entity(entity: &Entity) -> Avro {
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
        ("kb_id", entity.kb_id.as_deref().into()),
        ("kb_name", entity.kb_name.as_deref().into()),
        ("link_score", entity.link_score.into()),
        ("link_method", entity.link_method.as_deref().into()),
        ("field", entity.field.as_deref().map(field_span).into()),
    ])
}

fn record<const N: usize>(fields: [(&str, Avro); N]) -> Avro {
    Avro::Record(fields.map(|(name, value)| (name.into(), value)).into())
}

fn list<T>(items: &[T], item: impl Fn(&T) -> Avro) -> Avro {
    Avro::Array(items.iter().map(item).collect())
}

fn list_or_null<T>(items: &[T], item: impl Fn(&T) -> Avro) -> Avro {
    (!items.is_empty()).then(|| list(items, item)).into()
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::value::RawValue;

    use super::*;
    use crate::records::Fields;

    pub fn result(offset: i64) -> TagResult {
        let entity = serde_json::json!({
            "id": "entity", "start": 0, "end": 3, "utf8": [0, 4], "utf16": [0, 3], "text": "Zoë", "type": "PER",
            "score": 0.9, "origin": "model", "kb_ids": ["Q1"], "kb_id": "Q1", "kb_name": "Zoë Li", "link_score": 0.75,
            "link_method": "short_form", "candidates": [{"type": "PER", "score": 0.9}],
            "ask": {"policy": "uniform", "types": [{"type": "PER", "propensity": 0.5}, {"type": "LOC", "propensity": 0.5}]},
        });
        TagResult {
            schema: crate::records::SCHEMA,
            id: format!("result-{offset}"),
            time: chrono::DateTime::from_timestamp_millis(86_400_000 + offset).unwrap(),
            source: Source { topic: "text".into(), partition: 0, offset, id: None },
            text: Some("Zoë left.".into()),
            entities: vec![serde_json::from_value(entity).unwrap()],
            ..TagResult::default()
        }
    }

    /// With every field that most results lack.
    pub fn full_result() -> TagResult {
        let mut full = TagResult {
            suggestions: Some(result(2).entities),
            arrival_time: Some(result(9).time),
            text_fields: vec![TextField { pointer: "/body".into(), start: 0, end: 9 }],
            op: Some(Op::Upsert),
            unchanged: vec!["/title".into()],
            list_only: true,
            ..result(3)
        };
        let span = FieldSpan { pointer: "/body".into(), start: 0, end: 3, utf8: [0, 4], utf16: [0, 3] };
        full.entities[0].field = Some(span.into());
        full
    }

    #[test]
    fn an_older_result_is_read_with_any_number_of_entities_and_suggestions() {
        let linked = Entity { id: "0".repeat(57), ..result(1).entities.remove(0) };
        let unlinked = Entity { kb_id: None, kb_name: None, link_score: None, link_method: None, ..linked.clone() };
        for (added, entity) in [(ADDED[0], &linked), (ADDED[0], &unlinked), (ADDED[1], &unlinked)] {
            let schema = parse(&before(added));
            let writer = GenericDatumWriter::builder(&schema).build().unwrap();
            for (entities, suggestions) in
                (0..3).flat_map(|count| [None, Some(0), Some(1), Some(2)].map(|more| (count, more)))
            {
                let spans = |count| vec![entity.clone(); count];
                let result = TagResult { entities: spans(entities), suggestions: suggestions.map(spans), ..result(1) };
                let old = result_value(&result).resolve(&schema).unwrap();
                assert_eq!(read_result(&write(&writer, 1, &old).unwrap()[5..]).unwrap(), result);
            }
        }
    }

    #[test]
    fn a_result_is_read_back_whole_and_no_part_of_one_passes_for_another() {
        let fields = Some(Fields(RawValue::from_string(r#"{"n":123456789012345678901234567890}"#.into()).unwrap()));
        for result in [result(1), TagResult { text: None, fields, ..full_result() }] {
            let bytes = write_result(&result, 258).unwrap();
            assert_eq!((&bytes[..5], read_result(&bytes[5..]).unwrap()), (&[0, 0, 0, 1, 2][..], result.clone()));
            // Without the nulls at its end, it is the same result in an earlier schema.
            assert!(
                (5..bytes.len()).filter_map(|length| read_result(&bytes[5..length]).ok()).all(|part| part == result)
            );
            assert!(result.mentions().all(|mention| write_mention(&mention, 1).is_ok()));
        }
    }
}
