//! Reads the rows of a TSV or CSV file.

use anyhow::{Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

use super::builder::Row;
use crate::text::Lines;

/// Hands each row to `add` and returns their number. Any error names the file and the line.
pub fn read(mut lines: Lines, mut add: impl FnMut(Row) -> Result<()>) -> Result<usize> {
    let mut table = String::new();
    while let Some(line) = lines.read()? {
        table.extend([&line, "\n"]);
    }
    let has_content = |(_, line): &(_, &str)| line.contains(|c: char| !c.is_whitespace() && !matches!(c, ',' | ';'));
    let Some((index, header)) = table.lines().enumerate().find(has_content) else {
        return Err(lines.error_at(1, "the file is empty; it needs a header with the columns `surface` and `type`"));
    };
    let layout = Layout::of(header).map_err(|error| lines.error_at(index + 1, error))?;

    let mut reader = layout.dialect.reader(&table);
    let (mut record, mut rows, mut start) = (StringRecord::new(), 0, 0);
    while reader.read_record(&mut record)? {
        let end = reader.position().byte() as usize;
        // The reader passes over empty lines before a record.
        let written = table[start..end].trim_start_matches('\n');
        let outcome = layout.row(&record, written).and_then(|row| row.map(&mut add).transpose());
        match outcome {
            Ok(added) => rows += usize::from(added.is_some()),
            Err(error) => return Err(lines.error_at(table[..end - written.len()].lines().count() + 1, error)),
        }
        start = end;
    }
    Ok(rows)
}

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    quoting: bool,
}

impl Dialect {
    fn of(header: &str) -> Self {
        let separator = b"\t,;".iter().copied().find(|&byte| header.contains(char::from(byte))).unwrap_or(b',');
        // In TSV a quote is part of the name, unless the file's writer has quoted even the header.
        Self { separator, quoting: separator != b'\t' || header.contains('"') }
    }

    fn reader(self, text: &str) -> Reader<&[u8]> {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.separator).quoting(self.quoting);
        builder.from_reader(text.as_bytes())
    }
}

struct Layout {
    dialect: Dialect,
    /// Up to the last column that has a name.
    width: usize,
    surface: usize,
    r#type: usize,
    id: Option<usize>,
}

