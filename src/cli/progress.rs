//! Progress on standard error: bars on a terminal, and elsewhere a line in the log now and then.

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use crate::runtime::clock::Throttle;

const LOG_SECONDS: u64 = 30;

/// A bar over `total` texts, or a counter where the total is unknown.
pub fn bar(doing: &'static str, total: Option<usize>) -> ProgressBar {
    let bar = ProgressBar::no_length().with_style(style("{prefix} {spinner} {human_pos} texts {msg}"));
    if let Some(total) = total {
        set_total(&bar, total);
    }
    bar.with_prefix(doing).with_finish(ProgressFinish::AndClear)
}

pub fn set_total(bar: &ProgressBar, total: usize) {
    bar.set_style(style("{prefix} {wide_bar} {human_pos}/{human_len} texts, {eta} left {msg}"));
    bar.update(|state| state.set_len(total as u64));
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates above are valid")
}

/// Stands in for a bar that is not drawn.
pub struct Log<'a> {
    bar: &'a ProgressBar,
    throttle: Mutex<Throttle>,
}

impl<'a> Log<'a> {
    pub fn new(bar: &'a ProgressBar) -> Self {
        let mut throttle = Throttle::seconds(LOG_SECONDS);
        // Short work says nothing.
        throttle.due();
        Self { bar, throttle: Mutex::new(throttle) }
    }

    pub fn now_and_then(&self) {
        if !self.bar.is_hidden() || !self.throttle.lock().due() {
            return;
        }
        let (doing, done) = (self.bar.prefix(), self.bar.position());
        match self.bar.length() {
            Some(total) => tracing::info!("{doing}: {done} of {total} texts, {} left", HumanDuration(self.bar.eta())),
            None => tracing::info!("{doing}: {done} texts"),
        }
    }
}
