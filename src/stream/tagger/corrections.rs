//! Follows the corrections topic in the background. Tagging goes on without it, if need be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tracing::warn;

use crate::records::Corrections;
use crate::stream::kafka::{Record, TableReader};
use crate::stream::{Duty, Every, TICK, spawn};
use crate::tag::Tagger;

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a tagger that starts waits to have read the topic, and the topic may take to be created.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Follower {
    /// Or it cannot be read at all.
    has_caught_up: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Follower {
    pub fn start(duty: &Duty, tagger: Arc<Tagger>) -> Result<Self> {
        let has_caught_up = Arc::new(AtomicBool::new(false));
        let (duty, flag) = (duty.clone(), has_caught_up.clone());
        let thread = spawn("corrections", move || {
            let (began, mut complaint) = (Instant::now(), Every::seconds(300));
            while let Err(error) = follow(&duty, &tagger, &flag) {
                if began.elapsed() > PATIENCE && complaint.due() {
                    warn!("new corrections cannot be read: {error:#}");
                }
                duty.sleep(RETRY_DELAY);
            }
        })?;
        Ok(Self { has_caught_up, thread })
    }

    /// So that a restart does not undo the corrections for its first messages.
    pub fn wait_to_catch_up(&self, duty: &Duty) {
        let began = Instant::now();
        while !self.has_caught_up.load(Relaxed) && began.elapsed() < PATIENCE && !duty.stopping() {
            duty.sleep(TICK);
        }
    }

    /// After the role has been told to stop.
    pub fn finish(self) {
        self.thread.join().unwrap_or_else(|_| warn!("the thread that follows corrections has crashed"));
    }
}

fn follow(duty: &Duty, tagger: &Tagger, has_caught_up: &AtomicBool) -> Result<()> {
    if duty.stopping() {
        return Ok(());
    }
    let topic = &duty.settings.topics.corrections;
    let (mut table, mut complaint) = (TableReader::open(duty, topic)?, Every::seconds(30));
    while !duty.stopping() {
        has_caught_up.fetch_or(table.has_caught_up(), Relaxed);
        ensure!(table.exists(), "the topic {topic} does not exist");
        if let Some(record) = table.next()?
            && let Err(error) = apply(&record, tagger)
            && complaint.due()
        {
            warn!("offset {} of {} is no correction: {error:#}", record.offset, record.partition);
        }
    }
    Ok(())
}

fn apply(record: &Record, tagger: &Tagger) -> Result<()> {
    let key = str::from_utf8(record.key.as_deref().unwrap_or_default())?.parse().context("its key is no text's")?;
    let value = record.value.as_deref().map(Corrections::parse).transpose()?;
    tagger.corrections.set(key, value.map_or_else(Vec::new, |value| value.corrections));
    Ok(())
}
