//! The operands of training's products, narrowed to 16 bits and laid out for a tile.
//!
//! A value becomes a `bf16` where the CPU multiplies those, else an integer of 12 bits with a scale for each block of
//! a row, which AVX2 multiplies twice as fast as `f32`.
#![allow(unsafe_code)]

use std::array;
use std::cell::RefCell;

use multiversion::multiversion;

use super::tile::{Cell, MAX_COLUMNS};
use crate::kernels::Matrix;
use crate::kernels::aligned::Aligned;
use crate::kernels::rowwise::round_to_bits;

/// Cells in a block. Its 512 products of at most `LARGEST²` just fit an `i32`.
pub const BLOCK: usize = 256;
const LARGEST: f32 = 2047.0;
/// How many columns ahead a gather asks for memory.
const AHEAD: usize = 12;

/// Up to `N` rows as panels. It is refilled in place, so that packing allocates nothing.
#[derive(Default)]
pub struct Strip<const N: usize> {
    cells: Aligned<u32>,
    pub rows: usize,
    /// Cells in a row.
    pub depth: usize,
    /// For each block, what each row's integers are multiplied by.
    pub scales: Vec<[f32; N]>,
}

thread_local!(static GATHERED: RefCell<Aligned<f32>> = RefCell::default());

impl<const N: usize> Strip<N> {
    pub fn cells(&self) -> &[u32] {
        self.cells.as_slice()
    }

    /// Rows are moved `GROUP` at a time, which must divide `panel_rows`.
    pub fn pack<const GROUP: usize>(&mut self, cell: Cell, matrix: Matrix, panel_rows: usize) {
        assert!(matrix.rows <= N && N.is_multiple_of(panel_rows) && panel_rows.is_multiple_of(GROUP));
        self.rows = matrix.rows;
        self.depth = matrix.columns.div_ceil(2);
        self.scales.resize(self.depth.div_ceil(BLOCK), [1.0; N]);
        let cells = self.cells.sized(N * self.depth);
        let scales = &mut self.scales[..];
        if matrix.column_step == 1 {
            pack_along_rows::<N, GROUP>(cell, matrix, panel_rows, cells, scales);
        } else {
            GATHERED.with_borrow_mut(|gathered| {
                let gathered = gathered.sized(2 * BLOCK * MAX_COLUMNS).as_chunks_mut().0;
                pack_across_rows::<N, GROUP>(cell, matrix, panel_rows, gathered, cells, scales);
            });
        }
    }
}

/// Among a strip's cells, where the first of `row` is.
fn place(row: usize, panel_rows: usize, depth: usize) -> usize {
    row / panel_rows * panel_rows * depth + row % panel_rows
}

/// Asks for `N` values to be brought into the cache. Pieces of a matrix's rows lie too far apart for the CPU to guess.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch<const N: usize>(first: *const f32) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..N).step_by(16) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has the instruction, and it does not fault on any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(first.wrapping_add(offset).cast()) };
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
fn gain(largest: u32) -> f32 {
    LARGEST / f32::from_bits(largest.max(magnitude(1e-30)))
}

/// The high 16 bits are the `bf16` nearest to `x`.
#[inline(always)]
fn round_to_bf16(x: f32) -> u32 {
    x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1))
}

