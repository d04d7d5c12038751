//! Messages with their latest entities, and their suggestions.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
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
    pub model_version: Option<String>,
    pub kb_version: Option<String>,
    /// The settings kept it from the model.
    pub list_only: bool,
    /// If it has been tagged again. The versions and the entities are then those of that time.
    retagged_at: Option<DateTime<Utc>>,
    pub entities: BTreeMap<CodePointSpan, ArchivedSpan>,
    pub suggestions: BTreeMap<CodePointSpan, ArchivedSpan>,
}

pub struct ArchivedSpan {
    pub r#type: String,
    pub kb_id: Option<String>,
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
        let columns = &["id", "event_time", "source_id", "text", "model_version", "kb_version", "op", "list_only"];
        self.scan_all(Scan { table: tables::MESSAGES, date, columns, wanted }, |batch| {
            for row in 0..batch.num_rows() {
                let time = scan::event_time(batch, row)?;
                let is_change_without_text =
                    scan::newer_string(batch, "op", row)?.is_some() && string(batch, "text", row)? == Some("");
                if !slice.contains(&time.timestamp_millis()) || is_change_without_text {
                    continue;
                }
                let list_only = batch.column_by_name("list_only").and_then(|column| column.as_boolean_opt());
                let message = ArchivedMessage {
                    id: owned_string(batch, "id", row)?.unwrap_or_default(),
                    time,
                    source_id: owned_string(batch, "source_id", row)?,
                    text: owned_string(batch, "text", row)?,
                    model_version: owned_string(batch, "model_version", row)?,
                    kb_version: owned_string(batch, "kb_version", row)?,
                    list_only: list_only.is_some_and(|column| column.value(row)),
                    retagged_at: None,
                    entities: BTreeMap::new(),
                    suggestions: BTreeMap::new(),
                };
                messages.insert(message.id.clone(), message);
            }
            Ok(())
        })?;
        let columns = &["message_id", "model_version", "kb_version", "retagged_at"];
        self.scan_all(Scan { table: tables::RETAGS, date, columns, wanted }, |batch| {
            for row in 0..batch.num_rows() {
                let retagged_at = Some(scan::time(batch, "retagged_at", row)?);
                let message = string(batch, "message_id", row)?.and_then(|id| messages.get_mut(id));
                if let Some(message) = message.filter(|message| message.retagged_at < retagged_at) {
                    message.model_version = owned_string(batch, "model_version", row)?;
                    message.kb_version = owned_string(batch, "kb_version", row)?;
                    message.retagged_at = retagged_at;
                }
            }
            Ok(())
        })?;
        let columns = &[
            "message_id",
            "span_start",
            "span_end",
            "type",
            "kb_ids",
            "kb_id",
            "link_method",
            "origin",
            "candidates",
            "retagged_at",
        ];
        for table in [tables::ENTITIES, tables::RETAGGED_ENTITIES, tables::SUGGESTIONS] {
            self.scan_all(Scan { table, date, columns, wanted }, |batch| {
                for row in 0..batch.num_rows() {
                    let Some(message) = string(batch, "message_id", row)?.and_then(|id| messages.get_mut(id)) else {
                        continue;
                    };
                    let is_retagged = table == tables::RETAGGED_ENTITIES;
                    let retagged_at = is_retagged.then(|| scan::time(batch, "retagged_at", row)).transpose()?;
                    let spans = match table {
                        tables::SUGGESTIONS => &mut message.suggestions,
                        _ if retagged_at == message.retagged_at => &mut message.entities,
                        _ => continue,
                    };
                    spans.insert(scan::span(batch, row)?, span_details(batch, row)?);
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
        kb_id: linked_id(batch, row)?,
        is_corrected: string(batch, "origin", row)? == Some(Origin::Feedback.as_str()),
        candidates: candidates.into_iter().map(|(name, _)| name).collect(),
    })
}

/// A row from before there were links has one if its name had a single id.
fn linked_id(batch: &RecordBatch, row: usize) -> Result<Option<String>> {
    if batch.column_by_name("link_method").is_some_and(|methods| methods.is_valid(row)) {
        return owned_string(batch, "kb_id", row);
    }
    let ids = scan::list(batch.column_by_name("kb_ids"), row)?.filter(|ids| ids.len() == 1);
    Ok(ids.and_then(|ids| Some(ids.as_string_opt::<i32>()?.value(0).into())))
}
