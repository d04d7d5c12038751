//! From text to what an encoder reads: words, tokens, overlapping windows, and batches of windows.

mod spelling;
mod splitter;
pub mod window;
mod word_cache;

pub use splitter::Splitter;
pub use window::{Augmentation, Batch, Window, WordSpan};
