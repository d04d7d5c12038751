//! Where to go on reading, for the roles whose own store says how far they have come.

use std::collections::BTreeMap;

use anyhow::Result;
use tracing::{error, warn};

use super::Duty;
use super::kafka::{Partition, Reader};
use crate::archive::{LastRecord, Log, Mark, Resume};

/// For each partition the offset after its mark, or `None` to read it from its beginning.
pub fn next_offsets(
    duty: &Duty,
    reader: &Reader,
    marks: BTreeMap<Partition, Option<Mark>>,
) -> Result<BTreeMap<Partition, Option<i64>>> {
    let partitions: Vec<_> = marks.keys().cloned().collect();
    let (beginnings, ends) = (reader.beginnings(&partitions)?, reader.ends(&partitions)?);
    let committed = reader.committed(&partitions)?;
    let mut next_offsets = BTreeMap::new();
    for (partition, mark) in marks {
        let (first_offset, end_offset) = (beginnings[&partition], ends[&partition]);
        let last_record = match mark {
            _ if committed.contains_key(&partition) => LastRecord::Vouched,
            Some(Mark { offset, .. }) if (first_offset..end_offset).contains(&offset) => {
                let found = Reader::peek(duty, &partition, offset)?.filter(|record| record.offset == offset);
                found.map_or(LastRecord::Absent, |record| LastRecord::Hash(record.mark().hash))
            }
            _ => LastRecord::Absent,
        };
        let next = match Resume::decide(mark, Log { first_offset, end_offset, last_record }) {
            Resume::FromTheStart => None,
            Resume::ReadFrom(offset) => Some(offset),
            Resume::RecordsExpired { missing } => {
                error!("offsets {missing} to {} of {partition} were deleted before they were read", first_offset - 1);
                None
            }
            Resume::TopicWasReplaced => {
                warn!("{partition} was deleted and created again; reading it from its beginning");
                None
            }
        };
        next_offsets.insert(partition, next);
    }
    Ok(next_offsets)
}
