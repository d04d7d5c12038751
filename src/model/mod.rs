//! The span model: encoders, head, decoding and model files. Knows nothing of Kafka.

mod scorer;

pub use scorer::{Query, Scored, ScoredSpan, Scorer, keep_best};
