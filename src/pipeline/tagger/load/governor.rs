//! Decides, from a sample each second, the best quality that a tagger can afford.

use std::collections::VecDeque;

use super::speeds::Speeds;
use crate::tag::Quality;

/// The backlog must have risen so many times, with none of it worked off. A file that is sent at once is one or two.
const RISES: usize = 5;
/// A smaller rise, in seconds of work, may be no more than batches ending unevenly.
const LEAST_RISE_SECONDS: f64 = 0.5;
/// With the workers less busy, or a lower load, a growing backlog has another cause: an open transaction on the input,
/// a broker that refuses results, or one very long text.
const LEAST_OVERLOAD: f64 = 0.5;
/// The most that a quality may be loaded when it is chosen. The rest is for the trainer and for peaks.
pub const AFFORDABLE_LOAD: f64 = 0.75;
const RECENT_SECONDS: f64 = 5.0;
/// A better quality must be affordable on the mean of so long a time. It doubles when the last try was too early.
const LEAST_CALM_SECONDS: f64 = 15.0;
const MOST_CALM_SECONDS: f64 = 60.0;
const RELAPSE_SECONDS: f64 = 120.0;
/// An input that comes in lumps needs a calm as long as two of their intervals, up to this.
const HISTORY_SECONDS: f64 = 600.0;
/// A speed may have been measured beside other work, or on another encoder. So this often, the next better quality is
/// measured again.
const PROBE_EVERY_SECONDS: f64 = 900.0;
const PROBE_SECONDS: f64 = 2.0;
/// A cascade with more load than this passes few texts on, and still leaves the trainer no time.
const MOST_CASCADE_LOAD: f64 = 1.5;

/// What happened on the tagger's partitions since the last one.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    /// Offsets that were added to the partitions.
    pub arrived: i64,
    /// Offsets that the tagger moved on by, and the bytes of their records.
    pub read: i64,
    pub read_bytes: usize,
    /// For how long a worker was tagging.
    pub busy_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub quality: Quality,
    pub best: Quality,
    /// The input is too fast for `best`, whether or not there is anything to fall back to.
    pub is_overloaded: bool,
    /// The share of the cores' time that `best` would take, once its speed is known.
    pub load: Option<f64>,
    /// Its speed is about to be measured again, and is to be forgotten.
    pub probed: Option<Quality>,
}

pub struct Governor {
    ceiling: Quality,
    /// The latest first.
    samples: VecDeque<Sample>,
    bytes_per_offset: f64,
    backlog: Backlog,
    is_overloaded: bool,
    /// Over which the last overload was seen.
    overload_seconds: f64,
    calm_seconds: f64,
    /// Seconds since the last overload, and since the quality was last raised.
    since_overload: f64,
    since_raised: f64,
    /// The quality that is being measured, and the seconds since the last probe or overload.
    probe: Option<Quality>,
    since_probe: f64,
}

/// In offsets, counted from wherever it stood at first: its size is no reason to lower the quality.
#[derive(Default)]
struct Backlog {
    level: i64,
    /// The lowest level since the last rise.
    low: i64,
    /// Those that it has not come back from.
    rises: Vec<Rise>,
}

struct Rise {
    from: i64,
    /// Since the start of the sample that showed it.
    seconds_ago: f64,
}

impl Backlog {
    fn change(&mut self, sample: Sample, least_rise: f64) {
        self.level += sample.arrived - sample.read;
        self.rises.retain(|rise| rise.from < self.level);
        if self.level < self.low || sample.busy_seconds < LEAST_OVERLOAD * sample.seconds {
            self.low = self.level;
        }
        if (self.level - self.low) as f64 > least_rise {
            self.rises.push(Rise { from: self.low, seconds_ago: 0.0 });
            self.low = self.level;
        }
        self.rises.iter_mut().for_each(|rise| rise.seconds_ago += sample.seconds);
    }

    /// If it has risen often enough: the time that the last three rises took. Earlier ones may be an old file's.
    fn take_overload(&mut self) -> Option<f64> {
        if self.rises.len() < RISES {
            return None;
        }
        self.rises.remove(0);
        Some(self.rises[self.rises.len() - 3].seconds_ago)
    }
}

impl Governor {
    pub fn new() -> Self {
        Self {
            ceiling: Quality::Transformer,
            samples: VecDeque::new(),
            bytes_per_offset: 0.0,
            backlog: Backlog::default(),
            is_overloaded: false,
            overload_seconds: 0.0,
            calm_seconds: LEAST_CALM_SECONDS,
            since_overload: f64::INFINITY,
            since_raised: f64::INFINITY,
            probe: None,
            since_probe: 0.0,
        }
    }

    /// It also holds for the qualities of a version that is loaded before the next sample.
    pub fn ceiling(&self) -> Quality {
        self.probe.unwrap_or(self.ceiling)
    }

    /// For other partitions, whose backlog is another.
    pub fn forget_backlog(&mut self) {
        self.backlog = Backlog::default();
    }

