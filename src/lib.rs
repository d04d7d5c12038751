//! Finds named entities in Kafka text and keeps learning. `docs/architecture.md` is the map.
//!
//! The product's surface is its command line, settings and records, so the library exports only [`main`].

mod archive;
mod cli;
mod cores;
mod corpus;
mod dataset;
mod demo;
mod durable;
mod exam;
mod gpu_check;
mod http;
mod kb;
mod kernels;
mod learn;
mod model;
mod records;
mod settings;
mod simulate;
mod store;
mod stream;
mod tag;
mod text;

pub use cli::main;
