//! JSON Lines and JSON arrays, read one record at a time.

use anyhow::Result;
use serde_json::Value;

use super::columns::Columns;
use super::format::FENCE;
use super::{Format, Lookahead, ReadOptions, Reader, Row};
use crate::text::json::Record;

pub struct JsonReader {
    records: Records,
    columns: Columns,
    /// In JSON Lines an array of strings is more likely one text's tokens.
    takes_strings: bool,
}

impl JsonReader {
    pub fn new(lines: Lookahead, format: Format, options: &ReadOptions) -> Self {
        Self { records: Records::new(lines), columns: Columns::new(options), takes_strings: format == Format::Json }
    }
}

impl Reader for JsonReader {
    fn read(&mut self) -> Result<Option<Row>> {
        let Some(source) = self.records.next_source()? else { return Ok(None) };
        let record = self.records.parse(&source)?;
        let has_text = self.columns.text.pointer_in(&record.value).is_some();
        match record.value {
            Value::String(text) if self.takes_strings => Ok(Some(Row::of_text(text))),
            Value::String(_) | Value::Array(_) if !has_text => Err(self.records.error(NOT_A_RECORD)),
            _ => self.columns.extract(record).map(Some).map_err(|error| self.records.error(error)),
        }
    }

    fn place(&self) -> String {
        self.records.place()
    }
}

const NOT_A_RECORD: &str = "expected a JSON object; for plain text, give --format lines";

/// Finds where each record begins and ends, so that an array is never parsed as a whole.
pub struct Records {
    lines: Lookahead,
    line: String,
    /// How much of `line` has been used.
    used: usize,
    is_in_array: bool,
    /// Where the last record began.
    first_line: usize,
    /// Its number, if it is in an array.
    item: usize,
}

impl Records {
    pub fn new(lines: Lookahead) -> Self {
        Self { lines, line: String::new(), used: 0, is_in_array: false, first_line: 0, item: 0 }
    }

    pub fn next_source(&mut self) -> Result<Option<String>> {
        loop {
            let rest = self.line[self.used..].trim_start_matches([' ', '\t', '\r', ',', '\u{feff}', '\u{1e}']);
            let is_remark = ["#", "//", FENCE].iter().any(|start| rest.starts_with(start));
            let first = rest.bytes().next().filter(|_| !is_remark);
            self.used = self.line.len() - rest.len();
            self.first_line = self.lines.number;
            match (first, self.is_in_array) {
                (None, _) if self.read_line()? => {}
                (None, false) => return Ok(None),
                (None, true) => return Err(self.error("the file ends before its array does")),
                (Some(b'['), false) | (Some(b']'), true) => {
                    self.is_in_array = !self.is_in_array;
                    self.used += 1;
                    self.item = 0;
                }
                (Some(first), _) => {
                    self.item += usize::from(self.is_in_array);
                    if !matches!(first, b'{' | b'[' | b'"') {
                        return Err(self.error(NOT_A_RECORD));
                    }
                    return self.take_value().map(Some);
                }
            }
        }
    }

    pub fn parse<'a>(&self, source: &'a str) -> Result<Record<'a>> {
        Record::parse(source).map_err(|error| {
            // The parser counts lines from the start of the record.
            let cause = error.to_string().replace("at line 1 column", "at column").replace("at line", "at its line");
            self.error(format!("not valid JSON: {cause}"))
        })
    }

    pub fn place(&self) -> String {
        let line = self.lines.place(self.first_line);
        if self.item == 0 { line } else { format!("{line}, item {}", self.item) }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow::anyhow!("{}: {cause}", self.place())
    }

    fn read_line(&mut self) -> Result<bool> {
        let line = self.lines.read()?;
        let has_one = line.is_some();
        self.line = line.unwrap_or_default();
        self.used = 0;
        Ok(has_one)
    }

    /// Up to the value's end, or to where it is plain that it has none.
    fn take_value(&mut self) -> Result<String> {
        let (mut source, mut depth) = (String::new(), 0);
        loop {
            let rest = &self.line[self.used..];
            let end = find_end(rest, &mut depth);
            if let End::At(length) = end {
                source.push_str(&rest[..length]);
                self.used += length;
                return Ok(source);
            }
            source.push_str(rest);
            self.used = self.line.len();
            // A line of JSON Lines that was cut short must not swallow those after it.
            let goes_on = self.is_in_array || source.len() > rest.len() || rest.trim_end().ends_with(['{', '[', ',']);
            if matches!(end, End::InString) || !goes_on || !self.read_line()? {
                return Ok(source);
            }
            source.push('\n');
        }
    }
}

enum End {
    At(usize),
    Later,
    /// The line ends within a string, which JSON forbids.
    InString,
}

/// `depth` counts the brackets that are open.
fn find_end(line: &str, depth: &mut usize) -> End {
    let mut is_in_string = false;
    let mut bytes = line.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => *depth += 1,
            (b'}' | b']', false) => *depth -= 1,
            _ => continue,
        }
        if *depth == 0 && !is_in_string {
            return End::At(index + 1);
        }
    }
    if is_in_string { End::InString } else { End::Later }
}
