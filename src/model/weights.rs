//! Named tensors, their files, and their values as slices for the kernels.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{CpuStorage, Device, InplaceOp1, Layout, Storage, Tensor};
use xxhash_rust::xxh3::xxh3_64;

use crate::durable;

#[derive(Clone, Default)]
pub struct Weights(pub BTreeMap<String, Tensor>);

impl Weights {
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.0.get(name).with_context(|| format!("the tensor {name} is missing"))
    }

    #[cfg(test)]
    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        Ok(self.get(name)?.flatten_all()?.to_vec1()?)
    }

    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.0.insert(name.into(), tensor);
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Writes a safetensors file, and returns its checksum.
    pub fn write(&self, path: &Path) -> Result<String> {
        let bytes = safetensors::serialize(&self.0, None)?;
        durable::replace(path, |file| Ok(file.write_all(&bytes)?))?;
        Ok(checksum(&bytes))
    }

    pub fn read(path: &Path, expected_checksum: Option<&str>) -> Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            ensure!(expected_checksum.is_none_or(|sum| sum == checksum(&bytes)), "it is damaged: the checksum differs");
            Ok(Self(candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?.into_iter().collect()))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

fn checksum(bytes: &[u8]) -> String {
    checksum_text(xxh3_64(bytes))
}

pub(super) fn checksum_text(hash: u64) -> String {
    format!("{hash:016x}")
}

/// Lends the values of an `f32` tensor on the CPU.
pub fn read_values<T>(tensor: &Tensor, read: impl FnOnce(&[f32]) -> candle_core::Result<T>) -> candle_core::Result<T> {
    let tensor = tensor.contiguous()?;
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { candle_core::bail!("the tensor is not on the CPU") };
    read(contiguous(storage, layout)?)
}

pub(super) fn contiguous<'a>(storage: &'a CpuStorage, layout: &Layout) -> candle_core::Result<&'a [f32]> {
    let Some((start, end)) = layout.contiguous_offsets() else { candle_core::bail!("the tensor is not contiguous") };
    Ok(&storage.as_slice()?[start..end])
}

/// Lends the values of an `f32` tensor on the CPU, to change in place.
pub fn write_values(
    tensor: &Tensor,
    write: impl FnOnce(&mut [f32]) -> candle_core::Result<()>,
) -> candle_core::Result<()> {
    struct Writer<F>(Cell<Option<F>>);

    impl<F: FnOnce(&mut [f32]) -> candle_core::Result<()>> InplaceOp1 for Writer<F> {
        fn name(&self) -> &'static str {
            "write_values"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
            match (storage, layout.contiguous_offsets(), self.0.take()) {
                (CpuStorage::F32(values), Some((start, end)), Some(write)) => write(&mut values[start..end]),
                _ => candle_core::bail!("the tensor is not contiguous f32"),
            }
        }
    }

    tensor.inplace_op1(&Writer(Cell::new(Some(write))))
}
