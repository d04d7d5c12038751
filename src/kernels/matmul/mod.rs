//! The matrix products of training, on all cores.
//!
//! The left operand is packed whole. A thread then packs a strip of the right one, which stays in its cache while the
//! left one streams past. So a weight is read from memory once, and each sum is the same on any number of threads.

#[cfg(target_arch = "x86_64")]
mod amx;
mod patch;
mod strip;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::cell::RefCell;

use multiversion::multiversion;
use rayon::prelude::*;

#[cfg(target_arch = "x86_64")]
use self::amx::Amx;
use self::patch::Patch;
use self::strip::{BLOCK, Strip, prefetch};
use self::tile::{Cell, MAX_COLUMNS, ROWS, Tile};
use crate::kernels::{Kernels, Matrix, multiply_f32, rowwise};
use crate::runtime::cores;

const LEFT_ROWS: usize = 8 * ROWS;

thread_local! {
    static LEFT: RefCell<Vec<Strip<LEFT_ROWS>>> = RefCell::default();
    static RIGHT: RefCell<Strip<MAX_COLUMNS>> = RefCell::default();
}

/// How training multiplies matrices.
#[derive(Clone, Copy, Debug)]
pub enum Products {
    F32,
    /// With operands of 16 bits.
    Narrow(Tile),
    #[cfg(target_arch = "x86_64")]
    Amx(Amx),
}

impl Products {
    pub(super) fn best(kernels: Kernels) -> Self {
        #[cfg(target_arch = "x86_64")]
        if kernels == Kernels::Auto
            && let Some(unit) = Amx::detected()
        {
            return Self::Amx(unit);
        }
        let tile = tile::detected().iter().find(|tile| kernels.allows(tile.family));
        tile.map_or(Self::F32, |&tile| Self::Narrow(tile))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Narrow(tile) => tile.name,
            #[cfg(target_arch = "x86_64")]
            Self::Amx(_) => Amx::NAME,
        }
    }

    /// Overwrites `out` with `left · right`, plus `bias` in each row.
    pub fn multiply(self, left: Matrix, right: Matrix, bias: Option<&[f32]>, out: &mut [f32]) {
        assert!(left.columns == right.rows && left.columns > 0 && out.len() == left.rows * right.columns);
        match self {
            Self::F32 => multiply_wide(left, right, bias, out),
            Self::Narrow(tile) => multiply_narrow(tile, left, right.transposed(), bias, out),
            #[cfg(target_arch = "x86_64")]
            Self::Amx(unit) => unit.multiply(left, right.transposed(), bias, out),
        }
    }
}

fn multiply_wide(left: Matrix, right: Matrix, bias: Option<&[f32]>, out: &mut [f32]) {
    let rows = left.rows.div_ceil(rayon::current_num_threads()).max(1);
    let width = right.columns;
    out.par_chunks_mut(rows * width).enumerate().for_each(|(index, out)| {
        multiply_f32(left.some_rows(index * rows, rows), right, 1.0, out, width);
        let Some(bias) = bias else { return };
        for row in out.chunks_exact_mut(width) {
            rowwise::add(row, bias);
        }
    });
}

