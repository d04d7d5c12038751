//! JSON records as programs really write them, in files and on Kafka: parsing, pointers, ids and carried fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Above this a float no longer holds every integer.
pub const LARGEST_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// An unclosed string counts too, or each `NaN` in it would have the rest read again.
static STRING_OR_NOT_FINITE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"?|NaN|-?Infinity"#).expect("it is valid"));
/// A whole surrogate pair, half of one, which is captured, or any other escape.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|(\\u[dD][89a-fA-F][[:xdigit:]]{2})|\\.";
    Regex::new(pattern).expect("it is valid")
});

pub struct Record<'a> {
    pub value: Value,
    /// The JSON that `value` was parsed from, if there is any. Numbers are taken from it as they were written.
    source: Option<Cow<'a, str>>,
}

impl From<Value> for Record<'_> {
    fn from(value: Value) -> Self {
        Self { value, source: None }
    }
}

impl<'a> Record<'a> {
    /// Python's `NaN` and `Infinity` are read as null, and half a surrogate pair, which a cut in UTF-16 leaves, as
    /// U+FFFD.
    pub fn parse(source: &'a str) -> serde_json::Result<Self> {
        if let Ok(value) = serde_json::from_str(source) {
            return Ok(Self { value, source: Some(source.into()) });
        }
        let standard = standardise(source);
        Ok(Self { value: serde_json::from_str(&standard)?, source: Some(standard) })
    }

    pub fn id_at(&self, pointer: &str) -> Option<String> {
        match &*find(&self.value, pointer)? {
            Value::Null => None,
            Value::String(id) => Some(id.clone()),
            Value::Number(id) if id.is_f64() => {
                // Parsing has rounded it, and two ids could become one.
                let raw = self.source.as_deref().and_then(|source| raw_at(source, pointer));
                let written = raw.map_or_else(|| id.to_string(), |raw| raw.get().into());
                // pandas turns a column of integers with gaps into floats.
                Some(written.strip_suffix(".0").unwrap_or(&written).into())
            }
            other => Some(other.to_string()),
        }
    }

    /// An object with what lies at each named pointer, unless there are none.
    pub fn carry(&self, pointers: &BTreeMap<String, String>) -> Option<Box<RawValue>> {
        match &self.source {
            Some(source) => carry(pointers, |pointer| raw_at(source, pointer)),
            None => carry(pointers, |pointer| find(&self.value, pointer)),
        }
    }

    /// What [`find`] finds, without a copy. The record may lack it afterwards.
    pub fn take(&mut self, pointer: &str) -> Option<Value> {
        let mut value = &mut self.value;
        for (step, rest) in steps(pointer) {
            value = match value {
                Value::Object(fields) => fields.get_mut(&*step)?,
                other => return find(other, rest).map(Cow::into_owned),
            };
        }
        Some(value.take())
    }
}

/// What lies at a JSON Pointer, which may pass through JSON that is held in a string.
pub fn find<'a>(mut value: &'a Value, pointer: &str) -> Option<Cow<'a, Value>> {
    for (step, rest) in steps(pointer) {
        value = match value {
            Value::Object(fields) => fields.get(&*step)?,
            Value::Array(items) => items.get(step.parse::<usize>().ok()?)?,
            Value::String(held) => return Record::from(embedded(held)?).take(rest).map(Cow::Owned),
            _ => return None,
        };
    }
    Some(Cow::Borrowed(value))
}

/// The object or array that a string holds.
pub fn embedded(string: &str) -> Option<Value> {
    string.trim_start().starts_with(['{', '[']).then(|| Record::parse(string).ok()).flatten().map(|held| held.value)
}

/// Without the liberties that [`Record::parse`] allows.
pub fn standardise(source: &str) -> Cow<'_, str> {
    STRING_OR_NOT_FINITE.replace_all(source, |found: &Captures| match &found[0] {
        string if string.starts_with('"') => replace_lone_surrogates(string).into_owned(),
        _ => "null".into(),
    })
}

fn replace_lone_surrogates(string: &str) -> Cow<'_, str> {
    ESCAPE.replace_all(string, |escape: &Captures| escape.get(1).map_or(&escape[0], |_| r"\ufffd").to_owned())
}

pub fn carry<T: Serialize>(
    pointers: &BTreeMap<String, String>,
    value_at: impl Fn(&str) -> Option<T>,
) -> Option<Box<RawValue>> {
    if pointers.is_empty() {
        return None;
    }
    let fields = BTreeMap::from_iter(pointers.iter().map(|(name, pointer)| (name, value_at(pointer))));
    Some(to_raw_value(&fields).expect("the keys are strings, and the values JSON"))
}

/// The part of `source` at `pointer`, as it was written but on one line.
fn raw_at(source: &str, pointer: &str) -> Option<Box<RawValue>> {
    let mut part = source.trim();
    for (step, rest) in steps(pointer) {
        let inner = match part.as_bytes().first()? {
            b'[' => *serde_json::from_str::<Vec<&RawValue>>(part).ok()?.get(step.parse::<usize>().ok()?)?,
            b'"' => {
                let held = serde_json::from_str::<String>(part).ok()?;
                return raw_at(&standardise(&held), rest).filter(|_| held.trim_start().starts_with(['{', '[']));
            }
            _ => *serde_json::from_str::<HashMap<String, &RawValue>>(part).ok()?.get(&*step)?,
        };
        part = inner.get();
    }
    // Within a string, JSON writes a line break as an escape.
    RawValue::from_string(part.replace(['\n', '\r'], "")).ok()
}

pub fn pointer_steps(pointer: &str) -> impl Iterator<Item = String> {
    steps(pointer).map(|(step, _)| step.into_owned())
}

/// Each step, and the pointer that starts with it.
fn steps(mut pointer: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    std::iter::from_fn(move || {
        let (rest, after_slash) = (pointer, pointer.strip_prefix('/')?);
        let step;
        (step, pointer) = after_slash.split_at(after_slash.find('/').unwrap_or(after_slash.len()));
        Some((if step.contains('~') { step.replace("~1", "/").replace("~0", "~").into() } else { step.into() }, rest))
    })
}

pub fn pointer_to(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Reads an id that its sender may keep as a number.
pub fn string_or_integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < LARGEST_EXACT_FLOAT;
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        other => match other.as_f64().filter(is_whole) {
            Some(number) => Ok(Some(number.to_string())),
            None => Err(D::Error::custom("expected a string or a 64-bit integer")),
        },
    }
}
