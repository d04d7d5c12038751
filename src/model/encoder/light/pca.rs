//! Reduces a table of embeddings to its principal components, found by subspace iteration.

use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::Rng;

use crate::kernels::rowwise::sum_of;
use crate::runtime::cores;

/// Enough to find the directions on.
const SAMPLED_ROWS: usize = 16_384;
const ITERATIONS: usize = 12;

/// Rows of `width`, whose values have a mean square of 1. Columns beyond the table's own rank are 0.
pub fn reduce(table: &Tensor, width: usize, rng: &mut impl Rng) -> Result<Tensor> {
    let (rows, columns) = table.dims2()?;
    let centred = table.broadcast_sub(&table.mean_keepdim(0)?)?;
    // Rare tokens have longer embeddings, and would otherwise outweigh the rest.
    let unit = centred.broadcast_div(&(centred.sqr()?.sum_keepdim(1)? + 1e-12)?.sqrt()?)?;
    let sampled = Tensor::arange_step(0, rows as u32, rows.div_ceil(SAMPLED_ROWS) as u32, &Device::Cpu)?;
    let sample = unit.index_select(&sampled, 0)?;
    let covariance = sample.t()?.matmul(&sample)?;

    let count = width.min(columns);
    let start = (0..count * columns).map(|_| rng.random_range(-1.0..1.0_f32)).collect();
    let mut directions = Tensor::from_vec(start, (count, columns), &Device::Cpu)?;
    let mut variances = Vec::new();
    for _ in 0..ITERATIONS {
        cores::give_way();
        let mut stretched = directions.matmul(&covariance)?.to_vec2()?;
        variances = orthonormalise(&mut stretched);
        directions = Tensor::new(stretched, &Device::Cpu)?;
    }
    // Halfway to equal variances, so that the first few directions do not dominate the others.
    let least = 1e-4 * variances[0];
    let gains = variances.iter().map(|&variance| if variance > least { variance.powf(-0.25) } else { 0.0 });
    let reduced = unit.matmul(&directions.t()?.broadcast_mul(&Tensor::from_iter(gains, &Device::Cpu)?)?)?;
    let size = (reduced.sqr()?.mean_all()? + 1e-12)?.sqrt()?;
    Ok(reduced.broadcast_div(&size)?.pad_with_zeros(1, 0, width - count)?)
}

/// By Gram and Schmidt. Returns the length that each row had beyond those before it.
fn orthonormalise(rows: &mut [Vec<f32>]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| sum_of(a, b, |a, b| a * b);
    let mut lengths = Vec::new();
    for index in 0..rows.len() {
        let (done, rest) = rows.split_at_mut(index);
        let row = &mut rest[0];
        for other in &*done {
            let along = dot(row, other);
            row.iter_mut().zip(other).for_each(|(x, other)| *x -= along * other);
        }
        let length = dot(row, row).sqrt();
        row.iter_mut().for_each(|x| *x /= length.max(1e-20));
        lengths.push(length);
    }
    lengths
}
