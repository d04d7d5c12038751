//! `[input]`, `[output]` and `[registry]`: how records are written.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use url::Url;

use super::Secret;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    pub format: InputFormat,
    /// A JSON Pointer to the text.
    pub text: String,
    /// A JSON Pointer to the input's own id, which a record may lack.
    pub id: String,
    pub carry: Carry,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputFormat {
    Json,
    Text,
    Avro,
}

impl Default for Input {
    fn default() -> Self {
        let (text, id) = ("/text".into(), "/id".into());
        Self { format: InputFormat::Json, text, id, carry: Carry::default(), max_bytes: 256 * 1024 }
    }
}

impl Input {
    pub fn check_length(&self, text: &str) -> Result<()> {
        ensure!(
            text.len() <= self.max_bytes,
            "the text has {} bytes, and input.max_bytes is {}",
            text.len(),
            self.max_bytes
        );
        Ok(())
    }

    pub(super) fn validate(&self) -> Result<()> {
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
#[derive(Default, Deserialize)]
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
        let (mut named, pointers) = match given {
            ListOrTable::Table(named) => (named, Vec::new()),
            ListOrTable::List(pointers) => (BTreeMap::new(), pointers),
        };
        for pointer in pointers {
            let name = pointer_steps(&pointer).last().unwrap_or_default();
            if named.insert(name.clone(), pointer).is_some() {
                return Err(format!("two pointers end in {name:?}; name them in a table, as {{ a = \"/x/id\" }}"));
            }
        }
        Ok(Self(named))
    }
}

pub fn pointer_steps(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Output {
    pub format: OutputFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    #[default]
    Json,
    Avro,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registry {
    pub url: String,
    pub username: String,
    pub password: Secret,
    pub password_file: Option<PathBuf>,
    /// Certificates in PEM, to trust beside the system's.
    pub ca_file: Option<PathBuf>,
}

impl Registry {
    pub(super) fn validate(&self, is_needed: bool) -> Result<()> {
        if self.url.is_empty() {
            ensure!(!is_needed, "Avro needs registry.url");
            return Ok(());
        }
        // The value is not repeated, since it may hold a password.
        let url = Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        ensure!(url.is_some(), "registry.url must be an address such as \"https://registry:8081\"");
        ensure!(
            url.is_some_and(|url| url.username().is_empty() && url.password().is_none() && url.query().is_none()),
            "registry.url must hold no credentials and no query; use registry.username and registry.password"
        );
        Ok(())
    }
}
