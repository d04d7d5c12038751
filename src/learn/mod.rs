//! Learning: losses, windows, replay and publishing. Knows nothing of Kafka or Parquet.

mod answers;
mod example;
mod feedback_loss;
mod flat;
mod gate;
mod group;
mod learner;
mod objective;
mod optimiser;
mod options;
mod pool;
mod santa;
mod state;
mod targets;
mod tensors;
#[cfg(test)]
mod tests;
mod trainer;
mod user;

pub use example::{Answer, Example, Label, Lesson, Verdict};
pub use learner::{Learner, WindowReport};
pub use options::{Method, Options};
pub use state::StoreBusy;
pub use targets::UsedSpan;
pub use trainer::Trainer;
pub use user::SimulatedUser;
