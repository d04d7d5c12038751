//! Operands as the matrix unit reads them: squares of 16 by 16 cells, each cell two `bf16` that are summed together.

use std::arch::x86_64::*;
use std::array;
use std::mem::transmute;

use crate::kernels::Matrix;
use crate::kernels::matmul::strip::prefetch;

pub const SIDE: usize = 16;
/// Rows in a panel, which has a pair of squares for each [`STEP`] of their length.
pub const PANEL: usize = 2 * SIDE;
/// A square's length along the summed dimension.
pub const STEP: usize = 2 * SIDE;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Square([[u32; SIDE]; SIDE]);

/// What a line of a square holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Lines {
    /// One row's cells, as in the left operand.
    Rows,
    /// One cell of each row, as in the right operand.
    Cells,
}

/// Fills `panels`, one after the other, with the rows of `matrix`. Zeros pad the last of them, and each row.
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub fn pack(matrix: Matrix, lines: Lines, panels: &mut [[Square; 2]]) {
    let steps = matrix.columns.div_ceil(STEP);
    let halves = 2 * panels.len() / steps;
    let mut store = |half: usize, step: usize, read: [__m512i; SIDE], as_read: Lines| {
        let square = if as_read == lines { read } else { transposed(read) };
        // SAFETY: both types are plain bits of one size.
        panels[half / 2 * steps + step][half % 2] = unsafe { transmute::<[__m512i; SIDE], Square>(square) };
    };
    // Each way reads memory in its order, and asks for what the next iteration of the outer loop will read.
    if matrix.column_step == 1 {
        for half in 0..halves {
            for step in 0..steps {
                let mut read = [_mm512_setzero_si512(); SIDE];
                for (line, row) in read.iter_mut().zip(half * SIDE..matrix.rows) {
                    let values = &matrix.row(row)[step * STEP..];
                    prefetch::<STEP>(values.as_ptr().wrapping_add(SIDE * matrix.row_step));
                    *line = narrowed(load(values, 0), load(values, SIDE));
                }
                store(half, step, read, Lines::Rows);
            }
        }
    } else {
        let matrix = matrix.transposed();
        let interleaving: [u16; STEP] = array::from_fn(|at| (at / 2 + at % 2 * SIDE) as u16);
        // SAFETY: as above.
        let interleaving = unsafe { transmute::<[u16; STEP], __m512i>(interleaving) };
        for step in 0..steps {
            let rows: [_; STEP] =
                array::from_fn(|at| step * STEP + at).map(|row| if row < matrix.rows { matrix.row(row) } else { &[] });
            for half in 0..halves {
                let mut read = [_mm512_setzero_si512(); SIDE];
                for (line, [low, high]) in read.iter_mut().zip(rows.as_chunks::<2>().0) {
                    for row in [low, high] {
                        prefetch::<SIDE>(row.as_ptr().wrapping_add(STEP * matrix.row_step + half * SIDE));
                    }
                    *line = _mm512_permutexvar_epi16(
                        interleaving,
                        narrowed(load(low, half * SIDE), load(high, half * SIDE)),
                    );
                }
                store(half, step, read, Lines::Cells);
            }
        }
    }
}

/// Sixteen values from `first` on, with zeros past the end.
#[inline]
#[target_feature(enable = "avx512f")]
fn load(values: &[f32], first: usize) -> __m512 {
    let values = values.get(first..).unwrap_or_default();
    let present = (1_u32 << values.len().min(SIDE)) - 1;
    // SAFETY: only the lanes that lie inside the slice are read.
    unsafe { _mm512_maskz_loadu_ps(present as u16, values.as_ptr()) }
}

#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
fn narrowed(first: __m512, second: __m512) -> __m512i {
    // SAFETY: both types are 512 plain bits.
    unsafe { transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second, first)) }
}

/// Four perfect shuffles of sixteen lines transpose them.
#[inline]
#[target_feature(enable = "avx512f")]
fn transposed(mut lines: [__m512i; SIDE]) -> [__m512i; SIDE] {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for _ in 0..4 {
        let before = lines;
        for line in 0..SIDE / 2 {
            lines[2 * line] = _mm512_permutex2var_epi32(before[line], low, before[line + SIDE / 2]);
            lines[2 * line + 1] = _mm512_permutex2var_epi32(before[line], high, before[line + SIDE / 2]);
        }
    }
    lines
}
