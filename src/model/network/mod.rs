//! The model's one definition, for training anywhere and for inference on a GPU or in `f32`. [`super::fast`] is
//! tested against it.
//!
//! The encoder and the span head have an explicit backward pass. candle's autograd starts at the spans' states, and
//! sees only the class layers and the losses.

mod classifier;
mod encoder;
mod head;
mod pass;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use candle_core::{Tensor, Var};

pub use classifier::Classifier;
pub use pass::Dropout;

use self::pass::{Pass, Purpose};
use super::ops::Operations;
use super::shape::Shape;
use super::{Batch, Ops, Weights};

pub struct Network<'a> {
    pub shape: &'a Shape,
    /// As [`Ops::place`] gives them.
    pub weights: &'a Weights,
    pub ops: &'a Ops,
}

pub struct Learned {
    pub loss: f32,
    /// The class layers that the loss did not use. Their gradients were not written.
    pub idle: Vec<&'static str>,
}

impl Network<'_> {
    /// A row of `f32` for each span, on the device.
    pub fn states(&self, batch: &Batch) -> Result<Tensor> {
        self.spans(batch, &Purpose::Serving)
    }

    pub fn logits(&self, states: &Tensor) -> Result<Tensor> {
        Classifier::serving(self)?.logits(states)
    }

    /// What the int8 layers need to know of their inputs, measured on `batch`.
    pub fn profile(&self, batch: &Batch) -> Result<Weights> {
        let profile = Default::default();
        self.spans(batch, &Purpose::Profiling(&profile))?;
        Ok(profile.into_inner())
    }

    fn spans(&self, batch: &Batch, purpose: &Purpose) -> Result<Tensor> {
        fn run<O: Operations>(pass: Pass<O>, batch: &Batch) -> Result<Tensor> {
            let words = pass.encode(batch)?.0;
            Ok(pass.ops.export(&pass.span_states(words, batch)?.states)?)
        }
        match self.ops {
            Ops::Fused(ops) => run(Pass::new(self, ops, purpose), batch),
            Ops::Composed(ops) => run(Pass::new(self, ops, purpose), batch),
        }
    }

    /// Overwrites `gradients` with those of the `loss` of the spans' states. It must have a place for each weight of
    /// the head and of the encoder's top layers, as many as are to learn.
    pub fn learn(
        &self,
        batch: &Batch,
        dropout: &Dropout,
        gradients: &Weights,
        loss: impl FnOnce(&Tensor, &Classifier) -> Result<Tensor>,
    ) -> Result<Learned> {
        let (purpose, classifier) = (Purpose::Learning { dropout, gradients }, Classifier::learning(self, dropout)?);
        let gradient_of = |states: Tensor| {
            let states = Var::from_tensor(&states)?;
            let loss = loss(&states, &classifier)?;
            let mut found = loss.backward()?;
            let idle = classifier.store_gradients(&found, gradients)?;
            Ok((found.remove(&states).context("the loss does not depend on the spans")?, (loss, idle)))
        };
        let (loss, idle) = match self.ops {
            Ops::Fused(ops) => forward_and_backward(Pass::new(self, ops, &purpose), batch, gradient_of)?,
            Ops::Composed(ops) => forward_and_backward(Pass::new(self, ops, &purpose), batch, gradient_of)?,
        };
        Ok(Learned { loss: loss.to_scalar()?, idle })
    }
}

/// `gradient_of` turns the spans' states into their gradient, and into something to return.
fn forward_and_backward<O: Operations, T>(
    pass: Pass<O>,
    batch: &Batch,
    gradient_of: impl FnOnce(Tensor) -> Result<(Tensor, T)>,
) -> Result<T> {
    let (words, encoder) = pass.encode(batch)?;
    let head = pass.span_states(words, batch)?;
    let (of_states, outcome) = gradient_of(pass.ops.export(&head.states)?)?;
    let of_words = pass.span_states_backward(pass.ops.import(&of_states)?, head, batch)?;
    pass.encode_backward(of_words, encoder, batch)?;
    Ok(outcome)
}
