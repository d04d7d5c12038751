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
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Entry, Series, Store};
use crate::store::durable;

const FORMAT: u32 = 1;
const RENEWALS_PER_LEASE: u32 = 5;
const WAITING_POLL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
#[error("another process has taken over {0}")]
pub struct Deposed(String);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Differs with each renewal.
    beat: String,
    /// How long others must see it unchanged. Zero once it has been given up.
    milliseconds: u64,
}

/// One who wants the lease, and what it has seen of the holder.
pub struct Claim {
    terms: Series,
    length: Duration,
    seen: Option<(Bytes, Instant)>,
}

impl Claim {
    pub fn new(store: &Store, folder: &str, length: Duration) -> Self {
        Self { terms: Series::new(store, folder), length, seen: None }
    }

    pub fn try_take(&mut self) -> Result<Option<Lease>> {
        self.attempt(Instant::now)?.map(Lease::keep).transpose()
    }

    pub fn wait(mut self) -> Result<Lease> {
        loop {
            match self.try_take()? {
                Some(lease) => return Ok(lease),
                None => thread::sleep(WAITING_POLL),
            }
        }
    }

    /// The next term, if the last is over. It lapses unless it is renewed.
    pub fn attempt(&mut self, now: impl FnOnce() -> Instant) -> Result<Option<Term>> {
        let newest = self.terms.newest()?;
        let (presence, is_alone) = self.show_presence();
        if let Some((number, content)) = newest.as_ref().filter(|_| !is_alone) {
            let record: Record = durable::parse_versioned(content, FORMAT)
                .with_context(|| format!("cannot read {}", self.terms.store.place(&self.terms.key(*number))))?;
            let now = now();
            let since = self.seen.take().filter(|(seen, _)| seen == content).map_or(now, |(_, since)| since);
            self.seen = Some((content.clone(), since));
            if now.duration_since(since) < Duration::from_millis(record.milliseconds) {
                return Ok(None);
            }
        }
        let number = newest.map_or(1, |(number, _)| number + 1);
        let term = Term { terms: self.terms.clone(), number, length: self.length, _presence: presence };
        if !self.terms.append(number, &term.record(self.length)?)? {
            return Ok(None);
        }
        term.shut_out_predecessors()?;
        Ok(Some(term))
    }

    /// On a disk every holder keeps a shared lock, so that one who was killed need not be waited for.
    fn show_presence(&self) -> (Option<File>, bool) {
        let lock = || {
            let path = self.terms.store.path(&self.terms.folder)?.join("lock");
            durable::make_folder(durable::folder_of(&path)).ok()?;
            // Reading is enough for a lock, and another user may have made the file.
            let file = File::open(&path).or_else(|_| File::create(&path)).ok()?;
            let is_alone = file.try_lock().is_ok();
            // It fails only while another contender makes the test above.
            (0..100).find(|_| file.try_lock_shared().inspect_err(|_| thread::yield_now()).is_ok());
            Some((Some(file), is_alone))
        };
        lock().unwrap_or((None, false))
    }
}

pub struct Term {
    terms: Series,
    number: u64,
    length: Duration,
    _presence: Option<File>,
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

    fn shut_out_predecessors(&self) -> Result<()> {
        let store = &self.terms.store;
        for name in store.folders(&self.outboxes())? {
            if name.parse().ok().is_none_or(|number: u64| number < self.number) {
                store.remove_folder(&format!("{}/{name}", self.outboxes()))?;
            }
        }
        self.terms.prune(self.number, |entry: &Entry| entry.is_unfinished() && entry.is_old())
    }

    fn record(&self, length: Duration) -> Result<Vec<u8>> {
        let record = Record { beat: self.terms.store.token(), milliseconds: length.as_millis().try_into()? };
        durable::versioned(FORMAT, &record)
    }

    /// Tells others to wait for `length` more.
    pub fn renew(&self, length: Duration) -> Result<()> {
        self.terms.store.write(&self.terms.key(self.number), &self.record(length)?[..])
    }

    /// Fails with [`Deposed`] if there is a later term.
    pub fn check(&self) -> Result<()> {
        ensure!(self.terms.newest_number()? == Some(self.number), self.deposed());
        Ok(())
    }

    fn deposed(&self) -> Deposed {
        Deposed(self.terms.store.place(&self.terms.folder))
    }

    /// Replaces `key`, unless a successor may have read it.
    pub fn write(&self, key: &str, content: impl Read + Send) -> Result<()> {
        let (store, draft) = (&self.terms.store, format!("{}/{}", self.outbox(), self.terms.store.token()));
        store
            .write(&draft, content)
            .and_then(|()| self.publish(&draft, key))
            .inspect_err(|_| drop(store.remove(&draft)))
    }

    /// `draft` is complete, and in the outbox.
    pub(super) fn publish(&self, draft: &str, key: &str) -> Result<()> {
        self.check()?;
        ensure!(self.terms.store.rename(draft, key)?, self.deposed());
        Ok(())
    }
}

/// A term that a thread renews, until this is dropped.
pub struct Lease {
    pub hold: Hold,
    renewing: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

/// Lets other threads ask whether the lease still stands.
#[derive(Clone)]
pub struct Hold {
    pub term: Arc<Term>,
    confirmed: Arc<Mutex<Instant>>,
}

impl Hold {
    /// Like [`Term::check`], but the store is asked only when the last answer has aged, as it has after a pause.
    pub fn check(&self) -> Result<()> {
        let age = self.confirmed.lock().elapsed();
        if age < self.term.length / 2 { Ok(()) } else { self.confirm() }
    }

    fn confirm(&self) -> Result<()> {
        let asked = Instant::now();
        self.term.check().map(|()| *self.confirmed.lock() = asked)
    }
}

impl Lease {
    fn keep(term: Term) -> Result<Self> {
        let hold = Hold { term: Arc::new(term), confirmed: Arc::new(Instant::now().into()) };
        let ((stop, stopped), held) = (mpsc::channel(), hold.clone());
        let thread = thread::Builder::new().name("lease".into()).spawn(move || {
            let length = held.term.length;
            while stopped.recv_timeout(length / RENEWALS_PER_LEASE) == Err(RecvTimeoutError::Timeout) {
                // The holder meets the same error when it next checks or writes.
                held.term.renew(length).and_then(|()| held.confirm()).ok();
            }
            held.term.renew(Duration::ZERO).ok();
        })?;
        Ok(Self { hold, renewing: Some((stop, thread)) })
    }

    pub fn term(&self) -> &Term {
        &self.hold.term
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
