//! Whether the process is alive, and whether it is ready.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::runtime::metrics::METRICS;

thread_local! {
    static PULSE: RefCell<Weak<Pulse>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
pub struct Health {
    /// The names of whatever keeps the process from being ready.
    waiting: Mutex<BTreeSet<String>>,
    pulses: Mutex<Vec<Weak<Pulse>>>,
}

pub struct Pulse {
    name: String,
    last: Mutex<Instant>,
}

impl Pulse {
    pub fn beat(&self) {
        *lock(&self.last) = Instant::now();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

impl Health {
    pub fn set_ready(&self, name: &str, ready: bool) {
        METRICS.ready.with_label_values(&[name]).set(ready.into());
        if ready {
            lock(&self.waiting).remove(name);
        } else {
            lock(&self.waiting).insert(name.into());
        }
    }

    pub fn waiting(&self) -> Vec<String> {
        lock(&self.waiting).iter().cloned().collect()
    }

    /// Until the pulse is dropped, this thread must [`beat`] now and then.
    pub fn watch(&self, name: &str) -> Arc<Pulse> {
        let pulse = self.pulse(name);
        PULSE.set(Arc::downgrade(&pulse));
        pulse
    }

    /// The same for work that moves between threads, and so calls [`Pulse::beat`].
    pub fn pulse(&self, name: &str) -> Arc<Pulse> {
        let pulse = Arc::new(Pulse { name: name.into(), last: Instant::now().into() });
        let mut pulses = lock(&self.pulses);
        pulses.retain(|other| other.strong_count() > 0);
        pulses.push(Arc::downgrade(&pulse));
        pulse
    }

    /// The names of those that have been silent for longer than `limit`.
    pub fn stuck(&self, limit: Duration) -> Vec<String> {
        let pulses = Vec::from_iter(lock(&self.pulses).iter().filter_map(Weak::upgrade));
        pulses.iter().filter(|pulse| lock(&pulse.last).elapsed() > limit).map(|pulse| pulse.name.clone()).collect()
    }
}

/// Does nothing on a thread that is not watched.
pub fn beat() {
    if let Some(pulse) = PULSE.with_borrow(Weak::upgrade) {
        pulse.beat();
    }
}