    /// `usable` has the best first.
    pub fn observe(&mut self, sample: Sample, usable: &[Quality], speeds: &Speeds) -> Decision {
        self.remember(sample);
        let (best, current) = (usable[0], self.ceiling.among(usable));
        let mut probed = None;
        if self.probe.is_some() {
            self.probe.take_if(|_| self.since_probe >= PROBE_SECONDS);
            self.forget_backlog();
        } else if let Some(seconds) = self.follow_backlog(sample, speeds.of(current)) {
            self.lower(current, seconds, usable, speeds);
        } else if self.is_overloaded && self.since_probe >= PROBE_EVERY_SECONDS {
            probed = usable.iter().rev().copied().find(|&better| better > current && better != Quality::Cascade);
            (self.probe, self.since_probe) = (probed, 0.0);
        } else if self.is_overloaded && self.since_overload >= self.calm_seconds {
            self.reconsider(current, usable, speeds);
        }
        // Just after an overload, a longer mean would hide it.
        let seconds = self.calm_seconds.min(self.since_overload + self.overload_seconds);
        let load = speeds.of(best).map(|speed| self.demand(seconds) / speed);
        Decision { quality: self.ceiling.among(usable), best, is_overloaded: self.is_overloaded, load, probed }
    }

    fn follow_backlog(&mut self, sample: Sample, speed: Option<f64>) -> Option<f64> {
        let speed = speed.filter(|_| self.bytes_per_offset > 0.0)?;
        self.backlog.change(sample, LEAST_RISE_SECONDS * speed / self.bytes_per_offset);
        self.backlog.take_overload()
    }

    fn remember(&mut self, sample: Sample) {
        self.since_overload += sample.seconds;
        self.since_raised += sample.seconds;
        self.since_probe += sample.seconds;
        self.samples.push_front(sample);
        self.samples.truncate(self.last(HISTORY_SECONDS).count());
        let read: i64 = self.last(RECENT_SECONDS).map(|sample| sample.read).sum();
        if read > 0 {
            let bytes: usize = self.last(RECENT_SECONDS).map(|sample| sample.read_bytes).sum();
            self.bytes_per_offset = bytes as f64 / read as f64;
        }
    }

    fn last(&self, seconds: f64) -> impl Iterator<Item = &Sample> {
        let mut covered = 0.0;
        self.samples.iter().take_while(move |sample| {
            covered += sample.seconds;
            covered - sample.seconds < seconds
        })
    }

    /// In bytes a second.
    fn demand(&self, seconds: f64) -> f64 {
        let arrived: i64 = self.last(seconds).map(|sample| sample.arrived).sum();
        arrived as f64 * self.bytes_per_offset / self.last(seconds).map(|sample| sample.seconds).sum::<f64>()
    }

    fn lower(&mut self, current: Quality, seconds: f64, usable: &[Quality], speeds: &Speeds) {
        let demand = self.demand(seconds);
        if speeds.of(current).is_some_and(|speed| demand < LEAST_OVERLOAD * speed) {
            return;
        }
        let cheaper = Vec::from_iter(usable.iter().copied().filter(|&quality| quality < current));
        if let Some(&cheapest) = cheaper.last() {
            self.ceiling = affordable(&cheaper, demand, speeds).unwrap_or(cheapest);
            self.forget_backlog();
        }
        let calm = match self.since_raised < RELAPSE_SECONDS {
            true => (2.0 * self.calm_seconds).min(MOST_CALM_SECONDS),
            false if self.is_overloaded => self.calm_seconds,
            false => LEAST_CALM_SECONDS,
        };
        (self.overload_seconds, self.calm_seconds) = (seconds, calm.max(seconds.min(HISTORY_SECONDS)));
        (self.is_overloaded, self.since_overload, self.since_probe) = (true, 0.0, 0.0);
        self.since_raised = f64::INFINITY;
    }

    fn reconsider(&mut self, current: Quality, usable: &[Quality], speeds: &Speeds) {
        let demand = self.demand(self.calm_seconds);
        let Some(choice) = affordable(usable, demand, speeds) else { return };
        if choice == usable[0] {
            (self.ceiling, self.is_overloaded, self.since_raised) = (Quality::Transformer, false, 0.0);
            self.forget_backlog();
        } else if choice > current {
            (self.ceiling, self.since_raised) = (choice, 0.0);
            self.forget_backlog();
        } else if current == Quality::Cascade
            && speeds.of(current).is_some_and(|speed| demand > MOST_CASCADE_LOAD * speed)
        {
            // Its backlog does not rise, since the teacher takes only the time that is left.
            self.ceiling = Quality::Student;
        }
    }
}

/// The best of `qualities`. One whose speed is unknown is worth a try.
fn affordable(qualities: &[Quality], demand: f64, speeds: &Speeds) -> Option<Quality> {
    let is_affordable = |&quality: &Quality| speeds.of(quality).is_none_or(|speed| demand <= AFFORDABLE_LOAD * speed);
    qualities.iter().copied().find(is_affordable)
}
