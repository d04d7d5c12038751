//! Follows a compacted topic in the background. The roles go on without it, if need be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use tracing::warn;

use super::RoleContext;
use crate::kafka::{CompactedReader, Record};
use crate::runtime::clock::{Throttle, Timer};
use crate::runtime::metrics::METRICS;
use crate::runtime::{Stop, Task, spawn};

const EARLY_RETRY_DELAY: Duration = Duration::from_millis(500);
const LATE_RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long a role that starts waits for a topic that gives nothing, and the topic may take to be created.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

/// What is built in memory from a topic's records.
pub trait MaterializedView {
    fn apply(&mut self, record: &Record) -> Result<()>;

    /// May put what has been applied to use. Called after each poll, once the topic has been read to its end.
    fn publish(&mut self, is_idle: bool);
}

/// How far a follower is on its first way through the topic.
#[derive(Default)]
pub struct CatchUp {
    is_done: AtomicBool,
    records: AtomicUsize,
}

impl CatchUp {
    /// So that a restart does not undo the topic's rows for its first messages.
    pub fn wait(&self, stop: &Stop) {
        let mut silence = Timer::start();
        let mut seen = 0;
        while !self.is_done.load(Relaxed) && silence.elapsed() < GRACE_PERIOD && !stop.is_requested() {
            stop.sleep(Stop::TICK);
            let records = self.records.load(Relaxed);
            if records != seen {
                seen = records;
                silence = Timer::start();
            }
        }
    }
}

pub struct Follower {
    pub catch_up: Arc<CatchUp>,
    task: Task<()>,
}

impl Follower {
    /// Whenever the topic must be read from its beginning, it goes into a `new_view`.
    pub fn start<V: MaterializedView>(
        context: &RoleContext,
        topic: &str,
        new_view: impl Fn() -> V + Send + 'static,
    ) -> Result<Self> {
        let catch_up = Arc::new(CatchUp::default());
        let (context, topic, shared) = (context.clone(), topic.to_owned(), catch_up.clone());
        let task = spawn("follower", move || {
            let uptime = Timer::start();
            let mut warning = Throttle::seconds(300);
            while let Err(error) = follow(&context, &topic, new_view(), &shared) {
                METRICS.unreadable.with_label_values(&[&topic]).set(1);
                let is_late = uptime.elapsed() > GRACE_PERIOD;
                if is_late && warning.due() {
                    warn!("going on without what is new in {topic}: {error:#}");
                }
                context.stop.sleep(if is_late { LATE_RETRY_DELAY } else { EARLY_RETRY_DELAY });
            }
        })?;
        Ok(Self { catch_up, task })
    }

    /// After its role has been told to stop.
    pub fn join(self) {
        self.task.join().unwrap_or_else(|_| warn!("a thread that follows a topic has crashed"));
    }
}

fn follow(context: &RoleContext, topic: &str, mut view: impl MaterializedView, catch_up: &CatchUp) -> Result<()> {
    if context.stop.is_requested() {
        return Ok(());
    }
    let mut reader = CompactedReader::open(&context.kafka, topic)?;
    let unreadable = METRICS.unreadable.with_label_values(&[topic]);
    let mut warning = Throttle::seconds(5);
    let mut is_idle = true;
    while !context.stop.is_requested() {
        if reader.has_caught_up() {
            unreadable.set(0);
            view.publish(is_idle);
            catch_up.is_done.store(true, Relaxed);
        }
        ensure!(reader.topic_exists(), "the topic does not exist");
        let record = reader.poll()?;
        is_idle = record.is_none();
        let Some(record) = record else { continue };
        catch_up.records.fetch_add(1, Relaxed);
        if let Err(error) = view.apply(&record)
            && warning.due()
        {
            warn!("offset {} of {} is refused, and changes nothing: {error:#}", record.offset, record.partition);
        }
    }
    Ok(())
}
