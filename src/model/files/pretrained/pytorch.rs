//! Reads what `torch.save` wrote. Its pickles are parsed as data, and nothing in them is run.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use candle_core::pickle::{self, Object, Stack, TensorInfo};
use candle_core::{Device, Tensor};

use crate::model::Weights;

/// A pickle of the number that marks the format from before PyTorch 1.6, which many checkpoints are in.
const FLAT_FORMAT: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";

pub fn read(path: &Path) -> Result<Weights> {
    let mut start = Vec::new();
    fs::File::open(path)?.take(FLAT_FORMAT.len() as u64).read_to_end(&mut start)?;
    if start == FLAT_FORMAT {
        return read_flat(&fs::read(path)?[FLAT_FORMAT.len()..]);
    }
    ensure!(start.starts_with(b"PK"), "it is no PyTorch checkpoint");
    Ok(Weights(pickle::read_all(path)?.into_iter().collect()))
}

fn next_pickle(rest: &mut &[u8]) -> Result<Object> {
    let mut stack = Stack::empty();
    stack.read_loop(rest)?;
    Ok(stack.finalize()?)
}

/// Pickles of a version, the system, the tensors and the keys of their storages. Then each storage, after its length.
fn read_flat(mut rest: &[u8]) -> Result<Weights> {
    next_pickle(&mut rest)?;
    next_pickle(&mut rest)?;
    let (Object::Dict(entries), Object::List(keys)) = (next_pickle(&mut rest)?, next_pickle(&mut rest)?) else {
        bail!("it holds no state_dict");
    };
    let mut by_storage = HashMap::<_, Vec<TensorInfo>>::new();
    for (name, value) in entries {
        if let Some(info) = value.into_tensor_info(name, Path::new(""))? {
            by_storage.entry(info.path.clone()).or_default().push(info);
        }
    }
    let mut weights = Weights::default();
    for key in keys {
        let tensors = key.unicode().ok().and_then(|key| by_storage.remove(&format!("/{key}")));
        let tensors = tensors.context("it holds more than a state_dict")?;
        let length = tensors[0].storage_size.saturating_mul(tensors[0].dtype.size_in_bytes());
        let storage = rest.split_off(..size_of::<u64>()).and_then(|_| rest.split_off(..length));
        let storage = storage.context("it is cut short")?;
        for info in tensors {
            weights.insert(&info.name, tensor_in(storage, &info).with_context(|| format!("at {}", info.name))?);
        }
    }
    Ok(weights)
}

fn tensor_in(storage: &[u8], TensorInfo { layout, dtype, .. }: &TensorInfo) -> Result<Tensor> {
    let length = layout.dims().iter().fold(dtype.size_in_bytes(), |bytes, &size| bytes.saturating_mul(size));
    let bytes = storage.get(layout.start_offset()..).and_then(|rest| rest.get(..length));
    let bytes = bytes.context("it lies outside its storage")?;
    if layout.is_contiguous() {
        return Ok(Tensor::from_raw_buffer(bytes, *dtype, layout.dims(), &Device::Cpu)?);
    }
    // Matrices that came from TensorFlow are stored transposed.
    let (&[rows, columns], true) = (layout.dims(), layout.is_fortran_contiguous()) else { bail!("it has gaps") };
    Ok(Tensor::from_raw_buffer(bytes, *dtype, &[columns, rows], &Device::Cpu)?.t()?.contiguous()?)
}
