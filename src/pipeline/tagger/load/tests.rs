//! The governor against a tagger that is only arithmetic.

use Quality::{Cascade, List, Student, Transformer};

use super::speeds::Speeds;
use super::*;
use crate::kafka::{Partition, Record};

const RECORD_BYTES: usize = 300;
/// Records a second.
const TRANSFORMER: f64 = 100.0;
const WITH_A_STUDENT: [Quality; 4] = [Transformer, Cascade, Student, List];
const WITHOUT: [Quality; 2] = [Transformer, List];

struct FakeTagger {
    governor: Governor,
    speeds: Speeds,
    usable: Vec<Quality>,
    /// How many times slower everything runs.
    slowdown: f64,
    /// For each second, how many records had arrived by its end.
    arrivals: Vec<i64>,
    done: i64,
    decisions: Vec<Decision>,
    longest_lag: usize,
}

impl FakeTagger {
    fn new(usable: &[Quality], backlog: i64) -> Self {
        Self {
            governor: Governor::new(),
            speeds: Speeds::new(0.25),
            usable: usable.to_vec(),
            slowdown: 1.0,
            arrivals: vec![backlog],
            done: 0,
            decisions: Vec::new(),
            longest_lag: 0,
        }
    }

    /// The input comes at `times` the transformer's speed.
    fn run(&mut self, seconds: usize, times: f64) -> &mut Self {
        for _ in 0..seconds {
            let quality = self.governor.ceiling().among(&self.usable);
            let speed = TRANSFORMER / self.slowdown * [400.0, 27.0, 27.0, 1.0][quality as usize];
            let arrived = (times * TRANSFORMER) as i64;
            let total = self.arrivals[self.arrivals.len() - 1] + arrived;
            self.arrivals.push(total);
            let read = (total - self.done).min(speed as i64);
            self.done += read;
            let read_bytes = read as usize * RECORD_BYTES;
            if self.done < total {
                self.speeds.observe(quality, read_bytes, 1.0);
            }
            let lag = self.arrivals.iter().rev().take_while(|&&total| total > self.done).count();
            self.longest_lag = self.longest_lag.max(lag);
            let sample = Sample { seconds: 1.0, arrived, read, read_bytes, busy_seconds: read as f64 / speed };
            let decision = self.governor.observe(sample, &self.usable, &self.speeds);
            decision.probed.into_iter().for_each(|quality| self.speeds.forget(quality));
            self.decisions.push(decision);
        }
        self
    }

    /// Each quality in turn.
    fn course(&self) -> Vec<Quality> {
        let mut course = Vec::from_iter(self.decisions.iter().map(|decision| decision.quality));
        course.dedup();
        course
    }

    fn last(&self) -> Decision {
        self.decisions[self.decisions.len() - 1]
    }
}

#[test]
fn a_steady_input_gets_the_best_quality_that_keeps_up() {
    let cases = [(0.9, None), (1.2, Some(Cascade)), (2.0, Some(Cascade)), (5.0, Some(Student)), (50.0, Some(List))];
    for (times, fallback) in cases {
        let mut tagger = FakeTagger::new(&WITH_A_STUDENT, 0);
        tagger.run(800, times);
        assert_eq!(tagger.course(), Vec::from_iter([Transformer].into_iter().chain(fallback)), "{times}");
        assert!(tagger.longest_lag <= 6, "{times}: {}", tagger.longest_lag);
        assert_eq!(tagger.last().is_overloaded, fallback.is_some());
        assert!(fallback.is_none() || (tagger.last().load.unwrap() - times).abs() < 0.01);
    }
}

#[test]
fn the_transformer_is_back_soon_after_a_burst() {
    let mut tagger = FakeTagger::new(&WITHOUT, 0);
    tagger.run(30, 0.5).run(60, 20.0).run(20, 0.5);
    assert_eq!((tagger.course(), tagger.last().is_overloaded), (vec![Transformer, List, Transformer], false));
    assert!(tagger.longest_lag <= 6);
}

