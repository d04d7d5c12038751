//! The span model: encoders, head, decoding and model files. Knows nothing of Kafka.

mod authority;
mod card;
mod decoding;
mod device_engine;
mod fast;
mod files;
mod gpu;
mod history;
mod hub;
pub mod lattice;
mod light;
mod loading;
mod neighbours;
mod network;
mod ops;
mod options;
mod passages;
mod pretrained;
mod pruning;
mod random;
mod retention;
mod reuse;
mod scorer;
mod serving;
mod shape;
mod source;
mod spelling;
mod splitter;
mod store;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod weights;
mod word_cache;

pub use authority::{Authority, Level, UNRESTRICTED};
pub use card::{Acceptance, Card, GOLD, Gate, Interval, Rollback};
pub use decoding::{Contender, Contenders, Decoding};
pub use files::{CARD, CardFile, Definition, Snapshot, TEACHER};
pub use gpu::is_out_of_memory;
pub use hub::{DEFAULT_ENCODER, fetch_encoder};
pub use light::{LIGHT, light_encoder};
pub use loading::{load, load_with_teacher, read_model};
pub use neighbours::{MOST_NEIGHBOURS, Neighbours};
pub use network::{Classifier, Dropout, Network};
pub use ops::Ops;
pub use options::{DeviceChoice, Options, Precision};
pub use passages::{Batch, Disguise, Passage, WordSpan};
pub use pretrained::load_encoder;
pub use random::random_model;
pub use scorer::{Query, Scored, ScoredSpan, Scorer, entities, keep_best};
pub use serving::Model;
pub use shape::{CLASS_LAYERS, Encoder, NO_ENTITY, Shape, Transformer};
pub use source::{WeightSource, WeightsFile};
pub use store::{ModelStore, version_number};
pub use weights::{Weights, read_values, write_values};
