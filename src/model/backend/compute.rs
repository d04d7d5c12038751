//! A back end that can train, chosen at run time.

use std::ops::Deref;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use super::cpu::Cpu;
use super::{Backward, TensorLoader, is_out_of_memory};
use crate::kernels::Products;
use crate::kernels::dropout::Mask;
use crate::kernels::gpu::Dispatcher;
use crate::model::network::{Loaded, Trainable};
use crate::model::{Shape, Transformer};

/// Where and how a back end keeps its tensors.
pub trait TensorDevice: Send + Sync {
    fn name(&self) -> &'static str;

    fn device(&self) -> &Device;

    /// Of the weights that it reads and the gradients that it writes.
    fn dtype(&self) -> DType;

    /// A weight from the host, as the blocks read it.
    fn place(&self, weight: &Tensor) -> Result<Tensor>;

    /// What `mask` multiplies a matrix of this size by, in `f32`.
    fn dropout_factors(&self, mask: Mask, size: (usize, usize)) -> Result<Tensor>;

    /// The length that attention pads a batch's sequences to, given the longest. None if it does not pad.
    fn padded_length(&self, _longest: usize) -> Option<usize> {
        None
    }

    /// Frees the memory that is kept from step to step.
    fn release_memory(&self) {}

    fn as_cpu(&self) -> Option<&Cpu> {
        None
    }

    fn as_gpu(&self) -> Option<&Dispatcher> {
        None
    }
}

/// Hides a back end's associated types behind the network that it runs.
trait AnyBackend: TensorDevice {
    fn load_transformer(
        &self,
        shape: &Shape,
        sizes: Transformer,
        loader: &TensorLoader,
    ) -> Result<Box<dyn Trainable + '_>>;
}

impl<B: Backward + TensorDevice> AnyBackend for B {
    fn load_transformer(
        &self,
        shape: &Shape,
        sizes: Transformer,
        loader: &TensorLoader,
    ) -> Result<Box<dyn Trainable + '_>> {
        Ok(Box::new(Loaded::transformer(self, shape, sizes, loader)?))
    }
}

pub struct ComputeBackend(Box<dyn AnyBackend>);

impl Deref for ComputeBackend {
    type Target = dyn TensorDevice;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl ComputeBackend {
    pub(in crate::model) fn new(backend: impl Backward + TensorDevice + 'static) -> Self {
        Self(Box::new(backend))
    }

    pub fn cpu(products: Products) -> Self {
        Self::new(Cpu::new(products))
    }

    pub(in crate::model) fn load_transformer(
        &self,
        shape: &Shape,
        sizes: Transformer,
        loader: &TensorLoader,
    ) -> Result<Box<dyn Trainable + '_>> {
        self.0.load_transformer(shape, sizes, loader)
    }

    /// Whether its tensors are `f32` in main memory, which our kernels may change in place.
    pub fn is_cpu(&self) -> bool {
        self.as_cpu().is_some()
    }

    /// Whether attention pads a batch's sequences to the longest, so that they had better be of like length.
    pub fn pads(&self) -> bool {
        self.padded_length(1).is_some()
    }

    /// How many of the sequences with these `lengths` make a batch of at most `budget` tokens. At least one.
    pub fn count_fitting(&self, lengths: impl Iterator<Item = usize>, budget: usize) -> usize {
        self.running_sizes(lengths).take_while(|&size| size <= budget).count().max(1)
    }

    /// The token budget to try again with, after a batch of sequences with these `lengths` met `error`. Any error
    /// that a smaller batch cannot cure is passed on.
    pub fn halved_budget(&self, error: anyhow::Error, lengths: impl ExactSizeIterator<Item = usize>) -> Result<usize> {
        if !is_out_of_memory(&error) {
            return Err(error);
        }
        // What the batch held is only free once the device has caught up.
        self.device().synchronize()?;
        // Another process on the card may need it.
        self.release_memory();
        if lengths.len() <= 1 {
            return Err(error.context("the GPU has too little free memory for the model and even one text"));
        }
        let budget = self.running_sizes(lengths).last().unwrap_or(0) / 2;
        tracing::warn!("the GPU ran out of memory, so batches are halved to {budget} tokens");
        Ok(budget)
    }

    /// The tokens in a batch, padding included, as each sequence is added.
    fn running_sizes(&self, lengths: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let mut total = 0;
        let mut longest = 0;
        lengths.zip(1..).map(move |(length, count)| {
            total += length;
            longest = length.max(longest);
            self.padded_length(longest).map_or(total, |padded| padded * count)
        })
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::model::testing::{emulated, out_of_memory, stand_in};

    #[test]
    fn only_a_lack_of_memory_halves_a_batch_and_only_down_to_one_text() {
        let backend = stand_in(true, usize::MAX);
        let halve = |error, lengths: &[usize]| {
            backend.halved_budget(error, lengths.iter().copied()).map_err(|error| format!("{error:#}"))
        };
        assert_eq!(halve(anyhow::Error::from(out_of_memory()).context("in a layer"), &[3, 14, 5, 9]), Ok(32));
        assert_eq!(halve(anyhow!("CublasError(CUBLAS_STATUS_ALLOC_FAILED)"), &[8, 8]), Ok(8));
        assert!(halve(out_of_memory().into(), &[8]).unwrap_err().contains("even one text"));
        let other = "CublasError(CUBLAS_STATUS_NOT_SUPPORTED)";
        assert_eq!(halve(anyhow!(other), &[8, 8]), Err(other.into()));
    }

    #[test]
    fn a_batchs_padding_counts_against_the_budget_where_there_is_any() {
        let lengths = [2, 7, 8, 9, 3];
        assert_eq!(stand_in(true, 0).count_fitting(lengths.into_iter(), 32), 3);
        assert_eq!(emulated(true).count_fitting(lengths.into_iter(), 32), 5);
        assert_eq!(ComputeBackend::cpu(Products::F32).count_fitting(lengths.into_iter(), 32), 5);
    }
}
