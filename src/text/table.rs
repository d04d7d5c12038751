//! What tables of names and tables of texts have in common.

pub const SEPARATORS: [u8; 4] = *b"\t,;|";
/// The header is among the first so many rows.
pub const HEADER_WITHIN: usize = 30;

/// Whether it is empty, or what R, SQL, pandas or a spreadsheet writes for no value.
pub fn is_missing(cell: &str) -> bool {
    ["", "NA", "\\N", "NULL", "null", "NaN", "nan", "None", "<NA>", "N/A", "n/a", "#N/A", "-"].contains(&cell)
}

/// A spreadsheet would run a cell that starts so, or take its quotes away and then run it.
fn may_be_a_formula(cell: &str) -> bool {
    cell.trim_start_matches(['\'', ' ']).starts_with(['=', '+', '-', '@', '"'])
}

/// With the apostrophe by which a spreadsheet knows text, if it needs one.
pub fn escape_formula(cell: &str) -> String {
    if may_be_a_formula(cell) { format!("'{cell}") } else { cell.into() }
}

pub fn unescape_formula(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| may_be_a_formula(rest)).unwrap_or(cell)
}
