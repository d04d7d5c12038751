//! The visible sheets of an xlsx workbook.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::ReadOptions;
use super::cells::Cell;
use super::header::{Header, NumberedRow, filled_width};
use super::rows::ListBuilder;
use crate::kb::List;
use crate::text::table::HEADER_WITHIN;

/// A spreadsheet keeps 15 digits of a number.
const LARGEST_EXACT: f64 = 1e15;
const MOST_COLUMNS: usize = 16_384;

type Workbook = Xlsx<Cursor<Bytes>>;

struct Sheet {
    /// The file's name and its own, for messages.
    label: String,
    rows: Vec<NumberedRow<'static>>,
    header: Option<Header>,
}

pub fn read(name: &str, content: Bytes, options: ReadOptions) -> Result<Vec<List>> {
    let mut book = Workbook::new(Cursor::new(content)).with_context(|| format!("cannot read {name} as xlsx"))?;
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet) {
        let label = format!("{name}, sheet {:?}", sheet.name);
        if sheet.visible != SheetVisible::Visible {
            tracing::warn!("{label} is hidden, and is left out");
            continue;
        }
        let rows = rows(&mut book, &sheet.name).context(label.clone())?;
        let header = Header::among(top(&rows), options, &List::new(&label, "row"))?;
        if !rows.is_empty() {
            sheets.push(Sheet { label, rows, header });
        }
    }
    if sheets.iter().all(|sheet| sheet.header.is_none()) {
        let count = sheets.len();
        let Some(longest) = sheets.iter_mut().rev().max_by_key(|sheet| sheet.rows.len()) else {
            bail!("{name} is empty");
        };
        longest.header = Some(Header::missing(top(&longest.rows), options, &List::new(&longest.label, "row"))?);
        ensure!(count == 1, "{name} has several sheets and no header; put `name` above the names");
    }
    let mut lists = Vec::new();
    for Sheet { label, rows, header } in sheets {
        match header {
            Some(header) => lists.push(fill(ListBuilder::new(&label, "row", options), &header, &rows)?),
            None => tracing::warn!("{label} has no header with a name and a type, and is left out"),
        }
    }
    Ok(lists)
}

fn top<'a, 'b>(rows: &'a [NumberedRow<'b>]) -> &'a [NumberedRow<'b>] {
    &rows[..rows.len().min(HEADER_WITHIN)]
}

fn fill(mut builder: ListBuilder, header: &Header, rows: &[NumberedRow]) -> Result<List> {
    for (number, cells) in rows.iter().filter(|(number, _)| *number > header.number) {
        if !header.is_data_row(cells).map_err(|error| builder.list.error_at(*number, error))? {
            continue;
        }
        if header.number == 0 && filled_width(cells) > header.width {
            return Err(builder.list.error_at(*number, "the row has several cells, but there is no header"));
        }
        // A note beside the table is no row of it.
        if filled_width(&cells[..cells.len().min(header.width)]) > 0 {
            builder.add(&header.columns, *number, cells).map_err(|error| builder.list.error_at(*number, error))?;
        }
    }
    header.check_rows_above(rows, &builder.list)?;
    builder.finish()
}

/// Those that have content. Cell by cell, since one stray cell in a far corner would make a grid enormous.
fn rows(book: &mut Workbook, sheet: &str) -> Result<Vec<NumberedRow<'static>>> {
    let (mut reader, mut rows) = (book.worksheet_cells_reader(sheet)?, Vec::<NumberedRow>::new());
    while let Some((cell, style)) = reader.next_cell_with_style_id()? {
        let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
        let content = content(cell.get_value(), format.map_or("", |format| &format.format_code));
        let (number, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
        if content.is_empty() || column >= MOST_COLUMNS {
            continue;
        }
        if rows.last().is_none_or(|(last, _)| *last != number) {
            rows.push((number, Vec::new()));
        }
        let (_, cells) = rows.last_mut().expect("there is one now");
        cells.resize(cells.len().max(column + 1), Cell::EMPTY);
        cells[column] = content;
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
        DataRef::Float(_) => return Cell::Other("a number that the sheet has rounded"),
        DataRef::DateTime(_) | DataRef::DateTimeIso(_) | DataRef::DurationIso(_) => {
            return Cell::Other("a date or a time");
        }
        DataRef::Error(_) => return Cell::Other("a formula's error"),
    };
    Cell::Text(text.into())
}
