//! Reads the tables back.

mod answers;
mod lookup;
mod mentions;
mod messages;
mod names;
mod stats;

pub use messages::{ArchivedMessage, ArchivedSpan};
pub use names::NameSuggestion;
pub use stats::ArchiveStats;
