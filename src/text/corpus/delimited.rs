//! CSV, TSV, and their like with another separator.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Read};

use anyhow::{Result, bail};
use csv::{ReaderBuilder, StringRecord, Terminator};
use tracing::warn;

use super::columns::{Columns, ID_FLAG, TEXT_FLAG, TIME_FLAG, is_alike, join};
use super::format::FENCE;
use super::{Column, Lookahead, ReadOptions, Reader, Row};
use crate::text::json;
use crate::text::table::{HEADER_WITHIN, SEPARATORS};

pub struct TableReader {
    csv: csv::Reader<LineFeed>,
    header: Header,
    columns: Columns,
    places: Places,
    /// Where the last row began.
    first_line: usize,
    has_warned: bool,
}

#[derive(Clone, Default)]
struct Header {
    separator: u8,
    headings: Vec<String>,
}

#[derive(Default)]
struct Places {
    text: usize,
    texts_before: Vec<usize>,
    id: Option<usize>,
    time: Option<usize>,
    /// By pointer.
    carried: HashMap<String, usize>,
}

impl TableReader {
    pub fn new(mut lines: Lookahead, options: &ReadOptions) -> Result<Self> {
        let columns = Columns::new(options);
        let (header, places) = match lines.peek_filled()? {
            None => Default::default(),
            Some(_) => {
                let header = Header::find(&mut lines, &columns.text)?;
                let places = Places::find(&columns, &header.headings);
                (header, places.map_err(|error| lines.error_at(lines.number, error))?)
            }
        };
        let csv = dialect(header.separator).from_reader(LineFeed { lines, written: String::new(), fed: 0 });
        Ok(Self { csv, header, columns, places, first_line: 0, has_warned: false })
    }

    fn read_cells(&mut self) -> Result<Option<Vec<String>>> {
        let LineFeed { lines, written, fed } = self.csv.get_mut();
        while lines.peek(0)?.is_some_and(|line| matches!(line.trim(), "" | FENCE)) {
            lines.read()?;
        }
        self.first_line = lines.number + 1;
        if self.header.separator == b'\t' && quotes_are_text(lines, self.header.headings.len())? {
            return Ok(lines.read()?.map(|line| line.split('\t').map(Into::into).collect()));
        }
        written.clear();
        *fed = 0;
        let mut record = StringRecord::new();
        if !self.csv.read_record(&mut record)? {
            return Ok(None);
        }
        if !is_well_quoted(&record, &self.csv.get_ref().written) {
            bail!("{}: a quote is not closed at the end of its cell; inside a cell, write it as \"\"", self.place());
        }
        Ok(Some(record.iter().map(Into::into).collect()))
    }

    fn check_width(&mut self, cells: &[String]) -> Result<()> {
        let (width, expected) = (cells.len(), self.header.headings.len());
        if filled_width(cells) > expected {
            let advice = "put quotes around a text that holds the separator, with no space before them";
            bail!("{}: the row has {width} cells, but the header has {expected}; {advice}", self.place());
        }
        if filled_width(cells) > self.header.width() && self.places.text + 1 == self.header.width() {
            let advice = "put quotes around a text that holds the separator, or give that column a heading";
            bail!("{}: a cell after the text has no heading; {advice}", self.place());
        }
        if width < self.header.width() && !std::mem::replace(&mut self.has_warned, true) {
            let advice = "a text that holds a line break needs quotes";
            warn!("{}: the row has {width} cells, but the header has {expected}; {advice}", self.place());
        }
        Ok(())
    }

    fn row(&self, cells: &[String]) -> Row {
        let cell = |place: usize| cells.get(place).filter(|cell| !cell.is_empty());
        let trimmed = |place: Option<usize>| Some(cell(place?)?.trim().to_owned());
        // Where the header has a space after each separator, so have the rows.
        let padding = if self.header.headings[self.places.text].starts_with(' ') { " " } else { "" };
        let text = |&place: &usize| cell(place).map(|text| text.strip_prefix(padding).unwrap_or(text).into());
        Row {
            id: trimmed(self.places.id),
            text: self.places.texts_before.iter().chain([&self.places.text]).map(text).fold(None, join),
            time: trimmed(self.places.time),
            fields: json::carry(&self.columns.carry, |pointer| cell(*self.places.carried.get(pointer)?)),
        }
    }
}

impl Reader for TableReader {
    fn read(&mut self) -> Result<Option<Row>> {
        while let Some(cells) = self.read_cells()? {
            let is_gap = cells.len() > 1 && filled_width(&cells) == 0;
            if !is_gap && !self.header.is_repeated_in(&cells) {
                self.check_width(&cells)?;
                return Ok(Some(self.row(&cells)));
            }
        }
        Ok(None)
    }

    fn place(&self) -> String {
        self.csv.get_ref().lines.place(self.first_line)
    }
}

