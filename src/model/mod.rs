//! The span model: encoders, head, decoding and model files. Knows nothing of Kafka.

mod authority;
mod backend;
mod definition;
mod encoder;
mod files;
mod head;
mod input;
mod network;
mod options;
mod random;
mod reuse;
mod scorer;
mod serving;
mod shape;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod weights;

pub use authority::{Authority, Level, UNRESTRICTED};
pub use backend::{ComputeBackend, is_out_of_memory};
pub use definition::Definition;
pub use encoder::early_exit::{Bypass, ExitWeights};
pub use encoder::light::{LIGHT, light_encoder};
pub use files::*;
pub use head::classifier::Classifier;
pub use head::decoding::{Decoding, SpanLogits, TextLogits};
pub use head::lattice;
pub use head::neighbours::{MAX_NEIGHBOURS, Neighbours};
pub use input::{Augmentation, Batch, Window, WordSpan};
pub use network::{Dropout, Network};
pub use options::{DeviceChoice, Options, Precision};
pub use random::random_model;
pub use scorer::{Query, Scored, ScoredSpan, Scorer, entities, keep_best};
pub use serving::{FrozenEncoder, LayerInputs, Model, Pooling, TokenClassifier};
pub use shape::{CLASS_LAYERS, Encoder, NO_ENTITY, Shape, Transformer};
pub use weights::{WeightSource, Weights, read_values, write_values};
