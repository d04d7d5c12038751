//! Reads the tables back.

mod answers;
mod lookup;
mod mentions;
mod messages;
mod names;
mod picked_ids;
mod stats;
mod trends;

pub use messages::{ArchivedMessage, ArchivedSpan};
pub use names::NameSuggestion;
pub use picked_ids::PickedIds;
pub use stats::ArchiveStats;
pub use trends::Trends;
