//! Turns a refusal of an unknown name into advice.

use toml::{Table, Value};

use super::sources;

/// Names that are less alike than this are not offered.
const LEAST_LIKENESS: f64 = 0.7;

/// The one of `known` that `wrong` is most like, if it is like any.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase().replace('-', "_");
    let likeness = |name: &str| strsim::jaro_winkler(&wrong, name);
    let best = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|name| likeness(name) >= LEAST_LIKENESS)
}

/// `message` is serde's, about the setting at `path`. It quotes the unknown name, and then all that it expected.
pub fn explain(path: &str, message: &str) -> String {
    let (is_key, is_value) = (message.starts_with("unknown field"), message.starts_with("unknown variant"));
    let ([wrong, known @ ..], true) = (&quoted(message)[..], is_key || is_value) else {
        return format!("{path}: {message}");
    };
    let near = nearest(wrong, known.iter().copied());
    if is_value {
        return format!(
            "{path}: {message}{}",
            near.map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
        );
    }
    let section = path.strip_suffix(wrong).unwrap_or_default();
    let is_section = section.is_empty() && near.is_some_and(|near| near.eq_ignore_ascii_case(wrong));
    match home_of(wrong).filter(|_| !is_section).or(near.map(|near| format!("{section}{near}"))) {
        Some(right) => format!("{path} is not a setting; did you mean {right}?"),
        None => format!("{path} is not a setting; expected one of {}", known.join(", ")),
    }
}

fn quoted(message: &str) -> Vec<&str> {
    message.split('`').skip(1).step_by(2).collect()
}

/// The full name of a key that is right, but in another section.
fn home_of(key: &str) -> Option<String> {
    let mut sections = keys_in(None).into_iter();
    sections.find(|section| keys_in(Some(section)).iter().any(|known| known == key)).map(|home| format!("{home}.{key}"))
}

/// serde lists them when it meets one that it does not know.
fn keys_in(section: Option<&str>) -> Vec<String> {
    let unknown = Table::from_iter([("?".into(), Value::from(0))]);
    let table = section.map_or(unknown.clone(), |section| Table::from_iter([(section.into(), unknown.into())]));
    let refusal = sources::deserialize(table).err();
    refusal.iter().flat_map(|error| quoted(error.inner().message()).into_iter().skip(1)).map(Into::into).collect()
}
