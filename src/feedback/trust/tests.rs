use chrono::TimeDelta;
use rand::prelude::*;

use super::*;
use crate::feedback::{Choice, Label};
use crate::records::Candidate;
use crate::text::ByteSpan;

const TYPES: [&str; 3] = ["LOC", "ORG", "PER"];

/// Answers on texts that are just a name, whose true type follows from its number.
#[derive(Default)]
struct Log {
    rows: Vec<(Example, Answer)>,
    overrides: Overrides,
}

fn right(name: usize) -> Choice {
    Choice::Pick(TYPES[name % 3].into())
}

fn wrong(name: usize) -> Choice {
    right(name + 1)
}

impl Log {
    fn listed(&mut self, user: &str, names: impl Iterator<Item = usize>, mut say: impl FnMut(usize) -> Choice) {
        for name in names {
            let (text, span) = (format!("{name:04}"), ByteSpan { start: 0, end: 4 });
            let labels = vec![Label::new(span, TYPES[name % 3])];
            self.rows.push((Example { text, labels, ..Example::default() }, Answer::of(span, user, say(name), &TYPES)));
        }
    }

    /// The model has guessed LOC with this `score`. With none, the user reports a missed name.
    fn unlisted(
        &mut self,
        user: &str,
        names: std::ops::Range<usize>,
        score: Option<f32>,
        say: impl FnMut(usize) -> Choice,
    ) {
        let first = self.rows.len();
        self.listed(user, names, say);
        for (example, answer) in &mut self.rows[first..] {
            example.labels.clear();
            answer.guess = score.map(|score| Candidate { r#type: "LOC".into(), score });
            answer.shown.retain(|_| score.is_some());
        }
    }

    fn of(&self, user: &str) -> UserTrust {
        let observe = self.rows.iter().map(|(example, answer)| Observation { example, answer, is_suspended: false });
        estimate(&Vec::from_iter(observe), &TYPES.map(String::from), &self.overrides).users[user].clone()
    }

    fn admitted(&self, user: &str) -> usize {
        self.of(user).admitted
    }
}

#[test]
fn bad_users_teach_nothing_and_one_with_slips_teaches_all() {
    let (mut log, mut rng) = (Log::default(), StdRng::seed_from_u64(0));
    let names = || (0..300).map(|turn| turn % 120);
    log.listed("careful", names(), |name| if rng.random_bool(0.1) { wrong(name) } else { right(name) });
    log.listed("hostile", names(), wrong);
    log.listed("", names(), wrong);
    log.listed("no", names(), |_| Choice::NotEntity);
    let any = [right(0), right(1), right(2), Choice::NoneShown, Choice::NotEntity];
    log.listed("random", names(), |_| any.choose(&mut rng).unwrap().clone());
    let trust = |user| (log.of(user).trust, log.admitted(user), log.of(user).proven);
    assert_eq!(trust("careful"), (1.0, 300, true));
    assert_eq!(["hostile", "", "no", "random"].map(trust), [(0.0, 0, false); 4]);
}

#[test]
fn one_answer_for_every_doubtful_span_is_noticed_though_nothing_contradicts_it() {
    let mut log = Log::default();
    log.unlisted("first key", 0..60, Some(0.5), |_| right(0));
    log.unlisted("no", 100..160, Some(0.5), |_| Choice::NotEntity);
    log.unlisted("ann", 200..260, Some(0.5), |name| if name % 2 == 0 { right(0) } else { Choice::NotEntity });
    assert_eq!(["first key", "no", "ann"].map(|user| log.admitted(user)), [0, 0, 60]);
    assert_eq!(log.of("first key").reason, Some("they pick the first type whatever the span"));
}

#[test]
fn a_lone_reviewer_may_mend_a_few_entries_a_day_and_teach_any_new_type() {
    let mut log = Log::default();
    log.listed("ann", (0..30).map(|turn| turn % 3), wrong);
    log.unlisted("ann", 1000..1500, None, |_| Choice::Pick("SHIP".into()));
    assert_eq!(log.admitted("ann"), 530);
    log.listed("cy", 200..210, |_| Choice::Pick("TEAM".into()));
    assert_eq!(log.admitted("cy"), 10);
    log.listed("cy", 210..250, |_| Choice::Pick("TEAM".into()));
    assert_eq!(log.admitted("cy"), 0, "but not by retyping every name");

    log.listed("bo", 100..130, |_| Choice::NotEntity);
    assert_eq!(log.admitted("bo"), 0);
    for (turn, (_, answer)) in (0..).zip(log.rows.iter_mut().filter(|(_, answer)| answer.user == "bo")) {
        answer.state.sent += TimeDelta::days(turn / 3);
    }
    assert_eq!(log.admitted("bo"), 30);
}

#[test]
fn a_good_past_does_not_cover_a_bad_run_nor_other_types_a_confused_one() {
    let mut log = Log::default();
    log.listed("turned", 0..900, right);
    log.listed("turned", 900..1000, wrong);
    assert_eq!((log.of("turned").trust, log.admitted("turned")), (0.0, 900));
    log.listed("confused", 1000..1300, |name| if name % 3 == 0 { wrong(name) } else { right(name) });
    assert_eq!((log.of("confused").trust, log.admitted("confused")), (1.0, 200));
}

#[test]
fn a_loop_and_a_flood_of_unchecked_names_are_cut_off() {
    let mut log = Log::default();
    log.listed("loop", [7; 5000].into_iter(), wrong);
    log.unlisted("flood", 100..900, None, right);
    assert_eq!(["loop", "flood"].map(|user| log.admitted(user)), [MOST_ON_A_NAME, FREE_MISSED_NAMES]);
    log.listed("flood", 1000..1020, right);
    assert_eq!(log.admitted("flood"), 20 + FREE_MISSED_NAMES + 2 * 20);
}

#[test]
fn a_proven_user_can_bear_another_out_against_the_list_but_two_strangers_cannot() {
    let mut log = Log::default();
    log.listed("ann", 0..20, wrong);
    log.listed("bo", 0..20, wrong);
    assert_eq!(log.admitted("ann"), 0);
    log.listed("bo", 100..170, right);
    assert_eq!(log.admitted("ann"), 20);
}

#[test]
fn the_operator_overrides_the_estimate_either_way_and_can_take_that_back() {
    let mut log = Log::default();
    log.listed("ann", 0..50, right);
    log.listed("bo", 50..100, wrong);
    for (statuses, expected) in
        [([UserStatus::SetAside, UserStatus::Trusted], [0, 50]), ([UserStatus::Estimated; 2], [50, 0])]
    {
        ["ann", "bo"].into_iter().zip(statuses).for_each(|(user, status)| log.overrides.set(user, status));
        assert_eq!(["ann", "bo"].map(|user| log.admitted(user)), expected);
    }
}
