//! The innermost product of bytes: its layout, its plain version, and the choice among the vector ones.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use super::quantise::{self, CELLS, GROUP};
use crate::kernels::block::{self, LANES};
use crate::kernels::{Kernels, verified};

/// Six rows of sums fit the registers of every vector family.
pub const ROWS: usize = 6;
/// A group of weights has this many cells for each column: where its sum starts, its scale, then its levels.
pub const WEIGHT_CELLS: usize = 2 + CELLS;

/// One group of each of [`ROWS`] inputs.
#[derive(Clone, Copy)]
pub struct Inputs {
    pub levels: [[u32; CELLS]; ROWS],
    pub scales: [f32; ROWS],
}

impl Inputs {
    pub const EMPTY: Self = Self { levels: [[0; CELLS]; ROWS], scales: [0.0; ROWS] };
}

/// One group of the outputs of those inputs.
pub type Outputs = [[f32; GROUP]; ROWS];

/// How a tile reads the inputs and sums their products.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Sums {
    Signed,
    /// Inputs count from 128, and each sum starts at what undoes that.
    Offset,
    /// Likewise, but in two wrapping sums of 16 bits, one for each half of a cell.
    OffsetHalves,
}

type Run = unsafe fn(inputs: &[Inputs], weights: &[u32], outputs: &mut Outputs, first_column: usize);

#[derive(Clone, Copy, Debug)]
pub struct Int8Tile {
    pub name: &'static str,
    pub family: Kernels,
    pub(super) columns: usize,
    sums: Sums,
    run: Run,
}

impl Int8Tile {
    /// # Safety
    /// This CPU must have every feature that `run` is compiled for.
    pub(super) unsafe fn new(name: &'static str, family: Kernels, sums: Sums, columns: usize, run: Run) -> Self {
        Self { name, family, columns, sums, run }
    }

    /// The level of an input of zero.
    pub(super) fn zero_point(&self) -> u8 {
        if self.sums == Sums::Signed { 0 } else { 128 }
    }

    /// Writes one column of a group of weights, which holds a cell of each column, then the next of each, and so on.
    pub(super) fn pack(&self, (levels, scale): ([i8; GROUP], f32), column: usize, group: &mut [u32]) {
        let cells: [[i8; 4]; CELLS] = bytemuck::cast(levels);
        let undo_half = |first: usize| {
            let sum: i32 = cells.iter().map(|cell| i32::from(cell[first]) + i32::from(cell[first + 1])).sum();
            -i32::from(self.zero_point()) * sum
        };
        let start = match self.sums {
            Sums::OffsetHalves => bytemuck::cast([undo_half(0) as i16, undo_half(2) as i16]),
            Sums::Signed | Sums::Offset => (undo_half(0) + undo_half(2)) as u32,
        };
        let cells = [start, scale.to_bits()].into_iter().chain(cells.map(bytemuck::cast));
        for (place, cell) in group[column..].iter_mut().step_by(self.columns).zip(cells) {
            *place = cell;
        }
    }

    /// Adds the products of all groups to `columns` of the outputs.
    #[inline(always)]
    pub(super) fn multiply(&self, inputs: &[Inputs], weights: &[u32], outputs: &mut Outputs, first_column: usize) {
        debug_assert_eq!(weights.len(), inputs.len() * WEIGHT_CELLS * self.columns);
        // SAFETY: whoever built the tile checked the CPU's features.
        unsafe { (self.run)(inputs, weights, outputs, first_column) }
    }

