//! Writes each row once, whoever crashes or competes.

mod journal;
mod partition_writer;
mod resume;

pub use journal::{Journal, Manifest};
pub use partition_writer::{JOURNALS, PartitionWriter, PendingBatch};
pub use resume::{LastRecord, PartitionLog, RecordId, Resume};
