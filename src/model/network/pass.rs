//! One batch's way through the network: layers by name, and what its purpose adds to each.

use std::cell::RefCell;

use anyhow::{Result, bail};
use candle_core::{Device, Tensor};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::Network;
use crate::kernels::dropout::Mask;
use crate::model::Weights;
use crate::model::backend::{Affine, Operations};
use crate::model::shape::Shape;
use crate::runtime::cores;

/// The source of the masks that drop values.
pub struct Dropout(RefCell<SmallRng>);

impl Dropout {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(SmallRng::seed_from_u64(seed)))
    }

    pub(super) fn mask(&self, share: f32) -> Mask {
        Mask::draw(share, &mut self.0.borrow_mut())
    }
}

pub enum Purpose<'a> {
    Serving,
    /// Collects the mean and deviation of each linear layer's inputs.
    Profiling(&'a RefCell<Weights>),
    Learning {
        dropout: &'a Dropout,
        gradients: &'a Weights,
    },
}

pub struct Pass<'a, O> {
    pub ops: &'a O,
    pub shape: &'a Shape,
    pub weights: &'a Weights,
    purpose: &'a Purpose<'a>,
}

pub fn affine<'a>(tensors: &'a Weights, name: &str) -> Result<Affine<'a>> {
    Ok(Affine { weight: tensors.get(&format!("{name}.weight"))?, bias: tensors.get(&format!("{name}.bias"))? })
}

/// Overwrites the place of a gradient.
pub fn store(gradient: &Tensor, into: &Tensor) -> Result<()> {
    Ok(into.slice_set(&gradient.detach().to_dtype(into.dtype())?.contiguous()?, 0, 0)?)
}

impl<'a, O: Operations> Pass<'a, O> {
    pub fn new(network: &Network<'a>, ops: &'a O, purpose: &'a Purpose<'a>) -> Self {
        Self { ops, shape: network.shape, weights: network.weights, purpose }
    }

    pub fn gradients(&self) -> Result<&'a Weights> {
        let Purpose::Learning { gradients, .. } = self.purpose else { bail!("this pass has no gradients") };
        Ok(gradients)
    }

    pub fn learns(&self, layer: &str) -> bool {
        matches!(self.purpose, Purpose::Learning { gradients, .. } if affine(gradients, layer).is_ok())
    }

    /// None unless the pass learns.
    pub fn mask_of(&self, share: f32) -> Option<Mask> {
        let Purpose::Learning { dropout, .. } = self.purpose else { return None };
        Some(dropout.mask(share))
    }

    pub fn linear(&self, name: &str, x: &O::Rows) -> Result<O::Rows> {
        if !matches!(self.purpose, Purpose::Serving) {
            cores::give_way();
        }
        if let Purpose::Profiling(profile) = self.purpose {
            let (x, mut profile) = (self.ops.export(x)?, profile.borrow_mut());
            let mean = x.mean(0)?;
            let deviation = x.broadcast_sub(&mean)?.sqr()?.mean(0)?.sqrt()?;
            profile.insert(format!("{name}.input_deviation"), deviation.to_device(&Device::Cpu)?);
            profile.insert(format!("{name}.input_mean"), mean.to_device(&Device::Cpu)?);
        }
        Ok(self.ops.linear(x, affine(self.weights, name)?)?)
    }

    /// Stores the gradients of the layer's own weights.
    pub fn teach(&self, name: &str, above: &O::Rows, x: &O::Rows) -> Result<()> {
        cores::give_way();
        Ok(self.ops.linear_gradients(above, x, affine(self.gradients()?, name)?)?)
    }

    /// Teaches the layer, and returns the gradient of its input `x`.
    pub fn linear_backward(&self, name: &str, above: &O::Rows, x: &O::Rows) -> Result<O::Rows> {
        self.teach(name, above, x)?;
        cores::give_way();
        Ok(self.ops.linear_backward(above, affine(self.weights, name)?.weight)?)
    }
}
