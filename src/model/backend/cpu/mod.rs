//! Our float kernels, on all cores. Sums are taken in a fixed order, so that a seed reproduces a run.

mod buffers;
mod light;
mod primitives;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use self::buffers::Pool;
use super::TensorDevice;
use crate::kernels::Products;
use crate::kernels::dropout::Mask;

pub struct Cpu {
    products: Products,
    pool: Pool,
}

impl Cpu {
    pub fn new(products: Products) -> Self {
        Self { products, pool: Pool::default() }
    }
}

impl TensorDevice for Cpu {
    fn name(&self) -> &'static str {
        self.products.name()
    }

    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn place(&self, weight: &Tensor) -> Result<Tensor> {
        Ok(weight.clone())
    }

    fn dropout_factors(&self, mask: Mask, (rows, width): (usize, usize)) -> Result<Tensor> {
        Ok(Tensor::from_vec(mask.factors(rows * width), (rows, width), &Device::Cpu)?)
    }

    fn release_memory(&self) {
        self.pool.clear();
    }

    fn as_cpu(&self) -> Option<&Cpu> {
        Some(self)
    }
}
