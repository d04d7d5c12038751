//! People's answers, in the order in which they count.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;

use super::mentions::Period;
use crate::archive::scan::{self, Scan};
use crate::archive::{AnswerRow, Archive, Days, tables};
use crate::records::{self, Feedback, Scope, Target};

impl Archive {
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
            "kb_id",
            "scope",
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

    /// All who have answered, with "" for nobody in particular.
    pub fn users(&self) -> Result<BTreeSet<String>> {
        let mut users = BTreeSet::new();
        for date in self.days(tables::FEEDBACK, Days::default())? {
            self.scan_all(Scan { table: tables::FEEDBACK, date, columns: &["user_id"], wanted: &|_| true }, |batch| {
                users.extend(scan::strings(batch, "user_id")?.iter().map(|user| user.unwrap_or_default().to_owned()));
                Ok(())
            })?;
        }
        Ok(users)
    }
}

fn answer(batch: &RecordBatch, row: usize) -> Result<AnswerRow> {
    let string = |name| scan::owned_string(batch, name, row);
    let span = scan::span(batch, row)?;
    let time = scan::event_time(batch, row)?;
    let result_id = string("message_id")?.unwrap_or_default();
    let shown = scan::list(batch.column_by_name("shown"), row)?;
    let shown = shown.as_ref().and_then(|shown| shown.as_string_opt::<i32>());
    let feedback = Feedback {
        entity: string("entity_id")?,
        result: Some(result_id.clone()),
        answer: serde_json::from_value(string("answer")?.into())?,
        r#type: string("type")?,
        kb_id: scan::newer_string(batch, "kb_id", row)?.map(Into::into),
        start: Some(span.start),
        end: Some(span.end),
        id: string("id")?,
        user: string("user_id")?,
        time: Some(time),
        shown: shown.map(|shown| shown.iter().flatten().map(Into::into).collect()),
        scope: scan::newer_string(batch, "scope", row)?.map(|_| Scope::Name),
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
