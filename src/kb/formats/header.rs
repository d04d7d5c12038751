//! A table as people lay one out, in a text file or on a sheet: a title, a header, and rows with gaps between them.

use anyhow::{Result, bail, ensure};

use super::ReadOptions;
use super::cells::Cell;
use super::columns::{Columns, is_a_lone_header};
use crate::kb::List;

/// The most above a header of one word, which further down is as likely to be a name.
pub const TITLE_ROWS: usize = 2;
pub const GIVE_A_TYPE: &str =
    "For a list of names alone, give their type with --type, or as { path = \"…\", type = \"…\" } in kb.files";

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
    /// The first of `rows` that names the columns. Where a type is given, that of the names is enough.
    pub fn among(rows: &[NumberedRow], options: ReadOptions, list: &List) -> Result<Option<Self>> {
        let (has_a_type, chosen) = (options.r#type.is_some(), options.columns);
        if !chosen.is_empty() && chosen.iter().all(|(_, heading)| column_number(heading, rows).is_some()) {
            return Self::numbered(rows, options);
        }
        let mut found = None;
        for (index, (number, cells)) in rows.iter().enumerate() {
            let names = texts(cells);
            if !chosen.are_among(&names) {
                continue;
            }
            let columns = Columns::of(&names, chosen).map_err(|error| list.error_at(*number, error))?;
            let Some(columns) = columns else { continue };
            let above = || Vec::from_iter(rows[..index].iter().map(|(number, _)| *number));
            let is_sure =
                index == 0 || columns.used().count() > 1 || !chosen.is_empty() || is_likely_header(index, rows);
            if columns.are_complete()
                || (has_a_type && is_sure)
                || (has_a_type && is_header_of_names(names[columns.surface], *number, &above(), list)?)
            {
                let names = names.into_iter().map(Into::into).collect();
                let header = Self { number: *number, columns, width: filled_width(cells), names };
                // A title can be the very word that heads the names.
                if header.width > 1 || likely_header(rows).is_none() {
                    return Ok(Some(header));
                }
                found = found.or(Some(header));
            }
        }
        Ok(found)
    }

    /// For a table without a header, whose columns are chosen by number.
    fn numbered(rows: &[NumberedRow], options: ReadOptions) -> Result<Option<Self>> {
        let numbers = Vec::from_iter((1..=greatest_width(rows)).map(|number| number.to_string()));
        let columns = Columns::of(&Vec::from_iter(numbers.iter().map(String::as_str)), options.columns)?;
        let columns = columns.filter(|columns| options.give_a_type(columns));
        Ok(columns.map(|columns| Self { number: 0, columns, width: usize::MAX, names: Vec::new() }))
    }

    /// For `rows` among which there is none: they are names alone, or else the error says what the file needs.
    pub fn missing(rows: &[NumberedRow], options: ReadOptions, list: &List) -> Result<Self> {
        let has_the_chosen = |(_, cells): &&NumberedRow| options.columns.count_among(&texts(cells)) > 0;
        let headings = rows.iter().find(has_the_chosen).or_else(|| likely_header(rows));
        if let Some((number, cells)) = headings.or(rows.first().filter(|_| !options.columns.is_empty())) {
            return Err(options.unknown_columns(&list.place(*number), &texts(cells)));
        }
        let (number, first) = &rows[0];
        if options.r#type.is_none() {
            bail!("{}: expected a header with the columns `name` and `type`. {GIVE_A_TYPE}", list.place(*number));
        }
        let surface = first.iter().position(|cell| !cell.is_empty()).unwrap_or(0);
        Ok(Self { number: 0, columns: Columns::only(surface), width: surface + 1, names: Vec::new() })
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

/// The first row with as many cells as most have, if that is several. Any above it are a title.
pub fn likely_header<'a, 'b>(rows: &'a [NumberedRow<'b>]) -> Option<&'a NumberedRow<'b>> {
    let filled = |(_, cells): &NumberedRow| cells.iter().filter(|cell| !cell.is_empty()).count();
    let mut counts = Vec::from_iter(rows.iter().map(filled));
    counts.sort_unstable();
    match *counts.get(counts.len() / 2)? {
        ..=1 => rows.first().filter(|first| filled(first) > 1),
        usual => rows.iter().find(|row| filled(row) >= usual),
    }
}

fn is_likely_header(index: usize, rows: &[NumberedRow]) -> bool {
    likely_header(rows).is_some_and(|(number, _)| *number == rows[index].0)
}

fn greatest_width(rows: &[NumberedRow]) -> usize {
    rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0)
}

/// A greater number, such as a year, is a heading.
fn column_number(heading: &str, rows: &[NumberedRow]) -> Option<usize> {
    heading.parse().ok().filter(|number| (1..=greatest_width(rows)).contains(number))
}

fn texts<'a>(cells: &'a [Cell]) -> Vec<&'a str> {
    cells.iter().map(Cell::as_str).collect()
}
