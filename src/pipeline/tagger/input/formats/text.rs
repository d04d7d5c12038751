//! `input.format = "text"`: the value is the text.

use serde_json::Value;

use super::Json;
use crate::pipeline::dead_letters::Rejection;

pub fn read(value: &[u8]) -> Result<Json<'_>, Rejection> {
    // A short record in Confluent's framing is often valid UTF-8.
    if value.len() > 5 && value.starts_with(&[0, 0]) {
        return Err(Rejection::new("invalid_utf8", "no text starts with zero bytes"));
    }
    Ok(Value::from(utf8(value)?).into())
}

pub fn utf8(value: &[u8]) -> Result<&str, Rejection> {
    str::from_utf8(value).map_err(|error| Rejection::new("invalid_utf8", error))
}
