//! Finds named entities in Kafka text and keeps learning. `docs/architecture.md` is the map.
//!
//! The product's surface is its command line, settings and records, so the library exports only [`main`].

mod archive;
mod cli;
mod demo;
mod eval;
mod feedback;
mod http;
mod kafka;
mod kb;
mod kernels;
mod learn;
mod link;
mod model;
mod pipeline;
mod records;
mod review;
mod runtime;
mod settings;
mod simulate;
mod store;
mod tag;
mod text;

pub use cli::main;
