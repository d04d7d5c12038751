//! A table as people lay one out, in a text file or on a sheet: a title, a header, and rows with gaps between them.

use anyhow::Result;

use super::columns::{Cell, Columns, is_a_lone_header};
use crate::kb::List;

/// The header is among the first so many rows that have content.
pub const HEADER_WITHIN: usize = 30;
pub const NO_HEADER: &str = "expected a header with the columns `surface` and `type`, or `name` and `label`. For a list of \
                         names alone, give their type with --type, or as { path = \"…\", type = \"…\" } in kb.files";

/// A row's number, and its cells.
pub type Numbered<'a> = (usize, Vec<Cell<'a>>);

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
    pub fn among(rows: &[Numbered], has_a_type: bool, list: &List) -> Result<Option<Self>> {
        for (index, (number, cells)) in rows.iter().enumerate() {
            let names = Vec::from_iter(cells.iter().map(Cell::as_str));
            let Some(columns) = Columns::of(&names).map_err(|error| list.error_at(*number, error))? else { continue };
            // Further down, a single word such as "Text" is as likely to be a name.
            let may_be_alone = index == 0 || (index <= 2 && is_a_lone_header(names[columns.surface]));
            if columns.are_complete() || (has_a_type && (may_be_alone || columns.used().count() > 1)) {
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
    pub fn is_followed_by(&self, cells: &[Cell]) -> bool {
        let repeats = |place: usize| {
            let (ours, theirs) = (self.names.get(place), cells.get(place).map_or("", Cell::as_str));
            let bare = |name: &'_ str| name.trim_start_matches('\u{feff}').to_owned();
            ours.is_some_and(|ours| theirs.len() >= ours.len() && bare(ours).eq_ignore_ascii_case(&bare(theirs)))
        };
        let is_repeat = self.columns.used().count() > 1 && self.columns.used().all(repeats);
        filled_width(cells) > 0 && !is_repeat
    }

    /// A title is passed over, but a row with one of the list's types would be a name that is lost.
    pub fn check_rows_above(&self, rows: &[Numbered], list: &List) -> Result<()> {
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

pub fn filled_width(cells: &[Cell]) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}
