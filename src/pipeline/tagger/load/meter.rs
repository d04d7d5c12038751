//! What the tagger's threads tell the governor, and what it tells them.

use std::mem::take;
use std::time::Instant;

use parking_lot::Mutex;

use super::speeds::Speeds;
use crate::kafka::{Offsets, Partition, Record};
use crate::runtime::clock;
use crate::tag::Quality;

/// The ceiling on the quality of the next batch.
#[derive(Clone, Copy)]
pub struct Limit {
    pub ceiling: Quality,
    pub is_overloaded: bool,
}

pub struct LoadMeter {
    intake: Mutex<Intake>,
    work: Mutex<Work>,
    limit: Mutex<Limit>,
}

/// Since the last [`LoadMeter::take_intake`], but for the positions.
#[derive(Clone, Default)]
pub(super) struct Intake {
    /// Of the tagger's partitions: the offset last read, or -1.
    pub positions: Offsets,
    pub has_rebalanced: bool,
    pub offsets: i64,
    pub bytes: usize,
}

struct Work {
    speeds: Speeds,
    batches: u32,
    /// Seconds of all the cores that a batch would have had since the start. Batches that overlap share them.
    shared_clock: f64,
    /// With any batch at work, since this was last taken.
    busy_seconds: f64,
    as_of: Instant,
}

impl Work {
    fn advance(&mut self) -> f64 {
        let now = clock::now();
        if self.batches > 0 {
            let seconds = (now - self.as_of).as_secs_f64();
            self.shared_clock += seconds / f64::from(self.batches);
            self.busy_seconds += seconds;
        }
        self.as_of = now;
        self.shared_clock
    }
}

impl LoadMeter {
    pub fn new(cascade_share: f32) -> Self {
        let work = Work {
            speeds: Speeds::new(cascade_share),
            batches: 0,
            shared_clock: 0.0,
            busy_seconds: 0.0,
            as_of: clock::now(),
        };
        let limit = Limit { ceiling: Quality::Transformer, is_overloaded: false };
        Self { intake: Mutex::default(), work: work.into(), limit: limit.into() }
    }

    pub fn assign(&self, partitions: &[Partition]) {
        let mut intake = self.intake.lock();
        intake.positions.extend(partitions.iter().map(|partition| (partition.clone(), -1)));
        intake.has_rebalanced = true;
    }

    pub fn revoke(&self, is_revoked: impl Fn(&Partition) -> bool) {
        let mut intake = self.intake.lock();
        intake.positions.retain(|partition, _| !is_revoked(partition));
        intake.has_rebalanced = true;
    }

    /// In offsets, as arrivals are counted, so that transaction markers and compacted records cancel out.
    pub fn count_read(&self, records: &[Record]) {
        let Intake { positions, offsets, bytes, .. } = &mut *self.intake.lock();
        for run in records.chunk_by(|a, b| a.partition == b.partition) {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            let Some(position) = positions.get_mut(&first.partition) else { continue };
            let before = if (0..first.offset).contains(position) { *position } else { first.offset - 1 };
            *offsets += last.offset - before;
            *bytes += run.iter().map(Record::size).sum::<usize>();
            *position = last.offset;
        }
    }

    /// Runs `work`, and says for how many seconds it had the cores.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> (T, f64) {
        struct Leaving<'a>(&'a Mutex<Work>);
        impl Drop for Leaving<'_> {
            fn drop(&mut self) {
                self.0.lock().batches -= 1;
            }
        }
        let began = {
            let mut shared = self.work.lock();
            let began = shared.advance();
            shared.batches += 1;
            began
        };
        let _also_on_a_panic = Leaving(&self.work);
        let outcome = work();
        let ended = self.work.lock().advance();
        (outcome, ended - began)
    }

    /// Only for a full batch. A smaller one leaves cores idle.
    pub fn observe_speed(&self, quality: Quality, bytes: usize, seconds: f64) {
        self.work.lock().speeds.observe(quality, bytes, seconds);
    }

    pub fn limit(&self) -> Limit {
        *self.limit.lock()
    }

    pub(super) fn set_limit(&self, limit: Limit) {
        *self.limit.lock() = limit;
    }

    pub(super) fn speeds(&self) -> Speeds {
        self.work.lock().speeds
    }

    pub(super) fn forget_speed(&self, quality: Quality) {
        self.work.lock().speeds.forget(quality);
    }

    pub(super) fn take_busy_seconds(&self) -> f64 {
        let mut work = self.work.lock();
        work.advance();
        take(&mut work.busy_seconds)
    }

    pub(super) fn partitions(&self) -> Vec<Partition> {
        self.intake.lock().positions.keys().cloned().collect()
    }

    pub(super) fn take_intake(&self) -> Intake {
        let mut intake = self.intake.lock();
        let taken = take(&mut *intake);
        intake.positions = taken.positions.clone();
        taken
    }
}
