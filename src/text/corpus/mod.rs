//! Files of texts, and of gold labels. Knows nothing of what the texts are for.
//!
//! A new format is a file here, a variant of [`Format`], and an arm in [`Format::of`] and in `line_reader`.

mod columns;
mod conll;
mod delimited;
mod format;
mod gold;
mod json;
mod lookahead;
mod parquet;
mod plain;
mod spans;
mod tags;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use chrono::{DateTime, Utc};
use serde_json::value::RawValue;
use tracing::warn;

pub use columns::Column;
use columns::Row;
pub use conll::write as write_conll;
pub use format::Format;
pub use gold::{Gold, Labelled, read_labelled};
use lookahead::Lookahead;
pub use spans::KbIds;
pub use time::{DateOrder, TimeParser, YEAR_ONE};

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// Joins a record's texts. No listed name matches across it.
pub const BETWEEN_FIELDS: &str = "\n\n";
/// A long book. Tagging takes up to a hundred times as much memory.
const MOST_TEXT_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub struct ReadOptions {
    /// Without one, the extension decides, or else the first line.
    pub format: Option<Format>,
    /// `text`, unless it is given.
    pub text: Option<Column>,
    /// Such as a headline. A row may lack them.
    pub texts_before: Vec<Column>,
    /// `id`, unless it is given.
    pub id: Option<Column>,
    /// Whether a file that lacks that column is an error.
    pub requires_id: bool,
    pub time: Option<Column>,
    pub date_order: Option<DateOrder>,
    /// JSON Pointers to the fields that are passed through, by their names.
    pub carry: BTreeMap<String, String>,
    /// Raises the limit on a text's length.
    pub max_bytes: usize,
}

impl ReadOptions {
    fn format_of(&self, path: &Path) -> Option<Format> {
        self.format.or_else(|| Format::of(path))
    }

    fn text_limit(&self) -> TextLimit {
        TextLimit(self.max_bytes.max(MOST_TEXT_BYTES))
    }

    /// Whether the file's texts are tokens joined by spaces, so that their spacing says nothing.
    pub fn is_tokenised(&self, path: &Path) -> bool {
        self.format_of(path) == Some(Format::Conll)
    }
}

#[derive(Clone, Copy)]
struct TextLimit(usize);

impl TextLimit {
    fn check(self, text: &str) -> Result<()> {
        let (bytes, limit) = (text.len(), self.0);
        ensure!(
            bytes <= limit,
            "the text has {bytes} bytes, and the limit is {limit}; split it, or raise input.max_bytes in --config"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub id: Option<String>,
    pub text: String,
    pub time: Option<DateTime<Utc>>,
    /// A JSON object with the fields that are passed through.
    pub fields: Option<Box<RawValue>>,
}

trait Reader: Send {
    fn read(&mut self) -> Result<Option<Row>>;

    /// The file, and the line or row that was read last.
    fn place(&self) -> String;
}

/// Yields each text as soon as it has been read.
pub struct Texts {
    reader: Box<dyn Reader>,
    times: Option<TimeParser>,
    limit: TextLimit,
    without_text: Gaps,
    without_time: Gaps,
}

impl Texts {
    /// `path` may be [`STANDARD_INPUT`].
    pub fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let reader = match options.format_of(path) {
            Some(Format::Parquet) => Box::new(parquet::ParquetReader::open(path, options)?),
            Some(format) => line_reader(Lookahead::open(path)?, Some(format), options)?,
            None => {
                format::refuse_documents(path)?;
                line_reader(Lookahead::open(path)?, None, options)?
            }
        };
        Ok(Self::new(reader, options))
    }

    fn new(reader: Box<dyn Reader>, options: &ReadOptions) -> Self {
        let times = options.time.is_some().then(|| TimeParser::new(options.date_order));
        Self {
            reader,
            times,
            limit: options.text_limit(),
            without_text: Gaps::default(),
            without_time: Gaps::default(),
        }
    }

    fn read(&mut self) -> Result<Option<Text>> {
        let Some(Row { id, text, time: written_time, fields }) = self.reader.read()? else {
            self.without_text.report("have no text, and count as empty texts");
            self.without_time.report("have no time, and are dated 1970-01-01");
            return Ok(None);
        };
        match &text {
            Some(text) => self.limit.check(text).map_err(|error| anyhow!("{}: {error}", self.reader.place()))?,
            None => self.without_text.add(&*self.reader),
        }
        let mut time = None;
        if let Some(parser) = &mut self.times {
            let parsed = parser.parse(written_time.as_deref().unwrap_or_default());
            time = parsed.map_err(|error| anyhow!("{}: {error}", self.reader.place()))?;
            if time.is_none() {
                self.without_time.add(&*self.reader);
            }
        }
        Ok(Some(Text { id, text: text.unwrap_or_default(), time, fields }))
    }
}

impl Iterator for Texts {
    type Item = Result<Text>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

fn line_reader(mut lines: Lookahead, format: Option<Format>, options: &ReadOptions) -> Result<Box<dyn Reader>> {
    let is_guessed = format.is_none();
    let format = match format {
        Some(format) => format,
        None => Format::guess(&mut lines, options)?,
    };
    if matches!(format, Format::Lines | Format::Conll) {
        let name = lines.name();
        ensure!(!options.names_columns(), "{name} is read as a format without columns; give another --format");
    }
    Ok(match format {
        Format::Lines => Box::new(plain::PlainReader::new(lines, is_guessed)),
        Format::Conll => Box::new(conll::Sentences::new(lines)?),
        Format::Json | Format::Jsonl => Box::new(json::JsonReader::new(lines, format, options)),
        Format::Csv | Format::Tsv => Box::new(delimited::TableReader::new(lines, options)?),
        Format::Parquet => unreachable!("it has no lines"),
    })
}

/// The rows that lack a value.
#[derive(Default)]
struct Gaps {
    rows: usize,
    first: String,
}

impl Gaps {
    fn add(&mut self, reader: &dyn Reader) {
        if self.rows == 0 {
            self.first = reader.place();
        }
        self.rows += 1;
    }

    fn report(&mut self, consequence: &str) {
        let Self { rows, first } = std::mem::take(self);
        if rows > 0 {
            warn!("{rows} rows {consequence}; the first is {first}");
        }
    }
}

pub fn read_texts(path: &Path, options: &ReadOptions) -> Result<Vec<Text>> {
    Texts::open(path, options)?.collect()
}
