//! What R, SQL, pandas and spreadsheets write where a row has no type, id or aliases. A name is always a name.

use anyhow::Result;

use super::ReadOptions;
use crate::kb::{List, Row};
use crate::text::table::is_missing;

/// R's, which is also the code of Namibia and of North America.
pub const NA: &str = "NA";
pub const SQL_NULL: &str = "\\N";
const LONGEST_TICKER: usize = 5;

/// `list` without its markers. If it has any, its rows move to `cleared`.
pub fn clear(list: List, mut cleared: List, keeps_na: bool, options: ReadOptions) -> Result<List> {
    let (mut types, mut ids, mut aliases) = (Column::default(), Column::default(), Column::default());
    for_each_row(&list, |row, row_aliases| {
        types.note(row.r#type);
        ids.note(row.id);
        if let [alias] = row_aliases {
            aliases.note(alias.surface);
        }
        Ok(())
    })?;
    if !types.has_markers && !ids.has_markers && !aliases.has_markers {
        return Ok(list);
    }
    // Types such as `LOC` look like tickers.
    types.keeps_na = keeps_na || types.holds_two_letter_codes();
    ids.keeps_na = keeps_na || ids.holds_two_letter_codes() || ids.holds_tickers();
    aliases.keeps_na = keeps_na || aliases.holds_two_letter_codes();

    for_each_row(&list, |row, row_aliases| {
        let r#type = if types.lacks(row.r#type) { options.type_of_untyped(row.status) } else { row.r#type };
        let id = if ids.lacks(row.id) { "" } else { row.id };
        let has_no_aliases = matches!(row_aliases, [alias] if aliases.lacks(alias.surface));
        for one in std::iter::once(&row).chain(if has_no_aliases { &[] } else { row_aliases }) {
            cleared.add(Row { r#type, id, ..*one }).map_err(|error| list.error_at(row.number, error))?;
        }
        Ok(())
    })?;
    Ok(cleared)
}

/// Gives `visit` each row of the file, and the rows that its aliases have become.
fn for_each_row<'a>(list: &'a List, mut visit: impl FnMut(Row<'a>, &[Row<'a>]) -> Result<()>) -> Result<()> {
    let (mut rows, mut aliases) = (list.rows().peekable(), Vec::new());
    while let Some(row) = rows.next() {
        aliases.clear();
        while let Some(alias) = rows.next_if(|next| next.number == row.number) {
            aliases.push(alias);
        }
        visit(row, &aliases)?;
    }
    Ok(())
}

/// The kinds of value in a column.
#[derive(Default)]
struct Column {
    has_markers: bool,
    keeps_na: bool,
    nas: usize,
    /// Those that are no markers, and how many of them look like each kind of code.
    values: usize,
    two_letter_codes: usize,
    tickers: usize,
}

impl Column {
    fn note(&mut self, cell: &str) {
        if is_missing(cell) {
            self.has_markers |= !cell.is_empty();
            self.nas += usize::from(cell == NA);
            return;
        }
        self.values += 1;
        if cell.len() <= LONGEST_TICKER && cell.bytes().all(|byte| byte.is_ascii_uppercase()) {
            self.tickers += 1;
            self.two_letter_codes += usize::from(cell.len() == 2);
        }
    }

    fn holds_two_letter_codes(&self) -> bool {
        self.two_letter_codes * 2 > self.values
    }

    /// A ticker belongs to one row, unlike a marker.
    fn holds_tickers(&self) -> bool {
        self.tickers * 2 > self.values && self.nas == 1
    }

    fn lacks(&self, cell: &str) -> bool {
        is_missing(cell) && !(cell == NA && self.keeps_na)
    }
}
