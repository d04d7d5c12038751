//! Passwords and tokens, given in place or in a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use toml::Value;

/// It has neither `Debug` nor `Display`, so it cannot slip into a log. Empty for none.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Secret {
    last: Arc<Mutex<String>>,
    /// Not a pipe, which can be read only once.
    file: Option<PathBuf>,
}

impl Secret {
    pub fn in_file(file: &Path) -> Result<Self> {
        Ok(Self { file: file.is_file().then(|| file.into()), ..read(file)?.into() })
    }

    /// As its file has it now. A file that is gone or empty may be in the middle of a change, so the last value holds.
    pub fn reveal(&self) -> String {
        let mut last = self.last.lock();
        if let Some(Ok(value)) = self.file.as_deref().map(read) {
            *last = value;
        }
        last.clone()
    }

    /// Follows `file`, if there is one. `key` is the setting's name.
    pub fn fill_from(&mut self, file: Option<&Path>, key: &str) -> Result<()> {
        if let Some(file) = file {
            ensure!(self.reveal().is_empty(), "give {key} or {key}_file, and not both");
            *self = Self::in_file(file).with_context(|| format!("{key}_file"))?;
        }
        Ok(())
    }
}

/// Without the line ending that editors and `echo` add.
fn read(file: &Path) -> Result<String> {
    // The path is left out: it is the secret itself, if that was given under the wrong key.
    let content = std::fs::read_to_string(file).context("cannot read the file")?;
    let secret = content.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(!secret.is_empty(), "the file is empty");
    Ok(secret.into())
}

impl From<String> for Secret {
    fn from(value: String) -> Self {
        Self { last: Arc::new(value.into()), file: None }
    }
}

impl TryFrom<Value> for Secret {
    type Error = &'static str;

    /// The usual error for a wrong type would repeat the value.
    fn try_from(value: Value) -> Result<Self, Self::Error> {
        value.as_str().map(|text| text.to_owned().into()).ok_or("expected a string")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_its_file_but_never_becomes_empty() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first\n").unwrap();
        let secret = Secret::in_file(file.path()).unwrap();
        let copy = secret.clone();
        for (content, value) in [("\n", "first"), ("\u{feff}second\r\n", "second"), ("", "second")] {
            std::fs::write(&file, content).unwrap();
            assert_eq!(secret.reveal(), value);
        }
        drop(file);
        assert_eq!(copy.reveal(), "second");
    }
}
