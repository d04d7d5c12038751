//! Runs the kernels' own source on tensors on the CPU, and stands in for cuBLASLt.
#![allow(unsafe_code)]

mod library;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Shape, Tensor};
use half::bf16;
use half::slice::HalfFloatSliceExt;
use parking_lot::Mutex;

use self::library::{Buffer, Library};
use super::FusedKernels;
use super::launch::{ALIGNMENT, Argument, Runner, THREADS};
use super::product::{Epilogue, Operand, Product, column_major_size};

/// Bytes around each tensor, so that a near miss does not land in the next one.
const MARGIN: usize = 1 << 12;

/// The fused kernels, all in use, on the CPU.
pub fn kernels(dtype: DType) -> Arc<FusedKernels> {
    Arc::new(FusedKernels::unchecked(Arc::new(Emulator::new(dtype))))
}

pub(super) struct Emulator {
    dtype: DType,
    library: &'static Mutex<Library>,
    launched: Mutex<BTreeSet<&'static str>>,
}

impl Emulator {
    pub fn new(dtype: DType) -> Self {
        fn compile(dtype: DType) -> Mutex<Library> {
            Mutex::new(Library::compile(dtype).unwrap_or_else(|error| panic!("{error:#}")))
        }
        static BF16: LazyLock<Mutex<Library>> = LazyLock::new(|| compile(DType::BF16));
        static F32: LazyLock<Mutex<Library>> = LazyLock::new(|| compile(DType::F32));
        Self { dtype, library: if dtype == DType::BF16 { &BF16 } else { &F32 }, launched: Mutex::default() }
    }

    /// The kernels in the source that this emulator has not run.
    pub fn idle_kernels(&self) -> Vec<String> {
        let all: Vec<_> = self.library.lock().signatures.keys().cloned().collect();
        all.into_iter().filter(|kernel| !self.launched.lock().contains(kernel.as_str())).collect()
    }

    /// Whether `argument` suits a parameter of this C type. On a GPU nothing checks that.
    fn suits(&self, argument: Argument, r#type: &str) -> bool {
        let points_to = |tensor: &Tensor, pointer: &str| match pointer {
            "Value*" => tensor.dtype() == self.dtype,
            "float*" => tensor.dtype() == DType::F32,
            _ => pointer == "unsigned*" && tensor.dtype() == DType::U32,
        };
        match argument {
            Argument::Read(tensor) => r#type.strip_prefix("const ").is_some_and(|pointer| points_to(tensor, pointer)),
            Argument::Write(tensor) => points_to(tensor, r#type),
            Argument::Null => r#type.ends_with('*'),
            Argument::Number(_) => r#type == "unsigned",
            Argument::Float(_) => r#type == "float",
        }
    }
}

/// A copy of a tensor's bytes, no better aligned than kernels may count on.
struct Memory {
    bytes: Vec<u8>,
    start: usize,
    length: usize,
}

impl Memory {
    fn of(tensor: &Tensor) -> Result<Self> {
        let flat = tensor.flatten_all()?;
        let values: Vec<u8> = match tensor.dtype() {
            DType::BF16 => bytemuck::cast_slice(flat.to_vec1::<bf16>()?.reinterpret_cast()).to_vec(),
            DType::F32 => bytemuck::cast_slice(&flat.to_vec1::<f32>()?).to_vec(),
            _ => bytemuck::cast_slice(&flat.to_vec1::<u32>()?).to_vec(),
        };
        let mut bytes = vec![0xff; values.len() + 2 * MARGIN];
        let start = MARGIN - bytes.as_ptr() as usize % (2 * ALIGNMENT) - ALIGNMENT;
        bytes[start..][..values.len()].copy_from_slice(&values);
        Ok(Self { bytes, start, length: values.len() })
    }

    fn buffer(&mut self, is_writable: bool) -> Buffer {
        let start = self.bytes.as_mut_ptr() as usize + self.start;
        Buffer { start, end: start + self.length, is_writable }
    }

    fn store(&self, into: &Tensor) -> Result<()> {
        let bytes = &self.bytes[self.start..][..self.length];
        Ok(into.slice_set(&Tensor::from_raw_buffer(bytes, into.dtype(), into.dims(), &Device::Cpu)?, 0, 0)?)
    }
}

/// The matrix that cuBLASLt would read from a tensor's memory.
fn column_major(Operand { tensor, is_transposed }: Operand) -> Result<Tensor> {
    let (rows, columns) = column_major_size(tensor)?;
    let by_columns = tensor.to_dtype(DType::F32)?.reshape((columns, rows))?;
    Ok(if is_transposed { by_columns } else { by_columns.t()? })
}

impl Runner for Emulator {
    /// Whatever a kernel does not write will show.
    fn allocate(&self, shape: &Shape, dtype: DType, device: &Device) -> Result<Tensor> {
        Ok(Tensor::from_vec(vec![f32::NAN; shape.elem_count()], shape, device)?.to_dtype(dtype)?)
    }

    unsafe fn launch(&self, kernel: &'static str, [x, y]: [u32; 2], arguments: &[Argument]) -> Result<()> {
        self.launched.lock().insert(kernel);
        let mut library = self.library.lock();
        let types = library.signatures.get(kernel).with_context(|| format!("there is no kernel {kernel}"))?;
        ensure!(types.len() == arguments.len(), "{kernel} takes {} arguments", types.len());
        ensure!(x > 0 && (1..=65_535).contains(&y), "a GPU takes no grid of {x} by {y} blocks");
        let (mut words, mut buffers, mut copies) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (&argument, r#type)) in arguments.iter().zip(types).enumerate() {
            if !self.suits(argument, r#type) {
                bail!("argument {index} of {kernel} is no {type}");
            }
            words.push(argument.word(|tensor| {
                let mut copy = Memory::of(tensor)?;
                let buffer = copy.buffer(matches!(argument, Argument::Write(_)));
                let start = buffer.start as u64;
                buffers.push(buffer);
                copies.push((argument, copy));
                Ok(start)
            })?);
        }
        // SAFETY: the words are counted above, and the buffers are our copies.
        unsafe { library.run(kernel, [x, y, THREADS as u32], &words, &buffers)? };
        for (argument, copy) in copies {
            if let Argument::Write(tensor) = argument {
                copy.store(tensor)?;
            }
        }
        Ok(())
    }

    fn multiply(&self, &Product { a, b, epilogue, d }: &Product) -> Result<()> {
        let sums = column_major(a)?.matmul(&column_major(b)?)?;
        // A bias has a value for each row.
        let biased = |bias: &Tensor| sums.broadcast_add(&bias.to_dtype(DType::F32)?.unsqueeze(1)?);
        let result = match epilogue {
            Epilogue::None => sums.clone(),
            Epilogue::Add(c) => (&sums + column_major(Operand::of(c))?)?,
            Epilogue::Bias(bias) => biased(bias)?,
            Epilogue::BiasGelu(bias) => biased(bias)?.gelu()?,
        };
        ensure!(result.dims2()? == column_major_size(d)?, "the product does not fit its output");
        Ok(d.slice_set(&result.t()?.to_dtype(d.dtype())?.contiguous()?, 0, 0)?)
    }
}
