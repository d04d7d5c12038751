//! Whether the process is alive, and whether it is ready.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::runtime::metrics::METRICS;

thread_local! {
    static HEARTBEAT: RefCell<Weak<Heartbeat>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
pub struct Health {
    /// The names of whatever keeps the process from being ready, each with the reason if that is known.
    waiting: Mutex<BTreeMap<String, Option<String>>>,
    heartbeats: Mutex<Vec<Weak<Heartbeat>>>,
}

pub struct Heartbeat {
    name: String,
    last: Mutex<Instant>,
    /// How many times the usual limit it may be silent.
    allowance: AtomicU32,
}

impl Heartbeat {
    pub fn beat(&self) {
        *self.last.lock() = Instant::now();
    }

    /// From now on, [`beat`] on this thread is for this one.
    pub fn follow_this_thread(self: &Arc<Self>) {
        HEARTBEAT.set(Arc::downgrade(self));
    }

    /// For work that is known to be long, and cannot report as it goes.
    pub fn allow(&self, times_the_limit: u32) {
        self.allowance.store(times_the_limit.max(1), Relaxed);
    }

    fn is_stuck(&self, limit: Duration) -> bool {
        self.last.lock().elapsed() > limit * self.allowance.load(Relaxed)
    }
}

impl Health {
    pub fn set_ready(&self, name: &str, ready: bool) {
        METRICS.ready.with_label_values(&[name]).set(ready.into());
        if ready {
            self.waiting.lock().remove(name);
        } else {
            self.waiting.lock().entry(name.into()).or_default();
        }
    }

    /// Why `name` is not ready, until it is.
    pub fn explain(&self, name: &str, reason: &str) {
        self.waiting.lock().get_mut(name).into_iter().for_each(|known| *known = Some(reason.into()));
    }

    pub fn reasons(&self) -> BTreeMap<String, Option<String>> {
        self.waiting.lock().clone()
    }

    /// For a store that a role goes on without, or waits for.
    pub fn set_readable(&self, store: &str, is_readable: bool) {
        METRICS.store_unreadable.with_label_values(&[store]).set((!is_readable).into());
        self.set_ready(store, is_readable);
    }

    pub fn waiting(&self) -> Vec<String> {
        self.waiting.lock().keys().cloned().collect()
    }

    /// Until the heartbeat is dropped, this thread must [`beat`] now and then.
    pub fn watch(&self, name: &str) -> Arc<Heartbeat> {
        let heartbeat = self.heartbeat(name);
        heartbeat.follow_this_thread();
        heartbeat
    }

    /// The same for work that moves between threads, and so calls [`Heartbeat::beat`].
    pub fn heartbeat(&self, name: &str) -> Arc<Heartbeat> {
        let heartbeat = Arc::new(Heartbeat { name: name.into(), last: Instant::now().into(), allowance: 1.into() });
        let mut heartbeats = self.heartbeats.lock();
        heartbeats.retain(|other| other.strong_count() > 0);
        heartbeats.push(Arc::downgrade(&heartbeat));
        heartbeat
    }

    /// The names of those that have been silent for longer than `limit`.
    pub fn stuck(&self, limit: Duration) -> Vec<String> {
        let heartbeats = self.heartbeats.lock();
        let silent = heartbeats.iter().filter_map(Weak::upgrade).filter(|one| one.is_stuck(limit));
        silent.map(|heartbeat| heartbeat.name.clone()).collect()
    }
}

/// Does nothing on a thread that is not watched.
pub fn beat() {
    if let Some(heartbeat) = HEARTBEAT.with_borrow(Weak::upgrade) {
        heartbeat.beat();
    }
}
