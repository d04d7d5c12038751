//! Writes each row once, whoever crashes or competes.

mod file_writer;
mod journal;
mod known_rows;
mod last_inputs;
mod partition_writer;
mod resume;
mod spill;

pub use file_writer::FileWriter;
pub use journal::{Journal, Manifest};
pub use known_rows::KnownRows;
pub use last_inputs::LastInput;
pub use partition_writer::{JOURNALS, PartitionWriter, PendingBatch};
pub use resume::{LastRecord, PartitionLog, RecordId, Resume};
