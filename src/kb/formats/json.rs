//! Rows as JSON objects: on lines, in one array, or as the value of a record.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::cells::Cell;
use super::columns::{ChosenColumns, Columns};
use super::rows::ListBuilder;
use super::{ReadOptions, SizeLimit};
use crate::kb::List;
use crate::text::json::{LARGEST_EXACT_FLOAT, Record, standardise};

/// Whether `text` starts as an object with a key does, alone or in an array.
pub fn begins(text: &str) -> bool {
    let mut marks = text.chars().filter(|c| !c.is_whitespace()).skip_while(|&c| c == '[');
    (marks.next(), marks.next()) == (Some('{'), Some('"'))
}

pub fn read(name: &str, text: &str, options: ReadOptions) -> Result<List> {
    if text.trim_start().starts_with('[') {
        let (mut reader, text) = (RowReader::new(name, "item", options), standardise(text));
        // One by one, since parsed rows take ten times the memory.
        let rows: Vec<&RawValue> = serde_json::from_str(&text).with_context(|| format!("{name} is not valid JSON"))?;
        for (number, row) in (1..).zip(rows) {
            reader.read(number, &parse(row.get())?)?;
        }
        return reader.finish(name);
    }
    if let Some(rows) = rows_of_document(text, options) {
        let mut reader = RowReader::new(name, "item", options);
        for (number, row) in (1..).zip(&rows) {
            reader.read(number, row)?;
        }
        return reader.finish(name);
    }
    let mut reader = RowReader::new(name, "line", options);
    ensure!(!text.trim().is_empty(), reader.builder.list.error_at(1, "the file is empty"));
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let row = parse(line).map_err(|error| reader.builder.list.error_at(number, error))?;
        reader.read(number, &row)?;
    }
    reader.finish(name)
}

/// One row and its aliases.
pub fn read_row(json: &[u8]) -> Result<List> {
    let (row, usual) = (parse(str::from_utf8(json).context("not valid JSON")?)?, ChosenColumns::default());
    let row = row.as_object().context("expected a JSON object with `surface` and `type`")?;
    let columns = Columns::of(&keys(row), &usual)?.context("the object has no `surface`, `name` or `pattern`")?;
    let mut builder =
        ListBuilder::new("", "", ReadOptions { r#type: None, columns: &usual, limit: SizeLimit::of(json) });
    add(&mut builder, &columns, 0, row)?;
    Ok(builder.list)
}

/// The rows of SPARQL results, or of an object around one array. `None` for JSON Lines.
fn rows_of_document(text: &str, options: ReadOptions) -> Option<Vec<Value>> {
    let mut document = serde_json::from_str::<Value>(text).ok()?;
    if let Some(Value::Array(bindings)) = document.pointer_mut("/results/bindings") {
        return Some(std::mem::take(bindings));
    }
    let Value::Object(mut document) = document else { return None };
    let is_a_row = !matches!(Columns::of(&keys(&document), options.columns), Ok(None));
    let is_rows = |items: &&mut Vec<Value>| items.first().is_some_and(Value::is_object);
    let mut arrays = Vec::from_iter(document.values_mut().filter_map(Value::as_array_mut).filter(is_rows));
    match &mut arrays[..] {
        [rows] if !is_a_row => Some(std::mem::take(rows)),
        _ => None,
    }
}

/// Each object has its own keys, so each has its own columns.
struct RowReader<'a> {
    builder: ListBuilder<'a>,
    options: ReadOptions<'a>,
    /// Those of the last object, which the next is likely to share.
    keys: Vec<String>,
    columns: Option<Columns>,
    all_keys: BTreeSet<String>,
}

impl<'a> RowReader<'a> {
    fn new(name: &str, unit: &'static str, options: ReadOptions<'a>) -> Self {
        let builder = ListBuilder::new(name, unit, options);
        Self { builder, options, keys: Vec::new(), columns: None, all_keys: BTreeSet::new() }
    }

    fn read(&mut self, number: usize, row: &Value) -> Result<()> {
        let added = match row {
            Value::String(_) => self.builder.add(&Columns::only(0), number, &[cell(row)]),
            Value::Object(row) => match self.columns_of(row, number)? {
                Some(columns) => add(&mut self.builder, &columns, number, row),
                None => self.builder.add(&Columns::only(0), number, &[]),
            },
            _ => Err(anyhow!("expected a JSON object with `surface` and `type`")),
        };
        added.map_err(|error| self.builder.list.error_at(number, error))
    }

    /// `None` for an object that lacks the chosen column of names, as one may that omits its nulls.
    fn columns_of(&mut self, row: &Map<String, Value>, number: usize) -> Result<Option<Columns>> {
        let list = &self.builder.list;
        if !row.keys().eq(&self.keys) {
            self.keys = row.keys().cloned().collect();
            self.all_keys.extend(row.keys().cloned());
            self.columns =
                Columns::of(&keys(row), self.options.columns).map_err(|error| list.error_at(number, error))?;
        }
        let is_unusable = match &self.columns {
            Some(columns) => list.is_empty() && !self.options.give_a_type(columns),
            None => self.options.columns.name.is_none(),
        };
        if is_unusable {
            return Err(self.options.unknown_columns(&list.place(number), &keys(row)));
        }
        Ok(self.columns.clone())
    }

    fn finish(self, name: &str) -> Result<List> {
        let all_keys = Vec::from_iter(self.all_keys.iter().map(String::as_str));
        if !self.options.columns.are_among(&all_keys) {
            return Err(self.options.unknown_columns(name, &all_keys));
        }
        self.builder.finish()
    }
}

fn parse(json: &str) -> Result<Value> {
    // The parser counts lines from the start of this one.
    let record = Record::parse(json.trim_start_matches('\u{feff}'))
        .map_err(|error| anyhow!("not valid JSON: {}", error.to_string().replace("at line 1 column", "at column")))?;
    Ok(record.value)
}

fn keys(row: &Map<String, Value>) -> Vec<&str> {
    row.keys().map(String::as_str).collect()
}

fn add(builder: &mut ListBuilder, columns: &Columns, number: usize, row: &Map<String, Value>) -> Result<()> {
    builder.add(columns, number, &Vec::from_iter(row.values().map(cell)))
}

fn cell(value: &Value) -> Cell<'_> {
    match value {
        Value::Null => Cell::EMPTY,
        Value::String(text) => Cell::Text(text.into()),
        // pandas turns a column of integers with gaps into floats.
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(whole) if whole.fract() == 0.0 && whole.abs() < LARGEST_EXACT_FLOAT => {
                Cell::Text(whole.to_string().into())
            }
            other => Cell::Number(other.unwrap_or(f64::NAN), "a number that is not a 64-bit integer"),
        },
        Value::Number(_) | Value::Bool(_) => Cell::Text(value.to_string().into()),
        Value::Array(items) if items.first().is_some_and(Value::is_object) => Cell::TokenPattern(value.to_string()),
        Value::Array(items) => {
            let texts = items.iter().map(|item| item.as_str().map(Into::into)).collect::<Option<_>>();
            texts.map_or(Cell::Other("a list of other things than texts"), Cell::Texts)
        }
        // An RDF term in SPARQL results.
        Value::Object(term) => term.get("value").map_or(Cell::Other("an object"), cell),
    }
}
