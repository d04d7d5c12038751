//! Threads that log under their parent's span, and that take part in their parent's simulation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};

use super::clock;

/// Dropping it leaves the thread running.
pub struct Task<T>(Arc<Completion<T>>);

struct Completion<T> {
    outcome: Mutex<Option<thread::Result<T>>>,
    finished: Condvar,
}

pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<Task<T>> {
    let completion = Arc::new(Completion { outcome: Mutex::new(None), finished: Condvar::new() });
    let task = Task(completion.clone());
    let span = tracing::Span::current();
    let body = move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| span.in_scope(work)));
        *completion.outcome.lock() = Some(outcome);
        completion.finished.notify_all();
    };
    #[cfg(test)]
    let body = super::simulation::adopt(body);
    thread::Builder::new().name(name.into()).spawn(body).context("cannot start a thread")?;
    Ok(task)
}

impl<T> Task<T> {
    pub fn is_finished(&self) -> bool {
        self.0.outcome.lock().is_some()
    }

    /// Whether it finished within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut outcome = self.0.outcome.lock();
        clock::wait_while(&self.0.finished, &mut outcome, Some(timeout), |outcome| outcome.is_none());
        outcome.is_some()
    }

    /// Fails if the thread panicked.
    pub fn join(self) -> thread::Result<T> {
        let mut outcome = self.0.outcome.lock();
        clock::wait_while(&self.0.finished, &mut outcome, None, |outcome| outcome.is_none());
        outcome.take().expect("the wait ends only with an outcome")
    }
}
