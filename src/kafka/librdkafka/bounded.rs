//! Limits the waits that librdkafka does not: some calls ignore their timeout, and closing a client has none.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::runtime::{health, spawn};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Bounded<T: Send + Sync + 'static> {
    /// Taken only when dropped.
    client: Option<Arc<T>>,
}

impl<T: Send + Sync + 'static> Bounded<T> {
    pub fn new(client: T) -> Self {
        Self { client: Some(Arc::new(client)) }
    }

    /// It must be given up before this is dropped.
    pub fn share(&self) -> Arc<T> {
        self.client.clone().expect("present until dropped")
    }

    /// After an error nobody knows what became of the call, so the client must be dropped.
    pub fn call<R: Send + 'static>(&self, limit: Duration, call: impl FnOnce(&T) -> R + Send + 'static) -> Result<R> {
        let client = self.share();
        let task = spawn("request", move || call(&client))?;
        let has_returned = task.wait(limit);
        health::beat();
        ensure!(has_returned, "the broker has not answered for {} s", limit.as_secs());
        task.join().map_err(|_| anyhow!("a request has crashed"))
    }
}

impl<T: Send + Sync + 'static> Deref for Bounded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.client.as_ref().expect("present until dropped")
    }
}

impl<T: Send + Sync + 'static> Drop for Bounded<T> {
    fn drop(&mut self) {
        let client = self.client.take();
        if let Ok(closing) = spawn("closing", move || drop(client)) {
            closing.wait(CLOSE_TIMEOUT);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_call_that_hangs_is_given_up() {
        let client = Bounded::new(Barrier::new(2));
        assert!(client.call(Duration::from_millis(10), |barrier| _ = barrier.wait()).is_err());
        client.wait();
        assert_eq!(client.call(Duration::from_secs(60), |_| 7).unwrap(), 7);
    }
}
