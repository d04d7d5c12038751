//! The model's one definition, for training anywhere and for inference on a GPU or in `f32`. [`super::fast`] is
//! tested against it.
//!
//! The encoder and the span head have an explicit backward pass. candle's autograd starts at the spans' states, and
//! sees only the class layers and the losses.

mod classifier;
mod head;
mod light;
mod pass;
#[cfg(test)]
mod tests;
mod transformer;

use anyhow::{Context, Result, bail};
use candle_core::{Tensor, Var};

pub use classifier::Classifier;
pub use pass::Dropout;

use self::pass::{Pass, Purpose};
use super::backend::Operations;
use super::shape::{Encoder, Shape, Transformer};
use super::{Batch, ComputeBackend, Weights};

pub struct Network<'a> {
    pub shape: &'a Shape,
    /// As [`ComputeBackend::place`] gives them.
    pub weights: &'a Weights,
    pub backend: &'a ComputeBackend,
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
        self.run(batch, purpose, |states| Ok((None, states)))
    }

    /// `then` is given the spans' states. It returns their gradient if there is to be a backward pass, and the result.
    fn run<T>(
        &self,
        batch: &Batch,
        purpose: &Purpose,
        then: impl FnOnce(Tensor) -> Result<(Option<Tensor>, T)>,
    ) -> Result<T> {
        match (self.backend, self.shape.encoder) {
            (ComputeBackend::Fused(ops), Encoder::Transformer(sizes)) => {
                transform(Pass::new(self, ops, purpose), sizes, batch, then)
            }
            (ComputeBackend::Composed(ops), Encoder::Transformer(sizes)) => {
                transform(Pass::new(self, ops, purpose), sizes, batch, then)
            }
            (ComputeBackend::Fused(ops), Encoder::Light { light }) => {
                let pass = Pass::new(self, ops, purpose);
                let (words, tape) = pass.encode_lightly(light, batch)?;
                through_the_head(&pass, words, batch, then, |of_words| {
                    pass.encode_lightly_backward(of_words, tape, batch)
                })
            }
            (ComputeBackend::Composed(_), Encoder::Light { .. }) => bail!("the light encoder runs on the CPU alone"),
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
            Ok((Some(found.remove(&states).context("the loss does not depend on the spans")?), (loss, idle)))
        };
        let (loss, idle) = self.run(batch, &purpose, gradient_of)?;
        Ok(Learned { loss: loss.to_scalar()?, idle })
    }
}

fn transform<O: Operations, T>(
    pass: Pass<O>,
    sizes: Transformer,
    batch: &Batch,
    then: impl FnOnce(Tensor) -> Result<(Option<Tensor>, T)>,
) -> Result<T> {
    let (words, tape) = pass.encode(sizes, batch)?;
    through_the_head(&pass, words, batch, then, |of_words| pass.encode_backward(of_words, tape, batch))
}

fn through_the_head<O: Operations, T>(
    pass: &Pass<O>,
    words: O::Rows,
    batch: &Batch,
    then: impl FnOnce(Tensor) -> Result<(Option<Tensor>, T)>,
    encoder_backward: impl FnOnce(O::Rows) -> Result<()>,
) -> Result<T> {
    let head = pass.span_states(words, batch)?;
    let (of_states, outcome) = then(pass.ops.export(&head.states)?)?;
    if let Some(of_states) = of_states {
        encoder_backward(pass.span_states_backward(pass.ops.import(&of_states)?, head, batch)?)?;
    }
    Ok(outcome)
}
