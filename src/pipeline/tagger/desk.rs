//! The two bounded queues between the thread that talks to Kafka and those that tag.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::kafka::{Outgoing, Partition, Record};

/// Tagging rests while this much waits to be written.
const TAGGED_BYTES: usize = 6 << 20;
/// Reading rests while this many full batches wait. Headers have no size that can be counted, so what waits for a slow
/// model must be few records as well as few bytes.
const WAITING_BATCHES: usize = 3;
pub const WAITING_BYTES: usize = 2 << 20;
/// Without a backlog, a batch is at most a full one over this, so that its first record need not wait for its last.
const SHORT_BATCH_DIVISOR: usize = 16;

#[derive(Default)]
pub struct Desk {
    trays: Mutex<Trays>,
    changed: Condvar,
}

#[derive(Default)]
struct Trays {
    /// Each with the earliest time at which it may have arrived.
    waiting: VecDeque<(Record, Instant)>,
    waiting_bytes: usize,
    /// Of the latest plan.
    full_batch_bytes: usize,
    /// In the order of their taking. One that finishes early waits here for those before it.
    begun: VecDeque<Begun>,
    /// The number of the first in `begun`.
    first_begun: usize,
    tagged: Vec<Outgoing>,
    tagged_bytes: usize,
    closed: bool,
}

#[derive(Default)]
struct Begun {
    /// Even if one of these comes back, it is read again from its committed offset.
    revoked: Vec<Partition>,
    finished: Option<Vec<Outgoing>>,
    finished_bytes: usize,
}

/// Holds a batch's place in the order.
pub struct Ticket {
    number: usize,
    /// Of its first record.
    pub waiting_since: Instant,
}

impl Trays {
    fn has_batch(&self) -> bool {
        let held_back: usize = self.begun.iter().map(|batch| batch.finished_bytes).sum();
        !self.closed && !self.waiting.is_empty() && self.tagged_bytes + held_back < TAGGED_BYTES
    }

    fn is_busy(&self) -> bool {
        !self.begun.is_empty() || self.has_batch()
    }
}

