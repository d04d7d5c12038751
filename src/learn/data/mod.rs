//! Prepares a round's texts for the losses: augmentation, pseudo-labels, and what is known of each span.

mod augment;
mod coverage;
mod instance;
mod item;
mod name_prior;
mod pseudo_labels;

pub use augment::NameSwaps;
pub use coverage::ListCoverage;
pub use instance::{Instance, InstanceBuilder, SpanTarget, TargetSource, UNSCORED, UsedSpan, UserWeights};
pub use item::TrainingItem;
pub use name_prior::NamePrior;
pub use pseudo_labels::PseudoLabels;
