//! The last value read, until it expires. One request at a time reads it again, however many ask.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

const SHORTEST_LIFETIME: Duration = Duration::from_secs(2);
/// What was read is kept for this many times as long as the reading took.
const LIFETIME_FACTOR: u32 = 20;

pub struct Memo<T>(Mutex<Option<MemoEntry<T>>>);

struct MemoEntry<T> {
    /// A failure is kept too, or each request that waited would try a store that is down in its turn.
    value: Result<Arc<T>, String>,
    expires: Instant,
}

impl<T> Memo<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    pub fn get(&self, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = self.0.lock();
        let began = Instant::now();
        slot.take_if(|entry| entry.expires <= began);
        let entry = slot.get_or_insert_with(|| {
            let value = read().map(Arc::new).map_err(|error| format!("{error:#}"));
            let lifetime = if value.is_ok() { LIFETIME_FACTOR * began.elapsed() } else { Duration::ZERO };
            MemoEntry { value, expires: Instant::now() + SHORTEST_LIFETIME.max(lifetime) }
        });
        entry.value.clone().map_err(anyhow::Error::msg)
    }
}
