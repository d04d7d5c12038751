//! Follows a compacted topic in the background. The roles go on without it, if need be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tracing::warn;

use super::{Every, RoleContext, TICK, spawn};
use crate::kafka::{Record, TableReader};
use crate::runtime::metrics::METRICS;

const FIRST_RETRIES: Duration = Duration::from_millis(500);
const LATER_RETRIES: Duration = Duration::from_secs(2);
/// How long a role that starts waits for a topic that gives nothing, and the topic may take to be created.
const PATIENCE: Duration = Duration::from_secs(10);

pub trait Table {
    fn apply(&mut self, record: &Record) -> Result<()>;

    /// After each record and each pause, once the topic has been read to its end.
    fn settle(&mut self, _is_pause: bool) {}
}

#[derive(Default)]
pub struct Progress {
    has_caught_up: AtomicBool,
    records: AtomicUsize,
}

impl Progress {
    /// So that a restart does not undo the topic's rows for its first messages.
    pub fn wait_to_catch_up(&self, duty: &RoleContext) {
        let (mut heard, mut records) = (Instant::now(), 0);
        while !self.has_caught_up.load(Relaxed) && heard.elapsed() < PATIENCE && !duty.stopping() {
            duty.sleep(TICK);
            if std::mem::replace(&mut records, self.records.load(Relaxed)) != records {
                heard = Instant::now();
            }
        }
    }
}

pub struct Follower {
    pub progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

impl Follower {
    /// Whenever the topic must be read from its beginning, it goes into a `new_table`.
    pub fn start<T: Table>(
        duty: &RoleContext,
        topic: &str,
        new_table: impl Fn() -> T + Send + 'static,
    ) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        let (duty, topic, shared) = (duty.clone(), topic.to_owned(), progress.clone());
        let thread = spawn("follower", move || {
            let (began, mut complaint) = (Instant::now(), Every::seconds(300));
            while let Err(error) = follow(&duty, &topic, new_table(), &shared) {
                METRICS.unreadable.with_label_values(&[&topic]).set(1);
                let is_late = began.elapsed() > PATIENCE;
                if is_late && complaint.due() {
                    warn!("going on without what is new in {topic}: {error:#}");
                }
                duty.sleep(if is_late { LATER_RETRIES } else { FIRST_RETRIES });
            }
        })?;
        Ok(Self { progress, thread })
    }

    /// After its duty has been told to stop.
    pub fn finish(self) {
        self.thread.join().unwrap_or_else(|_| warn!("a thread that follows a topic has crashed"));
    }
}

fn follow(duty: &RoleContext, topic: &str, mut table: impl Table, progress: &Progress) -> Result<()> {
    if duty.stopping() {
        return Ok(());
    }
    let (mut reader, mut complaint, mut is_pause) = (TableReader::open(duty, topic)?, Every::seconds(5), true);
    let unreadable = METRICS.unreadable.with_label_values(&[topic]);
    while !duty.stopping() {
        if reader.has_caught_up() {
            unreadable.set(0);
            table.settle(is_pause);
            progress.has_caught_up.store(true, Relaxed);
        }
        ensure!(reader.exists(), "the topic does not exist");
        let record = reader.next()?;
        is_pause = record.is_none();
        let Some(record) = record else { continue };
        progress.records.fetch_add(1, Relaxed);
        if let Err(error) = table.apply(&record)
            && complaint.due()
        {
            warn!("offset {} of {} is refused, and changes nothing: {error:#}", record.offset, record.partition);
        }
    }
    Ok(())
}
