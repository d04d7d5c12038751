//! From text to what an encoder reads: words, tokens, overlapping windows, and batches of windows.

mod batch;
mod spelling;
mod splitter;
mod vocabulary;
mod window;

pub use batch::Batch;
pub use splitter::Splitter;
pub use window::{Augmentation, QueryWindow, Window, WordSpan};