impl Desk {
    fn trays(&self) -> MutexGuard<'_, Trays> {
        self.trays.lock()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.trays().waiting_bytes
    }

    /// How many bytes may wait.
    pub fn room(&self) -> usize {
        (WAITING_BATCHES * self.trays().full_batch_bytes).clamp(1, WAITING_BYTES)
    }

    /// Whether more will be tagged, or has been, with no more input.
    pub fn has_work(&self) -> bool {
        let trays = self.trays();
        trays.is_busy() || !trays.tagged.is_empty()
    }

    pub fn add(&self, records: Vec<Record>, waiting_since: Instant) {
        if !records.is_empty() {
            let mut trays = self.trays();
            trays.waiting_bytes += records.iter().map(Record::size).sum::<usize>();
            trays.waiting.extend(records.into_iter().map(|record| (record, waiting_since)));
            self.changed.notify_all();
        }
    }

    /// Drops all work on these partitions, also that which is being tagged.
    pub fn revoke(&self, partitions: &[Partition]) {
        let mut trays = self.trays();
        trays.waiting.retain(|(record, _)| !partitions.contains(&record.partition));
        trays.waiting_bytes = trays.waiting.iter().map(|(record, _)| record.size()).sum();
        trays.tagged.retain(|outgoing| !partitions.contains(&outgoing.record.partition));
        trays.tagged_bytes = trays.tagged.iter().map(Outgoing::size).sum();
        trays.begun.iter_mut().for_each(|batch| batch.revoked.extend_from_slice(partitions));
        self.changed.notify_all();
    }

    /// No more batches are begun.
    pub fn close(&self) {
        self.trays().closed = true;
        self.changed.notify_all();
    }

    /// All that is tagged, in order, after waiting up to `wait` if nothing is yet.
    pub fn collect(&self, wait: Duration) -> Vec<Outgoing> {
        let is_pending = |trays: &mut Trays| trays.tagged.is_empty() && trays.is_busy();
        let mut trays = self.trays();
        self.changed.wait_while_for(&mut trays, is_pending, wait);
        if std::mem::take(&mut trays.tagged_bytes) > 0 {
            self.changed.notify_all();
        }
        std::mem::take(&mut trays.tagged)
    }

    /// Waits for records. `plan` then says how many bytes make a full batch, and for what. `None` once closed.
    pub fn take_batch<T>(&self, plan: impl FnOnce() -> (usize, T)) -> Option<(Ticket, Vec<Record>, T)> {
        let mut trays = self.trays();
        self.changed.wait_while(&mut trays, |trays| !trays.closed && !trays.has_batch());
        if trays.closed {
            return None;
        }
        let (full, purpose) = plan();
        let limit = if trays.waiting_bytes >= full { full } else { full.div_ceil(SHORT_BATCH_DIVISOR) };
        trays.full_batch_bytes = full;
        let waiting_since = trays.waiting.front().map_or_else(Instant::now, |(_, since)| *since);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < limit
            && let Some((record, _)) = trays.waiting.pop_front()
        {
            bytes += record.size();
            batch.push(record);
        }
        trays.waiting_bytes -= bytes;
        let ticket = Ticket { number: trays.first_begun + trays.begun.len(), waiting_since };
        trays.begun.push_back(Begun::default());
        Some((ticket, batch, purpose))
    }

    pub fn hand_back(&self, Ticket { number, .. }: Ticket, batch: Vec<Outgoing>) {
        let bytes = batch.iter().map(Outgoing::size).sum();
        let trays = &mut *self.trays();
        let begun = &mut trays.begun[number - trays.first_begun];
        (begun.finished, begun.finished_bytes) = (Some(batch), bytes);
        while let Some(Begun { revoked, finished, finished_bytes }) =
            trays.begun.pop_front_if(|next| next.finished.is_some())
        {
            let kept = finished.into_iter().flatten().filter(|outgoing| !revoked.contains(&outgoing.record.partition));
            trays.tagged.extend(kept);
            trays.tagged_bytes += finished_bytes;
            trays.first_begun += 1;
        }
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition(number: i32) -> Partition {
        Partition { topic: "in".into(), number }
    }

    fn records(places: &[(i32, i64)]) -> Vec<Record> {
        places
            .iter()
            .map(|&(number, offset)| Record { partition: partition(number), offset, ..Record::default() })
            .collect()
    }

    /// Takes a batch, and gives what hands it back.
    fn take(desk: &Desk, count: usize, result_bytes: usize) -> impl FnOnce() {
        let (ticket, batch, ()) = desk.take_batch(|| (count * Record::default().size(), ())).unwrap();
        let written = || crate::kafka::Written { value: vec![0; result_bytes], ..Default::default() };
        let results = batch.into_iter().map(|record| Outgoing::result(record, written())).collect();
        || desk.hand_back(ticket, results)
    }

    fn collect(desk: &Desk) -> Vec<(i32, i64)> {
        desk.collect(Duration::ZERO).iter().map(|done| (done.record.partition.number, done.record.offset)).collect()
    }

    #[test]
    fn a_partition_that_leaves_and_comes_back_keeps_none_of_its_work() {
        let desk = Desk::default();
        desk.add(records(&[(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]), Instant::now());
        take(&desk, 2, 0)();
        let hand_back = take(&desk, 2, 0);
        desk.revoke(&[partition(0)]);
        desk.add(records(&[(0, 0)]), Instant::now());
        hand_back();
        take(&desk, 2, 0)();
        assert_eq!(collect(&desk), [(1, 0), (1, 1), (1, 2), (0, 0)]);
        assert_eq!((desk.waiting_bytes(), desk.has_work()), (0, false));
    }

    #[test]
    fn only_a_backlog_gives_a_full_batch_and_few_of_those_may_wait() {
        let (desk, full) = (Desk::default(), 2 * SHORT_BATCH_DIVISOR);
        desk.add(records(&vec![(0, 0); full + 9]), Instant::now());
        for expected in [full, 2] {
            take(&desk, full, 0)();
            assert_eq!(collect(&desk).len(), expected);
        }
        assert_eq!(desk.room(), WAITING_BATCHES * full * Record::default().size());
    }

    #[test]
    fn tagging_rests_until_a_full_tray_is_collected() {
        let desk = Desk::default();
        desk.add(records(&[(0, 0), (0, 1)]), Instant::now());
        take(&desk, 1, TAGGED_BYTES)();
        assert!(!desk.trays().has_batch());
        assert_eq!(collect(&desk), [(0, 0)]);
        assert!(desk.trays().has_batch());
    }

    #[test]
    fn a_batch_that_overtakes_keeps_its_place_and_counts_against_the_bound() {
        let desk = Desk::default();
        desk.add(records(&[(0, 0), (0, 1), (1, 0), (0, 2)]), Instant::now());
        let hand_back = take(&desk, 1, 0);
        take(&desk, 2, TAGGED_BYTES)();
        assert!(collect(&desk).is_empty() && !desk.trays().has_batch());
        desk.revoke(&[partition(1)]);
        hand_back();
        assert_eq!(collect(&desk), [(0, 0), (0, 1)]);
        assert!(desk.trays().has_batch());
    }

    #[test]
    fn closing_lets_the_batch_in_hand_finish_and_begins_no_other() {
        let desk = Desk::default();
        desk.add(records(&[(0, 0), (0, 1)]), Instant::now());
        let hand_back = take(&desk, 1, 0);
        desk.close();
        assert!(desk.has_work());
        hand_back();
        assert!(desk.take_batch(|| (1, ())).is_none());
        assert_eq!((collect(&desk), desk.has_work()), (vec![(0, 0)], false));
    }
}
