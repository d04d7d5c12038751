//! candle's operations, in `bf16` or `f32`: the GPU's back end, which tests run on the CPU.
//!
//! candle queues each thread's work on a stream of its own. So whoever makes or changes a tensor that outlives the
//! call waits for the device before returning. The blocks themselves never wait.

mod attention;
mod device;
mod primitives;

use candle_core::{DType, Device, Result, Tensor, bail};
use parking_lot::Mutex;

pub use self::device::{is_out_of_memory, open};
use super::TensorDevice;
use crate::kernels::dropout::{MAX_OFFSET, Mask};

pub struct Gpu {
    device: Device,
    dtype: DType,
    /// For each dropout rate, the factors from offset 0 on. A mask is a view, and costs no kernel.
    dropout_tables: Mutex<Vec<(f32, Tensor)>>,
    /// A batch of more tokens runs out of memory, and one of half as many midway through its backward pass.
    #[cfg(test)]
    pub memory_tokens: usize,
}

impl Gpu {
    pub fn new(device: Device, dtype: DType) -> Self {
        Self {
            device,
            dtype,
            dropout_tables: Mutex::default(),
            #[cfg(test)]
            memory_tokens: usize::MAX,
        }
    }

    fn mask_factors(&self, mask: Mask, (rows, width): (usize, usize)) -> Result<Tensor> {
        let count = rows * width;
        let mut tables = self.dropout_tables.lock();
        tables.retain(|(rate, table)| *rate != mask.rate || table.elem_count() >= MAX_OFFSET + count);
        let table = match tables.iter().find(|(rate, _)| *rate == mask.rate) {
            Some((_, table)) => table.clone(),
            None => {
                let factors = Mask { offset: 0, ..mask }.factors(MAX_OFFSET + 2 * count);
                let table = Tensor::new(factors, &self.device)?.to_dtype(self.dtype)?;
                tables.push((mask.rate, table.clone()));
                table
            }
        };
        table.narrow(0, mask.offset, count)?.reshape((rows, width))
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

    fn place(&self, weight: &Tensor) -> anyhow::Result<Tensor> {
        // Moving a view would move all of the buffer behind it.
        Ok(weight.force_contiguous()?.to_device(&self.device)?.to_dtype(self.dtype)?)
    }

    fn dropout_factors(&self, mask: Mask, size: (usize, usize)) -> anyhow::Result<Tensor> {
        Ok(self.mask_factors(mask, size)?.to_dtype(DType::F32)?)
    }

    fn padded_length(&self, longest: usize) -> Option<usize> {
        Some(attention::padded_length(longest))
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

/// The CPU has no product of `bf16`, and rounds a sum after each term. Widened, it sums as a GPU does.
fn widened(x: &Tensor) -> Result<Tensor> {
    if x.device().is_cpu() { x.to_dtype(DType::F32) } else { Ok(x.clone()) }
}

fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    for operand in [left, right] {
        // The CPU would take any strides, and so hide from the tests what fails on a GPU.
        if !operand.is_contiguous() && !operand.t()?.is_contiguous() {
            bail!("a GPU cannot multiply a matrix with the layout {:?}", operand.layout());
        }
    }
    widened(left)?.matmul(&widened(right)?)?.to_dtype(left.dtype())
}
