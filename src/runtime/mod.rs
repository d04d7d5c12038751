//! What every part of a running process shares: cores, threads, the clock, retries, logins, health and metrics.

pub mod clock;
pub mod cores;
pub mod health;
pub mod login;
pub mod metrics;
pub mod retry;
mod secret;
#[cfg(test)]
pub mod simulation;
mod stop;
mod task;
mod usage;

pub use secret::Secret;
pub use stop::Stop;
pub use task::{Task, spawn};
pub use usage::{UsageError, check_seconds, nearest};
