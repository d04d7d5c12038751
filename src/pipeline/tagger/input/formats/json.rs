//! `input.format = "json"`, plain or in Confluent's framing. Its schema is not needed to read it.

use super::Json;
use super::text::utf8;
use crate::pipeline::dead_letters::Rejection;
use crate::records::framing::unframe;

pub fn read(value: &[u8]) -> Result<Json<'_>, Rejection> {
    // A short datum of Avro could pass for a number.
    let framed = unframe(value).map(|(_, json)| json).filter(|json| matches!(json.first(), Some(b'{' | b'[' | b'"')));
    let source = utf8(framed.unwrap_or(value))?;
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    Json::parse(source).map_err(|error| Rejection::new("invalid_json", error))
}
