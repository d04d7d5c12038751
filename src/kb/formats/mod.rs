//! Reads lists in the forms that people keep them in.
//!
//! A new format is a file here and an arm in [`read`]. It only gives cells: `columns` says what they mean, and `header`
//! finds the header of a table.

mod columns;
mod delimited;
mod header;
mod json;
mod parquet;
mod plain;
#[cfg(test)]
mod tests;
mod xlsx;

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use super::List;
use crate::text::{Lines, decompressed, extension};
pub use json::read_row;

/// Binary formats are told by their first bytes. `given_type` is for the rows that name none.
pub fn read(path: &Path, content: Bytes, given_type: Option<&str>) -> Result<Vec<List>> {
    let name = &path.display().to_string();
    let mut unpacked = Vec::new();
    let outcome = decompressed(Cursor::new(content)).and_then(|mut source| source.read_to_end(&mut unpacked));
    outcome.with_context(|| format!("cannot read {name}"))?;
    let content = Bytes::from(unpacked);
    match &content[..] {
        [b'P', b'K', 3, 4, ..] => xlsx::read(name, content, given_type),
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => Ok(vec![parquet::read(name, content, given_type)?]),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => bail!("{name} is an old or a locked workbook; save it as xlsx or CSV"),
        _ => {
            let text = Lines::new(name, Cursor::new(content)).read_to_end()?;
            Ok(vec![read_text(name, &extension(path), &text, given_type)?])
        }
    }
}

/// Text formats are told by their extension, or else by their content.
fn read_text(name: &str, extension: &str, text: &str, given_type: Option<&str>) -> Result<List> {
    match (extension, given_type) {
        ("json" | "jsonl" | "ndjson", _) => json::read(name, text, given_type),
        _ if json::begins(text) => json::read(name, text, given_type),
        ("csv" | "tsv", _) => delimited::read(name, text, given_type),
        (_, Some(r#type)) if !delimited::is_a_table(text) => plain::read(name, text, r#type),
        _ => delimited::read(name, text, given_type),
    }
}
