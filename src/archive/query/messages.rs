//! Messages with their entities and suggestions, for training data.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use arrow_array::RecordBatch;
use chrono::{DateTime, NaiveDate, Utc};

use crate::archive::files::{self, TimeRange};
use crate::archive::scan::{self, Scan, owned_string, string};
use crate::archive::{Archive, Days, tables};
use crate::records::Origin;
use crate::text::CodePointSpan;

/// A day is read in slices of time, each with about this much of the files.
const SLICE_BYTES: u64 = 32 << 20;

pub struct ArchivedMessage {
    pub id: String,
    pub time: DateTime<Utc>,
    pub source_id: Option<String>,
    pub text: Option<String>,
    pub entities: BTreeMap<CodePointSpan, ArchivedSpan>,
    pub suggestions: BTreeMap<CodePointSpan, ArchivedSpan>,
}

pub struct ArchivedSpan {
    pub r#type: String,
    /// A person's correction put it there.
    pub is_corrected: bool,
    /// Best first.
    pub candidates: Vec<String>,
}

impl Archive {
    /// Visits each message of these days once, in order of time.
    pub fn read_messages(&self, days: Days, mut visit: impl FnMut(ArchivedMessage) -> Result<()>) -> Result<()> {
        for date in self.days(tables::MESSAGES, days)? {
            for slice in self.slices(date)? {
                let mut messages = Vec::from_iter(self.read_slice(date, &slice)?.into_values());
                messages.sort_unstable_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
                messages.into_iter().try_for_each(&mut visit)?;
            }
        }
        Ok(())
    }

    /// Together they cover the day, and each has about the same share of the time in which it has rows.
    fn slices(&self, date: NaiveDate) -> Result<Vec<TimeRange>> {
        let (day, files) = (files::times_of("", date), self.files(tables::MESSAGES, date)?);
        let first = files.iter().map(|file| *file.times.start()).min().unwrap_or(*day.start());
        let last = files.iter().map(|file| *file.times.end()).max().unwrap_or(*day.end());
        let count = 1 + (files.iter().map(|file| file.size).sum::<u64>() / SLICE_BYTES).cast_signed();
        let edge = |index| match index {
            0 => *day.start(),
            _ if index == count => day.end() + 1,
            _ => first + (last - first) * index / count,
        };
        Ok((0..count).map(|index| edge(index)..=edge(index + 1) - 1).collect())
    }

    fn read_slice(&self, date: NaiveDate, slice: &TimeRange) -> Result<HashMap<String, ArchivedMessage>> {
        let wanted = &|times: &TimeRange| times.start() <= slice.end() && slice.start() <= times.end();
        let mut messages = HashMap::new();
        let columns = &["id", "event_time", "source_id", "text"];
        self.scan_all(Scan { table: tables::MESSAGES, date, columns, wanted }, |batch| {
            for row in 0..batch.num_rows() {
                let time = scan::event_time(batch, row)?;
                if !slice.contains(&time.timestamp_millis()) {
                    continue;
                }
                let message = ArchivedMessage {
                    id: owned_string(batch, "id", row)?.unwrap_or_default(),
                    time,
                    source_id: owned_string(batch, "source_id", row)?,
                    text: owned_string(batch, "text", row)?,
                    entities: BTreeMap::new(),
                    suggestions: BTreeMap::new(),
                };
                messages.insert(message.id.clone(), message);
            }
            Ok(())
        })?;
        let columns = &["message_id", "span_start", "span_end", "type", "origin", "candidates"];
        for table in [tables::ENTITIES, tables::SUGGESTIONS] {
            self.scan_all(Scan { table, date, columns, wanted }, |batch| {
                for row in 0..batch.num_rows() {
                    if let Some(message) = string(batch, "message_id", row)?.and_then(|id| messages.get_mut(id)) {
                        let spans =
                            if table == tables::ENTITIES { &mut message.entities } else { &mut message.suggestions };
                        spans.insert(scan::span(batch, row)?, span_details(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(messages)
    }
}

fn span_details(batch: &RecordBatch, row: usize) -> Result<ArchivedSpan> {
    let candidates = scan::weighted_types(batch.column_by_name("candidates"), "score", row)?;
    Ok(ArchivedSpan {
        r#type: owned_string(batch, "type", row)?.unwrap_or_default(),
        is_corrected: string(batch, "origin", row)? == Some(Origin::Feedback.as_str()),
        candidates: candidates.into_iter().map(|(name, _)| name).collect(),
    })
}
