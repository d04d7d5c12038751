//! Time and waiting. Code that uses these in place of the standard library's can run in a seeded simulation.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, MutexGuard};

#[cfg(test)]
use super::simulation;

pub fn now() -> Instant {
    #[cfg(test)]
    if let Some(simulation) = simulation::current() {
        return simulation.now();
    }
    Instant::now()
}

pub fn sleep(duration: Duration) {
    #[cfg(test)]
    if let Some(simulation) = simulation::current() {
        return simulation.sleep(duration);
    }
    std::thread::sleep(duration);
}

/// Waits on `changed` while `condition` holds, for up to `timeout` if there is one.
pub fn wait_while<T>(
    changed: &Condvar,
    guard: &mut MutexGuard<T>,
    timeout: Option<Duration>,
    condition: impl FnMut(&mut T) -> bool,
) {
    #[cfg(test)]
    if let Some(simulation) = simulation::current() {
        return simulation.wait_while(guard, timeout, condition);
    }
    match timeout {
        Some(timeout) => _ = changed.wait_while_for(guard, condition, timeout),
        None => changed.wait_while(guard, condition),
    }
}

#[derive(Clone, Copy)]
pub struct Timer(Instant);

impl Timer {
    pub fn start() -> Self {
        Self(now())
    }

    pub fn elapsed(self) -> Duration {
        now() - self.0
    }
}

/// Lets something happen at most once in a period, and at once the first time.
pub struct Throttle {
    period: Duration,
    last: Option<Timer>,
}

impl Throttle {
    pub fn seconds(seconds: u64) -> Self {
        Self { period: Duration::from_secs(seconds), last: None }
    }

    pub fn due(&mut self) -> bool {
        let due = self.last.is_none_or(|last| last.elapsed() >= self.period);
        if due {
            self.last = Some(Timer::start());
        }
        due
    }
}
