//! Where to go on after a restart or a rebalance: a decision from stored facts, with no I/O.

use serde::{Deserialize, Serialize};

/// The last record dealt with in one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecordId {
    pub offset: i64,
    /// Of the record, to tell this topic from a later one of the same name.
    pub hash: u64,
}

/// What the broker says about a partition.
#[derive(Clone, Copy)]
pub struct PartitionLog {
    pub first_offset: i64,
    pub end_offset: i64,
    pub last_record: LastRecord,
}

/// What lies at the offset of the last archived record.
#[derive(Clone, Copy)]
pub enum LastRecord {
    /// Nothing, which compaction or retention explains, and the group has an offset: deleting a topic deletes those.
    AbsentButCommitted,
    Hash(u64),
    Absent,
}

#[derive(Debug, PartialEq)]
pub enum Resume {
    FromTheStart,
    ReadFrom(i64),
    /// Retention removed the records from `missing` up to the log's first, before they were read.
    RecordsExpired {
        missing: i64,
    },
    /// The offsets now belong to other records, none of which has been read.
    TopicWasReplaced,
}

impl Resume {
    pub fn decide(last: Option<RecordId>, log: PartitionLog) -> Self {
        let Some(last) = last else { return Self::FromTheStart };
        let next = last.offset + 1;
        let same_topic = match log.last_record {
            LastRecord::AbsentButCommitted => true,
            LastRecord::Hash(hash) => hash == last.hash,
            LastRecord::Absent => last.offset < log.first_offset,
        };
        if !same_topic || log.end_offset < next {
            Self::TopicWasReplaced
        } else if next < log.first_offset {
            Self::RecordsExpired { missing: next }
        } else {
            Self::ReadFrom(next)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::LastRecord::{Absent, AbsentButCommitted, Hash};
    use super::Resume::{FromTheStart, ReadFrom, RecordsExpired, TopicWasReplaced};
    use super::*;

    #[test]
    fn the_last_record_and_the_log_decide() {
        let last = RecordId { offset: 9, hash: 77 };
        for (case, first_offset, end_offset, last_record, expected) in [
            ("a clean stop", 0, 20, AbsentButCommitted, ReadFrom(10)),
            ("nothing new", 0, 10, AbsentButCommitted, ReadFrom(10)),
            ("killed before the group's first commit", 0, 20, Hash(77), ReadFrom(10)),
            ("retention took only what is archived", 10, 20, Absent, ReadFrom(10)),
            ("retention took more", 15, 20, AbsentButCommitted, RecordsExpired { missing: 10 }),
            ("a shorter new topic", 0, 4, AbsentButCommitted, TopicWasReplaced),
            ("a longer new topic", 0, 20, Hash(78), TopicWasReplaced),
            ("a new topic with a transaction's marker there", 0, 20, Absent, TopicWasReplaced),
        ] {
            let log = PartitionLog { first_offset, end_offset, last_record };
            assert_eq!(Resume::decide(Some(last), log), expected, "{case}");
            assert_eq!(Resume::decide(None, log), FromTheStart, "{case}, with an empty archive");
        }
    }
}
