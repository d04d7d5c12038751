//! Weights that take the same step, in flat buffers: a step costs a few kernels, however many tensors there are.

use anyhow::Result;
use candle_core::{DType, Device, Shape, Tensor};

use super::flat::{Layout, ROW};
use crate::kernels::adam::{self, MOMENTUM, SQUARE_MOMENTUM, Step};
use crate::model::{ComputeBackend, Weights, read_values, write_values};

pub struct Group {
    /// What its tensors' names start with.
    pub prefix: &'static str,
    pub layout: Layout,
    pub state: Buffers,
    /// In the precision of the operations.
    pub gradient: Tensor,
}

/// Always in `f32`.
pub struct Buffers {
    pub weights: Tensor,
    mean: Tensor,
    square: Tensor,
    pub average: Tensor,
}

impl Group {
    /// `saved` holds what [`Self::moments`] gave, or nothing.
    pub fn new(prefix: &'static str, weights: &Weights, saved: &Weights, backend: &ComputeBackend) -> Result<Self> {
        let layout = Layout::of(weights);
        let saved = |part: &str, name: &str, shape: &Shape| {
            saved.get(&format!("{name}/{part}")).ok().filter(|saved| saved.shape() == shape)
        };
        let place = |buffer: Result<Tensor>| anyhow::Ok(buffer?.to_device(backend.device())?);
        let state = Buffers {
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
        let (Buffers { mean, square, average, .. }, mut saved) = (&self.state, Weights::default());
        for (part, buffer) in [("mean", mean), ("square", square), ("average", average)] {
            self.on_host(buffer)?.into_iter().for_each(|(name, view)| saved.insert(format!("{name}/{part}"), view));
        }
        Ok(saved)
    }

    /// The gradient's sum of squares, left on the device.
    pub fn squares(&self, backend: &ComputeBackend) -> candle_core::Result<Tensor> {
        match backend.is_cpu() {
            true => read_values(&self.gradient, |all| Tensor::new(adam::sum_of_squares(all), &Device::Cpu)),
            // Row by row first, since a GPU gives each sum to one block of threads.
            false => self.gradient.to_dtype(DType::F32)?.sqr()?.reshape(((), ROW))?.sum(1)?.sum_all(),
        }
    }

    pub fn step_in_place(&self, step: Step) -> candle_core::Result<()> {
        let Buffers { weights, mean, square, average } = &self.state;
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

    /// The state after `step`, by candle's operations.
    pub fn stepped(&self, step: Step) -> candle_core::Result<Buffers> {
        let mix = |old: &Tensor, kept: f32, new: &Tensor, share: f32| (old * f64::from(kept))? + new * f64::from(share);
        let (old, gradient) = (&self.state, self.gradient.to_dtype(DType::F32)?);
        let mean = mix(&old.mean, MOMENTUM, &gradient, (1.0 - MOMENTUM) * step.clip)?;
        let square = mix(&old.square, SQUARE_MOMENTUM, &gradient.sqr()?, (1.0 - SQUARE_MOMENTUM) * step.clip.powi(2))?;
        drop(gradient);
        let direction = (&mean / (square.sqrt()? + f64::from(step.epsilon))?)?;
        let weights = mix(&old.weights, step.retained, &direction, -step.rate)?;
        drop(direction);
        let average = (&old.average + ((&weights - &old.average)? * f64::from(step.blend))?)?;
        Ok(Buffers { weights, mean, square, average })
    }
}
