//! The latest committed results of the whole pipeline, for the console. It reads only while somebody looks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use rdkafka::Offset;
use tracing::debug;

use super::answers::parse_result;
use super::{RoleContext, spawn};
use crate::kafka::{Event, Partition, Reader};
use crate::records::TagResult;

const KEPT_RESULTS: usize = 200;
const KEPT_BYTES: usize = 8 << 20;
/// A look takes at most this many offsets, so a busy topic is sampled.
const OFFSETS_PER_LOOK: i64 = 100;
const LOOK_EVERY: Duration = Duration::from_millis(500);
const UNWATCHED_AFTER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Tail {
    duty: RoleContext,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    /// Oldest first, each with its number and its size.
    results: VecDeque<(u64, usize, Arc<TagResult>)>,
    count: u64,
    /// While a thread reads, when somebody last looked.
    asked: Option<Instant>,
    /// For each partition, the offset after the last that was taken.
    next: BTreeMap<Partition, i64>,
}

impl Tail {
    pub(super) fn new(duty: RoleContext) -> Self {
        Self { duty, shared: Arc::default() }
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    /// The results that have come since `cursor`, oldest first, and the next cursor.
    pub fn since(&self, cursor: u64) -> Result<(Vec<Arc<TagResult>>, u64)> {
        let mut shared = self.shared();
        if shared.asked.is_none() {
            let tail = self.clone();
            spawn("tail", move || tail.run())?;
        }
        shared.asked = Some(Instant::now());
        // A cursor from the future is that of an earlier process.
        let cursor = if cursor > shared.count { 0 } else { cursor };
        let new = shared.results.iter().filter(|(number, ..)| *number > cursor);
        Ok((new.map(|(.., result)| result.clone()).collect(), shared.count))
    }

    fn run(&self) {
        let mut reader = None;
        while self.shared().asked.take_if(|asked| asked.elapsed() > UNWATCHED_AFTER || self.duty.stopping()).is_none() {
            let began = Instant::now();
            let looked = reader.take().map_or_else(|| Reader::alone(&self.duty), Ok).and_then(|one| self.look(one));
            reader = looked.inspect_err(|error| debug!("no results for the console: {error:#}")).ok();
            self.duty.sleep(LOOK_EVERY.saturating_sub(began.elapsed()));
        }
    }

    fn look(&self, mut reader: Reader) -> Result<Reader> {
        let partitions = reader.partitions(&self.duty.settings.topics.entities)?;
        let (beginnings, ends) = (reader.beginnings(&partitions)?, reader.ends(&partitions)?);
        let (share, mut open) = ((OFFSETS_PER_LOOK / partitions.len().max(1) as i64).max(4), BTreeMap::new());
        for (partition, &end) in &ends {
            // An offset past the end is that of a topic which has been created again.
            let next = self.shared().next.get(partition).copied().filter(|&next| next <= end);
            let start = next.unwrap_or(0).max(end - share).max(beginnings[partition]);
            if start < end {
                reader.assign([(partition, Offset::Offset(start))])?;
                open.insert(partition.number, (partition, end));
            }
        }
        let (mut results, began) = (Vec::new(), Instant::now());
        while !open.is_empty() && began.elapsed() < 10 * LOOK_EVERY {
            let (number, next) = match reader.poll(POLL)? {
                Some(Event::Record(record)) if open.contains_key(&record.partition.number) => {
                    results.extend(parse_result(&record).map(|result| (record.timestamp, record.size(), result)));
                    (record.partition.number, Some(record.offset + 1))
                }
                Some(Event::End(number)) => (number, None),
                _ => continue,
            };
            if let Some(&(partition, end)) = open.get(&number) {
                self.shared().next.insert(partition.clone(), next.unwrap_or(end));
                open.retain(|&other, _| other != number || next.is_some_and(|next| next < end));
            }
        }
        results.sort_by_key(|(written, ..)| *written);
        results.into_iter().for_each(|(_, size, result)| self.shared().add(size, result));
        reader.let_go().map(|()| reader)
    }
}

impl Shared {
    fn add(&mut self, size: usize, result: TagResult) {
        self.count += 1;
        self.results.push_back((self.count, size, result.into()));
        let bytes = |results: &VecDeque<(_, usize, _)>| results.iter().map(|(_, size, _)| size).sum::<usize>();
        while self.results.len() > KEPT_RESULTS || (self.results.len() > 1 && bytes(&self.results) > KEPT_BYTES) {
            self.results.pop_front();
        }
    }
}
