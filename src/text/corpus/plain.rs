//! One text on each line.

use anyhow::Result;
use tracing::warn;

use super::format::starts_json;
use super::{Lookahead, Reader, Row, delimited};

pub struct PlainReader {
    lines: Lookahead,
    /// Nobody has said that the file is plain, and no line has yet cast doubt on that.
    is_guessed: bool,
}

impl PlainReader {
    pub fn new(lines: Lookahead, is_guessed: bool) -> Self {
        Self { lines, is_guessed }
    }

    fn check_guess(&mut self, line: &str) {
        let other = if starts_json(line) && line.trim_end().ends_with('}') {
            "jsonl"
        } else if self.lines.number == 1 && delimited::looks_like_a_header(line) {
            "csv"
        } else {
            return;
        };
        warn!("{}: this is read as plain text; give --format {other} if it is that, or --format lines", self.place());
        self.is_guessed = false;
    }
}

impl Reader for PlainReader {
    fn read(&mut self) -> Result<Option<Row>> {
        let Some(line) = self.lines.read()? else { return Ok(None) };
        if self.is_guessed {
            self.check_guess(&line);
        }
        Ok(Some(Row::of_text(line)))
    }

    fn place(&self) -> String {
        self.lines.place(self.lines.number)
    }
}
