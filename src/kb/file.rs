//! A list's file, as settings and flags name it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::formats::{self, ChosenColumns, ReadOptions, SizeLimit};
use super::{List, lint};

/// `kb check` shows them all.
const MOST_WARNINGS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListFile {
    pub path: PathBuf,
    /// For the rows that name none. With it, a file may be one name a line.
    pub r#type: Option<String>,
    /// Pins every row that is not blocked.
    pub pinned: bool,
    pub columns: ChosenColumns,
}

impl From<PathBuf> for ListFile {
    fn from(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }
}

impl ListFile {
    pub fn read_all(files: &[Self]) -> Result<Vec<List>> {
        let mut lists = Vec::new();
        for file in files {
            lists.extend(file.read()?);
        }
        Ok(lists)
    }

    /// One list, or one for each sheet. Any error names the file and the place in it.
    pub fn read(&self) -> Result<Vec<List>> {
        self.parse_with_lints(self.content()?)
    }

    pub fn parse_with_lints(&self, content: Bytes) -> Result<Vec<List>> {
        let lists = self.parse(content)?;
        for lint in lint::check_quickly(&lists).iter().take(MOST_WARNINGS) {
            tracing::warn!("{lint}");
        }
        if lists.iter().all(List::is_empty) {
            tracing::warn!("{} has no names", self.path.display());
        }
        Ok(lists)
    }

    /// For a caller that reports on the lists in its own way.
    pub fn read_without_lints(&self) -> Result<Vec<List>> {
        self.parse(self.content()?)
    }

    pub fn content(&self) -> Result<Bytes> {
        Ok(std::fs::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))?.into())
    }

    /// Whether a file with this content could go on in the same line. One in another format fails to parse if it is cut.
    pub fn ends_mid_line(content: &[u8]) -> bool {
        // UTF-16 has a zero after its line feed.
        let last = content.iter().rev().find(|&&byte| byte != 0);
        !formats::is_binary(content) && last.is_some_and(|byte| !b"\n\r]}".contains(byte))
    }

    pub fn parse(&self, content: Bytes) -> Result<Vec<List>> {
        let options =
            ReadOptions { r#type: self.r#type.as_deref(), columns: &self.columns, limit: SizeLimit::of(&content) };
        let mut lists = formats::read(&self.path, content, options)?;
        if self.pinned {
            lists.iter_mut().for_each(List::pin);
        }
        Ok(lists)
    }
}

/// A path, or a table with `path`, `type`, `pinned` and `columns`.
impl<'de> Deserialize<'de> for ListFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            path: PathBuf,
            r#type: Option<String>,
            #[serde(default)]
            pinned: bool,
            #[serde(default)]
            columns: ChosenColumns,
        }
        struct PathOrTable;
        impl<'de> Visitor<'de> for PathOrTable {
            type Value = ListFile;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a path, or a table with `path`, `type`, `pinned` and `columns`")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<ListFile, E> {
                Ok(PathBuf::from(path).into())
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ListFile, A::Error> {
                let Table { path, r#type, pinned, columns } = Table::deserialize(MapAccessDeserializer::new(table))?;
                Ok(ListFile { path, r#type, pinned, columns })
            }
        }
        deserializer.deserialize_any(PathOrTable)
    }
}
