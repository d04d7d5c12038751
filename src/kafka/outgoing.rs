//! What is to be written for a record, and what takes its place if the broker refuses it.

use anyhow::{Result, bail};
use chrono::Utc;
use rdkafka::error::RDKafkaErrorCode;
use tracing::error;

use super::{Record, Rejection};
use crate::records::Origin;
use crate::runtime::metrics::METRICS;

/// Starts the message of a dead letter that only says where its record is.
pub const LEFT_OUT: &str = "key, value and headers left out";

/// A record that was read, and what is to be written for it.
pub struct Outgoing {
    pub record: Record,
    pub(super) fate: Fate,
}

/// A result as bytes.
#[derive(Default)]
pub struct Written {
    pub value: Vec<u8>,
    /// The key and the value of each entity's own record, if there is a topic for those.
    pub mentions: Vec<(Option<String>, Vec<u8>)>,
    /// Of its entities.
    pub origins: Vec<Origin>,
}

impl Written {
    fn size(&self) -> usize {
        self.value.capacity() + self.mentions.iter().map(|(_, value)| value.capacity()).sum::<usize>()
    }
}

pub(super) enum Fate {
    Result(Written),
    DeadLetter(Rejection),
    /// The broker refused the dead letter too, so this one only says where the record is.
    Pointer(Rejection),
    /// The record itself goes to its own partition once more.
    Replay,
}

impl Outgoing {
    pub fn result(record: Record, written: Written) -> Self {
        Self { record, fate: Fate::Result(written) }
    }

    pub fn dead_letter(record: Record, rejection: Rejection) -> Self {
        Self { record, fate: Fate::DeadLetter(rejection) }
    }

    pub fn replay(record: Record) -> Self {
        Self { record, fate: Fate::Replay }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        self.record.size() + if let Fate::Result(written) = &self.fate { written.size() } else { 0 }
    }

    /// Falls back to something that the broker may accept.
    pub(super) fn refused(&mut self, code: RDKafkaErrorCode) -> Result<()> {
        let place = format!("offset {} of {}", self.record.offset, self.record.partition);
        self.fate = match &self.fate {
            Fate::Result(Written { value, mentions, .. }) => {
                let too_large = code == RDKafkaErrorCode::MessageSizeTooLarge;
                let or_a_part = if mentions.is_empty() { "" } else { ", or one of its mentions," };
                let message = format!("the result of {} bytes{or_a_part} was refused: {code}", value.len());
                Fate::DeadLetter(Rejection::new(if too_large { "result_too_large" } else { "result_refused" }, message))
            }
            Fate::DeadLetter(Rejection { code: reason, message }) => {
                error!("the dead letter for {place} was refused ({code}); writing one without the record's bytes");
                Fate::Pointer(Rejection::new(reason, format!("{LEFT_OUT} ({code}); {message}")))
            }
            Fate::Replay => bail!("the record from {place} is refused: {code}"),
            Fate::Pointer(_) => bail!("the dead-letter topic refuses even an empty record for {place}: {code}"),
        };
        Ok(())
    }
}

/// Adds a batch that has been committed to the metrics.
pub(super) fn count(batch: &[Outgoing], role: &str) {
    let (now, delay, mut origins) =
        (Utc::now().timestamp_millis(), METRICS.delay.local(), Vec::<(&Origin, u64)>::new());
    let mut results = 0;
    for Outgoing { record, fate } in batch {
        match fate {
            Fate::Result(written) => {
                results += 1;
                record.timestamp.inspect(|&sent| delay.observe(now.saturating_sub(sent).max(0) as f64 / 1000.0));
                for origin in &written.origins {
                    match origins.iter_mut().find(|(known, _)| *known == origin) {
                        Some((_, count)) => *count += 1,
                        None => origins.push((origin, 1)),
                    }
                }
            }
            Fate::DeadLetter(Rejection { code, .. }) | Fate::Pointer(Rejection { code, .. }) => {
                METRICS.dead_letters.with_label_values(&[role, code]).inc();
                METRICS.joins_missed.inc_by(["unknown_result", "unknown_entity"].contains(code).into());
            }
            Fate::Replay => {}
        }
    }
    METRICS.results.inc_by(results);
    origins.iter().for_each(|(origin, count)| METRICS.entities.with_label_values(&[origin.as_str()]).inc_by(*count));
}
