//! Follows the corrections topic in the background. Tagging goes on without it, if need be.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Offset;
use tracing::warn;

use crate::records::Corrections;
use crate::stream::kafka::{Event, Reader, Record};
use crate::stream::{Duty, Every, TICK, spawn};
use crate::tag::Tagger;

const POLL: Duration = Duration::from_millis(100);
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
    let (topic, mut reader) = (&duty.settings.topics.corrections, Reader::alone(duty)?);
    let (mut assigned, mut behind, mut new_partitions) = (0, BTreeSet::new(), Every::seconds(30));
    let mut complaint = Every::seconds(30);
    while !duty.stopping() {
        if new_partitions.due() {
            // librdkafka rides out a broker's absence by itself.
            let partitions =
                reader.partitions(topic).or_else(|error| if assigned > 0 { Ok(Vec::new()) } else { Err(error) })?;
            has_caught_up.fetch_or(assigned + partitions.len() == 0, Relaxed);
            ensure!(assigned + partitions.len() > 0, "the topic {topic} does not exist");
            for partition in partitions.iter().skip(assigned) {
                reader.assign([(partition, Offset::Beginning)])?;
                behind.insert(partition.number);
                assigned += 1;
            }
        }
        match reader.poll(POLL)? {
            Some(Event::Record(record)) => {
                if let Err(error) = apply(&record, tagger)
                    && complaint.due()
                {
                    warn!("offset {} of {} is no correction: {error:#}", record.offset, record.partition);
                }
            }
            Some(Event::End(number)) => {
                behind.remove(&number);
                has_caught_up.fetch_or(behind.is_empty(), Relaxed);
            }
            _ => {}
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
