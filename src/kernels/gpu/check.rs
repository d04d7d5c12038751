//! Compares a fused operation with the plain one in `f32`, on the same inputs and the same device.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};

use super::samples::{Sample, Sizes};
use super::{Operation, Operations, is_out_of_memory};

/// Those of BERT-base; sizes that fill no warp and no tile; and more rows than a long sum has parts.
pub const START_UP_SIZES: [Sizes; 3] = [
    Sizes { lengths: &[1, 16, 35], width: 768, heads: 12 },
    Sizes { lengths: &[70, 3, 18], width: 72, heads: 3 },
    Sizes { lengths: &[15; 71], width: 8, heads: 1 },
];

pub struct Verdict {
    /// The largest error, as a share of the largest value in its tensor.
    pub distance: f32,
    /// Why the fused version must not be used.
    pub fault: Option<String>,
}

/// Rounding to `bf16` alone is up to 0.004.
fn limit(dtype: DType) -> f32 {
    if dtype == DType::BF16 { 0.02 } else { 2e-4 }
}

/// Only a lack of memory is an error, since it may pass and says nothing of the kernel.
pub fn compare(
    operation: Operation,
    all_sizes: &[Sizes],
    fused: &dyn Operations,
    plain: &dyn Operations,
    (device, dtype): (&Device, DType),
) -> Result<Verdict> {
    let mut distance = 0.0_f32;
    for &sizes in all_sizes {
        let outputs = |operations, stored| {
            let sample = Sample { sizes, device, rounded: dtype, stored };
            sample.outputs(operation, operations)?.iter().map(on_host).collect::<Result<Vec<_>>>()
        };
        // The fused one first, or memory that it fails to write could still hold the plain one's answer.
        let expected = || outputs(plain, DType::F32).context("there is nothing to compare it with");
        match outputs(fused, dtype).and_then(|actual| Ok((actual, expected()?))) {
            Ok((actual, expected)) => distance = actual.iter().zip(&expected).map(distance_of).fold(distance, f32::max),
            Err(error) if is_out_of_memory(&error) => return Err(error),
            Err(error) => return Ok(Verdict { distance: f32::INFINITY, fault: Some(format!("{error:#}")) }),
        }
    }
    let limit = limit(dtype);
    let fault = (distance > limit).then(|| format!("it differs by {distance:.6}, and the limit is {limit}"));
    Ok(Verdict { distance, fault })
}

fn on_host(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

/// Infinite if they cannot be compared.
fn distance_of((actual, expected): (&Vec<f32>, &Vec<f32>)) -> f32 {
    let (mut error, mut largest) = (0.0_f32, f32::MIN_POSITIVE);
    for (actual, expected) in actual.iter().zip(expected) {
        if !(actual - expected).is_finite() {
            return f32::INFINITY;
        }
        error = error.max((actual - expected).abs());
        largest = largest.max(expected.abs());
    }
    if actual.len() == expected.len() { error / largest } else { f32::INFINITY }
}
