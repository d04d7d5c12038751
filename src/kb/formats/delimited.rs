//! CSV, TSV, and their like with another separator.

use anyhow::{Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

use super::columns::{Cell, Columns};
use super::header::{HEADER_WITHIN, Header, NO_HEADER, NumberedRow, filled_width};
use crate::kb::List;

const SEPARATORS: &str = "\t,;|";

pub fn read(name: &str, text: &str, given_type: Option<&str>) -> Result<List> {
    let mut list = List::new(name, "line");
    let Some((first, line)) = top_lines(text).next() else { return Err(list.error_at(1, "the file is empty")) };
    let (dialect, header) = match find_header(text, given_type.is_some(), &list)? {
        Some(found) => found,
        None if given_type.is_some() => (Dialect::of(line), Header::missing(&[])),
        None => return Err(list.error_at(first, NO_HEADER)),
    };

    // From the header on, since a title may have a quote that is never closed.
    let above: usize = text.split_inclusive('\n').take(header.number.saturating_sub(1)).map(str::len).sum();
    let table = &text[above..];
    let mut reader = dialect.reader(table);
    let mut record = StringRecord::new();
    let mut number = header.number.max(1);
    let mut start = 0;
    while reader.read_record(&mut record)? {
        let end = reader.position().byte() as usize;
        // The reader passes over empty lines before a record.
        let written = table[start..end].trim_start_matches('\n');
        number += end - start - written.len();
        let cells = Vec::from_iter(record.iter().map(|cell| Cell::Text(cell.into())));
        if number > header.number && header.is_data_row(&cells).map_err(|error| list.error_at(number, error))? {
            let checked = dialect.check(&header, &cells, written);
            let added = checked.and_then(|()| header.columns.add(&mut list, number, &cells, given_type));
            added.map_err(|error| list.error_at(number, error))?;
        }
        start = end;
        number += written.matches('\n').count();
    }
    header.check_rows_above(&top_rows(text, Some(dialect)), &list)?;
    Ok(list)
}

/// Whether it has a header of several columns.
pub fn is_a_table(text: &str) -> bool {
    find_header(text, true, &List::default()).map_or(true, |found| found.is_some_and(|(_, header)| header.width > 1))
}

fn find_header(text: &str, has_a_type: bool, list: &List) -> Result<Option<(Dialect, Header)>> {
    let header = Header::among(&top_rows(text, None), has_a_type, list)?;
    Ok(header.map(|header| (Dialect::of(text.lines().nth(header.number - 1).unwrap_or_default()), header)))
}

fn top_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let has_content = |line: &str| line.contains(|c: char| !c.is_whitespace() && !SEPARATORS.contains(c));
    (1..).zip(text.lines()).filter(move |(_, line)| has_content(line)).take(HEADER_WITHIN)
}

/// Each line is read by itself, in `dialect` or else in the one that it seems to have.
fn top_rows(text: &str, dialect: Option<Dialect>) -> Vec<NumberedRow<'static>> {
    let cells = |line| {
        let record = dialect.unwrap_or_else(|| Dialect::of(line)).reader(line).into_records().flatten().next();
        record.iter().flatten().map(|cell| Cell::Text(cell.to_owned().into())).collect()
    };
    top_lines(text).map(|(number, line)| (number, cells(line))).collect()
}

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    quoting: bool,
}

impl Dialect {
    /// A heading may hold another separator, as in `name;label;note (why, when)`, so each is tried.
    fn of(header: &str) -> Self {
        let mut present = SEPARATORS.bytes().filter(|&byte| header.contains(char::from(byte)));
        let known_columns = |&separator: &u8| {
            let columns = Columns::of(&Vec::from_iter(header.split(char::from(separator))));
            columns.map_or(usize::MAX, |columns| columns.map_or(0, |columns| columns.used().count()))
        };
        let best = present.clone().rev().filter(|separator| known_columns(separator) > 0).max_by_key(known_columns);
        let separator = best.or_else(|| present.next()).unwrap_or(b',');
        // In TSV a quote is part of the name, unless the file's writer has quoted even the header.
        Self { separator, quoting: separator != b'\t' || header.contains('"') }
    }

    fn reader(self, text: &str) -> Reader<&[u8]> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.separator).quoting(self.quoting);
        builder.from_reader(text.as_bytes())
    }

    fn check(self, header: &Header, cells: &[Cell], written: &str) -> Result<()> {
        if self.quoting && written.contains('"') {
            check_quotes(&header.columns, cells, written)?;
        }
        let advice = if self.quoting { "; put quotes around a name that holds the separator" } else { "" };
        match filled_width(cells) {
            width if width <= header.width => Ok(()),
            width if header.number == 0 => bail!("the row has {width} cells, but there is no header{advice}"),
            width => bail!("the row has {width} cells, but the header has {}{advice}", header.width),
        }
    }
}

/// The CSV reader makes some record of any quoting, so this catches those that cannot be what the writer meant.
fn check_quotes(columns: &Columns, cells: &[Cell], written: &str) -> Result<()> {
    // An open quote swallows the rows after it. Only aliases and notes may span lines.
    let spans_lines = |cell: &str| cell.contains('\n');
    let places = [Some(columns.surface), columns.r#type, columns.id].into_iter().flatten();
    let mut short = places.filter_map(|place| cells.get(place)).map(Cell::as_str);
    let unclosed = spans_lines(written.trim_end()) && written.matches('"').count() % 2 == 1;
    ensure!(!unclosed && !short.clone().any(spans_lines), "a quote is not closed on its line");

    let lost_quotes = |cell: &str| !written.contains(cell) && !written.contains(&cell.replace('"', "\"\""));
    let opened_late =
        |cell: &Cell| matches!(cell, Cell::Text(text) if text.starts_with(' ')) && cell.as_str().starts_with('"');
    ensure!(
        !short.any(lost_quotes) && !cells.iter().any(opened_late),
        "quotes must enclose a whole cell, with no space before them; inside them, write a quote as \"\""
    );
    Ok(())
}
