//! A list's file, as settings and flags name it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::formats::{self, ChosenColumns, ReadOptions};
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
        let lists = self.read_without_lints()?;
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
        let content = std::fs::read(&self.path).with_context(|| format!("cannot read {}", self.path.display()))?;
        self.parse(content.into())
    }

    pub(super) fn parse(&self, content: Bytes) -> Result<Vec<List>> {
        let options = ReadOptions { r#type: self.r#type.as_deref(), columns: &self.columns };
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
