//! A request to shut down.

use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::clock::{self, Timer};
use super::health;

#[derive(Clone, Default)]
pub struct Stop(CancellationToken);

impl Stop {
    /// How soon a sleeping thread notices the request.
    pub const TICK: Duration = Duration::from_millis(25);

    pub fn request(&self) {
        self.0.cancel();
    }

    pub fn request_on_drop(&self) -> DropGuard {
        self.0.clone().drop_guard()
    }

    /// Requested along with this one, or alone.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    /// Every long loop asks this, so asking is also the thread's heartbeat.
    pub fn is_requested(&self) -> bool {
        health::beat();
        self.0.is_cancelled()
    }

    /// Wakes early on a request.
    pub fn sleep(&self, duration: Duration) {
        let timer = Timer::start();
        while !self.is_requested() && timer.elapsed() < duration {
            clock::sleep(Self::TICK);
        }
    }
}
