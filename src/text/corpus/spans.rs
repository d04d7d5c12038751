//! The entities of a gold record in JSON, as `archive export` and the usual labelling tools write them.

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

/// In text order, each once.
pub fn read(list: &[Value], text: &str) -> Result<Vec<(ByteSpan, String)>> {
    let offsets = Offsets::new(text);
    let mut entities = Vec::new();
    for (number, item) in (1..).zip(list) {
        if !is_declined(item) && item["type"] != "relation" {
            let item = item.get("value").filter(|value| value.is_object()).unwrap_or(item);
            entities.push(entity(item, text, &offsets).with_context(|| format!("entity {number}"))?);
        }
    }
    entities.sort();
    entities.dedup();
    Ok(entities)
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
