//! Reads the tables back.

mod answers;
mod lookup;
mod mentions;
mod messages;
mod stats;

pub use messages::{ArchivedMessage, ArchivedSpan};
pub use stats::{ArchiveStats, NameSuggestion};
