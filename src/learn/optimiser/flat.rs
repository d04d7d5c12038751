//! Named tensors laid end to end in one buffer, so that one operation can cover them all.

use anyhow::Result;
use candle_core::{DType, Device, Shape, Tensor};

use crate::model::Weights;

/// Each tensor starts at a multiple of this many values, as wide loads want.
const ALIGNMENT: usize = 64;
/// The buffer is whole rows of this many values.
const ROW: usize = 4096;

pub struct Layout {
    places: Vec<(String, usize, Shape)>,
    pub length: usize,
}

impl Layout {
    pub fn of(weights: &Weights) -> Self {
        let (mut places, mut end) = (Vec::new(), 0);
        for (name, tensor) in &weights.0 {
            places.push((name.clone(), end, tensor.shape().clone()));
            end += tensor.elem_count().next_multiple_of(ALIGNMENT);
        }
        Self { places, length: end.next_multiple_of(ROW) }
    }

    /// A buffer on the host with each tensor that `find` has in the right shape, and zeros elsewhere.
    pub fn join<'a>(&self, find: impl Fn(&str, &Shape) -> Option<&'a Tensor>) -> Result<Tensor> {
        let buffer = Tensor::zeros(self.length, DType::F32, &Device::Cpu)?;
        for (name, start, shape) in &self.places {
            if let Some(tensor) = find(name, shape) {
                buffer.slice_set(&tensor.flatten_all()?, 0, *start)?;
            }
        }
        Ok(buffer)
    }

    /// These share the memory of `buffer`.
    pub fn views(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let view = |(name, start, shape): &(String, usize, Shape)| {
            Ok((name.clone(), buffer.narrow(0, *start, shape.elem_count())?.reshape(shape)?))
        };
        self.places.iter().map(view).collect()
    }
}
