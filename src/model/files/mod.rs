//! Models as files: one model's folder, a store of versions and checkpoints, and pretrained encoders.

mod card;
mod card_file;
mod checkpoint;
mod folder;
mod history;
mod hub;
mod pretrained;
mod pruning;
mod retention;
mod shards;
mod sharing;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod weights_file;
mod writer;

pub use card::{Acceptance, Card, GOLD, GateReport, Interval, Rollback};
pub use card_file::CardFile;
#[cfg(test)]
pub use folder::load;
pub use folder::{LoadedVersion, ModelFolder, read_model};
pub use hub::{DEFAULT_ENCODER, MULTILINGUAL_ENCODER};
pub(super) use pretrained::{add_head, load_token_classifier};
pub use pretrained::{fetch_encoder, load_encoder};
pub use snapshot::Snapshot;
pub use store::{ModelStore, version_number};

/// Written last, so a folder without it holds no model.
const CARD: &str = "card.json";
/// The teacher's folder within its student's, and the end of its version.
pub const TEACHER: &str = "teacher";
/// The same for a fallback student within its transformer's.
pub const STUDENT: &str = "student";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "weights.safetensors";
