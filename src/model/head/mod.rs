//! The span head: from the words' states to the probabilities of spans.

pub mod classifier;
pub mod collector;
pub mod decoding;
pub mod lattice;
pub mod neighbours;
mod pass;

pub use pass::SpanHead;
