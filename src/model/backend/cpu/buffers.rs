//! Matrices whose memory is used again. Fresh memory costs a page fault and a clearing for every page.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::kernels::Matrix;

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<Vec<f32>>>>);

/// Returns its memory to the pool when dropped.
pub struct Buffer {
    memory: Vec<f32>,
    pub rows: usize,
    pub width: usize,
    pool: Pool,
}

impl Pool {
    fn free(&self) -> MutexGuard<'_, Vec<Vec<f32>>> {
        self.0.lock()
    }

    /// It holds whatever its last user left.
    pub fn take(&self, rows: usize, width: usize) -> Buffer {
        let needed = rows * width;
        let mut free = self.free();
        // Of equals, the last one returned is the likeliest to be in the cache.
        let newest_first = (0..free.len()).rev();
        let best_fit = newest_first.clone().filter(|&at| free[at].len() >= needed).min_by_key(|&at| free[at].len());
        let memory = match best_fit {
            Some(at) => free.remove(at),
            None => {
                // An outgrown one is replaced, so the pool never holds more buffers than were in use together.
                if let Some(largest) = newest_first.max_by_key(|&at| free[at].len()) {
                    free.remove(largest);
                }
                vec![0.0; needed + needed / 4]
            }
        };
        Buffer { memory, rows, width, pool: self.clone() }
    }

    pub fn zeros(&self, rows: usize, width: usize) -> Buffer {
        let mut buffer = self.take(rows, width);
        buffer.fill(0.0);
        buffer
    }

    pub fn clear(&self) {
        self.free().clear();
    }
}

impl Buffer {
    pub fn rows_in(&self, rows: &Range<usize>) -> &[f32] {
        &self[rows.start * self.width..rows.end * self.width]
    }

    /// The rows of each of `sequences`, which lie end to end.
    pub fn split_sequences(&mut self, sequences: &[Range<usize>]) -> Vec<&mut [f32]> {
        let width = self.width;
        let mut rest = &mut self[..];
        sequences.iter().filter_map(|rows| rest.split_off_mut(..rows.len() * width)).collect()
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(self, self.width)
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.memory[..self.rows * self.width]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.memory[..self.rows * self.width]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.free().push(std::mem::take(&mut self.memory));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_again_and_growing_batches_do_not_pile_it_up() {
        let pool = Pool::default();
        let address = pool.take(10, 8).as_ptr();
        assert_eq!(pool.take(9, 8).as_ptr(), address);
        for rows in (10..1000).step_by(50) {
            let both = [pool.take(rows, 8), pool.take(rows, 32)];
            assert_eq!(both.each_ref().map(|buffer| buffer.len()), [8 * rows, 32 * rows]);
        }
        assert_eq!(pool.free().len(), 2);
    }
}
