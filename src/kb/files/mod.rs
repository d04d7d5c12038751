//! Reads lists in the forms that people keep them in. Each format only gives cells, and `columns` says what they mean.

mod columns;
mod delimited;
mod json;
mod parquet;
mod sheets;
mod table;
#[cfg(test)]
mod tests;

use std::io::Cursor;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{List, Row};
use crate::text::Lines;
pub use json::read_row;

#[derive(Clone, Debug, PartialEq)]
pub struct ListFile {
    pub path: PathBuf,
    /// For the rows that name none. With it, a file may be one name a line.
    pub r#type: Option<String>,
    /// Pins every row that is not blocked.
    pub pinned: bool,
}

impl From<PathBuf> for ListFile {
    fn from(path: PathBuf) -> Self {
        Self { path, r#type: None, pinned: false }
    }
}

impl ListFile {
    pub fn read_all(files: &[Self]) -> Result<Vec<List>> {
        Ok(files.iter().map(Self::read).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// One list, or one for each sheet. Any error names the file and the place in it.
    pub fn read(&self) -> Result<Vec<List>> {
        let content = std::fs::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))?;
        let lists = self.parse(content.into())?;
        if lists.iter().all(List::is_empty) {
            tracing::warn!("{} has no names", self.path.display());
        }
        Ok(lists)
    }

    pub(super) fn parse(&self, content: Bytes) -> Result<Vec<List>> {
        let mut lists = self.parse_as_written(content)?;
        if self.pinned {
            lists.iter_mut().for_each(List::pin);
        }
        Ok(lists)
    }

    fn parse_as_written(&self, content: Bytes) -> Result<Vec<List>> {
        let (name, given_type) = (&self.path.display().to_string(), self.r#type.as_deref());
        let text = match &content[..] {
            [b'P', b'K', 3, 4, ..] => return sheets::read(name, content, given_type),
            [b'P', b'A', b'R', b'1', ..=0x1f, ..] => return Ok(vec![parquet::read(name, content, given_type)?]),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => bail!("{name} is an old or a locked workbook; save it as xlsx or CSV"),
            [0x1f, 0x8b, ..] => bail!("{name} is compressed; unpack it first"),
            _ => Lines::new(name, Cursor::new(content))?.read_to_end()?,
        };
        let extension = self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_json = ["json", "jsonl", "ndjson"].contains(&extension.as_str()) || json::begins(&text);
        let list = match given_type {
            _ if is_json => json::read(name, &text, given_type),
            Some(r#type) if !["csv", "tsv"].contains(&extension.as_str()) && !delimited::is_a_table(&text) => {
                read_names(name, &text, r#type)
            }
            _ => delimited::read(name, &text, given_type),
        };
        Ok(vec![list?])
    }
}

/// One name a line, commas and quotes included.
fn read_names(name: &str, text: &str, r#type: &str) -> Result<List> {
    let mut list = List::new(name, "line");
    ensure!(!text.trim().is_empty(), list.error_at(1, "the file is empty"));
    let names = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    let (mut header, mut above) = (0, Vec::new());
    for (number, word) in names.clone().take(table::TITLE_ROWS + 1) {
        if table::heads_names(word, number, &above, &list)? {
            header = number;
            break;
        }
        above.push(number);
    }
    for (number, surface) in names.filter(|&(number, _)| number > header) {
        let added = match surface {
            _ if surface.contains('\t') => Err(anyhow::anyhow!("it has a tab, but the file has no header")),
            _ => list.add(Row { surface, r#type, number, ..Row::default() }),
        };
        added.map_err(|error| list.error_at(number, error))?;
    }
    Ok(list)
}

/// A path, or a table with `path`, `type` and `pinned`.
impl<'de> Deserialize<'de> for ListFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            path: PathBuf,
            r#type: Option<String>,
            #[serde(default)]
            pinned: bool,
        }
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = ListFile;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a path, or a table with `path`, `type` and `pinned`")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<ListFile, E> {
                Ok(PathBuf::from(path).into())
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ListFile, A::Error> {
                let Table { path, r#type, pinned } = Table::deserialize(MapAccessDeserializer::new(table))?;
                Ok(ListFile { path, r#type, pinned })
            }
        }
        deserializer.deserialize_any(Either)
    }
}
