//! Joins an encoder and the span head on a back end, to score a batch or to compute its gradients.
//!
//! The encoder and the head have an explicit backward pass. candle's autograd starts at the spans' states, and sees
//! only the class layers and the losses.

mod dropout;
mod loaded;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use candle_core::{Tensor, Var};

pub use dropout::Dropout;
pub use loaded::{Inference, Loaded, Trainable};

use super::backend::{Purpose, TensorLoader};
use super::head::collector::SpanCollector;
use super::{Batch, Classifier, ComputeBackend, Encoder, Shape, Weights};

/// A model's weights on a back end that can train.
pub struct Network<'a> {
    pub shape: &'a Shape,
    /// As the back end's `place` gives them.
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
        self.load_frozen(Purpose::Serving)?.span_states(batch)
    }

    pub(super) fn score(&self, batch: &Batch, collector: &mut SpanCollector) -> Result<()> {
        self.load_frozen(Purpose::Serving)?.score(batch, collector)
    }

    /// What the int8 layers need to know of their inputs, measured on `batch`.
    pub fn profile(&self, batch: &Batch) -> Result<Weights> {
        let profile = Rc::new(RefCell::default());
        self.load_frozen(Purpose::Profiling(profile.clone()))?.span_states(batch)?;
        Ok(profile.take())
    }

    /// Overwrites `gradients` with those of the `loss` of the spans' states. It must have a tensor for each weight of
    /// the head and of the encoder's top layers, as many as are trained.
    pub fn learn(
        &self,
        batch: &Batch,
        dropout: &Dropout,
        gradients: &Weights,
        mut loss: impl FnMut(&Tensor, &Classifier) -> Result<Tensor>,
    ) -> Result<Learned> {
        let loader = TensorLoader { weights: self.weights, gradients, purpose: Purpose::Training };
        let classifier = Classifier::load(self.backend, &loader, dropout)?;
        let mut outcome = None;
        self.load(&loader)?.forward_backward(batch, dropout, &mut |states| {
            let states = Var::from_tensor(&states)?;
            let loss = loss(&states, &classifier)?;
            let mut autograd = loss.backward()?;
            outcome = Some((loss, classifier.store_gradients(&autograd)?));
            autograd.remove(&states).context("the loss does not depend on the spans")
        })?;
        // Reading the loss waits for the device, so it comes after the backward pass is queued.
        let (loss, idle) = outcome.context("the loss was not computed")?;
        Ok(Learned { loss: loss.to_scalar()?, idle })
    }

    fn load_frozen(&self, purpose: Purpose) -> Result<Box<dyn Trainable + '_>> {
        self.load(&TensorLoader { weights: self.weights, gradients: &Weights::default(), purpose })
    }

    fn load(&self, loader: &TensorLoader) -> Result<Box<dyn Trainable + '_>> {
        match self.shape.encoder {
            Encoder::Transformer(sizes) => self.backend.load_transformer(self.shape, sizes, loader),
            Encoder::Light { light } => {
                let cpu = self.backend.as_cpu().context("the light encoder runs on the CPU alone")?;
                Ok(Box::new(Loaded::light(cpu, self.shape, light, loader)?))
            }
        }
    }
}
