//! One name a line, commas and quotes included.

use anyhow::{Result, ensure};

use super::header::{TITLE_ROWS, is_header_of_names};
use super::{SizeLimit, gate, rdf};
use crate::kb::{List, Row};

/// With `has_features`, a line is an entry of a GATE gazetteer.
pub fn read(name: &str, text: &str, r#type: &str, has_features: bool, limit: SizeLimit) -> Result<List> {
    let mut list = List::new(name, "line");
    ensure!(!text.trim().is_empty(), list.error_at(1, "the file is empty"));
    let header = header_number(text, &list)?;
    for (number, line) in filled_lines(text).filter(|&(number, _)| number > header) {
        let (surface, id) = if has_features { gate::name_and_id(line) } else { (line, "") };
        ensure!(!surface.contains('\t'), list.error_at(number, "it has a tab, but the file has no header"));
        let row = Row { surface: &rdf::value(surface, false), r#type, id, number, ..Row::default() };
        limit.check(list.bytes()).and_then(|()| list.add(row)).map_err(|error| list.error_at(number, error))?;
    }
    Ok(list)
}

fn filled_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// 0 if there is none.
fn header_number(text: &str, list: &List) -> Result<usize> {
    let mut above = Vec::new();
    for (number, line) in filled_lines(text).take(TITLE_ROWS + 1) {
        if is_header_of_names(line, number, &above, list)? {
            return Ok(number);
        }
        above.push(number);
    }
    Ok(0)
}
