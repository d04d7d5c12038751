//! The encoders, which turn a batch of windows into a state for each word.

pub mod light;
