//! Inference in int8 on the CPU. One batch runs on one thread, so threads never wait for each other.
//!
//! No block of a transformer allocates: each writes to one of its thread's [`scratch`] buffers. A block whose output feeds a linear
//! layer quantises it while it is still in the cache, so the widest matrices never exist in `f32`.

mod forward;
mod light;
mod scratch;
mod some_rows;
mod weights;

pub use scratch::Rows;
pub use weights::{Affine, Int8Loader};

use self::scratch::{OPERAND, Scratch, Slot};
use crate::kernels::{Int8Linear, Int8Rows};

pub struct Int8;

/// `input` as `layer` multiplies it.
fn quantise(input: &Rows, layer: &Int8Linear) -> Scratch<Int8Rows> {
    quantise_each(input.chunks_exact(input.width()), layer)
}

fn quantise_each<'a>(rows: impl ExactSizeIterator<Item = &'a [f32]>, layer: &Int8Linear) -> Scratch<Int8Rows> {
    let mut operand = Scratch::take(&OPERAND);
    layer.begin(&mut operand, rows.len());
    for (row, values) in rows.enumerate() {
        layer.quantise(&mut operand, row, 0, values);
    }
    operand
}

/// The layer's outputs, in the buffer `slot`.
fn linear(input: &mut Int8Rows, layer: &Int8Linear, slot: Slot<Vec<f32>>) -> Rows {
    let width = layer.outputs();
    let mut output = Rows::take(slot, input.count(), width);
    let out = &mut output[..];
    layer.apply(input, |row, column, values| out[row * width + column..][..values.len()].copy_from_slice(values));
    output
}

/// `activation(layer(input))`, as `next` multiplies it.
fn linear_activation(
    input: &mut Int8Rows,
    layer: &Int8Linear,
    activation: impl Fn(&mut [f32]),
    next: &Int8Linear,
) -> Scratch<Int8Rows> {
    let mut output = Scratch::take(&scratch::HIDDEN_OPERAND);
    next.begin(&mut output, input.count());
    layer.apply(input, |row, column, values| {
        activation(values);
        next.quantise(&mut output, row, column, values);
    });
    output
}
