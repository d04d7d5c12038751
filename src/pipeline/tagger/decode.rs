//! From an input record to its text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::RECORDS_PER_TASK;
use crate::kafka::{Record, Rejection};
use crate::records::avro::{self, DatumReader, Registry, WriterSchema};
use crate::records::{Fields, Source};
use crate::settings::{InputFormat, Settings, pointer_steps};
use crate::tag::Input;

/// With the fields that are carried through, if any are.
pub type Decoded = Result<(Input, Option<Fields>), Rejection>;
/// By id: a schema, or why there is none.
type Schemas = HashMap<u32, Result<Arc<WriterSchema>, String>>;
type Readers<'a> = HashMap<u32, Result<DatumReader<'a>, &'a String>>;

pub struct Decoder {
    settings: Arc<Settings>,
    registry: Option<Registry>,
    /// An id never comes to mean another schema.
    known: Mutex<HashMap<u32, Arc<WriterSchema>>>,
}

impl Decoder {
    pub fn new(settings: Arc<Settings>) -> Result<Self> {
        let registry = (settings.input.format == InputFormat::Avro).then(|| Registry::new(&settings.registry));
        Ok(Self { registry: registry.transpose()?, settings, known: Mutex::default() })
    }

    /// Fails as a whole while the registry does not answer, which is no fault of any record.
    pub fn decode(&self, records: &[Record]) -> Result<Vec<Decoded>> {
        let schemas = self.schemas_of(records)?;
        let mut readers = Readers::new();
        for (&id, schema) in &schemas {
            readers.insert(
                id,
                match schema {
                    Ok(schema) => Ok(schema.reader()?),
                    Err(reason) => Err(reason),
                },
            );
        }
        Ok(records.par_iter().with_min_len(RECORDS_PER_TASK).map(|record| self.decode_one(record, &readers)).collect())
    }

    fn schemas_of(&self, records: &[Record]) -> Result<Schemas> {
        let (Some(registry), mut schemas) = (&self.registry, Schemas::new()) else { return Ok(Schemas::new()) };
        let known = || self.known.lock();
        let ids = records.iter().filter_map(|record| Some(avro::unframe(record.value.as_deref()?)?.0));
        for id in BTreeSet::from_iter(ids) {
            // Not locked while the registry is asked. A miss is not kept, since the id may be given out later.
            let kept = known().get(&id).cloned();
            let schema = match kept {
                Some(schema) => Ok(schema),
                None => registry.schema(id)?.map(Arc::new).inspect(|schema| _ = known().insert(id, schema.clone())),
            };
            schemas.insert(id, schema.map_err(|error| format!("{error:#}")));
        }
        Ok(schemas)
    }

    fn decode_one(&self, record: &Record, readers: &Readers) -> Decoded {
        let (settings, payload) = (&self.settings.input, record.payload()?);
        let utf8 = || str::from_utf8(payload).map_err(|error| Rejection::new("invalid_utf8", error));
        let ((text, id), fields) = match settings.format {
            InputFormat::Text => ((utf8()?.into(), None), None),
            InputFormat::Json => {
                let written = utf8().map(|text| text.strip_prefix('\u{feff}').unwrap_or(text))?;
                let json = serde_json::from_str(written).map_err(|error| Rejection::new("invalid_json", error))?;
                (self.text_and_id(json, Some(written))?, self.carry(|pointer| raw_at(written, pointer)))
            }
            InputFormat::Avro => {
                let json = from_avro(payload, readers)?;
                let fields = self.carry(|pointer| json.pointer(pointer));
                (self.text_and_id(json, None)?, fields)
            }
        };
        settings.check_length(&text).map_err(|message| Rejection::new("text_too_long", message))?;
        let (topic, partition) = (record.partition.topic.clone(), record.partition.number);
        let source = Source { topic, partition, offset: record.offset, id };
        Ok((Input { source, time: record.time()?, text }, fields))
    }

