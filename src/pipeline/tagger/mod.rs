//! The tagger: one result or one dead letter for each input.
//!
//! This thread polls and commits, and workers tag, so a slow model never keeps the consumer from polling and no
//! rebalance is served inside a transaction. Neither side waits for the other while there is work: a transaction
//! takes whatever has been tagged since the last.

mod batch_size;
mod corrections;
mod input;
mod load;
mod models;
mod output;
mod queue;
mod recovery;
mod subscription;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::debug;

use super::config::Start;
use super::context::IDLE_AFTER;
use super::follower::Follower;
use super::ownership::{self, Access};
use super::writer::{Outgoing, Writer};
use super::{RoleContext, resume, topics};
use crate::kafka::{Consumer, Event, Fencing, GroupOffsets, Partition, StartAt};
use crate::runtime::clock::{self, Timer};
use crate::runtime::cores;
use crate::store::{Store, is_outage};
use crate::tag::Tagger;
use corrections::CorrectionsView;
pub use input::{FormatGuess, InputFormat, InputOptions, Sample, Suggestion, Trial};
use load::LoadMeter;
pub(super) use load::OVERLOADED_HEADER;
pub use output::OutputOptions;
use queue::MAX_INPUT_BYTES;
use subscription::Subscription;
use workers::Workers;

/// With fewer records than this, handing them to another core costs more than it saves.
const RECORDS_PER_TASK: usize = 128;
const IDLE_POLL: Duration = Duration::from_millis(100);
/// How often a tagger polls while it waits for results.
const BUSY_POLL: Duration = Duration::from_millis(4);
/// While the queue is full, one record is still read this often, to stay in the group. At twice [`MAX_INPUT_BYTES`],
/// partitions are paused instead, which costs the prefetch.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(700);

pub(super) fn run(context: &RoleContext, tagger: Arc<Tagger>) -> Result<()> {
    let corrected = tagger.clone();
    let corrections =
        Follower::start(context, &context.config.topics.corrections, move || CorrectionsView::new(corrected.clone()))?;
    models::watch(context, tagger.clone())?;
    let meter = load::watch(context, tagger.clone())?;
    // Only once: a topic that is created again has no offsets either, and must be read from its beginning.
    let mut may_skip = context.config.kafka.start == Start::Latest;
    context.restart_on_failure(|| {
        let outcome = serve(context, &tagger, &meter, &corrections, &mut may_skip);
        meter.revoke(|_| true);
        outcome
    })?;
    corrections.join();
    Ok(())
}

fn serve(
    context: &RoleContext,
    tagger: &Arc<Tagger>,
    meter: &Arc<LoadMeter>,
    corrections: &Follower,
    may_skip: &mut bool,
) -> Result<()> {
    let names = &context.config.topics;
    let mut needed = vec![names.entities.as_str(), &names.dead_letters, &names.mentions];
    needed.retain(|topic| !topic.is_empty());
    if !topics::wait_for(context, &needed)? {
        return Ok(());
    }
    check_owners(context)?;
    // Before waiting for the inputs, since one that appears later is read from its beginning.
    if *may_skip {
        recovery::restore_group(context, true)?;
        *may_skip = false;
    }
    let Some(inputs) = topics::wait_for_inputs(context, &needed)? else { return Ok(()) };
    // The wait may have been long.
    ownership::claim_topics(context)?;
    recovery::restore_group(context, false)?;
    let mut consumer = Consumer::member(&context.kafka.polling_often())?;
    let writer = Writer::open(context, Fencing::ByGroup)?;
    let workers = Workers::start(context, tagger.clone(), meter.clone())?;
    corrections.catch_up.wait(&context.stop);
    context.lists.wait_for_the_topic(&context.stop);
    let mut subscription = Subscription::new(names, &inputs, &mut consumer)?;
    let mut tagging = TagLoop {
        context,
        consumer,
        writer,
        workers,
        meter,
        uncommitted: Vec::new(),
        last_poll: Timer::start(),
        caught_up: clock::now(),
        assigned: None,
    };
    while !context.stop.is_requested() {
        subscription.refresh(&mut tagging.consumer)?;
        tagging.step()?;
    }
    tagging.workers.queue.close();
    while tagging.has_work() {
        tagging.step()?;
    }
    Ok(())
}

fn check_owners(context: &RoleContext) -> Result<()> {
    ownership::claim_topics(context)?;
    if !context.config.has_default_models() {
        return Ok(());
    }
    match ownership::settle_store(context, &Store::open(&context.config.store.models)?, Access::Check) {
        // The model is in memory.
        Err(error) if is_outage(&error) => Ok(()),
        outcome => outcome,
    }
}

struct TagLoop<'a> {
    context: &'a RoleContext,
    consumer: Consumer,
    writer: Writer,
    workers: Workers,
    meter: &'a LoadMeter,
    /// Taken from the queue's output.
    uncommitted: Vec<Outgoing>,
    last_poll: Timer,
    /// When there was last nothing to read. It bounds a record's wait, which a producer's timestamp need not.
    caught_up: Instant,
    /// Since the last assignment, unless it has been evicted.
    assigned: Option<Timer>,
}