/// Writes the first `count` cells of the `rows` side by side, each `step` after the one before.
#[inline(always)]
fn interleave<const GROUP: usize>(rows: &[[u32; BLOCK]; GROUP], count: usize, out: &mut [u32], step: usize) {
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    while done + 4 <= count.min(BLOCK) {
        use std::arch::x86_64::*;
        let out = &mut out[done * step..][..3 * step + GROUP];
        let four = |row: usize| bytemuck::cast::<[u32; 4], __m128i>(array::from_fn(|at| rows[row][done + at]));
        for first in (0..GROUP).step_by(4) {
            let kept = 4.min(GROUP - first);
            let [a, b, c, d] = [0, 1, 2, 3].map(|row| four((first + row) % GROUP));
            // SAFETY: every x86-64 has these instructions.
            let transposed = unsafe {
                let [ab, cd] = [_mm_unpacklo_epi32(a, b), _mm_unpacklo_epi32(c, d)];
                let [later_ab, later_cd] = [_mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d)];
                [
                    _mm_unpacklo_epi64(ab, cd),
                    _mm_unpackhi_epi64(ab, cd),
                    _mm_unpacklo_epi64(later_ab, later_cd),
                    _mm_unpackhi_epi64(later_ab, later_cd),
                ]
            };
            for (index, transposed) in bytemuck::cast::<_, [[u32; 4]; 4]>(transposed).iter().enumerate() {
                out[index * step + first..][..kept].copy_from_slice(&transposed[..kept]);
            }
        }
        done += 4;
    }
    while done < count {
        out[done * step..][..GROUP].copy_from_slice(&rows.each_ref().map(|row| row[done]));
        done += 1;
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack_along_rows<const N: usize, const GROUP: usize>(
    cell: Cell,
    matrix: Matrix,
    panel_rows: usize,
    cells: &mut [u32],
    scales: &mut [[f32; N]],
) {
    let mut encoded = [[0_u32; BLOCK]; GROUP];
    for first_row in (0..matrix.rows).step_by(GROUP) {
        for (block, scales) in scales.iter_mut().enumerate() {
            let first = 2 * BLOCK * block;
            let count = (2 * BLOCK).min(matrix.columns - first);
            for (row, encoded) in (first_row..matrix.rows).zip(&mut encoded) {
                let values = &matrix.values[row * matrix.row_step + first..][..count];
                encoded[(count - 1) / 2] = 0;
                let halves = bytemuck::cast_slice_mut::<u32, u16>(encoded).iter_mut().zip(values);
                if cell == Cell::Bf16 {
                    halves.for_each(|(half, &x)| *half = (round_to_bf16(x) >> 16) as u16);
                } else {
                    let gain = gain(values.iter().fold(0, |largest, &x| largest.max(magnitude(x))));
                    halves.for_each(|(half, x)| *half = round_to_bits(x * gain) as u16);
                    scales[row] = 1.0 / gain;
                }
            }
            let place = place(first_row, panel_rows, cells.len() / N) + block * BLOCK * panel_rows;
            interleave(&encoded, count.div_ceil(2), &mut cells[place..], panel_rows);
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack_across_rows<const N: usize, const GROUP: usize>(
    cell: Cell,
    matrix: Matrix,
    panel_rows: usize,
    gathered: &mut [[f32; N]],
    cells: &mut [u32],
    scales: &mut [[f32; N]],
) {
    let places: [usize; N] = array::from_fn(|row| place(row, panel_rows, cells.len() / N));
    for (block, scales) in scales.iter_mut().enumerate() {
        let first = 2 * BLOCK * block;
        let count = (2 * BLOCK).min(matrix.columns - first);
        // A block is gathered first: its columns lie a power of two apart, and would not stay in the cache.
        for (column, gathered) in gathered[..count].iter_mut().enumerate() {
            let values = &matrix.values[(first + column) * matrix.column_step..][..matrix.rows];
            prefetch::<N>(values.as_ptr().wrapping_add(AHEAD * matrix.column_step));
            match values.first_chunk() {
                Some(whole) => *gathered = *whole,
                None => gathered[..matrix.rows].copy_from_slice(values),
            }
        }
        gathered[count..count.next_multiple_of(2)].fill([0.0; N]);
        let gathered = &gathered[..count.next_multiple_of(2)];
        let gains = if cell == Cell::Bf16 { [1.0; N] } else { largest_of_each(gathered).map(gain) };
        *scales = gains.map(|gain| 1.0 / gain);
        let mut encoded = [0; N];
        for (index, [low, high]) in gathered.as_chunks::<2>().0.iter().enumerate() {
            if cell == Cell::Bf16 {
                for row in 0..N {
                    encoded[row] = round_to_bf16(low[row]) >> 16 | round_to_bf16(high[row]) & 0xffff_0000;
                }
            } else {
                for row in 0..N {
                    encoded[row] =
                        round_to_bits(low[row] * gains[row]) & 0xffff | round_to_bits(high[row] * gains[row]) << 16;
                }
            }
            let offset = (block * BLOCK + index) * panel_rows;
            for row in (0..N).step_by(GROUP) {
                cells[places[row] + offset..][..GROUP].copy_from_slice(&encoded[row..][..GROUP]);
            }
        }
    }
}

#[inline(always)]
fn largest_of_each<const N: usize>(columns: &[[f32; N]]) -> [u32; N] {
    let mut largest = [0; N];
    for column in columns {
        for row in 0..N {
            largest[row] = largest[row].max(magnitude(column[row]));
        }
    }
    largest
}
