//! The products of training, on all cores.
//!
//! Operands are narrowed to 16 bits: `bf16` where the CPU multiplies it, else integers of 12 bits with a scale for
//! each block of a row, which AVX2 multiplies half again as fast as `f32`.

use multiversion::multiversion;
use rayon::prelude::*;

use super::float::{self, Matrix};
use super::steps::round_to_bits;
use super::tile::{Cell, MAX_COLUMNS, ROWS, Tile};

/// Cells in a block. Its 512 products of at most `LARGEST²` just fit an `i32`.
const BLOCK: usize = 256;
const LARGEST: f32 = 2047.0;
/// The most rows that one thread packs at a time.
const STRIP: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Products {
    F32,
    Narrow(Tile),
}

impl Products {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Narrow(tile) => tile.name,
        }
    }

    /// `left · right`, with `bias` added to each row.
    pub fn multiply(self, left: Matrix, right: Matrix, bias: Option<&[f32]>) -> Vec<f32> {
        assert_eq!(left.columns, right.rows);
        let width = right.columns;
        let mut out = vec![0.0; left.rows * width];
        let add_bias = |out: &mut [f32]| {
            let Some(bias) = bias else { return };
            out.chunks_exact_mut(width).for_each(|row| row.iter_mut().zip(bias).for_each(|(x, bias)| *x += bias));
        };
        match self {
            Self::F32 => {
                let rows = left.rows.div_ceil(rayon::current_num_threads()).max(1);
                out.par_chunks_mut(rows * width).enumerate().for_each(|(index, out)| {
                    float::multiply(rows_of(left, index * rows, rows), right, 1.0, out, width);
                    add_bias(out);
                });
            }
            Self::Narrow(tile) => {
                let right = right.transposed();
                let pack_right = |first| Strip::pack(tile.cell, rows_of(right, first, STRIP), tile.columns);
                let right: Vec<Strip> = (0..width).into_par_iter().step_by(STRIP).map(pack_right).collect();
                let rows = 8 * ROWS;
                out.par_chunks_mut(rows * width).enumerate().for_each(|(index, out)| {
                    let left = Strip::pack(tile.cell, rows_of(left, index * rows, rows), ROWS);
                    multiply_strips(tile, &left, &right, out, width);
                    add_bias(out);
                });
            }
        }
        out
    }
}

fn rows_of(matrix: Matrix, first: usize, most: usize) -> Matrix {
    Matrix { values: &matrix.values[first * matrix.row_step..], rows: most.min(matrix.rows - first), ..matrix }
}

/// Up to [`STRIP`] rows as panels.
struct Strip {
    cells: Vec<u32>,
    /// Cells in a row.
    depth: usize,
    /// For each block, what each row's integers are multiplied by.
    scales: Vec<[f32; STRIP]>,
}

impl Strip {
    fn pack(cell: Cell, matrix: Matrix, panel_rows: usize) -> Self {
        let depth = matrix.columns.div_ceil(2);
        let cells = vec![0; matrix.rows.next_multiple_of(panel_rows) * depth];
        let mut strip = Self { cells, depth, scales: vec![[1.0; STRIP]; depth.div_ceil(BLOCK)] };
        if matrix.column_step == 1 {
            pack_along_rows(cell, matrix, panel_rows, &mut strip);
        } else {
            pack_across_rows(cell, matrix, panel_rows, &mut strip);
        }
        strip
    }
}

/// Bits that order as `|x|` does, with NaN on top.
#[inline(always)]
fn magnitude(x: f32) -> u32 {
    x.abs().to_bits()
}

/// The factor that brings the `largest` magnitude to the top of the integers' range.
/// Integers have no NaN, so this factor carries one on to the product.
#[inline(always)]
fn gain(cell: Cell, largest: u32) -> f32 {
    if cell == Cell::Bf16 { 1.0 } else { LARGEST / f32::from_bits(largest.max(magnitude(1e-30))) }
}

