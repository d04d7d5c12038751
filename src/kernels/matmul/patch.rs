//! Cuts a product's result into rectangles, for threads to write side by side.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

pub struct Patch<'a> {
    matrix: *mut f32,
    width: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    borrowed: PhantomData<&'a mut [f32]>,
}

// SAFETY: a patch is the only way to its values, as a `&mut [f32]` is.
unsafe impl Send for Patch<'_> {}

impl<'a> Patch<'a> {
    /// Patches of up to `columns` that cover `matrix` and do not overlap. Rows are shared out too, in multiples of
    /// `row_unit`, but only where the columns alone would leave threads idle.
    pub fn cut(matrix: &'a mut [f32], width: usize, row_unit: usize, columns: usize) -> Vec<Self> {
        let height = matrix.len() / width;
        let matrix = matrix.as_mut_ptr();
        let bands = (2 * rayon::current_num_threads()).div_ceil(width.div_ceil(columns));
        let rows = height.div_ceil(row_unit).div_ceil(bands).max(1) * row_unit;
        let mut patches = Vec::new();
        for top in (0..height).step_by(rows) {
            for left in (0..width).step_by(columns) {
                let rows = top..height.min(top + rows);
                let columns = left..width.min(left + columns);
                patches.push(Self { matrix, width, rows, columns, borrowed: PhantomData });
            }
        }
        patches
    }

    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(self.rows.contains(&row));
        // SAFETY: these values lie inside the borrowed matrix, and in no other patch.
        unsafe {
            std::slice::from_raw_parts_mut(self.matrix.add(row * self.width + self.columns.start), self.columns.len())
        }
    }
}
