//! A table as people lay one out, in a text file or on a sheet: a title, a header, and rows with gaps between them.

use anyhow::{Result, ensure};

use super::columns::{Cell, Columns, is_a_lone_header};
use crate::kb::List;

/// The header is among the first so many rows that have content.
pub const HEADER_WITHIN: usize = 30;
/// The most above a header of one word, which further down is as likely to be a name.
pub const TITLE_ROWS: usize = 2;
pub const NO_HEADER: &str = "expected a header with the columns `surface` and `type`, or `name` and `label`. For a list of \
                         names alone, give their type with --type, or as { path = \"…\", type = \"…\" } in kb.files";

/// A row's number, and its cells.
pub type NumberedRow<'a> = (usize, Vec<Cell<'a>>);

pub struct Header {
    /// Its row's number. 0 for a list of names that has none.
    pub number: usize,
    pub columns: Columns,
    /// Up to the last column that has a name.
    pub width: usize,
    names: Vec<String>,
}

impl Header {
    /// The first of `rows` that names the columns. With `has_a_type`, that of the names is enough.
    pub fn among(rows: &[NumberedRow], has_a_type: bool, list: &List) -> Result<Option<Self>> {
        for (index, (number, cells)) in rows.iter().enumerate() {
            let names = Vec::from_iter(cells.iter().map(Cell::as_str));
            let Some(columns) = Columns::of(&names).map_err(|error| list.error_at(*number, error))? else { continue };
            let above = || Vec::from_iter(rows[..index].iter().map(|(number, _)| *number));
            if columns.are_complete()
                || (has_a_type && (index == 0 || columns.used().count() > 1))
                || (has_a_type && is_header_of_names(names[columns.surface], *number, &above(), list)?)
            {
                let names = names.into_iter().map(Into::into).collect();
                return Ok(Some(Self { number: *number, columns, width: filled_width(cells), names }));
            }
        }
        Ok(None)
    }

    /// For names alone, in the column where the first row has its content.
    pub fn missing(first: &[Cell]) -> Self {
        let surface = first.iter().position(|cell| !cell.is_empty()).unwrap_or(0);
        Self { number: 0, columns: Columns::only(surface), width: surface + 1, names: Vec::new() }
    }

    /// Whether it is neither empty nor the header again, which files that are joined end to end repeat.
    pub fn is_data_row(&self, cells: &[Cell]) -> Result<bool> {
        let cell = |place: usize| cells.get(place).map_or("", Cell::as_str).trim_start_matches('\u{feff}');
        let holds = |place, name: &String| name.trim_start_matches('\u{feff}').eq_ignore_ascii_case(cell(place));
        let is_a_heading = |place| !cell(place).is_empty() && self.names.iter().any(|name| holds(place, name));
        if !self.columns.used().all(is_a_heading) || self.columns.used().count() == 1 {
            return Ok(filled_width(cells) > 0);
        }
        let is_the_same = self.columns.used().all(|place| holds(place, &self.names[place]));
        ensure!(is_the_same, "the header comes again, with its columns in another order");
        Ok(false)
    }

    /// A title is passed over, but a row with one of the list's types would be a name that is lost.
    pub fn check_rows_above(&self, rows: &[NumberedRow], list: &List) -> Result<()> {
        for (number, cells) in rows.iter().take_while(|(number, _)| *number < self.number) {
            let r#type = self.columns.r#type.and_then(|place| cells.get(place)).map_or("", Cell::as_str);
            let has_a_name = cells.get(self.columns.surface).is_some_and(|cell| !cell.is_empty());
            if has_a_name && !r#type.is_empty() && list.rows().any(|row| row.r#type == r#type) {
                return Err(list.error_at(*number, "this looks like a name, but the header comes after it"));
            }
        }
        Ok(())
    }
}

/// Whether `word`, alone in row `number`, is the header of a list of names. The rows `above` are then a title.
pub fn is_header_of_names(word: &str, number: usize, above: &[usize], list: &List) -> Result<bool> {
    if above.len() > TITLE_ROWS || !is_a_lone_header(word) {
        return Ok(false);
    }
    let cause =
        format!("{word:?} could be a name, or a header under a title; remove it, or leave an empty row above it");
    ensure!(above.last().is_none_or(|last| last + 1 < number), list.error_at(number, cause));
    Ok(true)
}

pub fn filled_width(cells: &[Cell]) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}
