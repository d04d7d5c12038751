//! Merges the file and the environment into one table.

use std::path::Path;

use toml::{Table, Value};

use super::{Settings, advice};
use crate::runtime::UsageError;
use crate::text::Lines;

const PREFIX: &str = "SPANSTREAM__";

pub fn read_file(path: &Path) -> Result<Table, UsageError> {
    let text = Lines::open(path).and_then(|mut lines| lines.read_to_end());
    let text = text.map_err(|error| UsageError(format!("settings: {error:#}")))?;
    parse_toml(&text).map_err(|reason| UsageError(format!("cannot read the settings in {}: {reason}", path.display())))
}

pub fn parse_toml(text: &str) -> Result<Table, String> {
    // The parser's own report quotes the line, which may hold a password.
    let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(before).filter(|&byte| byte == b'\n').count();
        format!("line {line}: {}", error.message())
    })?;
    if let Some(Value::Table(properties)) = table.get_mut("kafka").and_then(|kafka| kafka.get_mut("properties")) {
        *properties = flatten(std::mem::take(properties));
    }
    Ok(table)
}

/// TOML reads an unquoted `sasl.username` as a table within a table.
fn flatten(table: Table) -> Table {
    let mut flat = Table::new();
    for (name, value) in table {
        match value {
            Value::Table(inner) => {
                flat.extend(flatten(inner).into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value)))
            }
            value => drop(flat.insert(name, value)),
        }
    }
    flat
}

pub fn parse(table: Table) -> Result<Settings, String> {
    deserialize(table).map_err(|error| advice::explain(&error.path().to_string(), error.inner().message()))
}

pub fn deserialize(table: Table) -> Result<Settings, serde_path_to_error::Error<toml::de::Error>> {
    serde_path_to_error::deserialize(table)
}

pub fn variables() -> Result<Vec<(String, String)>, UsageError> {
    let all = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
    all.filter(|(name, _)| name.starts_with(PREFIX))
        .map(|(name, value)| match value.into_string() {
            Ok(value) => Ok((name, value)),
            Err(_) => Err(UsageError(format!("{name} is not valid UTF-8"))),
        })
        .collect()
}

/// Sets the key that the variable names, reading `text` in the first way that the key accepts.
pub fn apply_variable(table: &mut Table, name: &str, text: &str) -> Result<(), UsageError> {
    let refuse = |reason: &str| UsageError(format!("{name}: {reason}"));
    let lower = name.strip_prefix(PREFIX).unwrap_or(name).to_lowercase();
    let path: Vec<String> = match lower.strip_prefix("kafka__properties__") {
        Some(property) => vec!["kafka".into(), "properties".into(), property.replace("__", ".").replace('_', ".")],
        None => lower.split("__").map(String::from).collect(),
    };
    if path.len() < 2 {
        return Err(refuse("expected the form SPANSTREAM__SECTION__KEY"));
    }
    let try_alone = |value: &Value| {
        let mut alone = Table::new();
        set(&mut alone, &path, value.clone());
        parse(alone).map(drop)
    };
    let string = Value::from(text);
    let literal = text.parse::<Value>().ok();
    let list = Value::from(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>());
    let value = match try_alone(&string) {
        Ok(()) => string,
        Err(reason) => match literal {
            Some(literal) => try_alone(&literal).map(|()| literal).map_err(|reason| refuse(&reason))?,
            None => try_alone(&list).map(|()| list).map_err(|_| refuse(&reason))?,
        },
    };
    set(table, &path, value);
    Ok(())
}

/// Leaves a section that is not a table as it is, for [`parse`] to refuse.
pub fn set(table: &mut Table, path: &[String], value: Value) {
    match path {
        [] => {}
        [key] => drop(table.insert(key.clone(), value)),
        [section, rest @ ..] => {
            if let Value::Table(inner) = table.entry(section).or_insert_with(|| Table::new().into()) {
                set(inner, rest, value);
            }
        }
    }
}