impl Layout {
    fn of(header: &str) -> Result<Self> {
        let dialect = Dialect::of(header);
        let mut names = StringRecord::new();
        dialect.reader(header).read_record(&mut names)?;
        let column = |wanted: &str| {
            let mut places = (0..names.len()).filter(|&place| is_named(&names[place], wanted));
            let first = places.next();
            ensure!(places.next().is_none(), "the header has two columns called `{wanted}`");
            Ok(first)
        };
        let (Some(surface), Some(r#type)) = (column("surface")?, column("type")?) else {
            let found: String = header.chars().take(80).collect();
            bail!("expected a header with the columns `surface` and `type`, split by tabs or commas; found {found:?}");
        };
        Ok(Self { dialect, width: filled_width(&names), surface, r#type, id: column("id")? })
    }

    /// `None` for an empty row, and for the header, which files joined end to end repeat.
    fn row<'a>(&self, record: &'a StringRecord, written: &str) -> Result<Option<Row<'a>>> {
        let cell = |place| record.get(place).unwrap_or_default().trim();
        let row = Row { surface: cell(self.surface), r#type: cell(self.r#type), id: self.id.map_or("", cell) };
        let width = filled_width(record);
        if width == 0 || (is_named(row.surface, "surface") && is_named(row.r#type, "type")) {
            return Ok(None);
        }
        if self.dialect.quoting && written.contains('"') {
            check_quotes(record, &row, written)?;
        }
        if width > self.width {
            let advice = if self.dialect.quoting { "; put quotes around a name that holds the separator" } else { "" };
            bail!("the row has {width} cells, but the header has {}{advice}", self.width);
        }
        Ok(Some(row))
    }
}

/// The CSV reader makes some record of any quoting, so this catches those that cannot be what the writer meant.
fn check_quotes(record: &StringRecord, row: &Row, written: &str) -> Result<()> {
    // An open quote swallows the rows after it. Only a column of notes may span lines.
    let spans_lines = |cell: &str| cell.contains('\n');
    let cells = [row.surface, row.r#type, row.id];
    let unclosed = record.iter().any(spans_lines) && written.matches('"').count() % 2 == 1;
    ensure!(!unclosed && !cells.into_iter().any(spans_lines), "a quote is not closed on its line");

    let lost_quotes = |cell: &str| !written.contains(cell) && !written.contains(&cell.replace('"', "\"\""));
    let opened_late = |cell: &str| cell.starts_with(' ') && cell.trim_start().starts_with('"');
    ensure!(
        !cells.into_iter().any(lost_quotes) && !record.iter().any(opened_late),
        "quotes must enclose a whole cell, with no space before them; inside them, write a quote as \"\""
    );
    Ok(())
}

fn is_named(cell: &str, name: &str) -> bool {
    cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').eq_ignore_ascii_case(name)
}

fn filled_width(record: &StringRecord) -> usize {
    (0..record.len()).rfind(|&place| !record[place].trim().is_empty()).map_or(0, |last| last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kb::builder::Builder;

    fn rows(file: &'static str) -> Result<Vec<String>> {
        let (mut builder, mut rows) = (Builder::new(false), Vec::new());
        read(Lines::new("names", file.as_bytes())?, |row| {
            rows.push([row.surface, row.r#type, row.id].join("|"));
            builder.add(row)
        })?;
        Ok(rows)
    }

    #[test]
    fn layouts_give_the_same_rows() {
        let files = [
            "surface\ttype\tid\n\"Q\", Inc.\tORG\t007\nNA\tLOC\n",
            "surface,type,id\r\n\"\"\"Q\"\", Inc.\",ORG,007\r\nNA,LOC,",
            "\"surface\"\t\"type\"\t\"id\"\n\"\"\"Q\"\", Inc.\"\t\"ORG\"\t007\n\"NA\"\t\"LOC\"\t\n",
            "\n;;\nID; Type ;Surface;note;\n007; ORG;\"\"\"Q\"\", Inc.\";\"two\nlines\";\n;;;\n;LOC;NA\n",
            "\u{feff}surface\ttype\tid\n\"Q\", Inc.\tORG\t007\n\u{feff}surface\ttype\tid\nNA\tLOC\t\n",
        ];
        for file in files {
            assert_eq!(rows(file).unwrap(), ["\"Q\", Inc.|ORG|007", "NA|LOC|"], "{file:?}");
        }
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let cases = [
            ("", "line 1: the file is empty"),
            ("\nBergen\tLOC\n", "line 2: expected a header"),
            ("surface,type,Type\n", "line 1: the header has two columns called `type`"),
            ("surface\ttype\nBergen\tLOC\n\n\nBodø LOC\n", "line 5: \"Bodø LOC\" has no type"),
            ("surface,type\n\u{200b},LOC\n", "line 2: the surface is empty"),
            ("surface,type\nParis, Texas,LOC\n", "line 2: the row has 3 cells, but the header has 2; put quotes"),
            ("surface,type\n\"Bergen,LOC\nBodø\",LOC\n", "line 2: a quote is not closed"),
            ("surface,type\n\"Ole\" Bull,PER\n", "line 2: quotes must enclose a whole cell"),
            ("surface,type\nBergen, \"LOC\"\n", "line 2: quotes must enclose a whole cell"),
            ("surface,type,note\nBergen,LOC,\"wet\nBodø,LOC,cold\n", "line 2: a quote is not closed"),
        ];
        for (file, expected) in cases {
            let error = rows(file).unwrap_err().to_string();
            assert!(error.starts_with(&format!("names, {expected}")), "{error}");
        }
    }
}
