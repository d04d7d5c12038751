//! The commonest entities, and how often each was found over time.

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::mentions::Period;
use crate::archive::Archive;

const ENTITIES: usize = 20;
const MOST_STEPS: i64 = 48;
/// The shortest of these that fits is a step, and else so many whole weeks.
const STEP_SECONDS: [i64; 9] = [10, 60, 300, 900, 3600, 6 * 3600, DAY, 2 * DAY, 7 * DAY];
const DAY: i64 = 86_400;

#[derive(Serialize)]
pub struct Trends {
    /// Of the first step. None if there are no entities.
    start: Option<DateTime<Utc>>,
    step_seconds: i64,
    entities: Vec<Trend>,
}

#[derive(Serialize)]
struct Trend {
    /// Its entry's own, where it is linked.
    name: String,
    r#type: String,
    kb_id: Option<String>,
    mentions: usize,
    steps: Vec<usize>,
}

/// Its type, and its id or else its text.
type EntityKey = (String, Result<String, String>);

impl Trends {
    pub fn read(archive: &Archive, period: Period) -> Result<Self> {
        let mut found = HashMap::<EntityKey, (String, Vec<i64>)>::new();
        archive.read_mentions(period, |row| {
            if !row.is_suggestion {
                let key = (row.r#type.into(), row.kb_id.map(Into::into).ok_or_else(|| row.text.into()));
                let (_, seconds) = found.entry(key).or_insert_with(|| (row.kb_name.unwrap_or(row.text).into(), vec![]));
                seconds.push(row.time.timestamp());
            }
        })?;
        let all = || found.values().flat_map(|(_, seconds)| seconds).copied();
        let Some((first, last)) = all().min().zip(all().max()) else {
            return Ok(Self { start: None, step_seconds: STEP_SECONDS[0], entities: Vec::new() });
        };
        let least = (last - first) / (MOST_STEPS - 1) + 1;
        let whole_weeks = (least / (7 * DAY) + 1) * 7 * DAY;
        let step_seconds = STEP_SECONDS.into_iter().find(|&step| step >= least).unwrap_or(whole_weeks);
        let start = first - first.rem_euclid(step_seconds);

        let mut commonest = Vec::from_iter(found);
        commonest.sort_unstable_by(|(a, (_, in_a)), (b, (_, in_b))| in_b.len().cmp(&in_a.len()).then(a.cmp(b)));
        let mut entities = Vec::new();
        for ((r#type, id), (name, seconds)) in commonest.into_iter().take(ENTITIES) {
            let mut steps = vec![0; ((last - start) / step_seconds + 1) as usize];
            seconds.iter().for_each(|second| steps[((second - start) / step_seconds) as usize] += 1);
            entities.push(Trend { name, r#type, kb_id: id.ok(), mentions: seconds.len(), steps });
        }
        Ok(Self { start: DateTime::from_timestamp(start, 0), step_seconds, entities })
    }
}
