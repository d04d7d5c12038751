//! The tagger: one result or one dead letter for each input.
//!
//! This thread polls and commits, and a worker tags, so a slow model never keeps the consumer from polling and no
//! rebalance is served inside a transaction. At most three batches are held: being read, tagged and written.

mod decode;
mod models;
mod worker;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rdkafka::Offset;
use rdkafka::consumer::CommitMode;
use tracing::info;

use super::Duty;
use super::kafka::{Event, Outgoing, Partition, Reader, Record, Writer, offset_list, topics};
use crate::cores;
use crate::settings::Start;
use crate::tag::Tagger;
use models::Models;
use worker::Worker;

const IDLE_POLL: Duration = Duration::from_millis(100);
const BUSY_POLL: Duration = Duration::from_millis(5);
/// With a full queue, polls are skipped for this long before partitions are paused, which costs the prefetch.
const LONGEST_WITHOUT_POLL: Duration = Duration::from_millis(700);

pub(super) fn run(duty: &Duty) -> Result<()> {
    let tagger = Arc::new(Tagger::new(duty.kb.clone(), duty.settings.tagger.clone()));
    let models = Models::watch(duty)?;
    duty.keep_trying(|| session(duty, &tagger, &models))
}

fn session(duty: &Duty, tagger: &Arc<Tagger>, models: &Models) -> Result<()> {
    let names = &duty.settings.topics;
    let Some([inputs, results, dead_letters]) =
        topics::wait_for(duty, [&names.input, &names.entities, &names.dead_letters])?
    else {
        return Ok(());
    };
    let mut reader = Reader::member(duty)?;
    if duty.settings.kafka.start == Start::Latest {
        begin_at_the_end(&reader, &inputs)?;
    }
    let writer = Writer::open(duty, results.len(), dead_letters.len())?;
    reader.subscribe(&[&names.input])?;
    let mut session = Session {
        duty,
        models,
        reader,
        writer,
        worker: Worker::start(tagger.clone(), duty.settings.clone())?,
        queued: VecDeque::new(),
        queued_bytes: 0,
        revoked_while_tagging: Vec::new(),
        tagged: Vec::new(),
        polled: Instant::now(),
    };
    while !(duty.stopping() && !session.worker.is_busy() && session.tagged.is_empty()) {
        session.step()?;
    }
    Ok(())
}

/// Commits a new group's starting point, so that a restart before the first result does not move it on.
fn begin_at_the_end(reader: &Reader, inputs: &[Partition]) -> Result<()> {
    if reader.committed(inputs)?.is_empty() {
        let ends = reader.ends(inputs)?;
        let ends = offset_list(ends.iter().map(|(partition, &end)| (partition, Offset::Offset(end))))?;
        reader.commit(&ends, CommitMode::Sync).context("cannot commit the new group's starting point")?;
        info!("a new group: starting at the input's end");
    }
    Ok(())
}

struct Session<'a> {
    duty: &'a Duty,
    models: &'a Models,
    reader: Reader,
    writer: Writer,
    worker: Worker,
    queued: VecDeque<Record>,
    queued_bytes: usize,
    /// Even if one of these comes back, it is read again from its committed offset.
    revoked_while_tagging: Vec<Partition>,
    tagged: Vec<Outgoing>,
    polled: Instant,
}

impl Session<'_> {
    fn step(&mut self) -> Result<()> {
        self.read()?;
        if !self.has_room() && !self.duty.stopping() {
            cores::report_backlog();
        }
        if self.tagged.is_empty() {
            let wait = if self.has_room() { Duration::ZERO } else { 4 * BUSY_POLL };
            if let Some(tagged) = self.worker.collect(wait)? {
                self.tagged = tagged;
                self.tagged.retain(|outgoing| !self.revoked_while_tagging.contains(&outgoing.record.partition));
            }
        }
        if !self.worker.is_busy() && !self.duty.stopping() {
            self.hand_to_worker()?;
        }
        self.write()
    }

    fn has_room(&self) -> bool {
        self.queued_bytes < self.worker.batch_bytes() && !self.duty.stopping()
    }

    fn read(&mut self) -> Result<()> {
        if self.has_room() {
            self.reader.resume()?;
        } else if self.polled.elapsed() > LONGEST_WITHOUT_POLL {
            self.reader.pause()?;
        } else {
            return Ok(());
        }
        let idle = !self.worker.is_busy() && self.queued.is_empty() && self.tagged.is_empty();
        let mut timeout = if idle { IDLE_POLL } else { BUSY_POLL };
        while let Some(event) = self.reader.poll(std::mem::take(&mut timeout))? {
            match event {
                Event::Record(record) => {
                    self.queued_bytes += record.size();
                    self.queued.push_back(record);
                    if !self.has_room() {
                        break;
                    }
                }
                Event::Assigned(partitions) => {
                    self.reader.assign(partitions.iter().map(|partition| (partition, Offset::Stored)))?;
                    self.duty.set_ready(true);
                }
                Event::Revoked { partitions, evicted } => {
                    self.queued.retain(|record| !partitions.contains(&record.partition));
                    self.queued_bytes = self.queued.iter().map(Record::size).sum();
                    self.tagged.retain(|outgoing| !partitions.contains(&outgoing.record.partition));
                    self.revoked_while_tagging.extend(partitions);
                    self.duty.set_ready(!evicted);
                }
                Event::End(_) => {}
            }
        }
        self.polled = Instant::now();
        Ok(())
    }

    fn hand_to_worker(&mut self) -> Result<()> {
        if let Some(model) = self.models.take_new() {
            info!("tagging with model {}", model.version());
            self.worker.set_model(model);
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < self.worker.batch_bytes()
            && let Some(record) = self.queued.pop_front()
        {
            bytes += record.size();
            batch.push(record);
        }
        self.queued_bytes -= bytes;
        self.revoked_while_tagging.clear();
        if batch.is_empty() { Ok(()) } else { self.worker.submit(batch) }
    }

    /// A batch that was aborted stays, and is tried again after the next poll.
    fn write(&mut self) -> Result<()> {
        let count = self.tagged.len().min(self.writer.capacity());
        let batch = &mut self.tagged[..count];
        if batch.is_empty() {
            return Ok(());
        }
        let mut next = BTreeMap::new();
        for Outgoing { record, .. } in &*batch {
            next.insert(&record.partition, Offset::Offset(record.offset + 1));
        }
        let offsets = offset_list(next)?;
        if self.writer.write(batch, &offsets, &self.reader)? {
            self.tagged.drain(..count);
        }
        Ok(())
    }
}
