//! All that the trainer's loop asks of `learn` and the model store. `online` is the real thing, and the simulation
//! has one that only counts.

mod online;
mod training_rows;
mod users;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::feedback::{JoinedAnswer, UnusableAnswer};
use crate::kb::KnowledgeBase;
use crate::pipeline::RoleContext;
use crate::records::{Corrections, Erasure, TextKey};
use crate::runtime::Stop;
pub use online::OnlineLearning;

pub trait Learning {
    /// The right to train, which one process has at a time.
    type Lease;

    /// `None` if told to stop first.
    fn wait_for_lease(&self, context: &RoleContext) -> Result<Option<Self::Lease>>;

    /// From the last checkpoint, without what `erasures` name.
    fn restore(&self, context: &RoleContext, lease: Self::Lease, erasures: &[Erasure]) -> Result<Restored>;
}

pub struct Restored {
    /// What the last checkpoint was given.
    pub position: Value,
    pub sink: Box<dyn Sink>,
    pub load: Load,
}

/// Loads the model, which may take long, and tries until it can. `None` if told to stop first.
pub type Load = Box<dyn FnOnce(&Stop) -> Result<Option<Box<dyn Training>>> + Send>;

/// Texts and answers go in and corrections come out, also while a model is being loaded or trained.
pub trait Sink {
    /// Fails once another process has the lease.
    fn check_lease(&self) -> Result<()>;
    fn add_text(&self, result_id: &str, time_ms: i64, text: &str);
    /// A tagger cannot afford its best quality.
    fn note_overload(&self);
    /// Whether [`Self::add_answer`] may have it.
    fn check_answer(&self, answer: &JoinedAnswer) -> Result<(), UnusableAnswer>;
    fn add_answer(&self, answer: JoinedAnswer);
    /// For up to `limit` texts whose answers have changed.
    fn take_corrections(&self, limit: usize) -> Vec<(TextKey, Corrections)>;
    /// That of a result on which a rule was made.
    fn text_of_a_rule(&self, result_id: &str) -> Option<String>;
    fn withdraw_unless_answered(&self, texts: BTreeSet<TextKey>);
    /// Before each poll.
    fn refresh_users(&mut self);
    /// After each poll.
    fn release_held_answers_if_quiet(&self);
}

pub trait Training: Send {
    fn set_list(&mut self, kb: Arc<KnowledgeBase>);
    fn round_due(&self) -> bool;
    /// Asks `keep_going` between its steps.
    fn train_round(&mut self, keep_going: &(dyn Fn() -> bool + Sync)) -> Result<()>;
    fn first_model_due(&self) -> bool;
    /// Whether a version came of it.
    fn publish(&mut self) -> Result<bool>;
    fn checkpoint_due(&self) -> bool;
    /// The first of a checkpoint's three steps: it publishes, and writes the weights. The sink may be used meanwhile.
    fn prepare_checkpoint(&mut self) -> Result<()>;
    /// Copies what the sink has had, which is just what `position` must cover.
    fn capture_checkpoint(&mut self, position: Value);
    /// Makes that copy the saved state in one step, unless the lease is lost. The sink may be used meanwhile.
    fn commit_checkpoint(&mut self) -> Result<()>;
}
