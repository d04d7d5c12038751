//! Named tensors, their files, and their values as slices for the kernels.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::{CpuStorage, Device, InplaceOp1, Layout, Storage, Tensor};
use safetensors::tensor::{Metadata, TensorInfo, View};
use xxhash_rust::xxh3::Xxh3;

use crate::runtime::cores;
use crate::store::durable;

const WRITE_BYTES: usize = 4 << 20;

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

    /// Writes a safetensors file, and returns its checksum. One tensor is copied at a time, and tagging may come between.
    pub fn write(&self, path: &Path) -> Result<String> {
        let (header, mut checksum) = (self.header()?, Xxh3::new());
        durable::replace(path, |file| {
            let mut write = |bytes: &[u8]| {
                cores::give_way();
                checksum.update(bytes);
                file.write_all(bytes)
            };
            write(&(header.len() as u64).to_le_bytes())?;
            write(&header)?;
            Ok(self.0.values().try_for_each(|tensor| tensor.data().chunks(WRITE_BYTES).try_for_each(&mut write))?)
        })?;
        Ok(checksum_text(checksum.digest()))
    }

    fn header(&self) -> Result<Vec<u8>> {
        let mut end = 0;
        let entries = self.0.iter().map(|(name, tensor)| {
            let data_offsets = (end, end + tensor.data_len());
            end = data_offsets.1;
            (name.clone(), TensorInfo { dtype: View::dtype(tensor), shape: tensor.dims().to_vec(), data_offsets })
        });
        let mut header = serde_json::to_vec(&Metadata::new(None, entries.collect())?)?;
        // So that a reader which maps the file finds the values aligned.
        header.resize(header.len().next_multiple_of(8), b' ');
        Ok(header)
    }

    /// A checkpoint from elsewhere, of any type of value. Our own files have a checksum: see [`super::WeightsFile`].
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            anyhow::Ok(Self(candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?.into_iter().collect()))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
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
