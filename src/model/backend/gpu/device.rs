//! Opening a GPU, and what to do when it is full.
//!
//! candle queues each thread's work on a stream of its own. So whoever makes or changes a tensor that outlives the
//! call waits for the device before returning.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};

use crate::model::ComputeBackend;

/// How the driver, cuBLAS and cuRAND say it. Only the `cuda` feature has their types, and candle boxes them.
const OUT_OF_MEMORY: [&str; 3] =
    ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED", "CURAND_STATUS_ALLOCATION_FAILED"];

/// The first GPU, in half precision if that is wanted and works.
pub fn open(wants_half: bool) -> Result<ComputeBackend> {
    let device = Device::new_cuda(0)?;
    try_out(&device, DType::F32).context(
        "it cannot run this build's kernels: it may be older than the build's CUDA_COMPUTE_CAP, or its driver older \
         than the build's toolkit",
    )?;
    let dtype = match wants_half.then(|| try_out(&device, DType::BF16)) {
        Some(Ok(())) => DType::BF16,
        Some(Err(error)) if is_out_of_memory(&error) => return Err(error),
        // The other half precision, f16, has too little range for gradients unless the loss is scaled.
        Some(Err(error)) => {
            tracing::warn!("the GPU or this build has no bf16, so the model runs in f32: {error:#}");
            DType::F32
        }
        None => DType::F32,
    };
    Ok(ComputeBackend::gpu(device, dtype))
}

/// Kernels are loaded on first use, so one that is missing would otherwise fail the first batch.
fn try_out(device: &Device, dtype: DType) -> Result<()> {
    let ones = Tensor::ones((8, 8), dtype, device)?;
    ones.matmul(&ones)?.to_dtype(DType::F32)?.sum_all()?.to_scalar::<f32>()?;
    Ok(())
}

pub fn is_out_of_memory(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}");
    OUT_OF_MEMORY.iter().any(|name| message.contains(name))
}

impl ComputeBackend {
    /// The token budget to try again with, after a batch of sequences with these `lengths` met `error`. Any error
    /// that a smaller batch cannot cure is passed on.
    pub fn halved_budget(&self, error: anyhow::Error, lengths: impl ExactSizeIterator<Item = usize>) -> Result<usize> {
        if !is_out_of_memory(&error) {
            return Err(error);
        }
        // What the batch held is only free once the device has caught up.
        self.device().synchronize()?;
        if lengths.len() <= 1 {
            return Err(error.context("the GPU has too little free memory for the model and even one text"));
        }
        let budget = self.running_sizes(lengths).last().unwrap_or(0) / 2;
        tracing::warn!("the GPU ran out of memory, so batches are halved to {budget} tokens");
        Ok(budget)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::model::testing::out_of_memory;

    #[test]
    fn only_a_lack_of_memory_halves_a_batch_and_only_down_to_one_text() {
        let ops = ComputeBackend::gpu(Device::Cpu, DType::BF16);
        let halve =
            |error, lengths: &[usize]| ops.halved_budget(error, lengths.iter().copied()).map_err(|e| format!("{e:#}"));
        assert_eq!(halve(anyhow::Error::from(out_of_memory()).context("in a layer"), &[3, 14, 5, 9]), Ok(32));
        assert_eq!(halve(anyhow!("CublasError(CUBLAS_STATUS_ALLOC_FAILED)"), &[8, 8]), Ok(8));
        assert!(halve(out_of_memory().into(), &[8]).unwrap_err().contains("even one text"));
        let other = "CublasError(CUBLAS_STATUS_NOT_SUPPORTED)";
        assert_eq!(halve(anyhow!(other), &[8, 8]), Err(other.into()));
    }
}
