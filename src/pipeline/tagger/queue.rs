//! The bounded queue between the thread that talks to Kafka and those that tag: records in, and outputs out in each
//! partition's order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::kafka::{Partition, Record};
use crate::pipeline::writer::Outgoing;
use crate::runtime::clock;

/// Tagging rests while this much waits to be written.
const MAX_OUTPUT_BYTES: usize = 6 << 20;
/// Reading rests while this many full batches wait. Headers have no size that can be counted, so what waits for a slow
/// model must be few records as well as few bytes.
const MAX_INPUT_BATCHES: usize = 3;
pub const MAX_INPUT_BYTES: usize = 2 << 20;
/// Without a backlog, a batch is at most a full one over this, so that its first record need not wait for its last.
const SHORT_BATCH_DIVISOR: usize = 16;

#[derive(Default)]
pub struct BatchQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with the earliest time at which it may have arrived.
    input: VecDeque<(Record, Instant)>,
    input_bytes: usize,
    /// Of the latest plan.
    full_batch_bytes: usize,
    /// By id, which is the order of their taking.
    in_flight: BTreeMap<usize, InFlight>,
    next_id: usize,
    output: Vec<Outgoing>,
    output_bytes: usize,
    closed: bool,
    /// Nobody takes the output any more.
    abandoned: bool,
}

#[derive(Default)]
struct InFlight {
    /// Those of its records that are yet to be tagged.
    unfinished: BTreeSet<Partition>,
    /// Even if one of these comes back, it is read again from its committed offset.
    revoked: Vec<Partition>,
    /// It waits here while an earlier batch has work on the same partition.
    output: Vec<Outgoing>,
    output_bytes: usize,
}

pub struct Batch {
    pub id: BatchId,
    pub records: Vec<Record>,
    /// Of its first record.
    pub waiting_since: Instant,
    /// Only a backlog gives such a one.
    pub is_full: bool,
}

pub struct BatchId(usize);

impl State {
    fn has_room(&self) -> bool {
        let held_back: usize = self.in_flight.values().map(|batch| batch.output_bytes).sum();
        self.output_bytes + held_back < MAX_OUTPUT_BYTES
    }

    fn has_batch(&self) -> bool {
        !self.closed && !self.input.is_empty() && self.has_room()
    }

    /// Moves to the output all that no earlier work of its partition holds back.
    fn release(&mut self) {
        let mut blocked = BTreeSet::new();
        for InFlight { unfinished, revoked, output, output_bytes } in self.in_flight.values_mut() {
            output.retain(|outgoing| !revoked.contains(&outgoing.record.partition));
            for outgoing in output.extract_if(.., |outgoing| !blocked.contains(&outgoing.record.partition)) {
                self.output_bytes += outgoing.size();
                self.output.push(outgoing);
            }
            *output_bytes = output.iter().map(Outgoing::size).sum();
            blocked.extend(&*unfinished);
        }
        self.in_flight.retain(|_, batch| !batch.unfinished.is_empty() || !batch.output.is_empty());
    }

    fn is_busy(&self) -> bool {
        !self.in_flight.is_empty() || self.has_batch()
    }
}

impl BatchQueue {
    pub fn input_bytes(&self) -> usize {
        self.state.lock().input_bytes
    }

    /// How many bytes may wait.
    pub fn input_limit(&self) -> usize {
        (MAX_INPUT_BATCHES * self.state.lock().full_batch_bytes).clamp(1, MAX_INPUT_BYTES)
    }

    /// Whether more will be tagged, or has been, with no more input.
    pub fn has_work(&self) -> bool {
        let state = self.state.lock();
        state.is_busy() || !state.output.is_empty()
    }

    pub fn push(&self, records: Vec<Record>, waiting_since: Instant) {
        if !records.is_empty() {
            let mut state = self.state.lock();
            state.input_bytes += records.iter().map(Record::size).sum::<usize>();
            state.input.extend(records.into_iter().map(|record| (record, waiting_since)));
            self.changed.notify_all();
        }
    }

