//! What tables of names and tables of texts have in common.

pub const SEPARATORS: [u8; 4] = *b"\t,;|";
/// The header is among the first so many rows.
pub const HEADER_WITHIN: usize = 30;

/// Whether it is empty, or what R, SQL, pandas or a spreadsheet writes for no value.
pub fn is_missing(cell: &str) -> bool {
    ["", "NA", "\\N", "NULL", "null", "NaN", "nan", "None", "<NA>", "N/A", "n/a", "#N/A", "-"].contains(&cell)
}
