//! One holder at a time, and nothing published by one who has been replaced, however long it slept.
//!
//! Terms are a [`Series`]. The holder rewrites its record every few seconds, and whoever sees it unchanged for the
//! lease's length starts the next term. That needs no common clock, and only decides when to take over.
//!
//! Safety comes from the outbox. The holder writes there, checks that its term is the newest, and then has the store
//! move the object into place. A successor empties earlier outboxes before it reads anything. So a move either came
//! before that, or finds nothing to move.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backon::{BlockingRetryable, ConstantBuilder};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Entry, Series, Store, durable};

const FORMAT: u32 = 1;
const RENEWALS_PER_LEASE: u32 = 5;
const WAITING_POLL: Duration = Duration::from_millis(200);
const SHARED_LOCK_RETRIES: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("the lease is still held")]
struct StillHeld;

#[derive(Debug, thiserror::Error)]
#[error("another process has taken over {0}")]
pub struct LeaseLost(String);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Differs with each renewal.
    #[serde(rename = "beat")]
    heartbeat: String,
    /// How long others must see it unchanged. Zero once it has been given up.
    milliseconds: u64,
}

/// One who wants the lease, and what it has seen of the holder.
pub struct LeaseContender {
    terms: Series,
    length: Duration,
    seen: Option<(Bytes, Instant)>,
}

impl LeaseContender {
    pub fn new(store: &Store, folder: &str, length: Duration) -> Self {
        Self { terms: Series::new(store, folder), length, seen: None }
    }

    pub fn try_take(&mut self) -> Result<Option<Lease>> {
        self.attempt(Instant::now)?.map(Lease::keep).transpose()
    }

    pub fn wait(mut self) -> Result<Lease> {
        let take = || self.try_take()?.ok_or_else(|| anyhow::Error::new(StillHeld));
        let polling = ConstantBuilder::new().with_delay(WAITING_POLL).without_max_times();
        take.retry(polling).when(|error| error.is::<StillHeld>()).call()
    }

    /// The next term, if the last is over. It lapses unless it is renewed.
    pub fn attempt(&mut self, now: impl FnOnce() -> Instant) -> Result<Option<Term>> {
        let newest = self.terms.newest()?;
        let presence = self.lock_presence_file();
        let is_alone = presence.as_ref().is_some_and(|presence| presence.was_alone);
        if let Some((number, content)) = &newest
            && !is_alone
            && !self.has_expired(*number, content, now())?
        {
            return Ok(None);
        }
        let number = newest.map_or(1, |(number, _)| number + 1);
        let term = Term { terms: self.terms.clone(), number, length: self.length, _presence: presence };
        if !self.terms.append(number, &term.record(self.length)?)? {
            return Ok(None);
        }
        term.fence_predecessors()?;
        Ok(Some(term))
    }

    /// Whether the holder's record has stayed the same for as long as it asks others to wait.
    fn has_expired(&mut self, number: u64, content: &Bytes, now: Instant) -> Result<bool> {
        let record: Record = durable::parse_versioned(content, FORMAT)
            .with_context(|| format!("cannot read {}", self.terms.store.place(&self.terms.key(number))))?;
        let unchanged_since = match &self.seen {
            Some((seen, since)) if seen == content => *since,
            _ => now,
        };
        self.seen = Some((content.clone(), unchanged_since));
        Ok(now.duration_since(unchanged_since) >= Duration::from_millis(record.milliseconds))
    }

    /// `None` in a bucket, or if the file cannot be opened.
    fn lock_presence_file(&self) -> Option<Presence> {
        let path = self.terms.store.path(&self.terms.folder)?.join("lock");
        durable::make_folder(durable::folder_of(&path)).ok()?;
        // Reading is enough for a lock, and another user may have made the file.
        let file = File::open(&path).or_else(|_| File::create(&path)).ok()?;
        let was_alone = file.try_lock().is_ok();
        // It fails only while another contender makes the test above.
        let lock_shared = || file.try_lock_shared();
        let tries = ConstantBuilder::new().with_max_times(SHARED_LOCK_RETRIES);
        lock_shared.retry(tries).sleep(|_| thread::yield_now()).call().ok();
        Some(Presence { _locked: file, was_alone })
    }
}

