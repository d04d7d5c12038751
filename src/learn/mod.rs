//! Learning. Knows nothing of Kafka or Parquet.
//!
//! A round goes through the folders in this order: `replay` chooses its texts, `labeller` adds to their labels with
//! `bootstrap`, `data` prepares them, `loss` scores the model on them, and `optimiser` takes the steps. `learner` joins
//! the last three. `early_exit` makes the result cheaper to serve, `gate` evaluates it, `distil` makes a light student
//! of it, and `driver` runs the rounds and publishes what passes.

mod bootstrap;
mod data;
mod distil;
mod driver;
mod early_exit;
mod gate;
mod labeller;
mod learner;
mod logistic;
mod loss;
mod optimiser;
mod options;
mod replay;
#[cfg(test)]
mod tests;

pub use data::{TrainingItem, UsedSpan};
pub use driver::{
    OfflineTraining, PendingCheckpoint, STATE_FOLDER, Standby, StateFolder, Trainer, TrainerLoader, TrainingData,
    saved_users,
};
pub use gate::acceptance;
pub use learner::{Learner, RoundReport};
pub use loss::FeedbackMethod;
pub use options::{Method, Options, Parts, Setup, default_epochs};
