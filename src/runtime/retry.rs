//! Trying again.

use std::time::Duration;

use backon::{BackoffBuilder, BlockingRetryable, ConstantBuilder, ExponentialBackoff, ExponentialBuilder};
use tracing::warn;

use super::{Stop, clock};

/// Repeats `attempt` after each `delay`, for as long as its error `is_retriable`.
pub fn every<T, E>(
    delay: Duration,
    attempt: impl FnMut() -> Result<T, E>,
    is_retriable: impl FnMut(&E) -> bool,
) -> Result<T, E> {
    let delays = ConstantBuilder::new().with_delay(delay).without_max_times();
    attempt.retry(delays).sleep(clock::sleep).when(is_retriable).call()
}

/// Delays that double, for a fault that may last.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    const MIN_DELAY: Duration = Duration::from_secs(1);
    pub const MAX_DELAY: Duration = Duration::from_secs(30);

    pub fn new() -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(Self::MIN_DELAY).with_max_delay(Self::MAX_DELAY);
        Self(delays.without_max_times().build())
    }

    /// Logs the `plan`, and when it will be carried out.
    pub fn wait(&mut self, stop: &Stop, plan: &str) {
        let delay = self.0.next().unwrap_or(Self::MAX_DELAY);
        warn!("{plan} in {} s", delay.as_secs());
        stop.sleep(delay);
    }
}
