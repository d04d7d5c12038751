//! Weights that take the same step, in flat buffers: a step costs a few kernels, however many tensors there are.

use anyhow::Result;
use candle_core::{Device, Shape, Tensor};

use super::flat::Layout;
use crate::kernels::adam::{self, Step};
use crate::kernels::gpu::{AdamState, Operation};
use crate::model::{ComputeBackend, Weights, read_values, write_values};

pub struct Group {
    /// What its tensors' names start with.
    pub prefix: &'static str,
    pub layout: Layout,
    pub state: AdamState,
    /// In the precision of the operations.
    pub gradient: Tensor,
}

impl Group {
    /// `saved` holds what [`Self::moments`] gave, or nothing.
    pub fn new(prefix: &'static str, weights: &Weights, saved: &Weights, backend: &ComputeBackend) -> Result<Self> {
        let layout = Layout::of(weights);
        let saved = |part: &str, name: &str, shape: &Shape| {
            saved.get(&format!("{name}/{part}")).ok().filter(|saved| saved.shape() == shape)
        };
        let place = |buffer: Result<Tensor>| anyhow::Ok(buffer?.to_device(backend.device())?);
        let state = AdamState {
            weights: place(layout.join(|name, _| weights.0.get(name)))?,
            mean: place(layout.join(|name, shape| saved("mean", name, shape)))?,
            square: place(layout.join(|name, shape| saved("square", name, shape)))?,
            average: place(layout.join(|name, shape| saved("average", name, shape).or(weights.0.get(name))))?,
        };
        Ok(Self { prefix, gradient: Tensor::zeros(layout.length, backend.dtype(), backend.device())?, layout, state })
    }

    /// The tensors in one of this group's buffers. On the CPU they share its memory.
    pub fn on_host(&self, buffer: &Tensor) -> Result<Vec<(String, Tensor)>> {
        self.layout.views(&buffer.to_device(&Device::Cpu)?)
    }

    pub fn moments(&self) -> Result<Weights> {
        let (AdamState { mean, square, average, .. }, mut saved) = (&self.state, Weights::default());
        for (part, buffer) in [("mean", mean), ("square", square), ("average", average)] {
            self.on_host(buffer)?.into_iter().for_each(|(name, view)| saved.insert(format!("{name}/{part}"), view));
        }
        Ok(saved)
    }

    /// The gradient's sum of squares, left on the device.
    pub fn squares(&self, backend: &ComputeBackend) -> Result<Tensor> {
        match backend.as_gpu() {
            Some(gpu) => gpu.run(Operation::SumOfSquares, |on| on.sum_of_squares(&self.gradient)),
            None => Ok(read_values(&self.gradient, |all| Tensor::new(adam::sum_of_squares(all), &Device::Cpu))?),
        }
    }

    pub fn step_in_place(&self, step: Step) -> candle_core::Result<()> {
        let AdamState { weights, mean, square, average } = &self.state;
        read_values(&self.gradient, |gradient| {
            write_values(weights, |weights| {
                write_values(mean, |mean| {
                    write_values(square, |square| {
                        write_values(average, |average| {
                            step.apply(gradient, weights, mean, square, average);
                            Ok(())
                        })
                    })
                })
            })
        })
    }
}