impl TagLoop<'_> {
    fn step(&mut self) -> Result<()> {
        self.workers.check()?;
        if self.apply_backpressure()? {
            self.read()?;
        }
        if self.uncommitted.is_empty() {
            self.uncommitted = self.workers.queue.take_output(BUSY_POLL);
        }
        if self.assigned.is_some_and(|timer| timer.elapsed() > IDLE_AFTER) && !self.has_work() {
            self.context.note_progress();
        }
        self.write()
    }

    fn has_work(&self) -> bool {
        self.workers.queue.has_work() || !self.uncommitted.is_empty()
    }

    /// Whether to poll now.
    fn apply_backpressure(&mut self) -> Result<bool> {
        let bytes = self.workers.queue.input_bytes();
        if !self.context.stop.is_requested() {
            if bytes < self.workers.queue.input_limit() {
                self.consumer.resume_all()?;
                return Ok(true);
            }
            cores::report_backlog();
        }
        if self.last_poll.elapsed() < MAX_POLL_INTERVAL {
            return Ok(false);
        }
        if bytes >= 2 * MAX_INPUT_BYTES {
            self.consumer.pause_all()?;
        }
        Ok(true)
    }

    /// Until nothing more has arrived, or the queue is full.
    fn read(&mut self) -> Result<()> {
        let mut bytes = self.workers.queue.input_bytes();
        let limit = self.workers.queue.input_limit();
        let mut timeout = match self.has_work() {
            // Such a poll is rare, and must get past the client's log lines to any rebalance behind them.
            true if bytes >= limit => BUSY_POLL,
            true => Duration::ZERO,
            false => IDLE_POLL,
        };
        let mut records = Vec::new();
        while let Some(event) = self.consumer.poll(timeout)? {
            timeout = Duration::ZERO;
            match event {
                Event::Record(record) => {
                    bytes += record.size();
                    records.push(record);
                    if bytes >= limit {
                        cores::report_backlog();
                        break;
                    }
                }
                Event::Assigned(partitions) => self.on_assigned(&partitions)?,
                Event::Revoked { partitions, evicted } => {
                    records.retain(|record| !partitions.contains(&record.partition));
                    self.workers.queue.revoke(&partitions);
                    self.meter.revoke(|partition| partitions.contains(partition));
                    self.uncommitted.retain(|outgoing| !partitions.contains(&outgoing.record.partition));
                    self.assigned = self.assigned.filter(|_| !evicted);
                    self.context.set_ready(!evicted);
                }
                Event::End(_) => {}
            }
        }
        self.meter.count_read(&records);
        self.workers.queue.push(records, self.caught_up);
        self.last_poll = Timer::start();
        if bytes < limit {
            self.caught_up = clock::now();
        }
        Ok(())
    }

    fn on_assigned(&mut self, partitions: &[Partition]) -> Result<()> {
        let committed = self.consumer.committed(partitions)?;
        let mut starts = BTreeMap::new();
        for (partition, next) in resume::from_group(&self.context.kafka, &self.consumer, &committed)? {
            starts.insert(partition, next.map_or(StartAt::Beginning, |_| StartAt::Committed));
        }
        // Under another of its names the group may have gone on meanwhile.
        let may_be_stale = !partitions.is_empty() && !ownership::claim_topics(self.context)?.is_empty();
        let outdated = recovery::outdated(self.context, &self.consumer, &committed)?;
        let is_unsure = |one: &&Partition| may_be_stale || !committed.contains_key(one) || outdated.contains(one);
        let unsure = Vec::from_iter(partitions.iter().filter(is_unsure).cloned());
        if !unsure.is_empty() {
            for (partition, next) in recovery::starts_of(self.context, &self.consumer, &unsure)? {
                if !matches!(starts.get(&partition), Some(StartAt::Committed)) || next > committed[&partition].next {
                    starts.insert(partition, StartAt::Offset(next));
                }
            }
        }
        self.consumer.assign(starts)?;
        self.meter.assign(partitions);
        self.assigned = Some(Timer::start());
        self.context.set_ready(true);
        Ok(())
    }

    /// A batch that was aborted stays, and is tried again after the next poll.
    fn write(&mut self) -> Result<()> {
        let count = self.uncommitted.len().min(self.writer.max_batch());
        let batch = &mut self.uncommitted[..count];
        if batch.is_empty() {
            return Ok(());
        }
        let offsets = offsets_after(batch);
        let timer = Timer::start();
        if self.writer.write(batch, &offsets, &self.consumer)? {
            debug!("committed {count} records in {} ms", timer.elapsed().as_millis());
            self.uncommitted.drain(..count);
            self.context.note_progress();
        }
        Ok(())
    }
}

fn offsets_after(batch: &[Outgoing]) -> GroupOffsets {
    let mut last_records = BTreeMap::new();
    for Outgoing { record, .. } in batch {
        last_records.insert(&record.partition, record);
    }
    last_records.into_iter().map(|(partition, last)| (partition.clone(), resume::offset_after(last))).collect()
}
