//! `input.format = "json"`.

use anyhow::Result;

use super::text::utf8;
use super::{Decoded, Format, RawBatch, fields};
use crate::pipeline::dead_letters::Rejection;
use crate::text::json::Record;

pub struct JsonFormat;

impl Format for JsonFormat {
    fn decode(&self, batch: &RawBatch) -> Result<Vec<Decoded>> {
        Ok(batch.decode_each(|value| {
            let source = utf8(value)?;
            let source = source.strip_prefix('\u{feff}').unwrap_or(source);
            let record = Record::parse(source).map_err(|error| Rejection::new("invalid_json", error))?;
            fields::extract(batch.options, record)
        }))
    }
}
