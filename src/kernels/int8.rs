//! A linear layer in int8, for inference.
//!
//! Weights are signed bytes with a scale for each output. Each input row becomes unsigned bytes over its own range,
//! so that no row depends on the rest of its batch. The integer sums are exact, and the same on every tile.

use multiversion::multiversion;

use super::steps::{extremes, round_to_bits};
use super::tile::{Cell, MAX_COLUMNS, ROWS, Tile};

/// What a layer's input channels usually hold.
pub struct InputProfile<'a> {
    pub mean: &'a [f32],
    pub deviation: &'a [f32],
}

pub struct Int8Linear {
    tile: Tile,
    outputs: usize,
    /// Inputs, rounded up to whole cells.
    depth: usize,
    /// In the tile's panel order.
    weights: Vec<i8>,
    weight_scales: Vec<f32>,
    weight_sums: Vec<f32>,
    bias: Vec<f32>,
    centres: Vec<f32>,
    gains: Vec<f32>,
}

/// Buffers that grow to the largest batch and are then reused.
#[derive(Default)]
pub struct Int8Scratch {
    row: Vec<f32>,
    encoded: Vec<u32>,
    panels: Vec<u32>,
    /// The least value and the step of each row.
    ranges: Vec<(f32, f32)>,
    weights: Vec<u32>,
}

impl Int8Linear {
    /// Packs `weight`, which has a row for each output.
    ///
    /// A few channels of a transformer are far larger than the rest, and would take up the bytes' range. Their mean
    /// moves into the bias and half of their excess, on a log scale, into the weights.
    pub fn new(tile: Tile, weight: &[f32], bias: &[f32], profile: &InputProfile) -> Self {
        assert_ne!(tile.cell, Cell::Bf16);
        let (inputs, outputs, values) = (profile.mean.len(), bias.len(), tile.cell.values());
        let mut sorted = profile.deviation.to_vec();
        let usual = sorted.select_nth_unstable_by(inputs / 2, f32::total_cmp).1.max(1e-6);
        let gains: Vec<f32> = profile.deviation.iter().map(|deviation| (usual / deviation.max(usual)).sqrt()).collect();

        let depth = inputs.next_multiple_of(4);
        let mut weights = vec![0; outputs.next_multiple_of(tile.columns) * depth];
        let (mut weight_scales, mut weight_sums, mut bias) = (Vec::new(), Vec::new(), bias.to_vec());
        for (output, row) in weight.chunks_exact(inputs).enumerate() {
            bias[output] += super::steps::sum_of(row, profile.mean, |weight, mean| weight * mean);
            let row: Vec<f32> = row.iter().zip(&gains).map(|(weight, gain)| weight / gain).collect();
            let (least, most) = extremes(&row);
            let scale = most.max(-least).max(1e-30) / 127.0;
            let bytes: Vec<i8> = row.iter().map(|weight| round_to_bits(weight / scale) as i8).collect();
            let panel = &mut weights[output / tile.columns * tile.columns * depth..];
            for (cells, bytes) in panel.chunks_exact_mut(tile.columns * values).zip(bytes.chunks(values)) {
                cells[output % tile.columns * values..][..bytes.len()].copy_from_slice(bytes);
            }
            weight_scales.push(scale);
            weight_sums.push(bytes.iter().map(|&byte| i32::from(byte)).sum::<i32>() as f32);
        }
        Self { tile, outputs, depth, weights, weight_scales, weight_sums, bias, centres: profile.mean.to_vec(), gains }
    }

    /// Makes `out` the layer's outputs for `rows` inputs, each written by `input(index, row)`. Runs on this thread.
    pub fn apply(
        &self,
        rows: usize,
        mut input: impl FnMut(usize, &mut [f32]),
        scratch: &mut Int8Scratch,
        out: &mut Vec<f32>,
    ) {
        let cells = self.depth / self.tile.cell.values();
        scratch.row.resize(self.depth, 0.0);
        scratch.encoded.resize(cells, 0);
        scratch.ranges.clear();
        grow(&mut scratch.panels, rows.next_multiple_of(ROWS) * cells);
        for row in 0..rows {
            input(row, &mut scratch.row[..self.centres.len()]);
            scratch.ranges.push(quantise(self, &mut scratch.row, &mut scratch.encoded));
            let places = scratch.panels[row / ROWS * ROWS * cells..].as_chunks_mut::<ROWS>().0;
            places.iter_mut().zip(&scratch.encoded).for_each(|(place, &cell)| place[row % ROWS] = cell);
        }
        out.resize(rows * self.outputs, 0.0);
        multiply(self, scratch, out);
    }
}

