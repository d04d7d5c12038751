//! The last input record of each partition whose result is archived. It outlasts Kafka's offsets and results.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Journal;
use crate::archive::Archive;
use crate::records::{IdHash, TagResult};

/// Under a pattern, topics come and go without end.
const MOST_KEPT: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastInput {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    /// The input record's timestamp.
    pub time_ms: i64,
    pub result: IdHash,
}

impl LastInput {
    pub fn of(result @ TagResult { source, id, .. }: &TagResult) -> Self {
        let (topic, partition, offset) = (source.topic.clone(), source.partition, source.offset);
        Self { topic, partition, offset, time_ms: result.arrival_time().timestamp_millis(), result: IdHash::of(id) }
    }
}

/// `earlier`, once `results` have followed. The least recently changed come first.
pub fn after(earlier: &[LastInput], results: &[TagResult]) -> Vec<LastInput> {
    let mut latest = BTreeMap::new();
    for result in results {
        latest.insert((result.source.topic.as_str(), result.source.partition), result);
    }
    let unchanged = earlier.iter().filter(|input| !latest.contains_key(&(input.topic.as_str(), input.partition)));
    let mut all = Vec::from_iter(unchanged.cloned().chain(latest.values().copied().map(LastInput::of)));
    all.split_off(all.len().saturating_sub(MOST_KEPT))
}

impl Archive {
    /// Of all journals, so a partition may come several times. It needs no right to write.
    pub fn last_inputs(&self) -> Result<Vec<LastInput>> {
        let mut inputs = Vec::new();
        for folder in self.journal_folders()? {
            inputs.extend(Journal::peek(&self.store, folder)?.into_iter().flat_map(|checkpoint| checkpoint.inputs));
        }
        Ok(inputs)
    }
}
