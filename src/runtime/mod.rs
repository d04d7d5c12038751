//! What every part of a running process shares: its cores, its health and its metrics.

pub mod cores;
pub mod health;
pub mod metrics;
mod usage;

pub use usage::UsageError;
