//! Launching a kernel: what runs it, and the checks on its arguments.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Shape, Tensor};

use super::product::Product;
use crate::kernels::dropout::Mask;

/// In a block, as `THREADS` in `common.cuh`.
pub const THREADS: usize = 128;
pub const WARPS: usize = THREADS / 32;
/// A thread loads this many values at a time, so rows are multiples of it.
pub const VECTOR: usize = 8;
/// In bytes, of every tensor that a kernel or a product is given.
pub const ALIGNMENT: usize = 16;

/// No kernel is made for these sizes. That is no fault: the plain version takes them.
#[derive(Debug, thiserror::Error)]
#[error("the kernel does not take these sizes")]
pub struct Unsupported;

pub fn require(is_supported: bool) -> Result<()> {
    if is_supported { Ok(()) } else { Err(Unsupported.into()) }
}

/// The GPU, or in tests the emulator. It holds the kernels in one precision.
pub trait Runner: Send + Sync {
    /// A tensor that holds anything until a kernel writes it.
    fn allocate(&self, shape: &Shape, dtype: DType, device: &Device) -> Result<Tensor>;

    /// Queues a kernel on a grid of `blocks`, each of [`THREADS`].
    ///
    /// # Safety
    /// The arguments must be those of the kernel, and its tensors as large as its sizes and indices imply.
    unsafe fn launch(&self, kernel: &'static str, blocks: [u32; 2], arguments: &[Argument]) -> Result<()>;

    /// Queues a product, whose sizes [`Product::new`] has checked.
    fn multiply(&self, product: &Product) -> Result<()>;

    /// Gives back the memory that is kept for later tensors.
    fn release_memory(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
#[cfg_attr(not(any(test, feature = "cuda")), expect(dead_code, reason = "this build has no runner"))]
pub enum Argument<'a> {
    Read(&'a Tensor),
    Write(&'a Tensor),
    Null,
    Number(usize),
    Float(f32),
}

impl Argument<'_> {
    /// As a little-endian kernel reads it, given where its tensor is.
    #[cfg(any(test, feature = "cuda"))]
    pub fn word(self, address: impl FnOnce(&Tensor) -> Result<u64>) -> Result<u64> {
        match self {
            Self::Read(tensor) | Self::Write(tensor) => address(tensor),
            Self::Null => Ok(0),
            Self::Number(number) => Ok(u32::try_from(number)?.into()),
            Self::Float(float) => Ok(float.to_bits().into()),
        }
    }

    /// The fields of `Mask` in `common.cuh`.
    pub fn of_mask(mask: Option<Mask>) -> [Self; 3] {
        let mask = mask.unwrap_or(Mask { rate: 0.0, offset: 0 });
        [Self::Number(mask.offset), Self::Number(mask.threshold() as usize), Self::Float(mask.scale())]
    }
}

/// Kernels take a tensor as one aligned run of values, and index it in 32 bits.
pub fn check_layout(tensor: &Tensor) -> Result<()> {
    let offset = tensor.layout().start_offset() * tensor.dtype().size_in_bytes();
    let count = tensor.elem_count();
    require(tensor.is_contiguous() && offset.is_multiple_of(ALIGNMENT) && (1..1 << 31).contains(&count))
}

pub fn check_size(tensor: &Tensor, dtype: DType, dimensions: &[usize]) -> Result<()> {
    let is_right = tensor.dtype() == dtype && tensor.dims() == dimensions;
    ensure!(is_right, "{:?} in {:?} should be {dimensions:?} in {dtype:?}", tensor.dims(), tensor.dtype());
    Ok(())
}
