//! The tagger: one result or one dead letter for each input.
//!
//! This thread polls and commits, and a worker tags, so a slow model never keeps the consumer from polling and no
//! rebalance is served inside a transaction. Neither waits for the other while there is work: a transaction takes
//! whatever has been tagged since the last.

mod corrections;
mod decode;
mod desk;
mod encode;
mod inputs;
mod models;
mod pace;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::consumer::CommitMode;
use rdkafka::{Offset, TopicPartitionList};
use tracing::{debug, info};

use super::follower::Follower;
use super::{RoleContext, resume};
use crate::kafka::{Event, Outgoing, Reader, Writer, offset_list, topics};
use crate::runtime::cores;
use crate::settings::Start;
use crate::tag::Tagger;
use corrections::CorrectionTable;
pub(super) use decode::Decoder;
use desk::WAITING_BYTES;
use inputs::Subscription;
use worker::Worker;

/// With fewer records than this, handing them to another core costs more than it saves.
const RECORDS_PER_TASK: usize = 128;
const IDLE_POLL: Duration = Duration::from_millis(100);
/// How often a tagger polls while it waits for results.
const BUSY_POLL: Duration = Duration::from_millis(4);
/// While reading rests, one record is still read this often, to stay in the group. At twice [`WAITING_BYTES`],
/// partitions are paused instead, which costs the prefetch.
const LONGEST_WITHOUT_POLL: Duration = Duration::from_millis(700);

pub(super) fn run(duty: &RoleContext, tagger: Arc<Tagger>) -> Result<()> {
    let corrected = tagger.clone();
    let corrections =
        Follower::start(duty, &duty.settings.topics.corrections, move || CorrectionTable::new(corrected.clone()))?;
    models::watch(duty, tagger.clone())?;
    // Only once: a topic that is created again has no offsets either, and must be read from its beginning.
    let mut may_skip = duty.settings.kafka.start == Start::Latest;
    duty.keep_trying(|| session(duty, &tagger, &corrections, &mut may_skip))?;
    corrections.finish();
    Ok(())
}

fn session(duty: &RoleContext, tagger: &Arc<Tagger>, corrections: &Follower, may_skip: &mut bool) -> Result<()> {
    let names = &duty.settings.topics;
    let mut needed = vec![names.entities.as_str(), &names.dead_letters, &names.mentions];
    needed.retain(|topic| !topic.is_empty());
    // Before waiting for the inputs, since one that appears later is read from its beginning.
    if *may_skip && topics::wait_for(duty, &needed)? {
        begin_at_the_end(duty)?;
        *may_skip = false;
    }
    let Some(inputs) = topics::wait_for_inputs(duty, &needed)? else { return Ok(()) };
    let mut reader = Reader::member(duty)?;
    let (writer, worker) = (Writer::open(duty)?, Worker::start(duty, tagger.clone())?);
    corrections.progress.wait_to_catch_up(duty);
    duty.lists.wait_for_the_topic(duty);
    let mut subscription = Subscription::new(names, &inputs, &mut reader)?;
    let mut session =
        Session { duty, reader, writer, worker, tagged: Vec::new(), polled: Instant::now(), caught_up: Instant::now() };
    while !duty.stopping() {
        subscription.refresh(&mut session.reader)?;
        session.step()?;
    }
    session.worker.desk.close();
    while session.has_work() {
        session.step()?;
    }
    Ok(())
}

/// Commits a new group's starting point, so that a restart before the first result does not move it on.
fn begin_at_the_end(duty: &RoleContext) -> Result<()> {
    let reader = Reader::member(duty)?;
    let inputs = reader.inputs(&duty.settings.topics)?;
    if !inputs.is_empty() && reader.committed(&inputs)?.is_empty() {
        let ends = reader.ends(&inputs)?;
        let ends = offset_list(ends.iter().map(|(partition, &end)| (partition, Offset::Offset(end))))?;
        reader.commit(&ends, CommitMode::Sync).context("cannot commit the new group's starting point")?;
        info!("a new group: starting at the input's end");
    }
    Ok(())
}

struct Session<'a> {
    duty: &'a RoleContext,
    reader: Reader,
    writer: Writer,
    worker: Worker,
    /// Collected from the desk, and not yet committed.
    tagged: Vec<Outgoing>,
    polled: Instant,
    /// When there was last nothing to read. It bounds a record's wait, which a producer's timestamp need not.
    caught_up: Instant,
}

impl Session<'_> {
    fn step(&mut self) -> Result<()> {
        self.worker.check()?;
        self.read()?;
        if self.tagged.is_empty() {
            self.tagged = self.worker.desk.collect(BUSY_POLL);
        }
        self.write()
    }

    fn has_work(&self) -> bool {
        self.worker.desk.has_work() || !self.tagged.is_empty()
    }

    fn read(&mut self) -> Result<()> {
        let (mut bytes, room) = (self.worker.desk.waiting_bytes(), self.worker.desk.room());
        let is_full = bytes >= room;
        if is_full && !self.duty.stopping() {
            cores::report_backlog();
        }
        if !is_full && !self.duty.stopping() {
            self.reader.resume()?;
        } else if self.polled.elapsed() < LONGEST_WITHOUT_POLL {
            return Ok(());
        } else if bytes >= 2 * WAITING_BYTES {
            self.reader.pause()?;
        }
        let mut timeout = if self.has_work() { Duration::ZERO } else { IDLE_POLL };
        let mut records = Vec::new();
        while let Some(event) = self.reader.poll(std::mem::take(&mut timeout))? {
            match event {
                Event::Record(record) => {
                    bytes += record.size();
                    records.push(record);
                    if bytes >= room {
                        cores::report_backlog();
                        break;
                    }
                }
                Event::Assigned(partitions) => {
                    let starts = resume::next_offsets_of_group(self.duty, &self.reader, &partitions)?;
                    let start = |next: &Option<i64>| next.map_or(Offset::Beginning, |_| Offset::Stored);
                    self.reader.assign(starts.iter().map(|(partition, next)| (partition, start(next))))?;
                    self.duty.set_ready(true);
                }
                Event::Revoked { partitions, evicted } => {
                    records.retain(|record| !partitions.contains(&record.partition));
                    self.worker.desk.revoke(&partitions);
                    self.tagged.retain(|outgoing| !partitions.contains(&outgoing.record.partition));
                    self.duty.set_ready(!evicted);
                }
                Event::End(_) => {}
            }
        }
        self.worker.desk.add(records, self.caught_up);
        self.polled = Instant::now();
        if bytes < room {
            self.caught_up = self.polled;
        }
        Ok(())
    }

    /// A batch that was aborted stays, and is tried again after the next poll.
    fn write(&mut self) -> Result<()> {
        let count = self.tagged.len().min(self.writer.capacity());
        let batch = &mut self.tagged[..count];
        if batch.is_empty() {
            return Ok(());
        }
        let mut offsets = TopicPartitionList::new();
        let mut lasts = BTreeMap::new();
        lasts.extend(batch.iter().map(|Outgoing { record, .. }| (&record.partition, record)));
        for (partition, last) in lasts {
            let mut entry = offsets.add_partition(&partition.topic, partition.number);
            entry.set_offset(Offset::Offset(last.offset + 1))?;
            entry.set_metadata(resume::note(last.mark()));
        }
        let began = Instant::now();
        if self.writer.write(batch, &offsets, &self.reader)? {
            debug!("committed {count} records in {} ms", began.elapsed().as_millis());
            self.tagged.drain(..count);
        }
        Ok(())
    }
}