#[test]
fn a_student_takes_over_from_the_list_once_there_is_one() {
    let mut tagger = FakeTagger::new(&WITHOUT, 0);
    tagger.run(100, 5.0).usable = WITH_A_STUDENT.into();
    assert_eq!(tagger.run(2000, 5.0).course(), [Transformer, List, Student]);
    assert_eq!(tagger.run(60, 2.0).run(60, 10.0).course()[3..], [Cascade, Student]);
}

#[test]
fn a_backlog_that_shrinks_is_worked_off_at_the_best_quality() {
    let mut old = FakeTagger::new(&WITHOUT, 1_000_000);
    for _ in 0..100 {
        old.run(1, 8.0).run(9, 0.0);
    }
    assert_eq!(old.course(), [Transformer]);
    assert_eq!(old.run(10, 5.0).course(), [Transformer, List]);

    let mut files = FakeTagger::new(&WITHOUT, 0);
    files.run(2, 200.0).run(30, 0.2).run(2, 200.0).run(2000, 0.2);
    assert_eq!(files.course(), [Transformer]);
}

#[test]
fn files_that_come_faster_than_they_are_tagged_are_an_overload() {
    let mut tagger = FakeTagger::new(&WITH_A_STUDENT, 0);
    for _ in 0..100 {
        tagger.run(1, 100.0).run(59, 0.0);
    }
    assert_eq!(tagger.course(), [Transformer, Cascade]);
    assert!(tagger.longest_lag <= 180, "{}", tagger.longest_lag);
}

#[test]
fn bursts_that_keep_coming_do_not_make_it_flap() {
    let mut tagger = FakeTagger::new(&WITHOUT, 0);
    for _ in 0..15 {
        tagger.run(10, 10.0).run(40, 0.1);
    }
    assert_eq!(tagger.course(), [Transformer, List, Transformer, List, Transformer, List]);
    assert_eq!(tagger.run(60, 0.1).last().quality, Transformer);
}

#[test]
fn a_speed_that_was_measured_beside_other_work_does_not_hold_for_ever() {
    let mut tagger = FakeTagger::new(&WITHOUT, 0);
    tagger.slowdown = 3.0;
    tagger.run(60, 0.7).slowdown = 1.0;
    assert_eq!(tagger.run(2000, 0.7).course(), [Transformer, List, Transformer]);
}

#[test]
fn a_backlog_that_the_model_did_not_cause_lowers_nothing() {
    let mut tagger = FakeTagger::new(&WITHOUT, 1000);
    tagger.run(30, 0.3);
    let uncommitted = Sample { seconds: 1.0, arrived: 70, ..Sample::default() };
    let behind_a_long_text = Sample { arrived: 30, busy_seconds: 1.0, ..uncommitted };
    for sample in [[uncommitted; 300], [behind_a_long_text; 300]].concat() {
        assert!(!tagger.governor.observe(sample, &WITHOUT, &tagger.speeds).is_overloaded);
    }
}

#[test]
fn with_nothing_to_fall_back_to_an_overload_is_still_reported() {
    let mut tagger = FakeTagger::new(&[Transformer], 0);
    assert!(tagger.run(60, 5.0).last().is_overloaded);
    assert!(!tagger.run(20, 0.5).last().is_overloaded);
}

#[test]
fn reading_is_counted_in_offsets() {
    let (meter, partition) = (LoadMeter::new(0.25), Partition::new("in", 0));
    let read = |offsets: &[i64]| {
        let record = |&offset: &i64| Record { partition: partition.clone(), offset, ..Record::default() };
        meter.count_read(&Vec::from_iter(offsets.iter().map(record)));
        meter.take_intake().offsets
    };
    meter.assign(std::slice::from_ref(&partition));
    assert_eq!([read(&[100, 102]), read(&[104]), read(&[7, 8])], [3, 2, 2]);
    meter.revoke(|_| true);
    assert_eq!((read(&[9]), meter.partitions()), (0, vec![]));
}
