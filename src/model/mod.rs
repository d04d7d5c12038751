//! The span model: encoders, head, decoding and model files. Knows nothing of Kafka.

mod authority;
mod backend;
mod card;
mod encoder;
mod files;
mod head;
mod history;
mod hub;
mod input;
mod loading;
mod network;
mod options;
mod pretrained;
mod pruning;
mod random;
mod retention;
mod reuse;
mod scorer;
mod serving;
mod shape;
mod source;
mod store;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod weights;

pub use authority::{Authority, Level, UNRESTRICTED};
pub use backend::{ComputeBackend, is_out_of_memory};
pub use card::{Acceptance, Card, GOLD, Gate, Interval, Rollback};
pub use encoder::light::{LIGHT, light_encoder};
pub use files::{CARD, CardFile, Definition, Snapshot, TEACHER};
pub use head::decoding::{Decoding, SpanLogits, TextLogits};
pub use head::lattice;
pub use head::neighbours::{MAX_NEIGHBOURS, Neighbours};
pub use hub::{DEFAULT_ENCODER, fetch_encoder};
pub use input::{Augmentation, Batch, Window, WordSpan};
pub use loading::{load, load_with_teacher, read_model};
pub use network::{Classifier, Dropout, Network};
pub use options::{DeviceChoice, Options, Precision};
pub use pretrained::load_encoder;
pub use random::random_model;
pub use scorer::{Query, Scored, ScoredSpan, Scorer, entities, keep_best};
pub use serving::Model;
pub use shape::{CLASS_LAYERS, Encoder, NO_ENTITY, Shape, Transformer};
pub use source::{WeightSource, WeightsFile};
pub use store::{ModelStore, version_number};
pub use weights::{Weights, read_values, write_values};
