//! The entities of a gold record in JSON, as `archive export` and the usual labelling tools write them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::text::{ByteSpan, CodePointSpan, Offsets};

pub const UNIT: &str = "offsets count code points, not bytes or UTF-16 units, and the end is exclusive";

/// Ours, Prodigy's, spaCy's, doccano's and Label Studio's.
const LISTS: [&str; 8] =
    ["/entities", "/spans", "/ents", "/label", "/labels", "/annotations/0/result", "/annotations", "/1/entities"];
const STARTS: [&str; 4] = ["/start", "/start_offset", "/start_char", "/0"];
const ENDS: [&str; 4] = ["/end", "/end_offset", "/end_char", "/1"];
const TYPES: [&str; 7] = ["/type", "/label", "/labels/0", "/entity_group", "/entity", "/tag", "/2"];

/// The record's list of entities, if it has one.
pub fn list_in(record: &Value) -> Option<&Vec<Value>> {
    // Other lists hold the classes of the whole text, or the tags of its tokens.
    let holds_spans = |list: &&Vec<Value>| list.iter().all(|item| item.is_object() || item.is_array());
    let lists = LISTS.iter().filter_map(|pointer| record.pointer(pointer)?.as_array()).filter(holds_spans);
    lists.reduce(|first, next| if first.is_empty() { next } else { first })
}

/// Whether Prodigy's user turned it down or passed over it.
pub fn is_declined(item: &Value) -> bool {
    matches!(item["answer"].as_str(), Some("reject" | "ignore"))
}

/// By span and type, the ids of the entities that have any.
pub type KbIds = BTreeMap<(ByteSpan, String), Vec<String>>;

/// In text order, each once.
pub fn read(list: &[Value], text: &str) -> Result<(Vec<(ByteSpan, String)>, KbIds)> {
    let offsets = Offsets::new(text);
    let (mut entities, mut kb_ids) = (Vec::new(), KbIds::new());
    for (number, item) in (1..).zip(list) {
        if !is_declined(item) && item["type"] != "relation" {
            let item = item.get("value").filter(|value| value.is_object()).unwrap_or(item);
            let entity = entity(item, text, &offsets).with_context(|| format!("entity {number}"))?;
            for id in ids(item).with_context(|| format!("entity {number}"))? {
                kb_ids.entry(entity.clone()).or_default().push(id);
            }
            entities.push(entity);
        }
    }
    entities.sort();
    entities.dedup();
    Ok((entities, kb_ids))
}

/// Its `kb_id` if that is filled in, and else its `kb_ids`.
fn ids(item: &Value) -> Result<Vec<String>> {
    let given = if item["kb_id"].is_null() { &item["kb_ids"] } else { &item["kb_id"] };
    let mut ids = Vec::new();
    for id in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
        match id {
            Value::Null => {}
            Value::String(id) => ids.extend(Some(id.trim().to_owned()).filter(|id| !id.is_empty())),
            Value::Number(id) => {
                ids.push(id.as_f64().filter(|_| id.is_f64()).map_or_else(|| id.to_string(), |id| id.to_string()))
            }
            _ => bail!("expected `kb_ids` to be a list of strings or integers"),
        }
    }
    Ok(ids)
}

fn entity(item: &Value, text: &str, offsets: &Offsets) -> Result<(ByteSpan, String)> {
    let first_of = |pointers: &[&str]| pointers.iter().find_map(|pointer| item.pointer(pointer));
    let (Some(start), Some(end)) = (first_of(&STARTS).and_then(offset), first_of(&ENDS).and_then(offset)) else {
        bail!("expected `start` and `end`, as whole numbers from 0");
    };
    let name = first_of(&TYPES).and_then(Value::as_str).map(str::trim).filter(|name| !name.is_empty());
    let name = name.context("expected a `type` or a `label`, as a string")?;
    let Some(span) = offsets.bytes(CodePointSpan { start, end }) else {
        bail!("{start} to {end} is no span of a text of {} code points; {UNIT}", text.chars().count());
    };
    let found = span.of(text);
    if let Some(stated) = item["text"].as_str() {
        let is_same = found.split_whitespace().eq(stated.split_whitespace());
        ensure!(is_same, "{start} to {end} is {found:?}, but its `text` is {stated:?}; {UNIT}");
    }
    // A selection by mouse often takes a space along.
    ensure!(!found.trim().is_empty(), "{start} to {end} is only white space; {UNIT}");
    let start = span.end - found.trim_start().len();
    Ok((ByteSpan { start, end: start + found.trim().len() }, name.into()))
}

fn offset(value: &Value) -> Option<usize> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}
