//! A buffer that starts on a cache line, so that no vector load straddles two.

const LINE_BYTES: usize = 64;

#[derive(Default)]
pub struct Aligned<T> {
    values: Vec<T>,
    start: usize,
    length: usize,
}

impl<T: Copy + Default> Aligned<T> {
    /// The buffer at this length, holding zeros or whatever it held before.
    pub fn sized(&mut self, length: usize) -> &mut [T] {
        if self.start + length > self.values.len() {
            let slack = LINE_BYTES / size_of::<T>();
            self.values = vec![T::default(); length + slack];
            self.start = self.values.as_ptr().align_offset(LINE_BYTES).min(slack);
        }
        self.length = length;
        &mut self.values[self.start..][..length]
    }

    pub fn as_slice(&self) -> &[T] {
        &self.values[self.start..][..self.length]
    }
}
