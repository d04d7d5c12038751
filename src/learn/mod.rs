//! Learning: losses, windows, replay and publishing. Knows nothing of Kafka or Parquet.

pub mod acceptance;
mod answers;
mod augment;
mod averaged;
mod calibration;
mod course;
mod coverage;
mod estimate;
mod example;
mod feedback_loss;
mod flat;
mod gate;
mod group;
mod hearsay;
mod held_out;
mod learner;
mod objective;
mod optimiser;
mod options;
mod pool;
mod reading_loss;
mod recent;
mod refusals;
mod reply;
mod santa;
mod seen;
mod state;
mod student;
mod targets;
mod teacher;
mod tensors;
#[cfg(test)]
mod tests;
mod trainer;
mod user;

pub use answers::{Answers, MOST_USERS_OF_A_SPAN};
pub use course::{Course, usual_passes};
pub use example::{Answer, Example, Label, Lesson, Verdict};
pub use feedback_loss::FeedbackMethod;
pub use learner::{Learner, WindowReport};
pub use options::{Method, Options, Parts, Setup};
pub use reply::{Reply, Said, Unusable};
pub use state::{STATE_FOLDER, Standby, StateFolder};
pub use targets::UsedSpan;
pub use trainer::{Intake, Opening, Trainer};
pub use user::{Habits, SimulatedUser};
