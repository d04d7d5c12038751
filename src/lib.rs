//! Finds named entities in Kafka text and keeps learning. `docs/architecture.md` is the map.
//!
//! The product's surface is its command line, settings and records, so the library exports only [`main`].

mod archive;
mod avro;
mod cli;
mod cores;
mod corpus;
mod dataset;
mod demo;
mod durable;
mod exam;
mod gpu_check;
mod health;
mod http;
mod kb;
mod kernels;
mod learn;
mod metrics;
mod model;
mod preflight;
mod records;
mod settings;
mod simulate;
mod store;
mod stream;
mod survey;
mod tag;
mod text;
mod usage;

pub use cli::main;
