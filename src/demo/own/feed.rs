//! Which text comes next, and when.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;

use super::source::TextSource;
use crate::demo::due_texts;
use crate::pipeline::InputOptions;
use crate::text::corpus::Text;

/// So many texts come at once in any case, to fill the console.
const FIRST_TEXTS: usize = 50;
/// Of the texts that are sent again for each new model.
const REPEATED_TEXTS: usize = 100;
const REPEATED_BYTES: usize = 128 << 10;
const MOST_WARNINGS: usize = 5;

pub struct Feed {
    pub source: TextSource,
    /// Texts that the pipeline would refuse.
    pub too_long: usize,
    input: InputOptions,
    /// The time over which the file is spread, so that its later texts meet the models.
    length: Duration,
    latest: VecDeque<Text>,
    latest_bytes: usize,
    repeats: VecDeque<Text>,
}

impl Feed {
    pub fn new(source: TextSource, input: InputOptions, length: Duration) -> Self {
        Self { source, too_long: 0, input, length, latest: VecDeque::new(), latest_bytes: 0, repeats: VecDeque::new() }
    }

    /// A text that is due when this much time has passed.
    pub fn next(&mut self, passed: Duration) -> Result<Option<Text>> {
        let share = passed.div_duration_f64(self.length);
        let due = self.source.count.map_or(usize::MAX, |count| due_texts(count, share).max(FIRST_TEXTS));
        while self.source.taken < due
            && let Some(text) = self.source.take()?
        {
            match self.input.check_length(&text.text) {
                Ok(()) => {
                    self.remember(text.clone());
                    return Ok(Some(text));
                }
                Err(error) => self.leave_out(&error),
            }
        }
        Ok(self.repeats.pop_front())
    }

    /// Has the latest texts sent again.
    pub fn repeat(&mut self) {
        self.repeats = self.latest.clone();
    }

    fn remember(&mut self, text: Text) {
        while (self.latest.len() >= REPEATED_TEXTS || self.latest_bytes >= REPEATED_BYTES)
            && let Some(oldest) = self.latest.pop_front()
        {
            self.latest_bytes -= oldest.text.len();
        }
        self.latest_bytes += text.text.len();
        self.latest.push_back(text);
    }

    fn leave_out(&mut self, cause: &anyhow::Error) {
        self.too_long += 1;
        if self.too_long <= MOST_WARNINGS {
            tracing::warn!("text {} of {} is left out: {cause}", self.source.taken, self.source.name);
        }
    }
}
