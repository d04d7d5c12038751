//! The visible sheets of an xlsx workbook.

use std::io::{Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::cells::Cell;
use super::header::{Header, NumberedRow};
use super::rows::ListBuilder;
use super::{ReadOptions, SizeLimit};
use crate::kb::List;
use crate::text::table::HEADER_WITHIN;

/// A spreadsheet keeps 15 digits of a number.
const LARGEST_EXACT: f64 = 1e15;
const MOST_COLUMNS: usize = 16_384;
/// Excel's cells hold 32,767 characters.
const MOST_CELL_BYTES: usize = 1 << 20;

type Workbook = Xlsx<Cursor<Bytes>>;
/// A row's number, and the cells that have content, each with its column. One stray cell in a far column would make a
/// dense row enormous.
type SparseRow = (usize, Vec<(usize, Cell<'static>)>);

struct Sheet {
    /// The file's name and its own, for messages.
    label: String,
    rows: Vec<SparseRow>,
    header: Option<Header>,
}

pub fn read(name: &str, content: Bytes, options: ReadOptions) -> Result<Vec<List>> {
    check_unpacked_size(&content, options.limit).with_context(|| format!("cannot read {name} as xlsx"))?;
    let mut book = Workbook::new(Cursor::new(content)).with_context(|| format!("cannot read {name} as xlsx"))?;
    let (mut sheets, mut bytes) = (Vec::new(), 0);
    for sheet in book.sheets_metadata().to_vec().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet) {
        let label = format!("{name}, sheet {:?}", sheet.name);
        if sheet.visible != SheetVisible::Visible {
            tracing::warn!("{label} is hidden, and is left out");
            continue;
        }
        let rows = rows(&mut book, &sheet.name, &mut bytes, options.limit).context(label.clone())?;
        let header = Header::among(&top(&rows), options, &List::new(&label, "row"))?;
        if !rows.is_empty() {
            sheets.push(Sheet { label, rows, header });
        }
    }
    if sheets.iter().all(|sheet| sheet.header.is_none()) {
        let count = sheets.len();
        let Some(longest) = sheets.iter_mut().rev().max_by_key(|sheet| sheet.rows.len()) else {
            bail!("{name} is empty");
        };
        longest.header = Some(Header::missing(&top(&longest.rows), options, &List::new(&longest.label, "row"))?);
        ensure!(count == 1, "{name} has several sheets and no header; put `name` above the names");
    }
    let mut lists = Vec::new();
    for Sheet { label, rows, header } in sheets {
        match header {
            Some(header) => lists.push(fill(ListBuilder::for_a_sheet(&label, "row", options), &header, rows)?),
            None => tracing::warn!("{label} has no header with a name and a type, and is left out"),
        }
    }
    Ok(lists)
}

/// Before the reader, which holds each cell whole, sees any.
fn check_unpacked_size(content: &[u8], limit: SizeLimit) -> Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(content))?;
    let (mut buffer, mut total) = (vec![0; MOST_CELL_BYTES / 4], 0);
    for index in 0..archive.len() {
        let (mut part, mut since_a_tag) = (archive.by_index(index)?, 0);
        let is_xml = part.name_raw().ends_with(b".xml");
        while let length @ 1.. = part.read(&mut buffer)? {
            total += length;
            limit.check(total)?;
            since_a_tag = if buffer[..length].contains(&b'<') { 0 } else { since_a_tag + length };
            ensure!(!is_xml || since_a_tag <= MOST_CELL_BYTES, "a cell has over {} MiB", MOST_CELL_BYTES >> 20);
        }
    }
    Ok(())
}

fn top(rows: &[SparseRow]) -> Vec<NumberedRow<'static>> {
    let dense = |(number, cells): &SparseRow| {
        let mut dense = vec![Cell::EMPTY; cells.iter().map(|(column, _)| column + 1).max().unwrap_or_default()];
        cells.iter().for_each(|(column, cell)| dense[*column] = cell.clone());
        (*number, dense)
    };
    rows.iter().take(HEADER_WITHIN).map(dense).collect()
}

fn fill(mut builder: ListBuilder, header: &Header, rows: Vec<SparseRow>) -> Result<List> {
    let (top, mut dense) = (top(&rows), vec![Cell::EMPTY; MOST_COLUMNS]);
    for (number, cells) in rows.into_iter().filter(|(number, _)| *number > header.number) {
        let columns = Vec::from_iter(cells.iter().map(|(column, _)| *column));
        let width = columns.iter().max().map_or(0, |last| last + 1);
        cells.into_iter().for_each(|(column, cell)| dense[column] = cell);
        let cells = &dense[..width];
        if header.is_data_row(cells).map_err(|error| builder.list.error_at(number, error))? {
            if header.number == 0 && width > header.width {
                return Err(builder.list.error_at(number, "the row has several cells, but there is no header"));
            }
            // A note beside the table is no row of it.
            if columns.iter().any(|&column| column < header.width) {
                builder.add(&header.columns, number, cells).map_err(|error| builder.list.error_at(number, error))?;
            }
        }
        columns.into_iter().for_each(|column| dense[column] = Cell::EMPTY);
    }
    header.check_rows_above(&top, &builder.list)?;
    builder.finish()
}

/// Those that have content. `bytes` counts the text of all sheets, in which one shared string may stand many times.
fn rows(book: &mut Workbook, sheet: &str, bytes: &mut usize, limit: SizeLimit) -> Result<Vec<SparseRow>> {
    let (mut reader, mut rows) = (book.worksheet_cells_reader(sheet)?, Vec::<SparseRow>::new());
    while let Some((cell, style)) = reader.next_cell_with_style_id()? {
        let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
        let content = content(cell.get_value(), format.map_or("", |format| &format.format_code));
        let (number, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
        if content.is_empty() || column >= MOST_COLUMNS {
            continue;
        }
        *bytes += size_of::<(usize, Cell)>() + if let Cell::Text(text) = &content { text.len() } else { 0 };
        limit.check(*bytes)?;
        match rows.last_mut() {
            Some((last, cells)) if *last == number => cells.push((column, content)),
            _ => rows.push((number, vec![(column, content)])),
        }
    }
    Ok(rows)
}

fn content(value: &DataRef, format: &str) -> Cell<'static> {
    // A sheet shows the number 7 as 007 under the format 000.
    let digits = if format.bytes().all(|byte| byte == b'0') { format.len() } else { 0 };
    let text = match value {
        DataRef::Empty => String::new(),
        DataRef::String(text) => text.clone(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::Bool(value) => value.to_string().to_uppercase(),
        DataRef::Int(number) => format!("{number:0digits$}"),
        DataRef::Float(number) if number.abs() < LARGEST_EXACT => format!("{number:0digits$}"),
        DataRef::Float(number) => return Cell::Number(*number, "a number that the sheet has rounded"),
        DataRef::DateTime(_) | DataRef::DateTimeIso(_) | DataRef::DurationIso(_) => {
            return Cell::Other("a date or a time");
        }
        DataRef::Error(_) => return Cell::Other("a formula's error"),
    };
    Cell::Text(text.into())
}
