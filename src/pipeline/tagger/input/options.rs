//! The `[input]` settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::topics::PerTopic;
use crate::text::corpus::{Column, ReadOptions};
use crate::text::json::pointer_steps;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputOptions {
    pub format: InputFormat,
    pub text: TextPointers,
    /// A JSON Pointer to the input's own id, which a record may lack.
    pub id: String,
    /// A JSON Pointer to the event's own time. Empty for none.
    pub time: String,
    pub carry: Carry,
    pub model_filter: ModelFilter,
    /// Whether every record replaces the earlier ones with its key.
    pub upsert: bool,
    pub max_bytes: usize,
    /// For Protobuf without a registry: a `FileDescriptorSet`, and the full name of one of its messages.
    pub descriptor_file: Option<PathBuf>,
    pub message: String,
    pub topics: PerTopic,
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
            time: String::new(),
            carry: Carry::default(),
            model_filter: ModelFilter::default(),
            upsert: false,
            max_bytes: 256 * 1024,
            descriptor_file: None,
            message: String::new(),
            topics: PerTopic::default(),
        }
    }
}

impl InputOptions {
    pub fn uses_registry(&self) -> bool {
        let own = match self.format {
            InputFormat::Avro => true,
            InputFormat::Protobuf => self.descriptor_file.is_none(),
            InputFormat::Json | InputFormat::Text => false,
        };
        own || self.of_topics().any(|(_, options)| options.uses_registry())
    }

    /// How to read the same records from a file.
    pub fn for_files(&self) -> ReadOptions {
        let mut texts = Vec::from_iter(self.text.0.iter().map(|pointer| Column::new(pointer)));
        ReadOptions {
            text: texts.pop(),
            texts_before: texts,
            id: Some(Column::new(&self.id)),
            carry: self.carry.0.clone(),
            max_bytes: self.max_bytes,
            ..ReadOptions::default()
        }
    }

    /// What a record's value should be, in words for whoever is to send one.
    pub fn describe(&self) -> String {
        let steps = Vec::from_iter(pointer_steps(self.text.first()));
        let nest = |inner, step| Value::Object([(step, inner)].into_iter().collect());
        match self.format {
            InputFormat::Json => {
                format!("JSON such as {}", steps.into_iter().rev().fold("Ada flew to Oslo.".into(), nest))
            }
            InputFormat::Text => "plain text in UTF-8".into(),
            InputFormat::Avro => format!("Avro from the schema registry, with the text at {}", self.text.first()),
            InputFormat::Protobuf => format!("Protobuf, with the text at {}", self.text.first()),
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

    /// Every JSON Pointer, after its key.
    pub fn pointers(&self) -> Vec<(&'static str, &str)> {
        let mut all = Vec::from_iter(self.text.0.iter().map(|pointer| ("text", pointer)));
        all.push(("id", &self.id));
        all.extend((!self.time.is_empty()).then_some(("time", &self.time)));
        all.extend(self.carry.0.values().map(|pointer| ("carry", pointer)));
        all.extend(self.model_filter.0.keys().map(|pointer| ("model_filter", pointer)));
        all.into_iter().map(|(key, pointer)| (key, pointer.as_str())).collect()
    }

    pub fn validate(&self) -> Result<()> {
        for (key, pointer) in self.pointers() {
            let escapes_hold = pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
            ensure!(
                escapes_hold && (pointer.is_empty() || pointer.starts_with('/')),
                "input.{key}: {pointer:?} is not a JSON Pointer, such as \"/body/text\""
            );
            let is_usable = self.format != InputFormat::Text || ["text", "id"].contains(&key);
            ensure!(is_usable, "input.{key} needs an input.format with fields, and not text");
        }
        ensure!(self.max_bytes > 0, "input.max_bytes must be above 0");
        self.of_topics().try_for_each(|(name, own)| own.validate().with_context(|| format!("input.topics.{name:?}")))
    }
}

/// One or more, all different.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct TextPointers(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a JSON Pointer, or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl TextPointers {
    pub fn first(&self) -> &str {
        &self.0[0]
    }
}

impl From<&str> for TextPointers {
    fn from(pointer: &str) -> Self {
        Self(vec![pointer.into()])
    }
}

impl TryFrom<OneOrMore> for TextPointers {
    type Error = &'static str;

    fn try_from(given: OneOrMore) -> Result<Self, Self::Error> {
        match given {
            // As a variable gives a list.
            OneOrMore::One(one) if one.starts_with('[') => Err("expected a list of strings"),
            OneOrMore::One(one) => Ok(Self(vec![one])),
            OneOrMore::More(all) if all.is_empty() => Err("it names no field"),
            OneOrMore::More(all) if BTreeSet::from_iter(&all).len() < all.len() => Err("it names a field twice"),
            OneOrMore::More(all) => Ok(Self(all)),
        }
    }
}

/// For each JSON Pointer, the values that let an event through to the model, as text.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct ModelFilter(pub BTreeMap<String, Vec<String>>);

impl From<BTreeMap<String, Value>> for ModelFilter {
    fn from(given: BTreeMap<String, Value>) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let all =
            |value: Value| value.as_array().map_or_else(|| vec![text(&value)], |all| all.iter().map(text).collect());
        Self(given.into_iter().map(|(pointer, value)| (pointer, all(value))).collect())
    }
}

/// For each of a result's `fields`, a JSON Pointer into the input.
#[derive(Clone, Default, PartialEq, Deserialize)]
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
