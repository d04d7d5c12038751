//! Follows `input.text`, `input.id` and `input.carry` into a record that has been read as JSON.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::options::pointer_steps;
use super::{Content, InputOptions};
use crate::pipeline::dead_letters::Rejection;
use crate::records::Fields;

/// `source` is the text that `json` was parsed from, if there is one. Numbers are taken from it as they were written.
pub fn extract(options: &InputOptions, mut json: Value, source: Option<&str>) -> Result<Content, Rejection> {
    let id = id_at(&json, &options.id, source);
    let fields = match source {
        Some(source) => carry(options, |pointer| raw_at(source, pointer)),
        None => carry(options, |pointer| json.pointer(pointer)),
    };
    match json.pointer_mut(&options.text).map(Value::take) {
        Some(Value::String(text)) => Ok(Content { text, id, fields }),
        Some(_) => Err(Rejection::new("not_a_string", format!("{} (input.text) is not a string", options.text))),
        None => Err(Rejection::new("missing_field", format!("there is nothing at {} (input.text)", options.text))),
    }
}

fn id_at(json: &Value, pointer: &str, source: Option<&str>) -> Option<String> {
    match json.pointer(pointer)? {
        Value::Null => None,
        Value::String(id) => Some(id.clone()),
        // Parsing has rounded it, and two ids could become one.
        Value::Number(id) if id.is_f64() => match source.and_then(|source| raw_at(source, pointer)) {
            Some(raw) => Some(raw.get().into()),
            None => Some(id.to_string()),
        },
        other => Some(other.to_string()),
    }
}

fn carry<T: Serialize>(options: &InputOptions, value_at: impl Fn(&str) -> Option<T>) -> Option<Fields> {
    if options.carry.0.is_empty() {
        return None;
    }
    let fields = BTreeMap::from_iter(options.carry.0.iter().map(|(name, pointer)| (name, value_at(pointer))));
    Some(Fields(to_raw_value(&fields).expect("the keys are strings, and the values JSON")))
}

/// The part of `source` at `pointer`, as it was written but on one line.
fn raw_at(source: &str, pointer: &str) -> Option<Box<RawValue>> {
    let mut part = source.trim();
    for step in pointer_steps(pointer) {
        let inner = if part.starts_with('[') {
            *serde_json::from_str::<Vec<&RawValue>>(part).ok()?.get(step.parse::<usize>().ok()?)?
        } else {
            *serde_json::from_str::<HashMap<String, &RawValue>>(part).ok()?.get(&step)?
        };
        part = inner.get();
    }
    // Within a string, JSON writes a line break as an escape.
    RawValue::from_string(part.replace(['\n', '\r'], "")).ok()
}
