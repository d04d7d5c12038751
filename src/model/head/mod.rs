//! The span head: from the words' states to the probabilities of spans.

pub mod decoding;
pub mod lattice;
pub mod neighbours;
