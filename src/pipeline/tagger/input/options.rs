//! The `[input]` settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::text::corpus::{Column, ReadOptions};
use crate::text::json::pointer_steps;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputOptions {
    pub format: InputFormat,
    /// A JSON Pointer to the text.
    pub text: String,
    /// A JSON Pointer to the input's own id, which a record may lack.
    pub id: String,
    pub carry: Carry,
    pub max_bytes: usize,
    /// For Protobuf without a registry: a `FileDescriptorSet`, and the full name of one of its messages.
    pub descriptor_file: Option<PathBuf>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputFormat {
    Json,
    Text,
    Avro,
    Protobuf,
}

impl InputFormat {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Text => "text",
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
        }
    }
}

impl Default for InputOptions {
    fn default() -> Self {
        Self {
            format: InputFormat::Json,
            text: "/text".into(),
            id: "/id".into(),
            carry: Carry::default(),
            max_bytes: 256 * 1024,
            descriptor_file: None,
            message: String::new(),
        }
    }
}

impl InputOptions {
    pub fn uses_registry(&self) -> bool {
        match self.format {
            InputFormat::Avro => true,
            InputFormat::Protobuf => self.descriptor_file.is_none(),
            InputFormat::Json | InputFormat::Text => false,
        }
    }

    /// How to read the same records from a file.
    pub fn for_files(&self) -> ReadOptions {
        let (text, id) = (Some(Column::new(&self.text)), Some(Column::new(&self.id)));
        ReadOptions { text, id, carry: self.carry.0.clone(), max_bytes: self.max_bytes, ..ReadOptions::default() }
    }

    /// What a record's value should be, in words for whoever is to send one.
    pub fn describe(&self) -> String {
        let steps = Vec::from_iter(pointer_steps(&self.text));
        let nest = |inner, step| serde_json::Value::Object([(step, inner)].into_iter().collect());
        match self.format {
            InputFormat::Json => {
                format!("JSON such as {}", steps.into_iter().rev().fold("Ada flew to Oslo.".into(), nest))
            }
            InputFormat::Text => "plain text in UTF-8".into(),
            InputFormat::Avro => format!("Avro from the schema registry, with the text at {}", self.text),
            InputFormat::Protobuf => format!("Protobuf, with the text at {}", self.text),
        }
    }

    pub fn check_length(&self, text: &str) -> Result<()> {
        ensure!(
            text.len() <= self.max_bytes,
            "the text has {} bytes, and input.max_bytes is {}",
            text.len(),
            self.max_bytes
        );
        Ok(())
    }

    pub fn validate(&self) -> Result<()> {
        let carried = self.carry.0.values().map(|pointer| ("carry", pointer));
        for (key, pointer) in [("text", &self.text), ("id", &self.id)].into_iter().chain(carried) {
            let escapes_hold = pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
            ensure!(
                escapes_hold && (pointer.is_empty() || pointer.starts_with('/')),
                "input.{key}: {pointer:?} is not a JSON Pointer, such as \"/body/text\""
            );
        }
        let has_fields = self.format != InputFormat::Text;
        ensure!(has_fields || self.carry.0.is_empty(), "input.carry needs an input.format with fields, and not text");
        ensure!(self.max_bytes > 0, "input.max_bytes must be above 0");
        Ok(())
    }
}

/// For each of a result's `fields`, a JSON Pointer into the input.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "ListOrTable")]
pub struct Carry(pub BTreeMap<String, String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of JSON Pointers, or a table of them")]
enum ListOrTable {
    List(Vec<String>),
    Table(BTreeMap<String, String>),
}

impl TryFrom<ListOrTable> for Carry {
    type Error = String;

    fn try_from(given: ListOrTable) -> Result<Self, String> {
        let pointers = match given {
            ListOrTable::Table(named) => return Ok(Self(named)),
            ListOrTable::List(pointers) => pointers,
        };
        let mut named = BTreeMap::new();
        for pointer in pointers {
            let name = pointer_steps(&pointer).last().unwrap_or_default();
            if named.insert(name.clone(), pointer).is_some() {
                return Err(format!("two pointers end in {name:?}; name them in a table, as {{ a = \"/x/id\" }}"));
            }
        }
        Ok(Self(named))
    }
}
