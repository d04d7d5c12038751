//! Weights as the back ends that can train read them: candle's tensors, each with the place for its gradient.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};

use super::{Backward, Loader};
use crate::model::Weights;
use crate::runtime::cores;

#[derive(Clone)]
pub enum Purpose {
    Serving,
    /// Collects the mean and deviation of each linear layer's inputs.
    Profiling(Rc<RefCell<Weights>>),

    Training,
}

pub struct Parameter {
    pub value: Tensor,
    gradient: Option<Tensor>,
}

impl Parameter {
    /// The tensor that the backward pass overwrites.
    pub fn gradient(&self) -> Result<&Tensor> {
        self.gradient.as_ref().context("a weight that is trained has no place for its gradient")
    }

    pub fn set_gradient(&self, gradient: &Tensor) -> Result<()> {
        let place = self.gradient()?;
        let gradient = gradient.detach().to_dtype(place.dtype())?.contiguous()?;
        Ok(place.slice_set(&gradient, 0, 0)?)
    }
}

pub struct Layer {
    pub weight: Parameter,
    pub bias: Parameter,
    name: String,
    purpose: Purpose,
}

impl Layer {
    pub fn is_trained(&self) -> bool {
        self.weight.gradient.is_some()
    }

    /// A back end calls this before it applies a linear layer. `input` gives the layer's input in `f32`.
    pub fn before_forward(&self, input: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        if !matches!(self.purpose, Purpose::Serving) {
            cores::give_way();
        }
        let Purpose::Profiling(profile) = &self.purpose else { return Ok(()) };
        let input = input()?;
        let mean = input.mean(0)?;
        let deviation = input.broadcast_sub(&mean)?.sqr()?.mean(0)?.sqrt()?;
        let mut profile = profile.borrow_mut();
        profile.insert(format!("{}.input_deviation", self.name), deviation.to_device(&Device::Cpu)?);
        profile.insert(format!("{}.input_mean", self.name), mean.to_device(&Device::Cpu)?);
        Ok(())
    }
}

pub struct LayerNorm {
    pub layer: Layer,
    pub epsilon: f32,
}

/// It shares the tensors and copies no values, so loading is cheap enough to do for each batch.
pub struct TensorLoader<'a> {
    /// As [`super::TensorDevice::place`] gives them.
    pub weights: &'a Weights,
    /// A tensor for each weight that is trained.
    pub gradients: &'a Weights,
    pub purpose: Purpose,
}

impl TensorLoader<'_> {
    fn parameter(&self, name: &str) -> Result<Parameter> {
        Ok(Parameter { value: self.weights.get(name)?.clone(), gradient: self.gradients.0.get(name).cloned() })
    }

    pub fn layer(&self, name: &str) -> Result<Layer> {
        Ok(Layer {
            weight: self.parameter(&format!("{name}.weight"))?,
            bias: self.parameter(&format!("{name}.bias"))?,
            name: name.into(),
            purpose: self.purpose.clone(),
        })
    }
}

impl<B: Backward> Loader<B> for TensorLoader<'_> {
    fn token_table(&self, name: &str) -> Result<Parameter> {
        self.parameter(name)
    }

    fn table(&self, name: &str) -> Result<Parameter> {
        self.parameter(name)
    }

    fn linear(&self, name: &str) -> Result<Layer> {
        self.layer(name)
    }

    fn norm(&self, name: &str, epsilon: f32) -> Result<LayerNorm> {
        Ok(LayerNorm { layer: self.layer(name)?, epsilon })
    }

    fn class_layer(&self, name: &str) -> Result<Layer> {
        self.layer(name)
    }

    fn is_trained(&self, name: &str) -> bool {
        self.gradients.0.contains_key(&format!("{name}.weight"))
    }
}