    /// Multiplies every hard case by every other. Scales of a few bits keep the float sums exact, fused or not.
    fn agrees_with_plain(&self) -> bool {
        const GROUPS: usize = 2;
        let cases = quantise::hard_cases();
        (0..cases.len()).step_by(ROWS).all(|first_case| {
            let mut inputs = [Inputs::EMPTY; GROUPS];
            let mut weights = vec![0; GROUPS * WEIGHT_CELLS * self.columns];
            let mut ours = [[1.0; GROUP]; ROWS];
            let mut expected = ours;
            let first_column = GROUP - self.columns;
            for (group, weights) in weights.chunks_exact_mut(WEIGHT_CELLS * self.columns).enumerate() {
                let case = |index: usize| &cases[(first_case + index) % cases.len()];
                for (row, expected) in expected.iter_mut().enumerate() {
                    let bytes = bytemuck::cast_mut(&mut inputs[group].levels[row]);
                    quantise::inputs(case(row), &[0.0; GROUP], &[1.0; GROUP], self.zero_point(), bytes);
                    let bytes = bytes.map(|byte| byte.wrapping_sub(self.zero_point()) as i8);
                    inputs[group].scales[row] = (1 + row + group) as f32;
                    for column in 0..self.columns {
                        let (levels, _) = quantise::weights(case(column + 8 * group));
                        let scale = (1 + column % 7) as f32;
                        self.pack((levels, scale), column, weights);
                        let sum: i32 = bytes.iter().zip(levels).map(|(&x, w)| i32::from(x) * i32::from(w)).sum();
                        expected[first_column + column] += sum as f32 * scale * inputs[group].scales[row];
                    }
                }
            }
            self.multiply(&inputs, &weights, &mut ours, first_column);
            ours == expected
        })
    }
}

/// Sums in `f32`, which holds them exactly, and which the compiler gives to whatever vectors the target always has.
fn portable(inputs: &[Inputs], weights: &[u32], outputs: &mut Outputs, first_column: usize) {
    let groups = weights.as_chunks::<LANES>().0.as_chunks::<WEIGHT_CELLS>().0;
    let level = |cell: u32, byte: usize| ((cell.to_le() << (24 - 8 * byte)) as i32 >> 24) as f32;
    let mut rows = [[0.0; LANES]; GROUP];
    let mut columns = [[0.0; LANES]; GROUP];
    let mut sums = [[0.0; LANES]; block::ROWS];
    for (inputs, [_, scales, cells @ ..]) in inputs.iter().zip(groups) {
        for cell in 0..CELLS {
            for byte in 0..4 {
                columns[4 * cell + byte] = cells[cell].map(|cell| level(cell, byte));
                rows[4 * cell + byte].iter_mut().zip(&inputs.levels).for_each(|(x, row)| *x = level(row[cell], byte));
            }
        }
        block::narrow(&rows, 0, &columns, &mut sums);
        for ((sums, scale), outputs) in sums.iter().zip(inputs.scales).zip(&mut *outputs) {
            for ((output, sum), &column_scale) in outputs[first_column..].iter_mut().zip(sums).zip(scales) {
                *output += sum * f32::from_bits(column_scale) * scale;
            }
        }
    }
}

fn supported() -> Vec<Int8Tile> {
    #[cfg(target_arch = "x86_64")]
    let vector = super::x86::supported();
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    let vector = super::arm::supported();
    #[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
    let vector = Vec::new();
    // SAFETY: it needs no CPU feature.
    let portable = unsafe { Int8Tile::new("portable", Kernels::Portable, Sums::Signed, LANES, portable) };
    vector.into_iter().chain([portable]).collect()
}

/// The tiles that this CPU runs, best first.
pub fn detected() -> &'static [Int8Tile] {
    static TILES: LazyLock<Vec<Int8Tile>> =
        LazyLock::new(|| verified(supported(), Int8Tile::agrees_with_plain, |tile| tile.name));
    &TILES
}

/// Every tile that this CPU runs, and on x86-64 the body of the AVX-512 one, so that it is tested without AVX-512.
#[cfg(test)]
pub fn all_for_tests() -> Vec<Int8Tile> {
    let tiles = supported().into_iter();
    #[cfg(target_arch = "x86_64")]
    let tiles = tiles.chain([super::x86::tests::vnni_in_plain_rust()]);
    tiles.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tile_of_this_cpu_agrees_with_the_plain_product() {
        for tile in all_for_tests() {
            assert!(tile.agrees_with_plain(), "{tile:?}");
            println!("agrees: {}", tile.name);
        }
    }

    #[test]
    fn the_check_catches_a_tile_that_reads_levels_wrongly() {
        let portable = *supported().last().unwrap();
        assert!(!Int8Tile { sums: Sums::Offset, ..portable }.agrees_with_plain());
    }
}
