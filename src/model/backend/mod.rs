//! The arithmetic. The encoders and the head are written once, as sequences of the blocks in [`Forward`] and
//! [`Backward`], and each back end runs those blocks in its own way:
//!
//! - [`int8`] tags on the CPU, and has no backward half.
//! - [`cpu`] trains on the CPU with our kernels, and tags there in `f32`.
//! - [`gpu`] trains and tags with our CUDA kernels, or candle's operations in their place.
//!
//! [`cpu`] gets its blocks from [`composed`]. A new back end is a folder that implements [`Forward`],
//! [`Backward`] and [`TensorDevice`], and a call to [`ComputeBackend::new`] that chooses it.

mod backward;
mod composed;
mod compute;
pub mod cpu;
mod forward;
pub mod gpu;
pub mod int8;
mod parameters;

pub use backward::{Backward, LightBackward};
pub use compute::{ComputeBackend, TensorDevice};
pub use forward::{Embeddings, Forward, LightForward, Loader, OutputRows, WordTables};
pub use parameters::{Layer, LayerNorm, Parameter, Purpose, TensorLoader};

pub use crate::kernels::gpu::is_out_of_memory;
