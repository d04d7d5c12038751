//! Runs the kernels that `build.rs` has compiled, on the stream that candle uses for the calling thread.
#![allow(unsafe_code)]

mod blas;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use candle_core::cuda::CudaStorageSlice;
use candle_core::cuda::cudarc::driver::{
    CudaFunction, CudaModule, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, result, sys,
};
use candle_core::cuda::cudarc::nvrtc::Ptx;
use candle_core::{DType, Device, Shape, Storage, Tensor};
use parking_lot::Mutex;

use self::blas::Blas;
use super::launch::{Argument, Runner, THREADS};
use super::product::Product;

const BF16_KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bf16.fatbin"));
const F32_KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/f32.fatbin"));

/// Each of candle's devices for one GPU has that GPU's primary context, so one of these serves them all.
pub struct Cuda {
    /// It stands for the stream of whichever thread uses it.
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    functions: Mutex<HashMap<&'static str, CudaFunction>>,
    blas: Blas,
}

impl Cuda {
    pub fn load(device: &Device, dtype: DType) -> Result<Self> {
        let stream = device.as_cuda_device()?.cuda_stream();
        let image = if dtype == DType::BF16 { BF16_KERNELS } else { F32_KERNELS };
        let module = stream.context().load_module(Ptx::from_binary(image.to_vec()))?;
        let cuda = Self { blas: Blas::new(&stream)?, stream, module, functions: Mutex::default() };
        if let Some(pool) = cuda.memory_pool()? {
            // By default each wait for the device gives the pool's free memory back, and the next batch maps it anew.
            let mut kept = u64::MAX;
            let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the pool is the device's own, and this attribute is a `u64`.
            unsafe { result::mem_pool::set_attribute(pool, threshold, (&raw mut kept).cast())? };
        }
        Ok(cuda)
    }

    /// Where candle's tensors come from, unless the device has no pools.
    fn memory_pool(&self) -> Result<Option<sys::CUmemoryPool>> {
        let context = self.stream.context();
        // SAFETY: the context's device is valid.
        Ok(context
            .has_async_alloc()
            .then(|| unsafe { result::device::get_mem_pool(context.cu_device()) })
            .transpose()?)
    }

    fn function(&self, kernel: &'static str) -> Result<CudaFunction> {
        Ok(match self.functions.lock().entry(kernel) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                self.stream.context().bind_to_thread()?;
                let function = self.module.load_function(kernel);
                place.insert(function.with_context(|| format!("this build has no kernel {kernel}"))?).clone()
            }
        })
    }
}

/// Of a tensor's first value. It stays good for all work that is queued before the tensor is dropped, since memory is
/// freed in the stream's order.
fn address(tensor: &Tensor, stream: &CudaStream) -> Result<u64> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { bail!("a tensor is not on the GPU") };
    let start = match &storage.slice {
        CudaStorageSlice::BF16(slice) => slice.device_ptr(stream).0,
        CudaStorageSlice::F32(slice) => slice.device_ptr(stream).0,
        CudaStorageSlice::U32(slice) => slice.device_ptr(stream).0,
        _ => bail!("no kernel takes {:?}", tensor.dtype()),
    };
    Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
}

impl Runner for Cuda {
    fn allocate(&self, shape: &Shape, dtype: DType, device: &Device) -> Result<Tensor> {
        // SAFETY: the memory is the GPU's, and any bits there are a number.
        Ok(unsafe { Tensor::empty(shape, dtype, device)? })
    }

    unsafe fn launch(&self, kernel: &'static str, [x, y]: [u32; 2], arguments: &[Argument]) -> Result<()> {
        let function = self.function(kernel)?;
        let words = arguments.iter().map(|argument| argument.word(|tensor| address(tensor, &self.stream)));
        let words = words.collect::<Result<Vec<u64>>>()?;
        let mut builder = self.stream.launch_builder(&function);
        for word in &words {
            builder.arg(word);
        }
        let config = LaunchConfig { grid_dim: (x, y, 1), block_dim: (THREADS as u32, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the caller vouches for the arguments. The driver copies as much of each word as its parameter takes.
        unsafe { builder.launch(config) }.with_context(|| format!("the kernel {kernel} was not launched"))?;
        Ok(())
    }

    fn multiply(&self, product: &Product) -> Result<()> {
        self.blas.multiply(product, &self.stream)
    }

    fn release_memory(&self) -> Result<()> {
        let Some(pool) = self.memory_pool()? else { return Ok(()) };
        self.stream.synchronize()?;
        // SAFETY: the pool is the device's own, and only memory that no tensor has is given back.
        Ok(unsafe { result::mem_pool::trim_to(pool, 0) }?)
    }
}
