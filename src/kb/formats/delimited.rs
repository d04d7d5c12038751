//! CSV, TSV, and their like with another separator.

use anyhow::{Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

use super::cells::Cell;
use super::columns::Columns;
use super::header::{Header, NumberedRow, filled_width, likely_header};
use super::rows::ListBuilder;
use super::{ReadOptions, missing};
use crate::kb::List;
use crate::text::table::{HEADER_WITHIN, SEPARATORS};

pub fn read(name: &str, text: &str, options: ReadOptions) -> Result<List> {
    let mut builder = ListBuilder::for_a_sheet(name, "line", options);
    ensure!(top_lines(text).next().is_some(), builder.list.error_at(1, "the file is empty"));
    let (dialect, header) = match find_header(text, options, &builder.list)? {
        Some(found) => found,
        None => {
            let dialect = Dialect::of_rows(text);
            (dialect, Header::missing(&top_rows(text, |_| dialect), options, &builder.list)?)
        }
    };
    // R quotes every text, the headings too, and so tells a missing value from the text `NA`.
    let quotes_all_text = dialect.quotes_every_cell(line_at(text, header.number));
    builder.keeps_na = quotes_all_text;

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
        let mut cells = Vec::from_iter(record.iter().map(|cell| Cell::Text(cell.into())));
        if quotes_all_text {
            clear_bare_nas(&mut cells, written, dialect, header.columns.surface);
        }
        let is_data_row = header.is_data_row(&cells).map_err(|error| builder.list.error_at(number, error))?;
        if number > header.number && is_data_row {
            let checked = dialect.check(&header, &cells, written);
            let added = checked.and_then(|()| builder.add(&header.columns, number, &cells));
            added.map_err(|error| builder.list.error_at(number, error))?;
        }
        start = end;
        number += written.matches('\n').count();
    }
    header.check_rows_above(&top_rows(text, |_| dialect), &builder.list)?;
    builder.finish()
}

/// Whether it has a header of several columns, or rows that a program has separated all alike.
pub fn is_a_table(text: &str, options: ReadOptions) -> bool {
    match find_header(text, options, &List::default()) {
        Ok(Some((_, header))) => header.width > 1 || header.columns.holds_terms,
        Ok(None) => has_even_rows(text),
        Err(_) => true,
    }
}

fn has_even_rows(text: &str) -> bool {
    let dialect = Dialect::of_rows(text);
    let rows = top_rows(text, |_| dialect);
    let Some((number, first)) = likely_header(&rows) else { return false };
    let table = Vec::from_iter(rows.iter().filter(|(other, _)| other >= number));
    let could_be_names = dialect.separator == b',' && first.windows(2).any(|pair| are_one_name(&pair[0], &pair[1]));
    let is_even = table.len() > 1 && table.iter().all(|(_, cells)| cells.len() == first.len());
    is_even && !could_be_names
}

/// Names have commas too: `Bull, Ole` and `2,4-D`.
fn are_one_name(before: &Cell, after: &Cell) -> bool {
    let Cell::Text(after) = after else { return false };
    let is_a_locant = before.as_str().ends_with(|c: char| c.is_ascii_digit())
        && after.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('-');
    after.starts_with(' ') || is_a_locant
}

fn find_header(text: &str, options: ReadOptions, list: &List) -> Result<Option<(Dialect, Header)>> {
    let Some(header) = Header::among(&top_rows(text, |line| Dialect::of(line, options)), options, list)? else {
        return Ok(None);
    };
    let dialect = match header.number {
        0 => Dialect::of_rows(text),
        number => Dialect::of(line_at(text, number), options),
    };
    Ok(Some((dialect, header)))
}

/// Empty for line 0.
fn line_at(text: &str, number: usize) -> &str {
    number.checked_sub(1).and_then(|index| text.lines().nth(index)).unwrap_or_default()
}

/// Empties each cell that is written as `NA` without quotes, except the name.
fn clear_bare_nas(cells: &mut [Cell], written: &str, dialect: Dialect, surface: usize) {
    let mut is_quoted = false;
    let ends_a_cell = |&byte: &u8| {
        is_quoted ^= byte == b'"';
        byte == dialect.separator && !is_quoted
    };
    for (place, (cell, written)) in cells.iter_mut().zip(written.as_bytes().split(ends_a_cell)).enumerate() {
        if place != surface && written.trim_ascii() == missing::NA.as_bytes() {
            *cell = Cell::EMPTY;
        }
    }
}

fn top_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let has_content = |line: &str| line.contains(|c: char| !c.is_whitespace() && !is_separator(c));
    (1..).zip(text.lines()).filter(move |(_, line)| has_content(line)).take(HEADER_WITHIN)
}

/// Each line is read by itself.
fn top_rows(text: &str, dialect_of: impl Fn(&str) -> Dialect) -> Vec<NumberedRow<'static>> {
    let mut rows = Vec::new();
    for (number, line) in top_lines(text) {
        let record = dialect_of(line).record(line);
        rows.push((number, record.iter().map(|cell| Cell::Text(cell.to_owned().into())).collect()));
    }
    rows
}

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    quoting: bool,
}

impl Dialect {
    fn new(separator: u8, header: &str) -> Self {
        // In TSV a quote is part of the name, unless the file's writer has quoted even the header.
        Self { separator, quoting: separator != b'\t' || header.contains('"') }
    }

    /// A heading may hold another separator, as in `name;label;note (why, when)`, so each is tried.
    fn of(header: &str, options: ReadOptions) -> Self {
        // One variable alone heads a column of TSV.
        if header.starts_with('?') && !header.contains(is_separator) {
            return Self::new(b'\t', header);
        }
        let present = SEPARATORS.into_iter().filter(|&byte| header.contains(char::from(byte)));
        let mut dialects = present.map(|separator| Self::new(separator, header));
        let known_columns = |dialect: &Self| {
            let columns = Columns::of(&Vec::from_iter(dialect.record(header).iter()), options.columns);
            columns.map_or(usize::MAX, |columns| columns.map_or(0, |columns| columns.used().count()))
        };
        let best = dialects.clone().rev().filter(|dialect| known_columns(dialect) > 0).max_by_key(known_columns);
        best.or_else(|| dialects.next()).unwrap_or(Self::new(b',', header))
    }

    /// With no headings to go by, it is the separator that most of the top rows have.
    fn of_rows(text: &str) -> Self {
        let rows_and_cells = |dialect: &Self| {
            let widths = Vec::from_iter(top_lines(text).map(|(_, line)| dialect.record(line).len()));
            let rows = widths.iter().filter(|&&width| width > 1).count();
            (rows, rows > 0 && dialect.separator == b'\t', widths.iter().sum::<usize>())
        };
        let dialects = SEPARATORS.into_iter().rev().map(|separator| Self::new(separator, ""));
        let best = dialects.max_by_key(rows_and_cells).filter(|best| rows_and_cells(best).0 > 0);
        best.unwrap_or(Self::new(b',', ""))
    }

    fn quotes_every_cell(self, line: &str) -> bool {
        let record = self.record(line);
        !record.is_empty() && record.iter().all(|cell| line.contains(&format!("\"{cell}\"")))
    }

    fn record(self, line: &str) -> StringRecord {
        self.reader(line).into_records().flatten().next().unwrap_or_default()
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

fn is_separator(c: char) -> bool {
    SEPARATORS.map(char::from).contains(&c)
}
