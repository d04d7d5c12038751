//! Views of matrices, and their product in `f32` by the `gemm` crate.
#![allow(unsafe_code)]

/// A view of a matrix in a slice.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(super) values: &'a [f32],
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) row_step: usize,
    pub(super) column_step: usize,
}

impl<'a> Matrix<'a> {
    /// All of `values`, row by row.
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        Self::strided(values, values.len() / columns, columns, columns)
    }

    pub fn strided(values: &'a [f32], rows: usize, columns: usize, row_step: usize) -> Self {
        assert!(holds(values, rows, columns, row_step));
        Self { values, rows, columns, row_step, column_step: 1 }
    }

    /// Of a matrix that is not transposed.
    #[inline(always)]
    pub(super) fn row(&self, row: usize) -> &'a [f32] {
        debug_assert_eq!(self.column_step, 1);
        &self.values[row * self.row_step..][..self.columns]
    }

    /// Up to `limit` rows, from `first` on.
    pub(super) fn some_rows(self, first: usize, limit: usize) -> Self {
        Self { values: &self.values[first * self.row_step..], rows: limit.min(self.rows - first), ..self }
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, row_step: self.column_step, column_step: self.row_step, ..self }
    }
}

fn holds(values: &[f32], rows: usize, columns: usize, row_step: usize) -> bool {
    columns <= row_step && (rows == 0 || (rows - 1) * row_step + columns <= values.len())
}

/// Writes `scale · left · right` on this thread, with `out_step` from one row of `out` to the next.
pub fn multiply_f32(left: Matrix, right: Matrix, scale: f32, out: &mut [f32], out_step: usize) {
    assert!(left.columns == right.rows && holds(out, left.rows, right.columns, out_step));
    // SAFETY: each view was checked to lie inside its slice, and `out` is borrowed apart from the other two.
    unsafe {
        gemm::gemm(
            left.rows,
            right.columns,
            left.columns,
            out.as_mut_ptr(),
            1,
            out_step as isize,
            false,
            left.values.as_ptr(),
            left.column_step as isize,
            left.row_step as isize,
            right.values.as_ptr(),
            right.column_step as isize,
            right.row_step as isize,
            0.0,
            scale,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
