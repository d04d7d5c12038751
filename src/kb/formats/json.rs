//! Rows as JSON objects: on lines, in one array, or as the value of a record.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::columns::{Cell, Columns};
use crate::kb::List;

/// Whether `text` starts as an object with a key does, alone or in an array.
pub fn begins(text: &str) -> bool {
    let mut marks = text.chars().filter(|c| !c.is_whitespace()).skip_while(|&c| c == '[');
    (marks.next(), marks.next()) == (Some('{'), Some('"'))
}

pub fn read(name: &str, text: &str, given_type: Option<&str>) -> Result<List> {
    if text.trim_start().starts_with('[') {
        let mut list = List::new(name, "item");
        let rows: Vec<Value> = serde_json::from_str(text).with_context(|| format!("{name} is not valid JSON"))?;
        for (number, row) in (1..).zip(&rows) {
            add(&mut list, number, row, given_type).map_err(|error| list.error_at(number, error))?;
        }
        return Ok(list);
    }
    let mut list = List::new(name, "line");
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let added = parse(line.as_bytes()).and_then(|row| add(&mut list, number, &row, given_type));
        added.map_err(|error| list.error_at(number, error))?;
    }
    ensure!(!list.is_empty(), list.error_at(1, "the file is empty"));
    Ok(list)
}

/// One row and its aliases.
pub fn read_row(json: &[u8]) -> Result<List> {
    let mut list = List::default();
    add(&mut list, 0, &parse(json)?, None).map(|()| list)
}

fn parse(json: &[u8]) -> Result<Value> {
    // The parser counts lines from the start of this one.
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
        .map_err(|error| anyhow!("not valid JSON: {}", error.to_string().replace("at line 1 column", "at column")))
}

fn add(list: &mut List, number: usize, row: &Value, given_type: Option<&str>) -> Result<()> {
    let row = row.as_object().context("expected a JSON object with `surface` and `type`")?;
    let is_of_tokens = row.get("pattern").is_some_and(Value::is_array);
    ensure!(!is_of_tokens, "`pattern` is a list of tokens, and only plain strings can be matched; write it as one");
    let columns = Columns::of(&Vec::from_iter(row.keys().map(String::as_str)))?;
    let columns = columns.context("the object has no `surface`, `name` or `pattern`")?;
    columns.add(list, number, &Vec::from_iter(row.values().map(cell)), given_type)
}

fn cell(value: &Value) -> Cell<'_> {
    match value {
        Value::Null => Cell::EMPTY,
        Value::String(text) => Cell::Text(text.into()),
        Value::Number(number) if number.is_f64() => Cell::Other("a number that is not a 64-bit integer"),
        Value::Number(_) | Value::Bool(_) => Cell::Text(value.to_string().into()),
        Value::Array(items) => {
            let texts = items.iter().map(|item| item.as_str().map(Into::into)).collect::<Option<_>>();
            texts.map_or(Cell::Other("a list of other things than texts"), Cell::Texts)
        }
        Value::Object(_) => Cell::Other("an object"),
    }
}
