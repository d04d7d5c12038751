//! A team's review of recent results: what to ask, who has which question, and what the answers make of a text.
//! Knows nothing of Kafka or HTTP.

mod answers;
mod claims;
mod dismissed;
mod marks;
mod questions;
mod ranking;
#[cfg(test)]
mod tests;
mod texts;

pub use answers::RecentAnswers;
pub use claims::{Claims, Progress};
pub use dismissed::DismissedNames;
pub use questions::{Filter, Question, Review};
pub use ranking::Ranking;
pub use texts::{RecentText, RecentTexts};
