//! The chosen profile of `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::variable;

pub struct Profile {
    pub name: String,
    keys: BTreeMap<String, String>,
}

impl Profile {
    pub fn load() -> Result<Self> {
        let chosen = variable("AWS_PROFILE");
        let name = chosen.clone().unwrap_or("default".into());
        let config = read("AWS_CONFIG_FILE", "config")?;
        let mut keys = section(&config, &format!("profile {name}"));
        if name == "default" {
            keys.extend(section(&config, &name));
        }
        keys.extend(section(&read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?, &name));
        ensure!(chosen.is_none() || !keys.is_empty(), "AWS_PROFILE names {name:?}, but there is no such profile");
        Ok(Self { name, keys })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.keys.get(key).filter(|value| !value.is_empty()).cloned()
    }
}

/// Empty if there is no such file.
fn read(path_variable: &str, usual_name: &str) -> Result<String> {
    let usual = || Some(std::env::home_dir()?.join(".aws").join(usual_name));
    let Some(path) = variable(path_variable).map(PathBuf::from).or_else(usual) else { return Ok(String::new()) };
    let is_asked_for = variable("AWS_PROFILE").or(variable(path_variable)).is_some();
    match std::fs::read_to_string(&path) {
        Err(error) if counts_as_absent(error.kind(), is_asked_for) => Ok(String::new()),
        content => content.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// A container's user often has a home that it cannot read, which must not keep it from its role.
fn counts_as_absent(error: ErrorKind, is_asked_for: bool) -> bool {
    match error {
        ErrorKind::NotFound | ErrorKind::NotADirectory => true,
        ErrorKind::PermissionDenied => !is_asked_for,
        _ => false,
    }
}

fn section(file: &str, title: &str) -> BTreeMap<String, String> {
    let mut keys = BTreeMap::new();
    let mut is_wanted = false;
    // A line that is indented further than the last key belongs to that key, as those under `s3 =` do.
    let mut key_indent = usize::MAX;
    for line in file.trim_start_matches('\u{feff}').lines() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.starts_with(['#', ';']) || indent > key_indent {
            continue;
        }
        if let Some((found, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_wanted = found.replace('"', "").split_whitespace().eq(title.split_whitespace());
            key_indent = usize::MAX;
        } else if let Some((key, value)) = line.split_once('=') {
            key_indent = indent;
            if is_wanted {
                keys.insert(key.trim().to_lowercase(), value.trim().into());
            }
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forbidden_file_is_an_error_only_if_it_was_asked_for() {
        assert!(counts_as_absent(ErrorKind::PermissionDenied, false));
        assert!(!counts_as_absent(ErrorKind::PermissionDenied, true));
        assert!(!counts_as_absent(ErrorKind::InvalidData, false));
    }

    #[test]
    fn a_section_has_its_own_keys_and_no_nested_ones() {
        let file = "\u{feff}[default]\r\nregion=us-east-1\r\n\r\n[ profile  news ] # ours\r\n  Region = eu-west-1\r\n  \
                    ; token = old\r\n  token = a/b==\r\n  s3 =\r\n    region = other\r\n[profile news2]\r\nmore = 1";
        let pairs = |title| Vec::from_iter(section(file, title).iter().map(|(key, value)| format!("{key}:{value}")));
        assert_eq!(pairs("default"), ["region:us-east-1"]);
        assert_eq!(pairs("profile news"), ["region:eu-west-1", "s3:", "token:a/b=="]);
        assert!(pairs("news").is_empty());
    }
}