    /// Drops all work on these partitions, also that which is being tagged.
    pub fn revoke(&self, partitions: &[Partition]) {
        let mut state = self.state.lock();
        state.input.retain(|(record, _)| !partitions.contains(&record.partition));
        state.input_bytes = state.input.iter().map(|(record, _)| record.size()).sum();
        state.output.retain(|outgoing| !partitions.contains(&outgoing.record.partition));
        state.output_bytes = state.output.iter().map(Outgoing::size).sum();
        for batch in state.in_flight.values_mut() {
            batch.revoked.extend_from_slice(partitions);
        }
        state.release();
        self.changed.notify_all();
    }

    /// No more batches are begun.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    /// Nor are those in flight finished.
    pub fn abandon(&self) {
        self.state.lock().abandoned = true;
        self.close();
    }

    /// All that is tagged, in order, after waiting up to `timeout` if nothing is yet.
    pub fn take_output(&self, timeout: Duration) -> Vec<Outgoing> {
        let mut state = self.state.lock();
        clock::wait_while(&self.changed, &mut state, Some(timeout), |state| state.output.is_empty() && state.is_busy());
        if std::mem::take(&mut state.output_bytes) > 0 {
            self.changed.notify_all();
        }
        std::mem::take(&mut state.output)
    }

    /// Waits for records. `plan` then says how many bytes make a full batch, and for what. `None` once closed.
    pub fn take_batch<T>(&self, plan: impl FnOnce() -> (usize, T)) -> Option<(Batch, T)> {
        let mut state = self.state.lock();
        clock::wait_while(&self.changed, &mut state, None, |state| !state.closed && !state.has_batch());
        if state.closed {
            return None;
        }
        let (full, purpose) = plan();
        let is_full = state.input_bytes >= full;
        let limit = if is_full { full } else { full.div_ceil(SHORT_BATCH_DIVISOR) };
        state.full_batch_bytes = full;
        let waiting_since = state.input.front().map_or_else(clock::now, |(_, since)| *since);
        let mut records = Vec::new();
        let mut bytes = 0;
        while bytes < limit
            && let Some((record, _)) = state.input.pop_front()
        {
            bytes += record.size();
            records.push(record);
        }
        state.input_bytes -= bytes;
        let id = state.next_id;
        state.next_id += 1;
        state.in_flight.insert(id, InFlight { unfinished: partitions_of(&records), ..InFlight::default() });
        Some((Batch { id: BatchId(id), records, waiting_since, is_full }, purpose))
    }

    /// For the batch's next records. If it has a `rest`, this waits for room, and says whether to go on with that.
    pub fn add_output(&self, &BatchId(id): &BatchId, output: Vec<Outgoing>, rest: &[Record]) -> bool {
        let mut state = self.state.lock();
        let batch = state.in_flight.get_mut(&id).expect("it is unfinished");
        batch.output.extend(output);
        batch.unfinished = partitions_of(rest);
        state.release();
        self.changed.notify_all();
        // The first must go on whatever the others hold back, since they wait for it.
        let must_wait = |state: &mut State| {
            let is_first = state.in_flight.keys().next() == Some(&id);
            let may_go_on = state.has_room() || (is_first && state.output_bytes < MAX_OUTPUT_BYTES);
            !rest.is_empty() && !state.abandoned && !may_go_on
        };
        clock::wait_while(&self.changed, &mut state, None, must_wait);
        !rest.is_empty() && !state.abandoned
    }
}

