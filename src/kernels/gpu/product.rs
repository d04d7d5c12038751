//! A product of row-major matrices, in the column-major terms of cuBLASLt.

use anyhow::Result;
use candle_core::Tensor;

use super::launch::{VECTOR, check_layout, check_size, require};

/// A matrix as it is stored, and whether it is multiplied transposed.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub tensor: &'a Tensor,
    pub is_transposed: bool,
}

impl<'a> Operand<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        Self { tensor, is_transposed: false }
    }

    pub fn transposed(tensor: &'a Tensor) -> Self {
        Self { tensor, is_transposed: true }
    }

    /// Its rows and columns in the product.
    pub fn size(self) -> Result<(usize, usize)> {
        let (rows, columns) = self.tensor.dims2()?;
        Ok(if self.is_transposed { (columns, rows) } else { (rows, columns) })
    }
}

/// What is done to the sums before they are rounded and stored.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    None,
    Add(&'a Tensor),
    Bias(&'a Tensor),
    /// GELU is approximated by tanh.
    BiasGelu(&'a Tensor),
}

/// `d = epilogue(a · b)`. Each matrix is read as column-major, which makes it the transpose of its tensor.
#[cfg_attr(not(any(test, feature = "cuda")), expect(dead_code, reason = "this build has no runner"))]
pub struct Product<'a> {
    pub a: Operand<'a>,
    pub b: Operand<'a>,
    pub epilogue: Epilogue<'a>,
    pub d: &'a Tensor,
}

impl<'a> Product<'a> {
    /// `out = epilogue(left · right)`, as `outᵀ = rightᵀ · leftᵀ`.
    pub fn new(left: Operand<'a>, right: Operand<'a>, epilogue: Epilogue<'a>, out: &'a Tensor) -> Result<Self> {
        let ((rows, depth), (_, columns)) = (left.size()?, right.size()?);
        let stored = |operand: Operand, [a, b]: [usize; 2]| if operand.is_transposed { vec![b, a] } else { vec![a, b] };
        let mut tensors = vec![
            (left.tensor, stored(left, [rows, depth])),
            (right.tensor, stored(right, [depth, columns])),
            (out, vec![rows, columns]),
        ];
        match epilogue {
            Epilogue::None => {}
            Epilogue::Add(other) => tensors.push((other, vec![rows, columns])),
            Epilogue::Bias(bias) | Epilogue::BiasGelu(bias) => tensors.push((bias, vec![columns])),
        }
        for (tensor, dimensions) in tensors {
            check_size(tensor, out.dtype(), &dimensions)?;
            check_layout(tensor)?;
            require(dimensions[dimensions.len() - 1].is_multiple_of(VECTOR))?;
        }
        Ok(Self { a: right, b: left, epilogue, d: out })
    }
}

/// The rows and columns that cuBLASLt sees in a tensor. Its columns lie end to end.
#[cfg(any(test, feature = "cuda"))]
pub fn column_major_size(tensor: &Tensor) -> Result<(usize, usize)> {
    let (columns, rows) = tensor.dims2()?;
    Ok((rows, columns))
}
