//! Reads lists in the forms that people keep them in.
//!
//! A new format is a file here and an arm in [`read`]. It only gives cells: `header` finds the header of a table,
//! `columns` says which column is which, and `rows` makes a list of them.

mod cells;
mod columns;
mod delimited;
mod gate;
mod header;
mod json;
mod limit;
mod missing;
mod parquet;
mod plain;
mod rdf;
mod rows;
#[cfg(test)]
mod tests;
mod weights;
mod xlsx;

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use super::{List, RowStatus};
use crate::text::{Lines, decompressed, extension, is_compressed};
use columns::Columns;
pub use columns::{ChosenColumns, UnknownColumns};
pub use json::read_row;
pub use limit::SizeLimit;

/// What the user has said about a file.
#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// For the rows that name none.
    pub r#type: Option<&'a str>,
    pub columns: &'a ChosenColumns,
    pub limit: SizeLimit,
}

impl<'a> ReadOptions<'a> {
    /// Whether rows with these columns can have a type.
    fn give_a_type(self, columns: &Columns) -> bool {
        columns.are_complete() || self.r#type.is_some()
    }

    /// A blocked row without a type is blocked for all.
    fn type_of_untyped(self, status: RowStatus) -> &'a str {
        self.r#type.filter(|_| status != RowStatus::Blocked).unwrap_or_default()
    }

    fn unknown_columns(self, place: &str, headings: &[&str]) -> anyhow::Error {
        UnknownColumns::error(place, headings, self.columns, self.r#type.is_some())
    }
}

pub fn is_binary(content: &[u8]) -> bool {
    is_compressed(content) || content.starts_with(b"PK\x03\x04") || content.ends_with(b"PAR1")
}

/// Binary formats are told by their first bytes.
pub fn read(path: &Path, content: Bytes, options: ReadOptions) -> Result<Vec<List>> {
    let name = &path.display().to_string();
    let mut unpacked = Vec::new();
    let most = options.limit.0 as u64 + 1;
    let outcome = decompressed(Cursor::new(content)).and_then(|source| source.take(most).read_to_end(&mut unpacked));
    options.limit.check(outcome.with_context(|| format!("cannot read {name}"))?).with_context(|| name.clone())?;
    let content = Bytes::from(unpacked);
    match &content[..] {
        [b'P', b'K', 3, 4, ..] => xlsx::read(name, content, options),
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => Ok(vec![parquet::read(name, content, options)?]),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => bail!("{name} is an old or a locked workbook; save it as xlsx or CSV"),
        _ => {
            let text = Lines::new(name, Cursor::new(content)).read_to_end()?;
            Ok(vec![read_text(name, &extension(path), &text, options)?])
        }
    }
}

/// Text formats are told by their extension, or else by their content.
fn read_text(name: &str, extension: &str, text: &str, options: ReadOptions) -> Result<List> {
    if matches!(extension, "json" | "jsonl" | "ndjson") || json::begins(text) {
        return json::read(name, text, options);
    }
    if gate::is_an_index(text, extension) {
        bail!("{name} is the index of a GATE gazetteer; give the lists that it names, each with its type");
    }
    if matches!(extension, "csv" | "tsv") || !options.columns.is_empty() {
        return delimited::read(name, text, options);
    }
    match (options.r#type, gate::has_features(text, extension)) {
        (Some(r#type), true) => plain::read(name, text, r#type, true, options.limit),
        (Some(r#type), false) if !delimited::is_a_table(text, options) => {
            plain::read(name, text, r#type, false, options.limit)
        }
        (None, true) => bail!("{name} is a GATE list, which holds no types. {}", header::GIVE_A_TYPE),
        _ => delimited::read(name, text, options),
    }
}
