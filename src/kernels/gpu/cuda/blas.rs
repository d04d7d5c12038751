//! Products by cuBLASLt, with sums in `f32`. cudarc's own wrapper has one workspace for all threads, and takes TF32.

use std::sync::Arc;

use anyhow::Result;
use candle_core::cuda::cudarc::cublaslt::result::{self, CublasError};
use candle_core::cuda::cudarc::cublaslt::sys::{
    self, cublasLtEpilogue_t as Kind, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulPreferenceAttributes_t as Preference,
};
use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr};
use candle_core::{DType, Tensor};

use super::address;
use crate::kernels::gpu::launch::ALIGNMENT;
use crate::kernels::gpu::product::{Epilogue, Product, column_major_size};

/// What NVIDIA advises for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

/// One of the library's objects, and the function that destroys it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> Result<(), CublasError>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the library made the object, and nothing else destroys it.
        let _ = unsafe { self.1(self.0) };
    }
}

pub struct Blas {
    handle: Owned<sys::cublasLtContext>,
    preferences: Owned<sys::cublasLtMatmulPreferenceOpaque_t>,
}

// SAFETY: a cuBLASLt handle may be used by any threads at once, and the preferences are only read.
unsafe impl Send for Blas {}
// SAFETY: as above.
unsafe impl Sync for Blas {}

impl Blas {
    pub fn new(stream: &CudaStream) -> Result<Self> {
        stream.context().bind_to_thread()?;
        let handle = Owned(result::create_handle()?, result::destroy_handle);
        let preferences = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
        let prefer = |what, value: &[u8]| {
            // SAFETY: the library reads as many bytes as it is told, and refuses a wrong number.
            unsafe { result::set_matmul_pref_attribute(preferences.0, what, value.as_ptr().cast(), value.len()) }
        };
        prefer(Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &(WORKSPACE_BYTES as u64).to_ne_bytes())?;
        // Otherwise the parts of a long sum may be added in `bf16`.
        let in_f32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        prefer(Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &in_f32.to_ne_bytes())?;
        // It would count on 256 bytes, which a weight within the optimiser's buffer does not have.
        for matrix in [
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ] {
            prefer(matrix, &(ALIGNMENT as u32).to_ne_bytes())?;
        }
        Ok(Self { handle, preferences })
    }

    pub fn multiply(&self, product: &Product, stream: &Arc<CudaStream>) -> Result<()> {
        // SAFETY: only the library reads it. It comes from the pool in the stream's order, so it costs no wait.
        let workspace = unsafe { stream.alloc::<u8>(WORKSPACE_BYTES)? };
        let description = describe(product, stream)?;
        let (a, b, d) = (product.a.tensor, product.b.tensor, product.d);
        let (c, beta) = if let Epilogue::Add(other) = product.epilogue { (other, 1.0_f32) } else { (d, 0.0) };
        let alpha = 1.0_f32;
        let [of_a, of_b, of_d] = [layout(a)?, layout(b)?, layout(d)?];
        let [a, b, c, d] = [address(a, stream)?, address(b, stream)?, address(c, stream)?, address(d, stream)?];
        // SAFETY: each layout is that of its tensor, and `Product::new` has checked that they fit together.
        unsafe {
            let (handle, preferences) = (self.handle.0, self.preferences.0);
            let best =
                result::get_matmul_algo_heuristic(handle, description.0, of_a.0, of_b.0, of_d.0, of_d.0, preferences)?;
            result::matmul(
                handle,
                description.0,
                (&raw const alpha).cast(),
                (&raw const beta).cast(),
                a as *const _,
                of_a.0,
                b as *const _,
                of_b.0,
                c as *const _,
                of_d.0,
                d as *mut _,
                of_d.0,
                &raw const best.algo,
                workspace.device_ptr(stream).0 as *mut _,
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )?;
        }
        Ok(())
    }
}

fn layout(matrix: &Tensor) -> Result<Owned<sys::cublasLtMatrixLayoutOpaque_t>> {
    let (rows, columns) = column_major_size(matrix)?;
    let format = match matrix.dtype() {
        DType::BF16 => sys::cudaDataType_t::CUDA_R_16BF,
        _ => sys::cudaDataType_t::CUDA_R_32F,
    };
    let layout = result::create_matrix_layout(format, rows as u64, columns as u64, rows as i64)?;
    Ok(Owned(layout, result::destroy_matrix_layout))
}

fn describe(product: &Product, stream: &CudaStream) -> Result<Owned<sys::cublasLtMatmulDescOpaque_t>> {
    let created =
        result::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, sys::cudaDataType_t::CUDA_R_32F)?;
    let description = Owned(created, result::destroy_matmul_desc);
    let set = |what, value: &[u8]| {
        // SAFETY: the library reads as many bytes as it is told, and refuses a wrong number.
        unsafe { result::set_matmul_desc_attribute(description.0, what, value.as_ptr().cast(), value.len()) }
    };
    // `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` is 1.
    set(Attribute::CUBLASLT_MATMUL_DESC_TRANSA, &i32::from(product.a.is_transposed).to_ne_bytes())?;
    set(Attribute::CUBLASLT_MATMUL_DESC_TRANSB, &i32::from(product.b.is_transposed).to_ne_bytes())?;
    let (kind, bias) = match product.epilogue {
        Epilogue::None | Epilogue::Add(_) => return Ok(description),
        Epilogue::Bias(bias) => (Kind::CUBLASLT_EPILOGUE_BIAS, bias),
        Epilogue::BiasGelu(bias) => (Kind::CUBLASLT_EPILOGUE_GELU_BIAS, bias),
    };
    set(Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, &(kind as u32).to_ne_bytes())?;
    set(Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, &address(bias, stream)?.to_ne_bytes())?;
    Ok(description)
}
