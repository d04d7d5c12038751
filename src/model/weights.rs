//! Named tensors, and their values as slices for the kernels.

use std::cell::Cell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use candle_core::{CpuStorage, Device, InplaceOp1, Layout, Storage, Tensor};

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
}

/// Weights that can be read a piece at a time, so that serving never holds a whole model in `f32`.
pub trait WeightSource {
    fn names(&self) -> Vec<String>;

    fn dimensions(&self, name: &str) -> Result<&[usize]>;

    /// Hands all of a tensor's values to `take`, in order.
    fn in_pieces(&self, name: &str, take: &mut dyn FnMut(&[f32])) -> Result<()>;

    fn values(&self, name: &str) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(self.dimensions(name)?.iter().product());
        self.in_pieces(name, &mut |piece| values.extend_from_slice(piece))?;
        Ok(values)
    }

    fn whole(&self) -> Result<Weights> {
        let tensor =
            |name: &str| anyhow::Ok(Tensor::from_vec(self.values(name)?, self.dimensions(name)?, &Device::Cpu)?);
        let named = |name: String| tensor(&name).map(|tensor| (name, tensor));
        Ok(Weights(self.names().into_iter().map(named).collect::<Result<_>>()?))
    }

    fn check(&self, expected: &[(String, Vec<usize>)]) -> Result<()> {
        for (name, dimensions) in expected {
            let actual = self.dimensions(name)?;
            ensure!(actual == dimensions, "the tensor {name} is {actual:?}, but should be {dimensions:?}");
        }
        Ok(())
    }
}

impl WeightSource for Weights {
    fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    fn dimensions(&self, name: &str) -> Result<&[usize]> {
        Ok(self.get(name)?.dims())
    }

    fn in_pieces(&self, name: &str, take: &mut dyn FnMut(&[f32])) -> Result<()> {
        Ok(read_values(&self.get(name)?.to_device(&Device::Cpu)?, |values| {
            take(values);
            Ok(())
        })?)
    }

    fn whole(&self) -> Result<Weights> {
        Ok(self.clone())
    }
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
