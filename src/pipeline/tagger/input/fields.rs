//! Follows `input.text`, `input.id` and `input.carry` into a record that has been read as JSON.

use serde_json::Value;

use super::{Content, InputFormat, InputOptions};
use crate::pipeline::dead_letters::Rejection;
use crate::records::Fields;
use crate::text::json::Record;

pub fn extract(options: &InputOptions, mut record: Record) -> Result<Content, Rejection> {
    if let (InputFormat::Text, Value::String(text)) = (options.format, &mut record.value) {
        return Ok(Content { text: std::mem::take(text), id: None, fields: None });
    }
    let id = record.id_at(&options.id);
    let fields = record.carry(&options.carry.0).map(Fields);
    match record.take(&options.text) {
        Some(Value::String(text)) => Ok(Content { text, id, fields }),
        Some(_) => Err(Rejection::new("not_a_string", format!("{} (input.text) is not a string", options.text))),
        None => Err(Rejection::new("missing_field", format!("there is nothing at {} (input.text)", options.text))),
    }
}
