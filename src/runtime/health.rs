//! Whether the process is alive, and whether it is ready.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::runtime::metrics::METRICS;

thread_local! {
    static HEARTBEAT: RefCell<Weak<Heartbeat>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
pub struct Health {
    /// The names of whatever keeps the process from being ready.
    waiting: Mutex<BTreeSet<String>>,
    heartbeats: Mutex<Vec<Weak<Heartbeat>>>,
}

pub struct Heartbeat {
    name: String,
    last: Mutex<Instant>,
}

impl Heartbeat {
    pub fn beat(&self) {
        *self.last.lock() = Instant::now();
    }
}

impl Health {
    pub fn set_ready(&self, name: &str, ready: bool) {
        METRICS.ready.with_label_values(&[name]).set(ready.into());
        if ready {
            self.waiting.lock().remove(name);
        } else {
            self.waiting.lock().insert(name.into());
        }
    }

    pub fn waiting(&self) -> Vec<String> {
        self.waiting.lock().iter().cloned().collect()
    }

    /// Until the heartbeat is dropped, this thread must [`beat`] now and then.
    pub fn watch(&self, name: &str) -> Arc<Heartbeat> {
        let heartbeat = self.heartbeat(name);
        HEARTBEAT.set(Arc::downgrade(&heartbeat));
        heartbeat
    }

    /// The same for work that moves between threads, and so calls [`Heartbeat::beat`].
    pub fn heartbeat(&self, name: &str) -> Arc<Heartbeat> {
        let heartbeat = Arc::new(Heartbeat { name: name.into(), last: Instant::now().into() });
        let mut heartbeats = self.heartbeats.lock();
        heartbeats.retain(|other| other.strong_count() > 0);
        heartbeats.push(Arc::downgrade(&heartbeat));
        heartbeat
    }

    /// The names of those that have been silent for longer than `limit`.
    pub fn stuck(&self, limit: Duration) -> Vec<String> {
        let heartbeats = self.heartbeats.lock();
        let silent = heartbeats.iter().filter_map(Weak::upgrade).filter(|one| one.last.lock().elapsed() > limit);
        silent.map(|heartbeat| heartbeat.name.clone()).collect()
    }
}

/// Does nothing on a thread that is not watched.
pub fn beat() {
    if let Some(heartbeat) = HEARTBEAT.with_borrow(Weak::upgrade) {
        heartbeat.beat();
    }
}
