//! Which versions a store keeps: facts in, names out. `pruning` gathers the facts and removes the rest.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Utc};

/// Each period keeps two versions: the newest at its last start, and the newest at the start before that. The second
/// is from one to two periods old. Periods count from 1970 and not from now: a version must be kept all the while that
/// it ages, and one chosen by its age would be gone before it was old enough.
const PERIODS: [TimeDelta; 6] = [
    TimeDelta::minutes(5),
    TimeDelta::hours(1),
    TimeDelta::hours(4),
    TimeDelta::days(1),
    TimeDelta::days(3),
    TimeDelta::days(7),
];

#[derive(Clone)]
pub struct Version {
    pub name: String,
    /// `None` if its card cannot be read.
    pub facts: Option<Facts>,
}

#[derive(Clone, Copy)]
pub struct Facts {
    pub created: DateTime<Utc>,
    /// By `model import`. A rollback's copy is not.
    pub is_imported: bool,
    pub gold_f1: Option<f32>,
}

/// The versions to keep, of those given oldest first. `referenced` are kept whatever their facts.
pub fn to_keep<'a>(
    versions: &'a [Version],
    newest: usize,
    referenced: &[&str],
    now: DateTime<Utc>,
) -> BTreeSet<&'a str> {
    let mut kept = Vec::from_iter(versions.iter().rev().take(newest.max(1)));
    kept.extend(versions.first());
    kept.extend(versions.iter().filter(|version| referenced.contains(&version.name.as_str())));
    // A card that cannot be read may be that of an import, of the best or of one kept for its age.
    kept.extend(versions.iter().filter(|version| version.facts.is_none_or(|facts| facts.is_imported)));
    kept.extend(best_on_gold(versions));
    for period in PERIODS {
        let began = now.timestamp() - now.timestamp().rem_euclid(period.num_seconds());
        kept.extend(newest_before(versions, began));
        kept.extend(newest_before(versions, began - period.num_seconds()));
    }
    kept.into_iter().map(|version| version.name.as_str()).collect()
}

/// The newest of equals. An import stays anyway, and its figure may be from another gold file.
fn best_on_gold(versions: &[Version]) -> Option<&Version> {
    let f1 = |version: &Version| version.facts.filter(|facts| !facts.is_imported)?.gold_f1;
    let measured = versions.iter().filter_map(|version| Some((version, f1(version)?)));
    measured.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(version, _)| version)
}

fn newest_before(versions: &[Version], timestamp: i64) -> Option<&Version> {
    versions.iter().rfind(|version| version.facts.is_some_and(|facts| facts.created.timestamp() < timestamp))
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use rand::prelude::*;

    use super::*;

    const HOUR: i64 = 60;
    const DAY: i64 = 24 * HOUR;
    const NEWEST: usize = 3;

    /// Minute 0 is no period's beginning.
    fn time(minute: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(1_772_366_417 + 60 * minute, 0).unwrap()
    }

    /// It is named after its minute.
    fn version(minute: i64) -> Version {
        let facts = Facts { created: time(minute), is_imported: false, gold_f1: None };
        Version { name: minute.to_string(), facts: Some(facts) }
    }

    /// A store that is pruned after each version, and the minutes of all that it has ever had.
    #[derive(Default)]
    struct Simulation {
        versions: Vec<Version>,
        published: Vec<i64>,
    }

    impl Simulation {
        fn publish(&mut self, minute: i64) {
            self.published.push(minute);
            self.versions.push(version(minute));
            let before = self.versions.clone();
            let kept = to_keep(&before, NEWEST, &[], time(minute));
            self.versions.retain(|version| kept.contains(version.name.as_str()));
            assert!(self.versions.len() <= NEWEST + 1 + 12, "{:?}", self.minutes());
        }

        fn minutes(&self) -> Vec<i64> {
            self.versions.iter().map(|version| version.name.parse().unwrap()).collect()
        }

        fn has_one_that_was_newest_during(&self, minutes: Range<i64>) -> bool {
            let replaced = |minute| self.published.get(self.published.partition_point(|&other| other <= minute));
            let was_newest = |minute| minute < minutes.end && replaced(minute).is_none_or(|&at| at > minutes.start);
            self.minutes().into_iter().any(was_newest)
        }

        fn check_each_age(&self, now: i64) {
            for age in [5, HOUR, 4 * HOUR, DAY, 3 * DAY, 7 * DAY].into_iter().filter(|age| now > 2 * age) {
                let then = now - 2 * age - 1..now - age;
                assert!(self.has_one_that_was_newest_during(then), "{age} before {now}: {:?}", self.minutes());
            }
        }
    }

    #[test]
    fn five_weeks_of_a_version_a_minute_always_leave_one_of_each_age() {
        let mut store = Simulation::default();
        for minute in 0..35 * DAY {
            store.publish(minute);
            store.check_each_age(minute);
        }
        let minutes = store.minutes();
        assert!(minutes[0] == 0 && minutes[1] >= 21 * DAY - 1, "only the first is over two weeks old: {minutes:?}");
    }

    #[test]
    fn the_version_that_served_a_quiet_week_outlasts_a_busy_night() {
        for last_good in (0..7).map(|day| (8 + day) * DAY + day * 3 * HOUR) {
            let (mut store, dusk) = (Simulation::default(), last_good + 7 * DAY);
            (0..=last_good).for_each(|minute| store.publish(minute));
            for minute in dusk..dusk + DAY {
                store.publish(minute);
                store.check_each_age(minute);
                assert!(store.minutes().contains(&last_good), "{last_good} at {minute}");
            }
        }
    }

    #[test]
    fn bursts_and_pauses_of_any_length_leave_one_of_each_age() {
        let (mut store, mut rng, mut minute) = (Simulation::default(), StdRng::seed_from_u64(0), 0);
        for _ in 0..20_000 {
            store.publish(minute);
            store.check_each_age(minute);
            minute += if rng.random_ratio(1, 50) { 1 << rng.random_range(0..15) } else { 1 };
        }
    }

    #[test]
    fn the_first_the_referenced_the_imported_and_the_best_on_gold_stay_for_good() {
        let mut versions = Vec::from_iter((0..10).map(version));
        for (minute, f1) in [(1, 70.0), (2, 80.0), (3, 99.0), (4, 80.0), (5, 79.0)] {
            let facts = versions[minute].facts.as_mut().unwrap();
            (facts.gold_f1, facts.is_imported) = (Some(f1), minute == 3);
        }
        let kept = to_keep(&versions, 2, &["6", "gone"], time(400 * DAY));
        assert_eq!(kept, ["0", "3", "4", "6", "8", "9"].into());
    }

    #[test]
    fn a_card_that_cannot_be_read_costs_no_version() {
        let mut rng = StdRng::seed_from_u64(0);
        let mut versions = Vec::from_iter((0..120).rev().map(|age| version(-age * age * 2)));
        for facts in versions.iter_mut().filter_map(|version| version.facts.as_mut()) {
            (facts.gold_f1, facts.is_imported) = (Some(rng.random()), rng.random_ratio(1, 30));
        }
        let usual = to_keep(&versions, NEWEST, &[], time(0));
        assert!(usual.len() < 30);
        for at in 0..versions.len() {
            let mut damaged = versions.clone();
            damaged[at].facts = None;
            assert!(to_keep(&damaged, NEWEST, &[], time(0)).is_superset(&usual), "{at}");
        }
    }
}
