//! Exact-match scores against gold labels, through the serving path.

mod calibration;
mod evaluator;
mod scores;

pub use evaluator::Evaluator;
pub use scores::{Report, ScoreCounter, Scores};

fn percent(part: f64, whole: usize) -> f64 {
    100.0 * part / whole.max(1) as f64
}
