//! The operands of training's products, narrowed to 16 bits and laid out for a tile.
//!
//! A value becomes a `bf16` where the CPU multiplies those, else an integer of 12 bits with a scale for each block of
//! a row, which AVX2 multiplies twice as fast as `f32`.

use std::array;
use std::cell::RefCell;

use multiversion::multiversion;

use super::float::Matrix;
use super::steps::round_to_bits;
use super::tile::{Cell, MAX_COLUMNS};

/// Cells in a block. Its 512 products of at most `LARGEST²` just fit an `i32`.
pub const BLOCK: usize = 256;
const LARGEST: f32 = 2047.0;
const CACHE_LINE: usize = 64;

/// Up to `N` rows as panels. It is refilled in place, so that packing allocates nothing.
#[derive(Default)]
pub struct Strip<const N: usize> {
    memory: Vec<u32>,
    /// Where the cells begin in `memory`: on a cache line, which a wide load must not straddle.
    start: usize,
    pub rows: usize,
    /// Cells in a row.
    pub depth: usize,
    /// For each block, what each row's integers are multiplied by.
    pub scales: Vec<[f32; N]>,
}

thread_local!(static GATHERED: RefCell<Vec<f32>> = RefCell::new(vec![0.0; 2 * BLOCK * MAX_COLUMNS]));

impl<const N: usize> Strip<N> {
    pub fn cells(&self) -> &[u32] {
        &self.memory[self.start..]
    }

    /// Rows are moved `GROUP` at a time, which must divide `panel_rows`.
    pub fn pack<const GROUP: usize>(&mut self, cell: Cell, matrix: Matrix, panel_rows: usize) {
        assert!(matrix.rows <= N && N.is_multiple_of(panel_rows) && panel_rows.is_multiple_of(GROUP));
        (self.rows, self.depth) = (matrix.rows, matrix.columns.div_ceil(2));
        self.memory.resize(self.memory.len().max(N * self.depth + CACHE_LINE), 0);
        self.start = self.memory.as_ptr().align_offset(CACHE_LINE).min(CACHE_LINE);
        self.scales.resize(self.depth.div_ceil(BLOCK), [1.0; N]);
        if matrix.column_step == 1 {
            pack_along_rows::<N, GROUP>(cell, matrix, panel_rows, self);
        } else {
            GATHERED.with_borrow_mut(|gathered| {
                pack_across_rows::<N, GROUP>(cell, matrix, panel_rows, gathered.as_chunks_mut().0, self);
            });
        }
    }

    /// Where in `memory` the first cell of `row` is.
    fn place(&self, row: usize, panel_rows: usize) -> usize {
        self.start + row / panel_rows * panel_rows * self.depth + row % panel_rows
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

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack_along_rows<const N: usize, const GROUP: usize>(
    cell: Cell,
    matrix: Matrix,
    panel_rows: usize,
    strip: &mut Strip<N>,
) {
    let mut encoded = [[0_u32; BLOCK]; GROUP];
    for first_row in (0..matrix.rows).step_by(GROUP) {
        for block in 0..strip.scales.len() {
            let first = 2 * BLOCK * block;
            let count = (2 * BLOCK).min(matrix.columns - first);
            for (row, encoded) in (first_row..matrix.rows).zip(&mut encoded) {
                let values = &matrix.values[row * matrix.row_step + first..][..count];
                encoded[(count - 1) / 2] = 0;
                let halves = bytemuck::cast_slice_mut::<u32, u16>(encoded).iter_mut().zip(values);
                if cell == Cell::Bf16 {
                    halves.for_each(|(half, &x)| *half = (round_to_bf16(x) >> 16) as u16);
                    strip.scales[block][row] = 1.0;
                } else {
                    let gain = gain(values.iter().fold(0, |largest, &x| largest.max(magnitude(x))));
                    halves.for_each(|(half, x)| *half = round_to_bits(x * gain) as u16);
                    strip.scales[block][row] = 1.0 / gain;
                }
            }
            let place = strip.place(first_row, panel_rows) + block * BLOCK * panel_rows;
            let places = &mut strip.memory[place..];
            for index in 0..count.div_ceil(2).min(BLOCK) {
                let cells: [u32; GROUP] = array::from_fn(|row| encoded[row][index]);
                places[index * panel_rows..][..GROUP].copy_from_slice(&cells);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn pack_across_rows<const N: usize, const GROUP: usize>(
    cell: Cell,
    matrix: Matrix,
    panel_rows: usize,
    gathered: &mut [[f32; N]],
    strip: &mut Strip<N>,
) {
    let places: [usize; N] = array::from_fn(|row| strip.place(row, panel_rows));
    for (block, scales) in strip.scales.iter_mut().enumerate() {
        let first = 2 * BLOCK * block;
        let count = (2 * BLOCK).min(matrix.columns - first);
        // A block is gathered first: its columns lie a power of two apart, and would not stay in the cache.
        for (column, gathered) in gathered[..count].iter_mut().enumerate() {
            let values = &matrix.values[(first + column) * matrix.column_step..][..matrix.rows];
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
                strip.memory[places[row] + offset..][..GROUP].copy_from_slice(&encoded[row..][..GROUP]);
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
