//! Views of the whole pipeline, for the metrics and the console. They read its topics, and change nothing.

mod lag;
mod tail;

pub use lag::watch_lag;
pub use tail::Tail;