impl Header {
    /// Reads up to the line that names `text`, past any title.
    fn find(lines: &mut Lookahead, text: &Column) -> Result<Self> {
        // The line that is most like a header, though it lacks `text`.
        let (mut rival, mut rival_number, mut follows_a_gap) = (Self::default(), 1, false);
        while lines.number < HEADER_WITHIN
            && let Some(line) = lines.read()?
        {
            let mut splits = SEPARATORS.map(|separator| Self { separator, headings: split(&line, separator) });
            // Among equals the tab stays first, so a single column may hold bare commas.
            splits.sort_by_key(|split| Reverse(split.headings.len()));
            if let Some(header) = splits.iter().find(|split| text.position(&split.headings).is_some()) {
                // Or it is a row, under a header as wide, that happens to hold the word.
                if follows_a_gap || header.width() > rival.bare_width() {
                    return Ok(header.clone());
                }
            }
            let [widest, ..] = splits;
            follows_a_gap = widest.width() == 0;
            let is_comparable = rival.bare_width() < 2 || widest.separator == rival.separator;
            let is_remark = ["sep=", "# ", FENCE].iter().any(|start| line.starts_with(start));
            if is_comparable && widest.bare_width() > rival.bare_width() && !is_remark {
                (rival, rival_number) = (widest, lines.number);
            }
        }
        let cause = text.missing(TEXT_FLAG, &rival.headings);
        Err(lines.error_at(rival_number, format!("{cause}, or for a file with no header give --format lines")))
    }

    fn width(&self) -> usize {
        filled_width(&self.headings)
    }

    /// A comma before a space is more likely one of a sentence, and does not count.
    fn bare_width(&self) -> usize {
        let after_spaces = self.headings.iter().skip(1).filter(|cell| cell.starts_with(' ') && self.separator == b',');
        self.width().saturating_sub(after_spaces.count())
    }

    /// As in files that were joined end to end.
    fn is_repeated_in(&self, cells: &[String]) -> bool {
        let is_same = |(cell, heading): (&String, &String)| is_alike(cell.trim_matches(['\u{feff}', '"']), heading);
        cells.len() > 1 && cells.len() == self.headings.len() && cells.iter().zip(&self.headings).all(is_same)
    }
}

impl Places {
    fn find(columns: &Columns, headings: &[String]) -> Result<Self> {
        let required = |column: &Column, flag| column.position(headings).ok_or_else(|| column.missing(flag, headings));
        let text = required(&columns.text, TEXT_FLAG)?;
        if headings[text + 1..].contains(&headings[text]) {
            bail!("two columns are called {:?}; rename one", headings[text]);
        }
        let id =
            if columns.requires_id { Some(required(&columns.id, ID_FLAG)?) } else { columns.id.position(headings) };
        let time = columns.time.as_ref().map(|column| required(column, TIME_FLAG)).transpose()?;
        let mut carried = HashMap::new();
        for pointer in columns.carry.values() {
            carried.extend(Column::new(pointer).position(headings).map(|place| (pointer.clone(), place)));
        }
        let texts_before = columns.texts_before.iter().filter_map(|column| column.position(headings)).collect();
        Ok(Self { text, texts_before, id, time, carried })
    }
}

pub fn looks_like_a_header(line: &str) -> bool {
    let is_header = |cells: Vec<String>| {
        cells.len() > 1 && cells.iter().any(|cell| cell.eq_ignore_ascii_case("text")) && !line.contains(", ")
    };
    SEPARATORS.into_iter().any(|separator| is_header(split(line, separator)))
}

fn dialect(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).terminator(Terminator::Any(b'\n'));
    builder
}

fn split(line: &str, separator: u8) -> Vec<String> {
    let record = dialect(separator).from_reader(line.as_bytes()).into_records().flatten().next();
    record.iter().flatten().map(Into::into).collect()
}

fn filled_width(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

/// The CSV reader makes some record of any quoting: it drops stray quotes, and an open one swallows the rows after it.
fn is_well_quoted(record: &StringRecord, written: &str) -> bool {
    let mut rest = written;
    for cell in record {
        let after = match rest.starts_with('"') {
            true => rest.strip_prefix(&format!("\"{}\"", cell.replace('"', "\"\""))),
            false => rest.strip_prefix(cell),
        };
        // Past the separator, or the line feed.
        let Some(next) = after.and_then(|after| after.get(1..)) else { return false };
        rest = next;
    }
    true
}

/// Some programs quote cells of TSV and others never do. Whether the next line can only be of the second kind.
fn quotes_are_text(lines: &mut Lookahead, width: usize) -> Result<bool> {
    let is_whole_row = |line: &str| line.split('\t').count() == width;
    let Some(line) = lines.peek(0)? else { return Ok(false) };
    let mut is_open = false;
    for inside in line.split('\t').filter_map(|cell| cell.strip_prefix('"')) {
        let unescaped = inside.replace("\"\"", "");
        match unescaped.find('"') {
            Some(quote) if quote + 1 < unescaped.len() => return Ok(true),
            Some(_) => {}
            None => is_open = true,
        }
    }
    // A cell that goes on would leave the next line short.
    Ok(is_open && width > 1 && is_whole_row(line) && lines.peek(1)?.is_none_or(is_whole_row))
}

/// Gives the CSV reader one line at a time, so that it never reads past its record.
struct LineFeed {
    lines: Lookahead,
    /// The record's lines so far.
    written: String,
    /// How many bytes of them the reader has had.
    fed: usize,
}

impl Read for LineFeed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fed == self.written.len()
            && let Some(line) = self.lines.read().map_err(|error| io::Error::other(format!("{error:#}")))?
        {
            // Files that were joined end to end keep their byte order marks.
            self.written.extend([line.trim_start_matches('\u{feff}'), "\n"]);
        }
        let count = (&self.written.as_bytes()[self.fed..]).read(buffer)?;
        self.fed += count;
        Ok(count)
    }
}