/// `right` has a row for each column of `out`.
fn multiply_narrow(tile: Tile, left: Matrix, right: Matrix, bias: Option<&[f32]>, out: &mut [f32]) {
    let count = left.rows.div_ceil(LEFT_ROWS);
    let mut kept = LEFT.take();
    kept.resize_with(kept.len().max(count), Strip::default);
    let strips = &mut kept[..count];
    strips.par_iter_mut().enumerate().for_each(|(index, strip)| {
        strip.pack::<ROWS>(tile.cell, left.some_rows(index * LEFT_ROWS, LEFT_ROWS), ROWS);
    });

    let multiply = match tile.columns {
        16 => multiply_strips::<16>,
        _ => multiply_strips::<MAX_COLUMNS>,
    };
    Patch::cut(out, right.rows, LEFT_ROWS, MAX_COLUMNS).into_par_iter().with_max_len(1).for_each(|mut patch| {
        cores::give_way();
        RIGHT.with_borrow_mut(|packed| {
            packed.pack::<8>(tile.cell, right.some_rows(patch.columns().start, MAX_COLUMNS), tile.columns);
            let mut start = [0.0; MAX_COLUMNS];
            if let Some(bias) = bias {
                start[..patch.columns().len()].copy_from_slice(&bias[patch.columns()]);
            }
            for first_row in patch.rows().step_by(LEFT_ROWS) {
                multiply(tile, &strips[first_row / LEFT_ROWS], packed, &start, first_row, &mut patch);
            }
        });
    });
    LEFT.set(kept);
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn multiply_strips<const COLUMNS: usize>(
    tile: Tile,
    left: &Strip<LEFT_ROWS>,
    right: &Strip<MAX_COLUMNS>,
    bias: &[f32; MAX_COLUMNS],
    first_row: usize,
    out: &mut Patch,
) {
    assert_eq!(tile.columns, COLUMNS);
    let mut sums = [0; ROWS * MAX_COLUMNS];
    let depth = left.depth;
    // Sums of floats cannot overflow, so they need no blocks.
    let step = if tile.cell == Cell::Bf16 { depth } else { BLOCK };
    for (block, first) in (0..depth).step_by(step).enumerate() {
        let cells = step.min(depth - first);
        let left_scales = left.scales[block];
        let right_scales = right.scales[block];
        for (panel, column) in (0..right.rows).step_by(COLUMNS).enumerate() {
            let right_panel = &right.cells()[column * depth + first * COLUMNS..][..cells * COLUMNS];
            let scales = &right_scales.as_chunks::<COLUMNS>().0[panel];
            let bias = &bias.as_chunks().0[panel];
            for top in (0..left.rows).step_by(ROWS) {
                let rows = top..left.rows.min(top + ROWS);
                for row in rows.clone() {
                    prefetch::<COLUMNS>(out.row(first_row + row)[column..].as_ptr());
                }
                tile.multiply(&left.cells()[top * depth + first * ROWS..][..cells * ROWS], right_panel, &mut sums);
                for (row, sums) in rows.zip(sums.as_chunks::<COLUMNS>().0) {
                    let out = &mut out.row(first_row + row)[column..];
                    let start = (block == 0).then_some(bias);
                    if let Some(whole) = out.first_chunk_mut() {
                        add_sums(tile.cell, sums, left_scales[row], scales, start, whole);
                    } else {
                        let mut padded = std::array::from_fn(|column| out.get(column).copied().unwrap_or(0.0));
                        add_sums(tile.cell, sums, left_scales[row], scales, start, &mut padded);
                        out.copy_from_slice(&padded[..out.len()]);
                    }
                }
            }
        }
    }
}

/// Adds the value of each sum to `start` if there is one, and else to `out`.
#[inline(always)]
fn add_sums<const N: usize>(
    cell: Cell,
    sums: &[u32; N],
    scale: f32,
    scales: &[f32; N],
    start: Option<&[f32; N]>,
    out: &mut [f32; N],
) {
    let mut totals = *start.unwrap_or(out);
    if cell == Cell::Bf16 {
        totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += f32::from_bits(sum));
    } else {
        for column in 0..N {
            totals[column] += sums[column] as i32 as f32 * scale * scales[column];
        }
    }
    *out = totals;
}

#[cfg(test)]
mod tests {
    use super::tile::all_shapes;
    use super::*;
    use crate::kernels::testing::{assert_close, plain_product, random};

    fn all_products() -> impl Iterator<Item = Products> {
        let all = all_shapes().into_iter().map(Products::Narrow).chain([Products::F32]);
        #[cfg(target_arch = "x86_64")]
        let all = all.chain(Amx::supported().map(Products::Amx));
        all
    }

    fn product(products: Products, left: Matrix, right: Matrix, bias: Option<&[f32]>) -> Vec<f32> {
        let mut out = vec![f32::INFINITY; left.rows * right.columns];
        products.multiply(left, right, bias, &mut out);
        out
    }

    #[test]
    fn products_agree_with_the_plain_one_in_every_layout() {
        for (rows, depth, columns) in [(1, 1, 1), (7, 3, 5), (53, 1031, 70), (5, 1, 130), (1, 64, 2), (161, 33, 17)] {
            let a = random(rows * depth, 1);
            let b = random(depth * columns, 2);
            let bias = random(columns, 3);
            for left in [Matrix::new(&a, depth), Matrix::new(&a, rows).transposed()] {
                for right in [Matrix::new(&b, columns), Matrix::new(&b, depth).transposed()] {
                    let expected = plain_product(left, right, &bias);
                    for products in all_products() {
                        let tolerance = if matches!(products, Products::F32) { 1e-5 } else { 1e-2 };
                        assert_close(
                            &product(products, left, right, Some(&bias)),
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
            let sum = product(products, Matrix::new(&ones, 4096), Matrix::new(&ones, 1), None);
            assert_close(&sum, &[4096.0], 1e-5, products.name());
        }
    }

    #[test]
    fn a_nan_is_not_rounded_away() {
        let with_nan = [1.0, f32::NAN, 1.0, 1.0];
        let ones = [1.0; 4];
        for products in all_products() {
            for left in [Matrix::new(&with_nan, 2), Matrix::new(&with_nan, 2).transposed()] {
                assert!(product(products, left, Matrix::new(&ones, 2), None).iter().any(|x| x.is_nan()));
            }
        }
    }
}