fn partitions_of(records: &[Record]) -> BTreeSet<Partition> {
    let runs = records.chunk_by(|a, b| a.partition == b.partition);
    BTreeSet::from_iter(runs.map(|run| &run[0].partition)).into_iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::writer::EncodedResult;

    fn partition(number: i32) -> Partition {
        Partition::new("in", number)
    }

    fn push(queue: &BatchQueue, places: &[(i32, i64)]) {
        let record =
            |&(number, offset): &(i32, i64)| Record { partition: partition(number), offset, ..Record::default() };
        queue.push(places.iter().map(record).collect(), Instant::now());
    }

    /// Takes a batch, and gives what finishes it.
    fn take(queue: &BatchQueue, count: usize, result_bytes: usize) -> impl FnOnce() {
        let (Batch { id, records, .. }, ()) = queue.take_batch(|| (count * Record::default().size(), ())).unwrap();
        let result = || EncodedResult { value: vec![0; result_bytes], ..Default::default() };
        let output = records.into_iter().map(|record| Outgoing::result(record, result())).collect();
        move || assert!(!queue.add_output(&id, output, &[]))
    }

    fn output(queue: &BatchQueue) -> Vec<(i32, i64)> {
        queue.take_output(Duration::ZERO).iter().map(|one| (one.record.partition.number, one.record.offset)).collect()
    }

    #[test]
    fn a_partition_that_leaves_and_comes_back_keeps_none_of_its_work() {
        let queue = BatchQueue::default();
        push(&queue, &[(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (1, 2)]);
        take(&queue, 2, 0)();
        let finish = take(&queue, 2, 0);
        queue.revoke(&[partition(0)]);
        push(&queue, &[(0, 0)]);
        finish();
        take(&queue, 2, 0)();
        assert_eq!(output(&queue), [(1, 0), (1, 1), (1, 2), (0, 0)]);
        assert_eq!((queue.input_bytes(), queue.has_work()), (0, false));
    }

    #[test]
    fn only_a_backlog_gives_a_full_batch_and_few_of_those_may_wait() {
        let (queue, full) = (BatchQueue::default(), 2 * SHORT_BATCH_DIVISOR);
        push(&queue, &vec![(0, 0); full + 9]);
        for expected in [full, 2] {
            take(&queue, full, 0)();
            assert_eq!(output(&queue).len(), expected);
        }
        assert_eq!(queue.input_limit(), MAX_INPUT_BATCHES * full * Record::default().size());
    }

    #[test]
    fn tagging_rests_until_a_full_output_is_taken() {
        let queue = BatchQueue::default();
        push(&queue, &[(0, 0), (0, 1)]);
        take(&queue, 1, MAX_OUTPUT_BYTES)();
        assert!(!queue.state.lock().has_batch());
        assert_eq!(output(&queue), [(0, 0)]);
        assert!(queue.state.lock().has_batch());
    }

    #[test]
    fn a_batch_overtakes_only_on_other_partitions_and_the_rest_counts_against_the_bound() {
        let queue = BatchQueue::default();
        push(&queue, &[(0, 0), (0, 1), (1, 0), (0, 2)]);
        let finish = take(&queue, 1, 0);
        take(&queue, 2, MAX_OUTPUT_BYTES)();
        assert_eq!(output(&queue), [(1, 0)]);
        assert!(!queue.state.lock().has_batch());
        finish();
        assert_eq!(output(&queue), [(0, 0), (0, 1)]);
        assert!(queue.state.lock().has_batch());
    }

    #[test]
    fn a_batch_with_large_results_waits_after_each_part_until_it_is_taken_or_abandoned() {
        let queue = BatchQueue::default();
        push(&queue, &[(0, 0), (0, 1), (0, 2)]);
        let (Batch { id, records, .. }, ()) = queue.take_batch(|| (3 * Record::default().size(), ())).unwrap();
        let add = |index: usize| {
            let result = EncodedResult { value: vec![0; MAX_OUTPUT_BYTES], ..Default::default() };
            queue.add_output(&id, vec![Outgoing::result(records[index].clone(), result)], &records[index + 1..])
        };
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| [add(0), add(1)]);
            assert_eq!(queue.take_output(Duration::from_secs(60)).len(), 1);
            while queue.state.lock().output.is_empty() {
                std::thread::yield_now();
            }
            queue.abandon();
            assert_eq!(worker.join().unwrap(), [true, false]);
        });
    }

    #[test]
    fn closing_lets_the_batch_in_flight_finish_and_begins_no_other() {
        let queue = BatchQueue::default();
        push(&queue, &[(0, 0), (0, 1)]);
        let finish = take(&queue, 1, 0);
        queue.close();
        assert!(queue.has_work());
        finish();
        assert!(queue.take_batch(|| (1, ())).is_none());
        assert_eq!((output(&queue), queue.has_work()), (vec![(0, 0)], false));
    }
}
