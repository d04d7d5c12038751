//! `input.format = "text"`: the value is the text.

use anyhow::Result;

use super::{Content, Decoded, Format, RawBatch};
use crate::pipeline::dead_letters::Rejection;

pub struct TextFormat;

impl Format for TextFormat {
    fn decode(&self, batch: &RawBatch) -> Result<Vec<Decoded>> {
        Ok(batch.decode_each(|value| Ok(Content { text: utf8(value)?.into(), id: None, fields: None })))
    }
}

pub fn utf8(value: &[u8]) -> Result<&str, Rejection> {
    str::from_utf8(value).map_err(|error| Rejection::new("invalid_utf8", error))
}