/// On a disk every holder keeps a shared lock on one file, so that one who was killed need not be waited for.
struct Presence {
    _locked: File,
    /// No other process had the lock.
    was_alone: bool,
}

/// One holder's time with the lease.
pub struct Term {
    terms: Series,
    number: u64,
    length: Duration,
    _presence: Option<Presence>,
}

impl Term {
    /// Higher for each new holder.
    pub fn number(&self) -> u64 {
        self.number
    }

    fn outboxes(&self) -> String {
        format!("{}/outbox", self.terms.folder)
    }

    pub(super) fn outbox(&self) -> String {
        format!("{}/{}", self.outboxes(), self.number)
    }

    fn fence_predecessors(&self) -> Result<()> {
        let store = &self.terms.store;
        for name in store.folders(&self.outboxes())? {
            if name.parse().ok().is_none_or(|number: u64| number < self.number) {
                store.remove_folder(&format!("{}/{name}", self.outboxes()))?;
            }
        }
        self.terms.prune(self.number, |entry: &Entry| entry.is_unfinished() && entry.is_old())
    }

    fn record(&self, length: Duration) -> Result<Vec<u8>> {
        let record = Record { heartbeat: self.terms.store.token(), milliseconds: length.as_millis().try_into()? };
        durable::versioned(FORMAT, &record)
    }

    /// Tells others to wait for `length` more.
    pub fn renew(&self, length: Duration) -> Result<()> {
        self.terms.store.write(&self.terms.key(self.number), &self.record(length)?[..])
    }

    /// Fails with [`LeaseLost`] if there is a later term.
    pub fn check(&self) -> Result<()> {
        ensure!(self.terms.newest_number()? == Some(self.number), self.lost());
        Ok(())
    }

    fn lost(&self) -> LeaseLost {
        LeaseLost(self.terms.store.place(&self.terms.folder))
    }

    /// Replaces `key`, unless a successor may have read it.
    pub fn write(&self, key: &str, content: impl Read + Send) -> Result<()> {
        let store = &self.terms.store;
        let draft = format!("{}/{}", self.outbox(), store.token());
        let outcome = store.write(&draft, content).and_then(|()| self.publish(&draft, key));
        if outcome.is_err() {
            store.remove(&draft).ok();
        }
        outcome
    }

    /// `draft` is complete, and in the outbox.
    pub(super) fn publish(&self, draft: &str, key: &str) -> Result<()> {
        self.check()?;
        ensure!(self.terms.store.rename(draft, key)?, self.lost());
        Ok(())
    }
}

/// A term that a thread renews, until this is dropped.
pub struct Lease {
    pub handle: LeaseHandle,
    renewing: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

/// Lets other threads ask whether the lease still stands.
#[derive(Clone)]
pub struct LeaseHandle {
    pub term: Arc<Term>,
    confirmed: Arc<Mutex<Instant>>,
}

impl LeaseHandle {
    /// Like [`Term::check`], but the store is asked only when the last answer has aged, as it has after a pause.
    pub fn check(&self) -> Result<()> {
        let age = self.confirmed.lock().elapsed();
        if age < self.term.length / 2 { Ok(()) } else { self.confirm() }
    }

    fn confirm(&self) -> Result<()> {
        let asked = Instant::now();
        self.term.check()?;
        *self.confirmed.lock() = asked;
        Ok(())
    }
}

impl Lease {
    fn keep(term: Term) -> Result<Self> {
        let handle = LeaseHandle { term: Arc::new(term), confirmed: Arc::new(Instant::now().into()) };
        let (stop, stopped) = mpsc::channel();
        let renewed = handle.clone();
        let thread = thread::Builder::new().name("lease".into()).spawn(move || {
            let length = renewed.term.length;
            while stopped.recv_timeout(length / RENEWALS_PER_LEASE) == Err(RecvTimeoutError::Timeout) {
                // The holder meets the same error when it next checks or writes.
                renewed.term.renew(length).and_then(|()| renewed.confirm()).ok();
            }
            renewed.term.renew(Duration::ZERO).ok();
        })?;
        Ok(Self { handle, renewing: Some((stop, thread)) })
    }

    pub fn term(&self) -> &Term {
        &self.handle.term
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewing.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
