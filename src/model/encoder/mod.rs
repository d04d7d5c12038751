//! The encoders, which turn a batch of windows into a state for each word. Each has one forward and one backward
//! pass, for all back ends.

pub mod early_exit;
pub mod light;
mod transformer;

use anyhow::Result;

pub use transformer::TransformerEncoder;

use super::backend::{Backward, Forward};
use super::{Batch, Dropout};

pub trait Encode<B: Forward> {
    /// What the backward pass needs of the forward one.
    type Tape;

    /// A row for each word.
    fn forward(&self, backend: &B, batch: &Batch, dropout: Option<&Dropout>) -> Result<(B::Rows, Self::Tape)>;
}

pub trait EncodeBackward<B: Backward>: Encode<B> {
    /// Overwrites the gradients of the weights that are trained, given that of the words' states.
    fn backward(&self, backend: &B, batch: &Batch, tape: Self::Tape, grad: B::Gradient) -> Result<()>;
}
