//! The spans that rounds have used, on their way to the archive's `training` table.
//!
//! A file holds one day, and a round on old articles has hundreds. So each round writes a few days, and the others
//! gather more rows until their turn.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result};
use chrono::DateTime;

use crate::archive::{Archive, Erasures, TrainingRow};
use crate::learn::UsedSpan;
use crate::runtime::health;

const DAYS_PER_ROUND: usize = 8;
/// About 100 MB.
const MOST_WAITING: usize = 400_000;
const DAY_MS: i64 = 86_400_000;

pub struct TrainingRows {
    archive: Archive,
    /// Each span with its window's id.
    by_day: HashMap<i64, Vec<(String, UsedSpan)>>,
    /// The day that has waited longest is first.
    turns: VecDeque<i64>,
    waiting: usize,
}

impl TrainingRows {
    pub fn new(archive: Archive) -> Self {
        Self { archive, by_day: HashMap::new(), turns: VecDeque::new(), waiting: 0 }
    }

    pub fn add_round(&mut self, window_id: &str, spans: Vec<UsedSpan>) -> Result<()> {
        let have_waited = self.waiting > 0;
        self.waiting += spans.len();
        for span in spans {
            let day = span.time_ms.div_euclid(DAY_MS);
            if !self.by_day.contains_key(&day) {
                self.turns.push_back(day);
            }
            self.by_day.entry(day).or_default().push((window_id.into(), span));
        }
        self.write(DAYS_PER_ROUND, have_waited)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write(usize::MAX, self.waiting > 0)
    }

    /// A day that cannot be written is dropped, as are the oldest rows if too many would be left waiting.
    fn write(&mut self, days: usize, have_waited: bool) -> Result<()> {
        let written = self.try_write(days, have_waited);
        while self.waiting > MOST_WAITING {
            self.take_day();
        }
        written
    }

    fn try_write(&mut self, days: usize, have_waited: bool) -> Result<()> {
        // A message may have been forgotten meanwhile.
        let erasures = have_waited.then(|| Erasures::read(&self.archive)).transpose()?;
        let mut written = 0;
        while !self.turns.is_empty() && (written < days || self.waiting > MOST_WAITING) {
            let mut spans = self.take_day();
            spans.retain(|(_, span)| !erasures.as_ref().is_some_and(|all| all.cover_message(&span.message_id)));
            let rows = spans.iter().map(|(window_id, span)| row(window_id, span)).collect::<Result<Vec<_>>>()?;
            self.archive.write_training(&rows)?;
            health::beat();
            written += 1;
        }
        Ok(())
    }

    fn take_day(&mut self) -> Vec<(String, UsedSpan)> {
        let spans = self.turns.pop_front().and_then(|day| self.by_day.remove(&day)).unwrap_or_default();
        self.waiting -= spans.len();
        spans
    }
}

fn row<'a>(window_id: &'a str, span: &'a UsedSpan) -> Result<TrainingRow<'a>> {
    Ok(TrainingRow {
        window_id,
        message_id: &span.message_id,
        time: DateTime::from_timestamp_millis(span.time_ms).context("a time is out of range")?,
        start: span.start,
        end: span.end,
        r#type: span.r#type.as_deref(),
        label_source: span.source,
        weight: span.weight,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::records::Erasure;

    fn round(days: i64) -> Vec<UsedSpan> {
        let span = |day: i64| UsedSpan {
            message_id: day.to_string(),
            time_ms: day * DAY_MS,
            start: 0,
            end: 3,
            r#type: None,
            source: "kb",
            weight: 1.0,
        };
        (0..days).map(span).collect()
    }

    #[test]
    fn a_round_writes_a_few_days_and_the_rest_follow_unless_forgotten() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive::open(folder.path()).unwrap();
        let files = || {
            let days = archive.store().folders("training").unwrap();
            days.iter().map(|day| archive.store().list(&format!("training/{day}")).unwrap().len()).sum::<usize>()
        };
        let mut rows = TrainingRows::new(archive.clone());
        rows.add_round("few", round(3)).unwrap();
        assert_eq!((files(), rows.waiting), (3, 0));
        for window in ["one", "two"] {
            rows.add_round(window, round(20)).unwrap();
        }
        assert_eq!((files(), rows.waiting), (3 + 16, 40 - 8 - 16));
        let request = Erasure::new(&BTreeSet::from(["19".to_string()]), &BTreeSet::new());
        Erasures::read(&archive).unwrap().add(&request).unwrap();
        rows.flush().unwrap();
        assert_eq!((files(), rows.waiting), (3 + 16 + 11, 0));
    }
}
