//! The GPU's back end, in `bf16` or `f32`: each block is a few of the operations of `kernels::gpu`. Tests run it on the
//! CPU.
//!
//! candle queues each thread's work on a stream of its own. So whoever makes or changes a tensor that outlives the
//! call waits for the device before returning. Of the blocks, only `classify` waits.

mod backward;
mod device;
mod forward;

use std::sync::Arc;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

pub use self::device::open;
use super::{Layer, LayerNorm, TensorDevice};
use crate::kernels::dropout::Mask;
use crate::kernels::gpu::{Affine, Dispatcher, FusedKernels, Norm, Operation, Operations, padded_length};
use crate::model::WordSpan;

pub struct Gpu {
    device: Device,
    dtype: DType,
    dispatcher: Dispatcher,
    /// A batch of more tokens runs out of memory, and one of half as many midway through its backward pass.
    #[cfg(test)]
    pub memory_tokens: usize,
}

impl Gpu {
    /// Without `kernels`, all is done by candle's operations.
    pub fn new(device: Device, dtype: DType, kernels: Option<Arc<FusedKernels>>) -> Self {
        Self {
            dispatcher: Dispatcher::new(&device, dtype, kernels),
            device,
            dtype,
            #[cfg(test)]
            memory_tokens: usize::MAX,
        }
    }

    fn run<T>(&self, operation: Operation, call: impl Fn(&dyn Operations) -> Result<T>) -> Result<T> {
        self.dispatcher.run(operation, call)
    }
}

impl TensorDevice for Gpu {
    fn name(&self) -> &'static str {
        if self.dtype == DType::BF16 { "GPU bf16" } else { "GPU f32" }
    }

    fn device(&self) -> &Device {
        &self.device
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn place(&self, weight: &Tensor) -> Result<Tensor> {
        // Moving a view would move all of the buffer behind it.
        Ok(weight.force_contiguous()?.to_device(&self.device)?.to_dtype(self.dtype)?)
    }

    fn dropout_factors(&self, mask: Mask, size: (usize, usize)) -> Result<Tensor> {
        self.run(Operation::DropoutFactors, |on| on.dropout_factors(mask, size))
    }

    fn padded_length(&self, longest: usize) -> Option<usize> {
        (!self.dispatcher.is_fused(Operation::Attention)).then(|| padded_length(longest))
    }

    fn release_memory(&self) {
        if let Err(error) = self.dispatcher.release_memory() {
            tracing::warn!("the GPU's spare memory was not freed: {error:#}");
        }
    }

    fn as_gpu(&self) -> Option<&Dispatcher> {
        Some(&self.dispatcher)
    }
}

/// A thread can free GPU memory only once it has used the device, so an owner drops this before its tensors.
impl Drop for Gpu {
    fn drop(&mut self) {
        if let Err(error) = self.device.synchronize() {
            tracing::warn!("the GPU's memory may not be freed: {error}");
        }
    }
}

fn values_of(layer: &Layer) -> Affine<'_> {
    Affine { weight: &layer.weight.value, bias: &layer.bias.value }
}

fn norm_of(norm: &LayerNorm, mask: Option<Mask>) -> Norm<'_> {
    Norm { layer: values_of(&norm.layer), epsilon: norm.epsilon, mask }
}

/// For each span, its rows in the tables that the head looks up.
struct SpanRows {
    firsts: Vec<u32>,
    lasts: Vec<u32>,
}

impl SpanRows {
    fn of(spans: &[WordSpan]) -> Self {
        let (firsts, lasts) = spans.iter().map(|span| (span.first as u32, span.last as u32)).unzip();
        Self { firsts, lasts }
    }

    fn lengths(&self) -> Vec<u32> {
        self.firsts.iter().zip(&self.lasts).map(|(first, last)| last - first).collect()
    }
}
