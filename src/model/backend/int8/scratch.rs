//! Each thread's buffers, which grow to its largest batch and are then reused.

use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::thread::LocalKey;

use crate::kernels::Int8Rows;

thread_local! {
    // Matrices that pass from block to block.
    pub static STATES: Cell<Vec<f32>> = Cell::default();
    /// Those of the tokens that have not left by an early exit.
    pub static ACTIVE_STATES: Cell<Vec<f32>> = Cell::default();
    pub static QKV: Cell<Vec<f32>> = Cell::default();
    pub static SPAN_STARTS: Cell<Vec<f32>> = Cell::default();
    pub static SPAN_ENDS: Cell<Vec<f32>> = Cell::default();
    pub static SPAN_STATES: Cell<Vec<f32>> = Cell::default();
    pub static OPERAND: Cell<Int8Rows> = Cell::default();
    /// Written while `OPERAND` is being multiplied.
    pub static HIDDEN_OPERAND: Cell<Int8Rows> = Cell::default();

    // For use within one block.
    pub static TEMPORARY_A: Cell<Vec<f32>> = Cell::default();
    pub static TEMPORARY_B: Cell<Vec<f32>> = Cell::default();
    pub static INDICES: Cell<Vec<usize>> = Cell::default();
}

pub type Slot<T> = &'static LocalKey<Cell<T>>;

/// A buffer that goes back to its slot when dropped. It holds whatever its last user left.
///
/// Taking from a slot that is in use is safe, but allocates.
pub struct Scratch<T: Default + 'static> {
    value: T,
    slot: Slot<T>,
}

impl<T: Default + 'static> Scratch<T> {
    pub fn take(slot: Slot<T>) -> Self {
        Self { value: slot.take(), slot }
    }
}

impl<T: Default + 'static> Drop for Scratch<T> {
    fn drop(&mut self) {
        self.slot.set(std::mem::take(&mut self.value));
    }
}

impl<T: Default + 'static> Deref for Scratch<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Default + 'static> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// A matrix at the start of a buffer. The buffer never shrinks, since growing again would zero it.
pub struct Rows {
    buffer: Scratch<Vec<f32>>,
    count: usize,
    width: usize,
}

impl Rows {
    pub fn take(slot: Slot<Vec<f32>>, count: usize, width: usize) -> Self {
        let mut buffer = Scratch::take(slot);
        if buffer.len() < count * width {
            buffer.resize(count * width, 0.0);
        }
        Self { buffer, count, width }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn truncate(&mut self, count: usize) {
        self.count = self.count.min(count);
    }

    pub fn row(&self, row: usize) -> &[f32] {
        self.rows_in(&(row..row + 1))
    }

    pub fn rows_in(&self, rows: &Range<usize>) -> &[f32] {
        &self.buffer[rows.start * self.width..rows.end * self.width]
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        let width = self.width;
        self.chunks_exact_mut(width)
    }
}

impl Deref for Rows {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.buffer[..self.count * self.width]
    }
}

impl DerefMut for Rows {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[..self.count * self.width]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slots_memory_is_used_again_and_never_shared() {
        let address = Rows::take(&STATES, 10, 8).as_ptr();
        let smaller = Rows::take(&STATES, 3, 8);
        assert_eq!((smaller.as_ptr(), smaller.len()), (address, 24));
        assert_ne!(Rows::take(&STATES, 3, 8).as_ptr(), address);
    }
}
