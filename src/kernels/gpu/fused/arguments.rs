//! Checks tensors against the sizes that a kernel is told, and sizes its grid.

use anyhow::{Result, ensure};
use candle_core::{DType, Shape, Tensor};

use super::Fused;
use crate::kernels::gpu::launch::{Argument, THREADS, VECTOR, WARPS, check_layout, check_size, require};
use crate::kernels::gpu::operations::get_or_make;
use crate::kernels::gpu::product::{Epilogue, Operand, Product};
use crate::kernels::gpu::{Lookup, Sequences};

/// As `ROW_PARTS` in `norm.cuh` allows.
const MAX_NORM_WIDTH: usize = 1024;
/// As `HEAD_PARTS` in `tiles.cuh` allows.
const MAX_HEAD_SIZE: usize = 64;
const TILE_ROWS: usize = 16;

/// A grid with a thread for each [`VECTOR`] of `count` values.
pub fn for_values(count: usize) -> [usize; 2] {
    [count.div_ceil(VECTOR * THREADS), 1]
}

/// A grid with a warp for each row.
pub fn for_rows(rows: usize) -> [usize; 2] {
    [rows.div_ceil(WARPS), 1]
}

/// A matrix's rows and width, if threads can load it by vectors.
pub fn size_of(matrix: &Tensor) -> Result<(usize, usize)> {
    let (rows, width) = matrix.dims2()?;
    require(rows > 0 && width.is_multiple_of(VECTOR))?;
    Ok((rows, width))
}

/// The same, if a warp can also hold a row.
pub fn size_for_norm(matrix: &Tensor) -> Result<(usize, usize)> {
    require(matrix.dim(1)? <= MAX_NORM_WIDTH)?;
    size_of(matrix)
}

pub fn check_rows(rows: &[u32], count: usize, bound: usize) -> Result<()> {
    ensure!(rows.len() == count, "{} rows are named, and not {count}", rows.len());
    let largest = rows.iter().fold(0, |largest, &row| largest.max(row));
    ensure!((largest as usize) < bound, "there is no row {largest} among {bound}");
    Ok(())
}

/// A checked [`Lookup`], on the device.
pub struct Uploaded<'a> {
    table: &'a Tensor,
    rows: Tensor,
}

impl Uploaded<'_> {
    pub fn arguments(&self) -> [Argument<'_>; 2] {
        [Argument::Read(self.table), Argument::Read(&self.rows)]
    }
}

pub fn or_null<'a>(lookup: Option<&'a Uploaded>) -> [Argument<'a>; 2] {
    lookup.map_or([Argument::Null; 2], Uploaded::arguments)
}

impl Fused {
    pub(super) fn values(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        self.runner.allocate(&shape.into(), self.dtype, &self.device)
    }

    pub(super) fn floats(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        self.runner.allocate(&shape.into(), DType::F32, &self.device)
    }

    pub(super) fn input<'a>(&self, tensor: &'a Tensor, dimensions: &[usize]) -> Result<Argument<'a>> {
        check_size(tensor, self.dtype, dimensions)?;
        Ok(Argument::Read(tensor))
    }

    /// `lookup` must give a matrix of this size.
    pub(super) fn upload<'a>(&self, lookup: Lookup<'a>, (count, width): (usize, usize)) -> Result<Uploaded<'a>> {
        require(count > 0)?;
        let bound = lookup.table.dim(0)?;
        check_size(lookup.table, self.dtype, &[bound, width])?;
        check_rows(lookup.rows, count, bound)?;
        Ok(Uploaded { table: lookup.table, rows: Tensor::new(lookup.rows, &self.device)? })
    }

    /// The tiles that `attention.cuh` describes, which cover all `tokens`. Then the grid, and the last arguments.
    pub(super) fn tiles<'a>(
        &self,
        sequences: &'a Sequences,
        tokens: usize,
    ) -> Result<(Argument<'a>, [usize; 2], [Argument<'a>; 3])> {
        let heads = sequences.heads;
        require(heads.size().is_multiple_of(VECTOR) && heads.size() <= MAX_HEAD_SIZE && tokens > 0)?;
        let mut end = 0;
        for sequence in &sequences.tokens {
            ensure!(sequence.start == end, "the sequences do not lie end to end");
            end += sequence.len();
        }
        ensure!(end == tokens && heads.count * heads.size() == heads.width, "the sequences do not fit their tokens");
        let tiles = get_or_make(&sequences.tiles, || {
            let mut tiles = Vec::new();
            for sequence in &sequences.tokens {
                for first_row in (0..sequence.len()).step_by(TILE_ROWS) {
                    tiles.extend([sequence.start, sequence.len(), first_row].map(|number| number as u32));
                }
            }
            Tensor::new(tiles, &self.device)
        })?;
        let count = tiles.elem_count() / 3;
        let sizes = [Argument::Number(count), Argument::Number(heads.size()), Argument::Float(heads.scale())];
        Ok((Argument::Read(tiles), [count.div_ceil(WARPS), heads.count], sizes))
    }

    pub(super) fn product(&self, left: Operand, right: Operand, epilogue: Epilogue) -> Result<Tensor> {
        let out = self.values((left.size()?.0, right.size()?.1))?;
        self.runner.multiply(&Product::new(left, right, epilogue, &out)?)?;
        Ok(out)
    }

    /// `arguments` come in groups, for the reader's sake.
    pub(super) fn launch(&self, kernel: &'static str, [x, y]: [usize; 2], arguments: &[&[Argument]]) -> Result<()> {
        let arguments = arguments.concat();
        for argument in &arguments {
            if let Argument::Read(tensor) | Argument::Write(tensor) = argument {
                check_layout(tensor)?;
            }
        }
        // SAFETY: each caller is a method of `Fused`, which allocates a tensor in the size that it tells the kernel or
        // checks it for that size, and checks every index. The emulator tests each call against the kernel's signature.
        #[allow(unsafe_code)]
        unsafe {
            self.runner.launch(kernel, [x.try_into()?, y.try_into()?], &arguments)
        }
    }
}
