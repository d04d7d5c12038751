//! Exact-match scores against gold labels and audits, through the serving path, and differences between taggers.

pub mod audit;
mod calibration;
mod diff;
mod evaluator;
mod links;
mod mistakes;
mod scores;

pub use diff::{Change, ChangeKind, Diff, DiffReport, Found};
pub use evaluator::Evaluator;
pub use links::{LinkCounter, LinkReport};
pub use mistakes::{Mention, Mistake, mistakes};
pub use scores::{Report, ScoreCounter, Scores};

use crate::records::Entity;
use crate::text::ByteSpan;

/// `gold` is sorted, and may give one span several types.
fn is_correct(entity: &Entity, gold: &[(ByteSpan, String)]) -> bool {
    gold.binary_search_by(|(span, name)| (*span, name).cmp(&(entity.span(), &entity.r#type))).is_ok()
}

fn percent(part: f64, whole: usize) -> f64 {
    100.0 * part / whole.max(1) as f64
}
