//! The class layers, in `f32`. The losses apply them to states of their own making, so they are left to autograd.

use anyhow::Result;
use candle_core::backprop::GradStore;
use candle_core::{DType, Tensor, Var};

use super::pass::{affine, store};
use super::{Dropout, Network};
use crate::model::{CLASS_LAYERS, ComputeBackend, Weights};

const DROPOUT: f32 = 0.2;

pub struct Classifier<'a> {
    ops: &'a ComputeBackend,
    /// The weight and the bias of each of [`CLASS_LAYERS`].
    layers: Vec<[Tensor; 2]>,
    dropout: Option<&'a Dropout>,
}

impl<'a> Classifier<'a> {
    pub(super) fn serving(network: &Network<'a>) -> Result<Self> {
        let layer = affine(network.weights, CLASS_LAYERS[0])?;
        let layers = vec![[layer.weight.to_dtype(DType::F32)?, layer.bias.to_dtype(DType::F32)?]];
        Ok(Self { ops: network.backend, layers, dropout: None })
    }

    pub(super) fn learning(network: &Network<'a>, dropout: &'a Dropout) -> Result<Self> {
        let variable = |weight: &Tensor| Var::from_tensor(&weight.to_dtype(DType::F32)?).map(Var::into_inner);
        let variables = |name| {
            let layer = affine(network.weights, name)?;
            anyhow::Ok([variable(layer.weight)?, variable(layer.bias)?])
        };
        let layers = CLASS_LAYERS.into_iter().map(variables).collect::<Result<_>>()?;
        Ok(Self { ops: network.backend, layers, dropout: Some(dropout) })
    }

    pub fn logits(&self, states: &Tensor) -> Result<Tensor> {
        let Some(dropout) = self.dropout else { return self.classify(0, states) };
        self.classify(0, &(states * self.ops.factors(dropout.mask(DROPOUT), states.dims2()?)?)?)
    }

    /// The imputation model reads the span states without teaching them.
    pub fn imputation_logits(&self, states: &Tensor) -> Result<Tensor> {
        self.classify(1, &states.detach())
    }

    fn classify(&self, layer: usize, states: &Tensor) -> Result<Tensor> {
        let [weight, bias] = &self.layers[layer];
        Ok(states.matmul(&weight.t()?)?.broadcast_add(bias)?)
    }

    /// Returns the layers that have none.
    pub(super) fn store_gradients(&self, found: &GradStore, gradients: &Weights) -> Result<Vec<&'static str>> {
        let mut idle = Vec::new();
        for (name, [weight, bias]) in CLASS_LAYERS.into_iter().zip(&self.layers) {
            let into = affine(gradients, name)?;
            match found.get(weight).zip(found.get(bias)) {
                Some((weight, bias)) => store(weight, into.weight).and_then(|()| store(bias, into.bias))?,
                None => idle.push(name),
            }
        }
        Ok(idle)
    }
}
