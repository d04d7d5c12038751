//! Turns a refusal of an unknown name into advice.

use toml::{Table, Value};

use super::sources;
use crate::runtime::nearest;

/// `message` is serde's, about the setting at `path`. It quotes the unknown name, and then all that it expected.
pub fn explain(path: &str, message: &str) -> String {
    match &quoted(message)[..] {
        [wrong, known @ ..] if message.starts_with("unknown field") => explain_key(path, wrong, known),
        [wrong, known @ ..] if message.starts_with("unknown variant") => match nearest(wrong, known.iter().copied()) {
            Some(near) => format!("{path}: {message}; did you mean {near:?}?"),
            None => format!("{path}: {message}"),
        },
        _ => format!("{path}: {message}"),
    }
}

fn explain_key(path: &str, wrong: &str, known: &[&str]) -> String {
    let near = nearest(wrong, known.iter().copied());
    let section = path.strip_suffix(wrong).unwrap_or_default();
    let is_section = section.is_empty() && near.is_some_and(|near| near.eq_ignore_ascii_case(wrong));
    let elsewhere = if is_section { None } else { in_another_section(wrong) };
    match elsewhere.or(near.map(|near| format!("{section}{near}"))) {
        Some(right) => format!("{path} is not a setting; did you mean {right}?"),
        None => format!("{path} is not a setting; expected one of {}", known.join(", ")),
    }
}

fn quoted(message: &str) -> Vec<&str> {
    message.split('`').skip(1).step_by(2).collect()
}

/// The full name of a key that is right, but misplaced.
fn in_another_section(key: &str) -> Option<String> {
    let section = keys_in(None).into_iter().find(|section| keys_in(Some(section)).iter().any(|known| known == key))?;
    Some(format!("{section}.{key}"))
}

/// serde lists them when it meets one that it does not know.
fn keys_in(section: Option<&str>) -> Vec<String> {
    let mut table = Table::from_iter([("?".into(), Value::from(0))]);
    if let Some(section) = section {
        table = Table::from_iter([(section.into(), table.into())]);
    }
    let Err(error) = sources::deserialize(table) else { return Vec::new() };
    quoted(error.inner().message()).into_iter().skip(1).map(Into::into).collect()
}
