//! Progress bars on standard error, drawn only when it is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar over `total` texts, or a counter where the total is unknown.
pub fn bar(doing: &'static str, total: Option<usize>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total as u64), "{prefix} {wide_bar} {human_pos}/{human_len} texts, {eta} left {msg}")
        }
        None => (ProgressBar::no_length(), "{prefix} {spinner} {human_pos} texts {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    bar.with_style(style).with_prefix(doing).with_finish(ProgressFinish::AndClear)
}
