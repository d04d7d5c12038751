//! A GPU's operations, twice: [`plain`] makes them of candle's, and [`fused`] of our CUDA kernels and cuBLASLt.
//!
//! A [`Dispatcher`] runs the fused version of each operation that [`check`] has found to agree with the plain one on
//! the device. Tests run the kernels' own source on the CPU, in `emulator`.

mod check;
#[cfg(feature = "cuda")]
mod cuda;
mod dispatch;
#[cfg(test)]
pub mod emulator;
mod fused;
mod launch;
mod operations;
mod padded;
mod plain;
mod product;
mod samples;
mod segments;
#[cfg(test)]
mod tests;

pub use dispatch::{Dispatcher, FusedKernels};
pub use operations::{AdamState, Affine, Attended, Lookup, Norm, Operation, Operations, Sequences};
pub use padded::padded_length;

/// How the driver, cuBLAS and cuRAND say it. Only the `cuda` feature has their types, and candle boxes them.
const OUT_OF_MEMORY: [&str; 3] =
    ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED", "CURAND_STATUS_ALLOCATION_FAILED"];

pub fn is_out_of_memory(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}");
    OUT_OF_MEMORY.iter().any(|name| message.contains(name))
}
