//! Text files: plain lines, JSON Lines and CoNLL columns. Knows nothing of what the texts are for.
//!
//! A new format is a file here, a variant of [`Format`], and an arm in [`Format::of`] and in `Texts::read`.

mod conll;
mod jsonl;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

pub use conll::write as write_conll;
pub use jsonl::string_or_integer;

use crate::text::{ByteSpan, Lines};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One text on each line
    Lines,
    /// One JSON object on each line, with `text` and optionally `id`
    Jsonl,
    /// One token on each line, and an empty line after each sentence
    Conll,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("jsonl" | "ndjson" | "json") => Self::Jsonl,
            Some("conll" | "iob" | "bio") => Self::Conll,
            _ => Self::Lines,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Text {
    #[serde(default, deserialize_with = "string_or_integer")]
    pub id: Option<String>,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labelled {
    pub text: String,
    /// In text order, with their types.
    pub entities: Vec<(ByteSpan, String)>,
}

impl Labelled {
    pub fn type_at(&self, span: ByteSpan) -> Option<&str> {
        Some(&self.entities[self.entities.binary_search_by_key(&span, |(span, _)| *span).ok()?].1)
    }
}

/// Yields each text as soon as it has been read.
pub struct Texts {
    lines: Lines,
    format: Format,
}

impl Texts {
    pub fn new(lines: Lines, format: Format) -> Self {
        Self { lines, format }
    }

    /// Without a format, the file's extension decides.
    pub fn open(path: &Path, format: Option<Format>) -> Result<Self> {
        Ok(Self::new(Lines::open(path)?, format.unwrap_or_else(|| Format::of(path))))
    }

    fn read(&mut self) -> Result<Option<Text>> {
        let text = match self.format {
            Format::Lines => self.lines.read()?,
            Format::Conll => conll::read_text(&mut self.lines)?,
            Format::Jsonl => return jsonl::read_text(&mut self.lines),
        };
        Ok(text.map(|text| Text { id: None, text }))
    }
}

impl Iterator for Texts {
    type Item = Result<Text>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

pub fn read_texts(path: &Path, format: Option<Format>) -> Result<Vec<Text>> {
    Texts::open(path, format)?.collect()
}

/// Reads CoNLL columns, whatever the file's extension.
pub fn read_labelled(path: &Path) -> Result<Vec<Labelled>> {
    let mut lines = Lines::open(path)?;
    std::iter::from_fn(|| conll::read_labelled(&mut lines).transpose()).collect()
}
