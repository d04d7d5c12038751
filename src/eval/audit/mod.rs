//! Audits: randomly drawn texts that people have checked in full, and the accuracy that they show.

mod interval;
mod report;
mod store;
#[cfg(test)]
mod tests;

pub use interval::Estimate;
pub use report::{AuditReport, AuditScores, Comparison, GOAL};
pub use store::{Audit, AuditedEntity, Audits};