/// The 16 bits that stand for `x`.
#[inline(always)]
fn encode(cell: Cell, x: f32) -> u32 {
    let to_nearest_even = x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1)) >> 16;
    if cell == Cell::Bf16 { to_nearest_even } else { round_to_bits(x) & 0xffff }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack_along_rows(cell: Cell, matrix: Matrix, panel_rows: usize, strip: &mut Strip) {
    let mut encoded = [0; BLOCK];
    for row in 0..matrix.rows {
        let values = &matrix.values[row * matrix.row_step..][..matrix.columns];
        let panel = &mut strip.cells[row / panel_rows * panel_rows * strip.depth..];
        for (block, values) in values.chunks(2 * BLOCK).enumerate() {
            let gain = gain(cell, values.iter().fold(0, |largest, &x| largest.max(magnitude(x))));
            strip.scales[block][row] = 1.0 / gain;
            encoded[(values.len() - 1) / 2] = 0;
            for (encoded, x) in bytemuck::cast_slice_mut::<u32, u16>(&mut encoded).iter_mut().zip(values) {
                *encoded = encode(cell, x * gain) as u16;
            }
            let places = panel[block * BLOCK * panel_rows..].chunks_exact_mut(panel_rows);
            for (place, &encoded) in places.zip(&encoded[..values.len().div_ceil(2)]) {
                place[row % panel_rows] = encoded;
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack_across_rows(cell: Cell, matrix: Matrix, panel_rows: usize, strip: &mut Strip) {
    // A block is gathered first: its columns lie a power of two apart, and would not stay in the cache.
    let mut gathered = vec![[0.0; STRIP]; 2 * BLOCK];
    let mut encoded = [0; STRIP];
    for (block, scales) in strip.scales.iter_mut().enumerate() {
        let first = block * 2 * BLOCK;
        let columns = (2 * BLOCK).min(matrix.columns - first);
        let mut largest = [0; STRIP];
        for (column, gathered) in gathered[..columns].iter_mut().enumerate() {
            gathered[..matrix.rows]
                .copy_from_slice(&matrix.values[(first + column) * matrix.column_step..][..matrix.rows]);
        }
        gathered[columns..columns.next_multiple_of(2)].fill([0.0; STRIP]);
        for column in &gathered[..columns] {
            for row in 0..STRIP {
                largest[row] = largest[row].max(magnitude(column[row]));
            }
        }
        let gains = largest.map(|largest| gain(cell, largest));
        *scales = gains.map(|gain| 1.0 / gain);
        for (index, [low, high]) in gathered[..columns.next_multiple_of(2)].as_chunks::<2>().0.iter().enumerate() {
            for row in 0..STRIP {
                encoded[row] = encode(cell, low[row] * gains[row]) | encode(cell, high[row] * gains[row]) << 16;
            }
            let panels = strip.cells.chunks_exact_mut(panel_rows * strip.depth);
            for (panel, encoded) in panels.zip(encoded.chunks_exact(panel_rows)) {
                panel[(block * BLOCK + index) * panel_rows..][..panel_rows].copy_from_slice(encoded);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn multiply_strips(tile: Tile, left: &Strip, right: &[Strip], out: &mut [f32], width: usize) {
    let mut sums = [0; ROWS * MAX_COLUMNS];
    for first_column in (0..width).step_by(tile.columns) {
        let (right, within) = (&right[first_column / STRIP], first_column % STRIP);
        let columns = tile.columns.min(width - first_column);
        for (block, (left_scales, right_scales)) in left.scales.iter().zip(&right.scales).enumerate() {
            let (first, cells) = (block * BLOCK, BLOCK.min(left.depth - block * BLOCK));
            let right_panel = &right.cells[within * left.depth + first * tile.columns..][..cells * tile.columns];
            let right_scales = &right_scales[within..][..columns];
            for (panel, out) in out.chunks_mut(ROWS * width).enumerate() {
                tile.multiply(
                    &left.cells[(panel * left.depth + first) * ROWS..][..cells * ROWS],
                    right_panel,
                    &mut sums,
                );
                for (row, out) in out.chunks_exact_mut(width).enumerate() {
                    let left_scale = left_scales[panel * ROWS + row];
                    let sums = sums[row * tile.columns..].iter().zip(right_scales);
                    for (out, (&sum, right_scale)) in out[first_column..][..columns].iter_mut().zip(sums) {
                        let sum = if tile.cell == Cell::Bf16 { f32::from_bits(sum) } else { sum as i32 as f32 };
                        *out += sum * left_scale * right_scale;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_close, plain_product, random};
    use super::super::tile::all_shapes;
    use super::*;

    fn all_products() -> impl Iterator<Item = Products> {
        all_shapes().into_iter().map(Products::Narrow).chain([Products::F32])
    }

    #[test]
    fn products_agree_with_the_plain_one_in_every_layout() {
        for (rows, depth, columns) in [(1, 1, 1), (7, 3, 5), (53, 1031, 70), (5, 1, 130), (1, 64, 2)] {
            let (a, b, bias) = (random(rows * depth, 1), random(depth * columns, 2), random(columns, 3));
            for left in [Matrix::new(&a, depth), Matrix::new(&a, rows).transposed()] {
                for right in [Matrix::new(&b, columns), Matrix::new(&b, depth).transposed()] {
                    let expected = plain_product(left, right, &bias);
                    for products in all_products() {
                        let tolerance = if matches!(products, Products::F32) { 1e-5 } else { 1e-2 };
                        assert_close(
                            &products.multiply(left, right, Some(&bias)),
                            &expected,
                            tolerance,
                            products.name(),
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn the_largest_sums_do_not_overflow() {
        let ones = vec![1.0; 4096];
        for products in all_products() {
            let sum = products.multiply(Matrix::new(&ones, 4096), Matrix::new(&ones, 1), None);
            assert_close(&sum, &[4096.0], 1e-5, products.name());
        }
    }

    #[test]
    fn a_nan_is_not_rounded_away() {
        let (with_nan, ones) = ([1.0, f32::NAN, 1.0, 1.0], [1.0; 4]);
        for products in all_products() {
            for left in [Matrix::new(&with_nan, 2), Matrix::new(&with_nan, 2).transposed()] {
                assert!(products.multiply(left, Matrix::new(&ones, 2), None).iter().any(|x| x.is_nan()));
            }
        }
    }
}