    fn text_and_id(&self, mut json: Value, written: Option<&str>) -> Result<(String, Option<String>), Rejection> {
        let settings = &self.settings.input;
        let id = match json.pointer(&settings.id) {
            None | Some(Value::Null) => None,
            Some(Value::String(id)) => Some(id.clone()),
            // Parsing has rounded it, and two ids could become one.
            Some(Value::Number(id)) if id.is_f64() => {
                let raw = written.and_then(|written| raw_at(written, &settings.id));
                Some(raw.map_or_else(|| id.to_string(), |raw| raw.get().into()))
            }
            Some(other) => Some(other.to_string()),
        };
        match json.pointer_mut(&settings.text).map(Value::take) {
            Some(Value::String(text)) => Ok((text, id)),
            Some(_) => Err(Rejection::new("not_a_string", format!("{} (input.text) is not a string", settings.text))),
            None => Err(Rejection::new("missing_field", format!("there is nothing at {} (input.text)", settings.text))),
        }
    }

    fn carry<T: serde::Serialize>(&self, at: impl Fn(&str) -> Option<T>) -> Option<Fields> {
        let pointers = Some(&self.settings.input.carry.0).filter(|pointers| !pointers.is_empty())?;
        let fields = BTreeMap::from_iter(pointers.iter().map(|(name, pointer)| (name, at(pointer))));
        Some(Fields(to_raw_value(&fields).expect("the keys are strings, and the values JSON")))
    }
}

/// The part of `json` at `pointer`, as it was written but on one line.
fn raw_at(json: &str, pointer: &str) -> Option<Box<RawValue>> {
    let found = pointer_steps(pointer).try_fold(json.trim(), |json, step| {
        let inner = match json.starts_with('[') {
            true => *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?,
            false => *serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.get(&step)?,
        };
        Some(inner.get())
    });
    // Within a string, JSON writes a line break as an escape.
    RawValue::from_string(found?.replace(['\n', '\r'], "")).ok()
}

fn from_avro(payload: &[u8], readers: &Readers) -> Result<Value, Rejection> {
    let (id, datum) = avro::unframe(payload)
        .ok_or_else(|| Rejection::new("invalid_avro", "it does not start with a zero byte and a schema's id"))?;
    let reader = readers[&id].as_ref().map_err(|reason| Rejection::new("unknown_schema", reason))?;
    reader.read(datum).map_err(|error| Rejection::new("invalid_avro", format!("under schema {id}: {error:#}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(settings: &str, value: &str, timestamp: Option<i64>) -> Decoded {
        let settings = Settings { input: toml::from_str(settings).unwrap(), ..Settings::default() };
        let record = Record { value: Some(value.into()), timestamp, ..Record::default() };
        Decoder::new(settings.into()).unwrap().decode(&[record]).unwrap().remove(0)
    }

    #[test]
    fn follows_both_pointers() {
        for (key, id) in [("\"k\"", Some("k")), ("17", Some("17")), ("null", None)] {
            let json = format!(r#"{{"a/b": [0, "Paris"], "meta": {{"key": {key}}}}}"#);
            let (input, fields) = decode("text = '/a~1b/1'\nid = '/meta/key'", &json, None).unwrap();
            assert_eq!((input.text.as_str(), input.source.id.as_deref(), fields), ("Paris", id, None));
        }
    }

    #[test]
    fn fields_are_carried_as_they_were_written() {
        let json = "{\"text\": \"a\", \"x\": [{\"a/b\": 1.10, \"n\": [98765432109876543210987,\n\"\\n\"]}]}";
        let (_, fields) = decode("carry = ['/x/0/a~1b', '/x/0/n', '/x/1/gone', '/text']", json, None).unwrap();
        assert_eq!(
            fields.unwrap().0.get(),
            r#"{"a/b":1.10,"gone":null,"n":[98765432109876543210987,"\n"],"text":"a"}"#
        );
    }

    #[test]
    fn a_missing_timestamp_is_the_epoch_and_a_wild_one_is_refused() {
        let time = |timestamp| decode("", r#"{"text": ""}"#, timestamp).map(|(input, _)| input.time);
        assert_eq!(time(None).unwrap().timestamp(), 0);
        assert_eq!(time(Some(i64::MAX)).unwrap_err().code, "invalid_timestamp");
        assert_eq!(time(Some(1_700_000_000_000_000)).unwrap_err().code, "invalid_timestamp");
    }
}
