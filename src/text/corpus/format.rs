//! Which format a file of texts has.

use std::path::Path;

use anyhow::{Result, bail};

use super::{Lookahead, ReadOptions};
use crate::text::extension;

/// Stands around what is copied from Markdown.
pub const FENCE: &str = "```";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One text on each line
    Lines,
    /// One JSON object on each line
    Jsonl,
    /// A JSON array of objects or of strings
    Json,
    /// A table with a header, split by commas, semicolons, tabs or |
    Csv,
    /// The same as csv
    Tsv,
    /// One text for each row
    Parquet,
    /// One token on each line, and an empty line after each sentence
    Conll,
}

impl Format {
    /// What the extension says, if it says anything.
    pub fn of(path: &Path) -> Option<Self> {
        match extension(path).as_str() {
            "jsonl" | "ndjson" | "jsonlines" => Some(Self::Jsonl),
            "json" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "parquet" | "pq" => Some(Self::Parquet),
            "conll" | "conllu" | "conll03" | "iob" | "iob2" | "bio" | "bioes" | "bilou" | "bmes" => Some(Self::Conll),
            _ => None,
        }
    }

    /// What the first line says.
    pub(super) fn guess(lines: &mut Lookahead, options: &ReadOptions) -> Result<Self> {
        // On a pipe an empty line is answered at once, like any other.
        let waits = !lines.is_standard_input() || options.names_columns();
        let first = if waits { lines.peek_filled()? } else { lines.peek(0)? };
        Ok(match first {
            Some(line) if starts_json(line) => Self::Json,
            _ if options.names_columns() => Self::Csv,
            _ => Self::Lines,
        })
    }
}

/// Whether the line opens a JSON object, or an array of records.
pub fn starts_json(line: &str) -> bool {
    let start = String::from_iter(line.chars().filter(|c| !c.is_whitespace()).take(3));
    let has_a_key = start.starts_with("{\"") && line.contains(':');
    has_a_key || matches!(start.as_str(), "{" | "[" | "[{" | "[{\"" | "[[\"")
}

/// These would otherwise be read as lines of garbage.
pub fn refuse_documents(path: &Path) -> Result<()> {
    match extension(path).as_str() {
        "xlsx" | "xls" | "ods" => bail!("{} is a spreadsheet; save its texts as CSV", path.display()),
        "docx" | "pdf" => bail!("{} is a document; save it as plain text", path.display()),
        "zip" | "tar" | "tgz" | "bz2" | "xz" | "7z" => bail!("{} is packed; unpack it, or use gzip", path.display()),
        _ => Ok(()),
    }
}
