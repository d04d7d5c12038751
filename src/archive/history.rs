//! The tables read back as messages and answers, for training data.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use chrono::{DateTime, NaiveDate, Utc};

use super::files::{self, Times};
use super::scan::{self, Scan, string};
use super::{AnswerRow, Archive, Days, Period, tables};
use crate::records::{self, Feedback, Origin, Target};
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
    fn slices(&self, date: NaiveDate) -> Result<Vec<Times>> {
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

    fn read_slice(&self, date: NaiveDate, slice: &Times) -> Result<HashMap<String, ArchivedMessage>> {
        let wanted = &|times: &Times| times.start() <= slice.end() && slice.start() <= times.end();
        let mut messages = HashMap::new();
        let columns = &["id", "event_time", "source_id", "text"];
        self.scan_all(Scan { table: tables::MESSAGES, date, columns, wanted }, |batch| {
            for row in 0..batch.num_rows() {
                let (time, own) = (scan::event_time(batch, row)?, |name| owned(batch, name, row));
                if slice.contains(&time.timestamp_millis()) {
                    let (id, source_id, text) = (own("id")?.unwrap_or_default(), own("source_id")?, own("text")?);
                    let (entities, suggestions) = Default::default();
                    messages.insert(id.clone(), ArchivedMessage { id, time, source_id, text, entities, suggestions });
                }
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
                        spans.insert(scan::span(batch, row)?, found(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(messages)
    }

    /// Those on the period's messages, in the order in which they count: by offset on one result, and else by time.
    pub fn read_answers(&self, period: Period) -> Result<Vec<AnswerRow>> {
        let columns = &[
            "id",
            "message_id",
            "entity_id",
            "event_time",
            "user_id",
            "answer",
            "type",
            "span_start",
            "span_end",
            "shown",
            "source_partition",
            "source_offset",
        ];
        let (mut answers, mut seen) = (Vec::new(), BTreeSet::new());
        for date in self.days(tables::FEEDBACK, Days { to: None, ..period.days })? {
            self.scan_all(Scan { table: tables::FEEDBACK, date, columns, wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    let answer = answer(batch, row)?;
                    if period.holds(answer.target.event_time)
                        && seen.insert((answer.partition, answer.offset, answer.time))
                    {
                        answers.push(answer);
                    }
                }
                Ok(())
            })?;
        }
        let place = |answer: &AnswerRow| (answer.target.result_id.clone(), answer.partition);
        answers.sort_by_cached_key(|answer| (place(answer), answer.offset));
        for index in 1..answers.len() {
            if place(&answers[index]) == place(&answers[index - 1]) {
                answers[index].sent = answers[index].sent.max(answers[index - 1].sent);
            }
        }
        answers.sort_by_key(|answer| answer.sent);
        Ok(answers)
    }
}

fn owned(batch: &RecordBatch, name: &str, row: usize) -> Result<Option<String>> {
    Ok(string(batch, name, row)?.map(Into::into))
}

fn found(batch: &RecordBatch, row: usize) -> Result<ArchivedSpan> {
    let candidates = scan::weighted_types(batch.column_by_name("candidates"), "score", row)?;
    Ok(ArchivedSpan {
        r#type: owned(batch, "type", row)?.unwrap_or_default(),
        is_corrected: string(batch, "origin", row)? == Some(Origin::Feedback.as_str()),
        candidates: candidates.into_iter().map(|(name, _)| name).collect(),
    })
}

fn answer(batch: &RecordBatch, row: usize) -> Result<AnswerRow> {
    let (own, span, time) = (|name| owned(batch, name, row), scan::span(batch, row)?, scan::event_time(batch, row)?);
    let result_id = own("message_id")?.unwrap_or_default();
    let shown = scan::list(batch.column_by_name("shown"), row)?;
    let shown = shown.as_ref().and_then(|shown| shown.as_string_opt::<i32>());
    let feedback = Feedback {
        entity: own("entity_id")?,
        result: Some(result_id.clone()),
        answer: serde_json::from_value(own("answer")?.into())?,
        r#type: own("type")?,
        start: Some(span.start),
        end: Some(span.end),
        id: own("id")?,
        user: own("user_id")?,
        time: Some(time),
        shown: shown.map(|shown| shown.iter().flatten().map(Into::into).collect()),
    };
    let event_time = records::event_time(&result_id).context("`message_id` is not the id of a result")?;
    let partitions = scan::column(batch, "source_partition")?.as_primitive_opt::<Int32Type>();
    Ok(AnswerRow {
        time,
        sent: time,
        feedback,
        target: Target { result_id, event_time, span },
        partition: partitions.context("`source_partition` is not a column of integers")?.value(row),
        offset: scan::integer(batch, "source_offset", row)?,
    })
}
