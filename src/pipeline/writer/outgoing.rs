//! What is to be written for a record, and what takes its place if the broker refuses it.

use anyhow::{Result, bail};
use tracing::error;

use crate::kafka::{ErrorCode, Record};
use crate::pipeline::dead_letters::{LEFT_OUT, Rejection};
use crate::records::Origin;

/// A record that was read, and what is to be written for it.
pub struct Outgoing {
    pub record: Record,
    pub(super) output: Output,
}

pub(super) enum Output {
    Result(EncodedResult),
    DeadLetter(Rejection),
    /// The broker refused the dead letter too, so this one only says where the record is.
    EmptyDeadLetter(Rejection),
    /// The record itself goes to its own partition once more.
    Replay,
}

#[derive(Default)]
pub struct EncodedResult {
    pub value: Vec<u8>,
    /// The key and the value of each entity's own record, if there is a topic for those.
    pub mentions: Vec<(Option<String>, Vec<u8>)>,
    /// Each entity's origin and type.
    pub entities: Vec<(Origin, String)>,
}

impl Outgoing {
    pub fn result(record: Record, result: EncodedResult) -> Self {
        Self { record, output: Output::Result(result) }
    }

    pub fn dead_letter(record: Record, rejection: Rejection) -> Self {
        Self { record, output: Output::DeadLetter(rejection) }
    }

    pub fn replay(record: Record) -> Self {
        Self { record, output: Output::Replay }
    }

    /// Adds a header, unless it is a dead letter.
    pub fn label_result(&mut self, name: &str, value: &str) {
        if let Output::Result(_) = self.output {
            self.record.headers =
                Some(self.record.headers.take().unwrap_or_default().with(name, Some(value.as_bytes())));
        }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        let Output::Result(result) = &self.output else { return self.record.size() };
        let mentions: usize = result.mentions.iter().map(|(_, value)| value.capacity()).sum();
        self.record.size() + result.value.capacity() + mentions
    }

    /// After the broker has refused it with `code`, makes it something that the broker may accept.
    pub(super) fn fall_back(&mut self, code: ErrorCode) -> Result<()> {
        let place = format!("offset {} of {}", self.record.offset, self.record.partition);
        self.output = match &self.output {
            Output::Result(EncodedResult { value, mentions, .. }) => {
                let reason = if code == ErrorCode::MessageSizeTooLarge { "result_too_large" } else { "result_refused" };
                let or_a_part = if mentions.is_empty() { "" } else { ", or one of its mentions," };
                let message = format!("the result of {} bytes{or_a_part} was refused: {code}", value.len());
                Output::DeadLetter(Rejection::new(reason, message))
            }
            Output::DeadLetter(Rejection { code: reason, message }) => {
                error!("the dead letter for {place} was refused ({code}); writing one without the record's bytes");
                Output::EmptyDeadLetter(Rejection::new(reason, format!("{LEFT_OUT} ({code}); {message}")))
            }
            Output::EmptyDeadLetter(_) => {
                bail!("the dead-letter topic refuses even an empty record for {place}: {code}")
            }
            Output::Replay => bail!("the record from {place} is refused: {code}"),
        };
        Ok(())
    }
}
