//! Models as files: one model's folder, a store of versions, and pretrained encoders.

mod card;
mod history;
mod hub;
mod loading;
mod pretrained;
mod pruning;
mod retention;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod weights_file;

pub use card::{Acceptance, Card, GOLD, Gate, Interval, Rollback};
pub use hub::{DEFAULT_ENCODER, fetch_encoder};
pub use loading::{load, load_with_teacher, read_model};
pub(super) use pretrained::add_head;
pub use pretrained::load_encoder;
pub use snapshot::{CARD, CardFile, Snapshot, TEACHER};
pub use store::{ModelStore, version_number};
pub use weights_file::WeightsFile;
