//! The innermost product of training.
//!
//! Both operands come as panels of 32-bit cells. A cell holds neighbouring values along the summed dimension,
//! and a panel holds one cell of each of its rows, then the next cell of each, and so on.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use crate::kernels::{Kernels, verified};

/// Rows in a left panel. Six rows of sums fit the registers of AVX2 and of AVX-512.
pub const ROWS: usize = 6;
pub const MAX_COLUMNS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Cell {
    /// Two `i16`, summed as `i32`.
    Shorts,
    /// Two `bf16`, summed as `f32`.
    Bf16,
}

impl Cell {
    /// `sum` plus the dot product of two cells.
    fn add_dot(self, sum: u32, left: u32, right: u32) -> u32 {
        let halves = |cell: u32| [cell as u16, (cell >> 16) as u16];
        let pairs = halves(left).into_iter().zip(halves(right));
        match self {
            Self::Shorts => {
                pairs.fold(sum, |sum, (l, r)| sum.wrapping_add_signed(i32::from(l as i16) * i32::from(r as i16)))
            }
            Self::Bf16 => {
                let widen = |bits: u16| f32::from_bits(u32::from(bits) << 16);
                pairs.fold(f32::from_bits(sum), |sum, (l, r)| sum + widen(l) * widen(r)).to_bits()
            }
        }
    }
}

type Run = unsafe fn(left: &[u32], right: &[u32], sums: &mut [u32]);

/// Multiplies a panel of [`ROWS`] rows by a panel of `columns` rows.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub name: &'static str,
    pub(super) family: Kernels,
    pub(super) cell: Cell,
    pub(super) columns: usize,
    run: Run,
}

impl Tile {
    /// # Safety
    /// This CPU must have every feature that `run` is compiled for.
    #[cfg(target_arch = "x86_64")]
    pub(super) unsafe fn new(name: &'static str, family: Kernels, cell: Cell, columns: usize, run: Run) -> Self {
        Self { name, family, cell, columns, run }
    }

    /// Fills the first `ROWS × columns` of `sums`, row by row, with the bits of each sum.
    #[inline(always)]
    pub(super) fn multiply(&self, left: &[u32], right: &[u32], sums: &mut [u32; ROWS * MAX_COLUMNS]) {
        debug_assert_eq!(left.len() * self.columns, right.len() * ROWS);
        // SAFETY: whoever built the tile checked the CPU's features.
        unsafe { (self.run)(left, right, &mut sums[..ROWS * self.columns]) }
    }

    fn agrees_with_plain(&self) -> bool {
        const DEPTH: usize = 37;
        let cell = |index: usize| {
            let bits = xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as u32;
            // Magnitudes from 2 to 4 keep every float sum exact, whatever its order.
            if self.cell == Cell::Bf16 { bits & 0x807f_807f | 0x4000_4000 } else { bits }
        };
        let cells: Vec<u32> = (0..DEPTH * (ROWS + self.columns)).map(cell).collect();
        let (left, right) = cells.split_at(DEPTH * ROWS);
        let mut ours = [0; ROWS * MAX_COLUMNS];
        let mut expected = [0; ROWS * MAX_COLUMNS];
        self.multiply(left, right, &mut ours);
        plain(self.cell, self.columns, left, right, &mut expected);
        ours == expected
    }
}

/// What every tile must give. Far too slow for use.
fn plain(cell: Cell, columns: usize, left: &[u32], right: &[u32], sums: &mut [u32]) {
    for (place, sum) in sums[..ROWS * columns].iter_mut().enumerate() {
        let cells = left.chunks_exact(ROWS).zip(right.chunks_exact(columns));
        *sum = cells.fold(0, |sum, (left, right)| cell.add_dot(sum, left[place / columns], right[place % columns]));
    }
}

fn supported() -> Vec<Tile> {
    #[cfg(target_arch = "x86_64")]
    return super::x86::supported();
    #[cfg(not(target_arch = "x86_64"))]
    Vec::new()
}

/// The vector tiles that this CPU runs, best first.
pub(super) fn detected() -> &'static [Tile] {
    static TILES: LazyLock<Vec<Tile>> =
        LazyLock::new(|| verified(supported(), Tile::agrees_with_plain, |tile| tile.name));
    &TILES
}

/// Every tile that this CPU runs, and plain ones in the shapes of AVX-512, so that all packing is tested anywhere.
#[cfg(test)]
pub(super) fn all_shapes() -> Vec<Tile> {
    let wide = |cell, run| Tile { name: "plain, wide", family: Kernels::Portable, cell, columns: 64, run };
    let mut tiles = supported();
    tiles.push(wide(Cell::Shorts, |left, right, sums| plain(Cell::Shorts, 64, left, right, sums)));
    tiles.push(wide(Cell::Bf16, |left, right, sums| plain(Cell::Bf16, 64, left, right, sums)));
    tiles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tile_of_this_cpu_agrees_with_the_plain_one() {
        for tile in all_shapes() {
            assert!(tile.agrees_with_plain(), "{tile:?}");
        }
    }

    #[test]
    fn the_check_catches_a_tile_that_reads_cells_wrongly() {
        assert!(!Tile { cell: Cell::Shorts, ..all_shapes().pop().unwrap() }.agrees_with_plain());
    }
}
