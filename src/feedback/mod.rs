//! People's answers: the durable set of them, each user's trust, and the corrections and rules on which users
//! agree. Knows nothing of training or tagging.

mod answer;
mod answers;
mod dataset;
mod example;
mod join;
pub mod rules;
mod trust;

pub use answer::{Answer, AnswerState, Choice, count_refusals};
pub use answers::{
    AdmissionRules, AnswerSet, Dispute, LoggedRefusals, MOST_TYPES, MOST_USERS_OF_A_SPAN, ReplayLimits, Revoked,
    Selection,
};
pub use dataset::{CorrectedMessage, Dataset};
pub use example::{Example, Label, LabelSource};
pub use join::{Action, JoinedAnswer, UnusableAnswer};
pub use trust::{Overrides, UserStatus, UserTrust};
