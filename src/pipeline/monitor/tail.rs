//! The latest committed results of the whole pipeline, for the console. It reads only while somebody looks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tracing::{debug, warn};

use crate::archive::{Archive, Erasures};
use crate::kafka::{Consumer, Event, Offsets, Partition, Record, StartAt};
use crate::pipeline::RoleContext;
use crate::pipeline::parse::parse_result;
use crate::records::TagResult;
use crate::runtime::clock::{Throttle, Timer};
use crate::runtime::spawn;

const MAX_RESULTS: usize = 200;
const MAX_BYTES: usize = 8 << 20;
/// A sample takes at most this many offsets, and skips the rest of a busy topic.
const OFFSETS_PER_SAMPLE: i64 = 100;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);
const UNWATCHED_AFTER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Tail {
    context: RoleContext,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// Oldest first.
    results: VecDeque<Entry>,
    count: u64,
    /// Since somebody last asked. `None` while no thread reads.
    last_request: Option<Timer>,
    /// For each partition, the offset after the last that was taken.
    next: Offsets,
    /// How many requests to forget the results have been through.
    erasures: usize,
}

pub struct Page {
    /// Oldest first.
    pub results: Vec<Arc<TagResult>>,
    /// The next cursor.
    pub next: u64,
    /// When it changes, some results that were given earlier may have been forgotten.
    pub erasures: usize,
}

struct Entry {
    number: u64,
    bytes: usize,
    result: Arc<TagResult>,
}

impl Tail {
    pub(in crate::pipeline) fn new(context: RoleContext) -> Self {
        Self { context, shared: Arc::default() }
    }

    /// The results that have come since `cursor`.
    pub fn since(&self, cursor: u64) -> Result<Page> {
        let mut shared = self.shared.lock();
        if shared.last_request.is_none() {
            let tail = self.clone();
            spawn("tail", move || tail.run())?;
        }
        shared.last_request = Some(Timer::start());
        // A cursor from the future is that of an earlier process.
        let cursor = if cursor > shared.count { 0 } else { cursor };
        let new = shared.results.iter().filter(|entry| entry.number > cursor);
        Ok(Page {
            results: new.map(|entry| entry.result.clone()).collect(),
            next: shared.count,
            erasures: shared.erasures,
        })
    }

    fn run(&self) {
        let (mut consumer, mut erasures) = (None, None);
        let (mut erasure_check, mut warning) = (Throttle::seconds(1), Throttle::seconds(60));
        while !self.ends_now() {
            let timer = Timer::start();
            if erasure_check.due()
                && let Err(error) = self.apply_erasures(&mut erasures)
                && erasures.is_none()
                && warning.due()
            {
                warn!("{error:#}; the console shows no texts until it knows which are forgotten");
            }
            match erasures.as_ref().map(|erasures| self.sample(consumer.take(), erasures)).transpose() {
                Ok(reusable) => consumer = reusable,
                Err(error) => debug!("no results for the console: {error:#}"),
            }
            self.context.stop.sleep(SAMPLE_INTERVAL.saturating_sub(timer.elapsed()));
        }
    }

    /// If so, the next request starts another thread. Nothing is kept, since nobody would see it forgotten.
    fn ends_now(&self) -> bool {
        let is_over = |timer: &mut Timer| timer.elapsed() > UNWATCHED_AFTER || self.context.stop.is_requested();
        let mut shared = self.shared.lock();
        let has_ended = shared.last_request.take_if(is_over).is_some();
        if has_ended {
            shared.results.clear();
            shared.next.clear();
        }
        has_ended
    }

    fn apply_erasures(&self, known: &mut Option<Erasures>) -> Result<()> {
        let erasures = match known {
            Some(erasures) => erasures.refresh().map(|_| erasures)?,
            None => known.insert(Erasures::read(&Archive::open(&self.context.config.store.archive)?)?),
        };
        let mut shared = self.shared.lock();
        shared.results.retain(|entry| !erasures.cover_message(&entry.result.id));
        shared.erasures = erasures.requests().len();
        Ok(())
    }

    fn sample(&self, consumer: Option<Consumer>, erasures: &Erasures) -> Result<Consumer> {
        let mut consumer = match consumer {
            Some(consumer) => consumer,
            None => Consumer::standalone(&self.context.kafka)?,
        };
        let ends = self.assign_latest(&mut consumer)?;
        let mut records = self.read_to(&mut consumer, ends)?;
        records.sort_by_key(|record| record.timestamp);
        for record in records {
            if let Ok(result) = parse_result(&record)
                && !erasures.cover_message(&result.id)
            {
                self.shared.lock().add(record.size(), result);
            }
        }
        consumer.unassign_all()?;
        Ok(consumer)
    }

    /// Returns the ends of the partitions that have something new, by their numbers.
    fn assign_latest(&self, consumer: &mut Consumer) -> Result<BTreeMap<i32, i64>> {
        let partitions = consumer.metadata().partitions(&self.context.config.topics.entities)?;
        let beginnings = consumer.beginnings(&partitions)?;
        let share = (OFFSETS_PER_SAMPLE / partitions.len().max(1) as i64).max(4);
        let mut ends = BTreeMap::new();
        for (partition, end) in consumer.ends(&partitions)? {
            // An offset past the end is that of a topic which has been created again.
            let next = self.shared.lock().next.get(&partition).copied().filter(|&next| next <= end);
            let start = next.unwrap_or(0).max(end - share).max(beginnings[&partition]);
            if start < end {
                ends.insert(partition.number, end);
                consumer.assign([(partition, StartAt::Offset(start))])?;
            }
        }
        Ok(ends)
    }

    fn read_to(&self, consumer: &mut Consumer, mut ends: BTreeMap<i32, i64>) -> Result<Vec<Record>> {
        let timer = Timer::start();
        let (mut records, mut bytes) = (Vec::new(), 0);
        while !ends.is_empty() && bytes < MAX_BYTES && timer.elapsed() < SAMPLE_TIMEOUT {
            let (number, record) = match consumer.poll(POLL)? {
                Some(Event::Record(record)) => (record.partition.number, Some(record)),
                Some(Event::End(number)) => (number, None),
                _ => continue,
            };
            let Some(&end) = ends.get(&number) else { continue };
            let next = record.as_ref().map_or(end, |record| record.offset + 1);
            self.shared.lock().next.insert(Partition::new(&self.context.config.topics.entities, number), next);
            if next >= end {
                ends.remove(&number);
            }
            bytes += record.as_ref().map_or(0, Record::size);
            records.extend(record);
        }
        Ok(records)
    }
}

impl Shared {
    fn add(&mut self, bytes: usize, result: TagResult) {
        self.count += 1;
        self.results.push_back(Entry { number: self.count, bytes, result: result.into() });
        while self.results.len() > MAX_RESULTS || (self.results.len() > 1 && self.bytes() > MAX_BYTES) {
            self.results.pop_front();
        }
    }

    fn bytes(&self) -> usize {
        self.results.iter().map(|entry| entry.bytes).sum()
    }
}
