//! Which columns of a table, or fields of a record, hold the text, its id and its time.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{BETWEEN_FIELDS, ReadOptions};
use crate::text::json::{Record, find, pointer_steps, pointer_to};

pub const TEXT_FLAG: &str = "--text-column";
pub const ID_FLAG: &str = "--source-id-column";
pub const TIME_FLAG: &str = "--time-column";
/// A message lists so many headings, and so much of each.
const LISTED_HEADINGS: usize = 40;
const HEADING_CHARS: usize = 40;

/// A heading, or a JSON Pointer.
#[derive(Clone)]
pub struct Column {
    name: String,
    pointer: String,
}

impl Column {
    pub fn new(name: &str) -> Self {
        let is_pointer = name.is_empty() || name.starts_with('/');
        Self { name: name.into(), pointer: if is_pointer { name.into() } else { pointer_to(name) } }
    }

    fn is_pointer(&self) -> bool {
        self.name == self.pointer
    }

    /// Its place in a flat table, where `/user/name` is `user.name`.
    pub(super) fn position(&self, headings: &[impl AsRef<str>]) -> Option<usize> {
        position(&Vec::from_iter(pointer_steps(&self.pointer)).join("."), headings)
    }

    /// The place of the outermost column that holds it.
    pub(super) fn root_position(&self, headings: &[impl AsRef<str>]) -> Option<usize> {
        position(&pointer_steps(&self.pointer).next()?, headings)
    }

    /// The pointer to it, if `record` has it.
    pub(super) fn pointer_in(&self, record: &Value) -> Option<Cow<'_, str>> {
        if find(record, &self.pointer).is_some() {
            return Some(self.pointer.as_str().into());
        }
        let fields = record.as_object().filter(|_| !self.is_pointer())?;
        fields.keys().find(|key| is_alike(key, &self.name)).map(|key| pointer_to(key).into())
    }

    fn text_of(&self, value: Value) -> Result<Option<String>> {
        match value {
            Value::String(text) => Ok(Some(text)),
            Value::Null => Ok(None),
            Value::Object(_) | Value::Array(_) => bail!(
                "`{}` holds several values, and not a text; write one record for each text, or give {TEXT_FLAG} a \
                 JSON Pointer such as /body/text",
                self.name
            ),
            other => bail!("`{}` is {other}, and not a string; choose another column with {TEXT_FLAG}", self.name),
        }
    }

    pub(super) fn missing(&self, flag: &str, headings: &[impl AsRef<str>]) -> anyhow::Error {
        let mut listed = Vec::new();
        for heading in headings.iter().take(LISTED_HEADINGS) {
            listed.push(format!("{:?}", String::from_iter(heading.as_ref().trim().chars().take(HEADING_CHARS))));
        }
        if headings.len() > LISTED_HEADINGS {
            listed.push("…".into());
        }
        anyhow!("there is no column `{}` among [{}]; choose one with {flag}", self.name, listed.join(", "))
    }

    pub(super) fn missing_in(&self, flag: &str, record: &Value) -> anyhow::Error {
        self.missing(flag, &Vec::from_iter(record.as_object().into_iter().flat_map(|fields| fields.keys())))
    }
}

fn position(name: &str, headings: &[impl AsRef<str>]) -> Option<usize> {
    let exact = headings.iter().position(|heading| heading.as_ref() == name);
    exact.or_else(|| headings.iter().position(|heading| is_alike(heading.as_ref(), name)))
}

/// The same but for letter case, padding, and what stands between words.
pub fn is_alike(heading: &str, name: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let is_gap = |c: char| c.is_whitespace() || matches!(c, '_' | '-' | '\u{feff}');
        text.chars().filter(move |&c| !is_gap(c)).flat_map(char::to_lowercase)
    }
    letters(heading).eq(letters(name))
}

/// What a reader finds in one row.
#[derive(Default)]
pub struct Row {
    pub id: Option<String>,
    /// `None` for a null, or an empty cell.
    pub text: Option<String>,
    pub time: Option<String>,
    pub fields: Option<Box<RawValue>>,
}

impl Row {
    pub fn of_text(text: String) -> Self {
        Self { text: Some(text), ..Self::default() }
    }
}

impl ReadOptions {
    /// Whether a flag has named one, which says that the file has columns.
    pub(super) fn names_columns(&self) -> bool {
        self.text.as_ref().is_some_and(|text| !text.is_pointer()) || self.time.is_some() || self.requires_id
    }
}

pub struct Columns {
    pub text: Column,
    pub texts_before: Vec<Column>,
    pub id: Column,
    pub requires_id: bool,
    pub time: Option<Column>,
    pub carry: BTreeMap<String, String>,
    has_read_a_row: bool,
}

impl Columns {
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            text: options.text.clone().unwrap_or_else(|| Column::new("text")),
            texts_before: options.texts_before.clone(),
            id: options.id.clone().unwrap_or_else(|| Column::new("id")),
            requires_id: options.requires_id,
            time: options.time.clone(),
            carry: options.carry.clone(),
            has_read_a_row: false,
        }
    }

    pub fn id_in(&self, record: &Record) -> Option<String> {
        record.id_at(&self.id.pointer_in(&record.value)?)
    }

    pub fn extract(&mut self, mut record: Record) -> Result<Row> {
        let columns = self.texts_before.iter().chain([&self.text]);
        let texts = Vec::from_iter(columns.filter_map(|column| Some((column, column.pointer_in(&record.value)?))));
        if texts.is_empty() {
            return Err(self.text.missing_in(TEXT_FLAG, &record.value));
        }
        // Later records may leave out what is null.
        let is_first = !std::mem::replace(&mut self.has_read_a_row, true);
        if is_first && self.requires_id && self.id.pointer_in(&record.value).is_none() {
            return Err(self.id.missing_in(ID_FLAG, &record.value));
        }
        let mut time = None;
        if let Some(column) = &self.time {
            match column.pointer_in(&record.value) {
                Some(pointer) => time = record.id_at(&pointer),
                None if is_first => return Err(column.missing_in(TIME_FLAG, &record.value)),
                None => {}
            }
        }
        let (id, fields) = (self.id_in(&record), record.carry(&self.carry));
        let mut text = None;
        for (column, pointer) in texts {
            text = join(text, column.text_of(record.take(&pointer).unwrap_or_default())?);
        }
        Ok(Row { id, text, time, fields })
    }
}

/// Two of a row's texts as one.
pub fn join(first: Option<String>, second: Option<String>) -> Option<String> {
    match (first, second) {
        (Some(first), Some(second)) if !first.is_empty() && !second.is_empty() => {
            Some(first + BETWEEN_FIELDS + &second)
        }
        (Some(first), _) if !first.is_empty() => Some(first),
        (first, second) => second.or(first),
    }
}
