//! Opens a GPU.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};

use super::Gpu;
use crate::kernels::gpu::{FusedKernels, is_out_of_memory};
use crate::model::ComputeBackend;

/// The first GPU, in half precision and with the fused kernels, each if it is wanted and works.
pub fn open(wants_half: bool, wants_fused: bool) -> Result<ComputeBackend> {
    let device = Device::new_cuda(0)?;
    check_kernels(&device, DType::F32).context(
        "it cannot run this build's kernels: it may be older than the build's CUDA_COMPUTE_CAP, or its driver older \
         than the build's toolkit",
    )?;
    let dtype = match wants_half.then(|| check_kernels(&device, DType::BF16)) {
        Some(Ok(())) => DType::BF16,
        Some(Err(error)) if is_out_of_memory(&error) => return Err(error),
        // The other half precision, f16, has too little range for gradients unless the loss is scaled.
        Some(Err(error)) => {
            tracing::warn!("the GPU or this build has no bf16, so the model runs in f32: {error:#}");
            DType::F32
        }
        None => DType::F32,
    };
    let kernels = if wants_fused { FusedKernels::of_gpu(&device, dtype)? } else { None };
    Ok(ComputeBackend::new(Gpu::new(device, dtype, kernels)))
}

/// candle's kernels are loaded on first use, so one that is missing would otherwise fail the first batch.
fn check_kernels(device: &Device, dtype: DType) -> Result<()> {
    let ones = Tensor::ones((8, 8), dtype, device)?;
    ones.matmul(&ones)?.to_dtype(DType::F32)?.sum_all()?.to_scalar::<f32>()?;
    Ok(())
}
