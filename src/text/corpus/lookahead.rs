//! Lines that can be looked at before they are read.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::STANDARD_INPUT;
use crate::text::Lines;

const STANDARD_INPUT_NAME: &str = "standard input";

pub struct Lookahead {
    name: String,
    lines: Lines,
    ahead: VecDeque<String>,
    /// Of the line that was read last.
    pub number: usize,
}

impl Lookahead {
    pub fn open(path: &Path) -> Result<Self> {
        if path == STANDARD_INPUT {
            return Ok(Self::new(STANDARD_INPUT_NAME.into(), Lines::stream(STANDARD_INPUT_NAME, io::stdin())));
        }
        Ok(Self::new(path.display().to_string(), Lines::open(path)?))
    }

    pub fn new(name: String, lines: Lines) -> Self {
        Self { name, lines, ahead: VecDeque::new(), number: 0 }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_standard_input(&self) -> bool {
        self.name == STANDARD_INPUT_NAME
    }

    pub fn read(&mut self) -> Result<Option<String>> {
        self.peek(0)?;
        let line = self.ahead.pop_front();
        self.number += usize::from(line.is_some());
        Ok(line)
    }

    /// The line that comes after `skipped` others.
    pub fn peek(&mut self, skipped: usize) -> Result<Option<&str>> {
        while self.ahead.len() <= skipped {
            let Some(line) = self.lines.read()? else { return Ok(None) };
            self.ahead.push_back(line);
        }
        Ok(Some(&self.ahead[skipped]))
    }

    /// The next line that is not blank.
    pub fn peek_filled(&mut self) -> Result<Option<&str>> {
        let mut blanks = 0;
        while self.peek(blanks)?.is_some_and(|line| line.trim().is_empty()) {
            blanks += 1;
        }
        self.peek(blanks)
    }

    pub fn place(&self, number: usize) -> String {
        format!("{}, line {}", self.name, number.max(1))
    }

    pub fn error_at(&self, number: usize, cause: impl Display) -> anyhow::Error {
        anyhow!("{}: {cause}", self.place(number))
    }
}