fn grow(buffer: &mut Vec<u32>, length: usize) {
    buffer.resize(length.max(buffer.len()), 0);
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn quantise(layer: &Int8Linear, row: &mut [f32], encoded: &mut [u32]) -> (f32, f32) {
    for (x, (centre, gain)) in row.iter_mut().zip(layer.centres.iter().zip(&layer.gains)) {
        *x = (*x - centre) * gain;
    }
    let (least, most) = extremes(&row[..layer.centres.len()]);
    let step = (most - least).max(1e-30) / 255.0;
    let per_step = 1.0 / step;
    let level = |x: f32| round_to_bits((x - least) * per_step) as u8;
    if layer.tile.cell == Cell::Bytes {
        bytemuck::cast_slice_mut::<u32, u8>(encoded).iter_mut().zip(&*row).for_each(|(to, &x)| *to = level(x));
    } else {
        bytemuck::cast_slice_mut::<u32, u16>(encoded).iter_mut().zip(&*row).for_each(|(to, &x)| *to = level(x).into());
    }
    (least, step)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn multiply(layer: &Int8Linear, scratch: &mut Int8Scratch, out: &mut [f32]) {
    let (tile, cells) = (layer.tile, layer.depth / layer.tile.cell.values());
    let mut sums = [0; ROWS * MAX_COLUMNS];
    grow(&mut scratch.weights, cells * tile.columns);
    let right = &mut scratch.weights[..cells * tile.columns];
    for (panel, weights) in layer.weights.chunks_exact(layer.depth * tile.columns).enumerate() {
        if tile.cell == Cell::Bytes {
            bytemuck::cast_slice_mut::<u32, i8>(right).copy_from_slice(weights);
        } else {
            bytemuck::cast_slice_mut::<u32, i16>(right).iter_mut().zip(weights).for_each(|(to, &x)| *to = x.into());
        }
        let first = panel * tile.columns;
        let columns = first..layer.outputs.min(first + tile.columns);
        let scales = &layer.weight_scales[columns.clone()];
        let (weight_sums, bias) = (&layer.weight_sums[columns.clone()], &layer.bias[columns.clone()]);
        let lefts = scratch.panels.chunks_exact(ROWS * cells).zip(scratch.ranges.chunks(ROWS));
        for (out, (left, ranges)) in out.chunks_mut(ROWS * layer.outputs).zip(lefts) {
            tile.multiply(left, right, &mut sums);
            for (row, (out, &(least, step))) in out.chunks_exact_mut(layer.outputs).zip(ranges).enumerate() {
                let (out, sums) = (&mut out[columns.clone()], &sums[row * tile.columns..][..scales.len()]);
                for (column, out) in out.iter_mut().enumerate() {
                    *out = (sums[column] as i32 as f32 * step + least * weight_sums[column]) * scales[column]
                        + bias[column];
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Matrix;
    use super::super::testing::{assert_close, plain_product, random};
    use super::super::tile::all_shapes;
    use super::*;

    fn apply(layer: &Int8Linear, x: &[f32], scratch: &mut Int8Scratch) -> Vec<f32> {
        let (inputs, mut out) = (layer.centres.len(), Vec::new());
        layer.apply(
            x.len() / inputs,
            |index, row| row.copy_from_slice(&x[index * inputs..][..inputs]),
            scratch,
            &mut out,
        );
        out
    }

    #[test]
    fn every_tile_gives_the_same_bits_and_is_close_to_f32() {
        let mut scratch = Int8Scratch::default();
        for (rows, inputs, outputs) in [(13, 770, 67), (1, 5, 9), (7, 64, 128)] {
            let (x, weight, bias) = (random(rows * inputs, 1), random(inputs * outputs, 2), random(outputs, 3));
            let profile = InputProfile { mean: &vec![0.1; inputs], deviation: &vec![0.5; inputs] };
            let expected = plain_product(Matrix::new(&x, inputs), Matrix::new(&weight, inputs).transposed(), &bias);
            let portable = apply(&Int8Linear::new(Tile::portable(), &weight, &bias, &profile), &x, &mut scratch);
            assert_close(&portable, &expected, 0.02, "portable");
            for tile in all_shapes().into_iter().filter(|tile| tile.cell != Cell::Bf16) {
                let layer = Int8Linear::new(tile, &weight, &bias, &profile);
                assert_eq!(apply(&layer, &x, &mut scratch), portable, "{tile:?}");
                assert_eq!(apply(&layer, &x[..inputs], &mut scratch), portable[..outputs], "a row alone, {tile:?}");
            }
        }
    }

    #[test]
    fn a_very_large_channel_does_not_drown_the_rest() {
        let (mut x, mut weight) = (random(8 * 64, 1), random(64 * 16, 2));
        x.iter_mut().step_by(64).for_each(|x| *x = 200.0 + 30.0 * *x);
        weight.iter_mut().step_by(64).for_each(|weight| *weight = 0.0);
        let (mut mean, mut deviation) = ([0.0; 64], [0.5; 64]);
        (mean[0], deviation[0]) = (200.0, 15.0);
        let layer = Int8Linear::new(
            Tile::portable(),
            &weight,
            &[0.0; 16],
            &InputProfile { mean: &mean, deviation: &deviation },
        );
        let expected = plain_product(Matrix::new(&x, 64), Matrix::new(&weight, 64).transposed(), &[0.0; 16]);
        assert_close(&apply(&layer, &x, &mut Int8Scratch::default()), &expected, 0.03, "outlier");
    }
}
