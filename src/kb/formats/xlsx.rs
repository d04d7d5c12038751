//! The visible sheets of an xlsx workbook.

use std::io::Cursor;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::columns::Cell;
use super::header::{HEADER_WITHIN, Header, NO_HEADER, NumberedRow, filled_width};
use crate::kb::List;

/// A spreadsheet keeps 15 digits of a number.
const LARGEST_EXACT: f64 = 1e15;
const MOST_COLUMNS: usize = 16_384;

type Workbook = Xlsx<Cursor<Bytes>>;

struct Sheet {
    /// The file's name and its own, for messages.
    label: String,
    list: List,
    rows: Vec<NumberedRow<'static>>,
    header: Option<Header>,
}

pub fn read(name: &str, content: Bytes, given_type: Option<&str>) -> Result<Vec<List>> {
    let mut book = Workbook::new(Cursor::new(content)).with_context(|| format!("cannot read {name} as xlsx"))?;
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet) {
        let label = format!("{name}, sheet {:?}", sheet.name);
        if sheet.visible != SheetVisible::Visible {
            tracing::warn!("{label} is hidden, and is left out");
            continue;
        }
        let rows = rows(&mut book, &sheet.name).context(label.clone())?;
        let list = List::new(&label, "row");
        let header = Header::among(&rows[..rows.len().min(HEADER_WITHIN)], given_type.is_some(), &list)?;
        if !rows.is_empty() {
            sheets.push(Sheet { label, list, rows, header });
        }
    }
    if sheets.iter().all(|sheet| sheet.header.is_none()) {
        match &mut sheets[..] {
            [] => bail!("{name} is empty"),
            [only] if given_type.is_some() => only.header = Some(Header::missing(&only.rows[0].1)),
            [first, ..] => return Err(first.list.error_at(first.rows[0].0, NO_HEADER)),
        }
    }
    let mut lists = Vec::new();
    for Sheet { label, list, rows, header } in sheets {
        match header {
            Some(header) => lists.push(fill(list, &header, &rows, given_type)?),
            None => tracing::warn!("{label} has no header with a name and a type, and is left out"),
        }
    }
    Ok(lists)
}

fn fill(mut list: List, header: &Header, rows: &[NumberedRow], given_type: Option<&str>) -> Result<List> {
    for (number, cells) in rows.iter().filter(|(number, _)| *number > header.number) {
        if !header.is_data_row(cells).map_err(|error| list.error_at(*number, error))? {
            continue;
        }
        if header.number == 0 && filled_width(cells) > header.width {
            return Err(list.error_at(*number, "the row has several cells, but there is no header"));
        }
        // A note beside the table is no row of it.
        if filled_width(&cells[..cells.len().min(header.width)]) > 0 {
            header.columns.add(&mut list, *number, cells, given_type).map_err(|error| list.error_at(*number, error))?;
        }
    }
    header.check_rows_above(rows, &list).map(|()| list)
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
