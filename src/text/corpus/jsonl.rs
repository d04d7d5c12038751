//! JSON Lines: an object with `text` on each line.

use anyhow::Result;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Text;
use crate::text::Lines;

pub fn read_text(lines: &mut Lines) -> Result<Option<Text>> {
    while let Some(line) = lines.read()? {
        if line.trim().is_empty() {
            continue;
        }
        if !line.trim_start().starts_with('{') {
            return Err(lines.error("expected a JSON object with a `text` field, on one line"));
        }
        let value: Value = serde_json::from_str(&line).map_err(|error| {
            // The parser counts lines from the start of this one.
            lines.error(format!("not valid JSON: {}", error.to_string().replace("at line 1 column", "at column")))
        })?;
        return serde_path_to_error::deserialize(value).map(Some).map_err(|error| lines.error(error));
    }
    Ok(None)
}

/// Reads an id that its sender may keep as a number.
pub fn string_or_integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        _ => Err(D::Error::custom("expected a string or a 64-bit integer")),
    }
}
