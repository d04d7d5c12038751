//! Passwords and tokens, given in place or in a file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toml::Value;

/// It has neither `Debug` nor `Display`, so it cannot slip into a log. Empty for none.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Secret(String);

impl Secret {
    /// Without the line ending that editors and `echo` add.
    pub fn read(file: &Path) -> Result<Self> {
        // The path is left out: it is the secret itself, if that was given under the wrong key.
        let content = std::fs::read_to_string(file).context("cannot read the file")?;
        let secret = content.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        ensure!(!secret.is_empty(), "the file is empty");
        Ok(Self(secret.into()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Takes the content of `file`, if there is one. `key` is the setting's name.
    pub fn fill_from(&mut self, file: Option<&Path>, key: &str) -> Result<()> {
        if let Some(file) = file {
            ensure!(self.0.is_empty(), "give {key} or {key}_file, and not both");
            *self = Self::read(file).with_context(|| format!("{key}_file"))?;
        }
        Ok(())
    }
}

impl TryFrom<Value> for Secret {
    type Error = &'static str;

    /// The usual error for a wrong type would repeat the value.
    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value.as_str().map(|text| Self(text.into())).ok_or("expected a string")
    }
}
