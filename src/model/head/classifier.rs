//! The class layers in training, in `f32`. The losses apply them to states of their own making, so they are left to
//! autograd.

use anyhow::Result;
use candle_core::backprop::GradStore;
use candle_core::{DType, Tensor, Var};

use crate::model::backend::{Layer, TensorLoader};
use crate::model::{CLASS_LAYERS, ComputeBackend, Dropout};

const DROPOUT: f32 = 0.2;

pub struct Classifier<'a> {
    backend: &'a ComputeBackend,
    dropout: &'a Dropout,
    classes: ClassLayer,
    imputation: ClassLayer,
}

/// A layer, and copies of its parameters that autograd follows.
struct ClassLayer {
    name: &'static str,
    layer: Layer,
    weight: Var,
    bias: Var,
}

impl ClassLayer {
    fn load(name: &'static str, loader: &TensorLoader) -> Result<Self> {
        let layer = loader.layer(name)?;
        let weight = Var::from_tensor(&layer.weight.value.to_dtype(DType::F32)?)?;
        let bias = Var::from_tensor(&layer.bias.value.to_dtype(DType::F32)?)?;
        Ok(Self { name, layer, weight, bias })
    }

    fn forward(&self, states: &Tensor) -> Result<Tensor> {
        Ok(states.matmul(&self.weight.t()?)?.broadcast_add(&self.bias)?)
    }
}

impl<'a> Classifier<'a> {
    pub(in crate::model) fn load(
        backend: &'a ComputeBackend,
        loader: &TensorLoader,
        dropout: &'a Dropout,
    ) -> Result<Self> {
        let [classes, imputation] = CLASS_LAYERS.map(|name| ClassLayer::load(name, loader));
        Ok(Self { backend, dropout, classes: classes?, imputation: imputation? })
    }

    pub fn logits(&self, states: &Tensor) -> Result<Tensor> {
        let factors = self.backend.dropout_factors(self.dropout.mask(DROPOUT), states.dims2()?)?;
        self.classes.forward(&(states * factors)?)
    }

    /// No gradient flows from the imputation model to the spans' states.
    pub fn imputation_logits(&self, states: &Tensor) -> Result<Tensor> {
        self.imputation.forward(&states.detach())
    }

    /// Returns the layers that have no gradient, because the loss did not use them.
    pub(in crate::model) fn store_gradients(&self, gradients: &GradStore) -> Result<Vec<&'static str>> {
        let mut unused = Vec::new();
        for ClassLayer { name, layer, weight, bias } in [&self.classes, &self.imputation] {
            let Some((grad_weight, grad_bias)) = gradients.get(weight).zip(gradients.get(bias)) else {
                unused.push(*name);
                continue;
            };
            layer.weight.set_gradient(grad_weight)?;
            layer.bias.set_gradient(grad_bias)?;
        }
        Ok(unused)
    }
}
