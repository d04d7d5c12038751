//! Entities and suggestions read back one by one, without their messages.

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use chrono::{DateTime, Utc};

use crate::archive::files::TimeRange;
use crate::archive::scan::{self, Scan, string};
use crate::archive::{Archive, Days, tables};
use crate::records::Policy;
use crate::text::CodePointSpan;

pub struct MentionRow<'a> {
    pub message_id: &'a str,
    pub time: DateTime<Utc>,
    pub span: CodePointSpan,
    pub text: &'a str,
    pub r#type: &'a str,
    pub score: f32,
    pub origin: &'a str,
    pub model_version: Option<&'a str>,
    pub kb_id: Option<&'a str>,
    pub kb_name: Option<&'a str>,
    pub is_suggestion: bool,
    /// Its list to show was drawn, and may lack its own type.
    pub is_explored: bool,
}

/// The part of an archive that is read.
#[derive(Clone, Copy)]
pub struct Period {
    pub(super) days: Days,
    /// The first moment, in milliseconds.
    since: i64,
}

impl From<Days> for Period {
    fn from(days: Days) -> Self {
        Self { days, since: i64::MIN }
    }
}

impl Period {
    pub fn holds(&self, time: DateTime<Utc>) -> bool {
        self.since <= time.timestamp_millis() && self.days.contains(time.date_naive())
    }
}

impl Archive {
    /// The latest entities, up to about `bytes` of their files.
    pub fn latest(&self, mut bytes: u64) -> Result<Period> {
        for date in self.days(tables::ENTITIES, Days::default())?.into_iter().rev() {
            let mut files = self.files(tables::ENTITIES, date)?;
            files.sort_by_key(|file| std::cmp::Reverse(*file.times.end()));
            for file in files {
                if file.size >= bytes {
                    // A compacted file can be far larger than what is left.
                    let (first, last) = file.times.into_inner();
                    let since = last - ((last - first) as f64 * bytes as f64 / file.size.max(1) as f64) as i64;
                    return Ok(Period { days: Days { from: Some(date), to: None }, since });
                }
                bytes -= file.size;
            }
        }
        Ok(Days::default().into())
    }

    /// During a compaction some rows come twice.
    pub fn read_mentions(&self, period: Period, mut visit: impl FnMut(MentionRow)) -> Result<()> {
        let columns = &[
            "message_id",
            "event_time",
            "span_start",
            "span_end",
            "text",
            "type",
            "score",
            "origin",
            "ask",
            "model_version",
            "kb_id",
            "kb_name",
        ];
        let wanted = &|times: &TimeRange| *times.end() >= period.since;
        for table in [tables::ENTITIES, tables::SUGGESTIONS] {
            for date in self.days(table, period.days)? {
                self.scan_all(Scan { table, date, columns, wanted }, |batch| {
                    for row in 0..batch.num_rows() {
                        if period.holds(scan::event_time(batch, row)?) {
                            visit(mention(batch, row, table == tables::SUGGESTIONS)?);
                        }
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

fn mention(batch: &RecordBatch, row: usize, is_suggestion: bool) -> Result<MentionRow<'_>> {
    let text = |name| string(batch, name, row).map(Option::unwrap_or_default);
    let scores = scan::column(batch, "score")?.as_primitive_opt::<Float32Type>();
    Ok(MentionRow {
        message_id: text("message_id")?,
        time: scan::event_time(batch, row)?,
        span: scan::span(batch, row)?,
        text: text("text")?,
        r#type: text("type")?,
        score: scores.context("`score` is not a column of floats")?.value(row),
        origin: text("origin")?,
        model_version: string(batch, "model_version", row)?,
        kb_id: scan::newer_string(batch, "kb_id", row)?,
        kb_name: scan::newer_string(batch, "kb_name", row)?,
        is_suggestion,
        is_explored: scan::policy(batch, row)? != Policy::Top.as_str(),
    })
}
