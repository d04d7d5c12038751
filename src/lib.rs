//! Finds named entities in Kafka text and keeps learning. `docs/architecture.md` is the map.
//!
//! The product's surface is its command line, settings and records, so the library exports only [`main`].

mod archive;
mod cli;
mod cores;
mod corpus;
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
mod stream;
mod tag;
mod text;

pub use cli::main;

pub(crate) fn knob<T: std::str::FromStr>(name: &str, default: T) -> T {
    static ALL: std::sync::LazyLock<Vec<(String, String)>> = std::sync::LazyLock::new(|| {
        std::env::vars().filter_map(|(k, v)| Some((k.strip_prefix("K_")?.to_owned(), v))).collect()
    });
    ALL.iter().find(|one| one.0 == name).and_then(|one| one.1.parse().ok()).unwrap_or(default)
}
