//! The decision and the levels, as rows of facts.

use super::authority::LevelFacts;
use super::decision::*;
use super::fit::{LabelMetrics, TypeMetrics};
use crate::learn::Options;
use crate::model::{Acceptance, Interval, Level, UNRESTRICTED};

/// A candidate that is `behind` this version, and agrees with it in all else.
fn against(version: &str, behind: f32) -> Comparison {
    let score = Pair { ours: 80.0 - behind, theirs: 80.0 };
    Comparison { incumbent: Some(version.into()), score, incumbents_agreement: 80.0, ..Comparison::default() }
}

fn facts(comparisons: &[Comparison]) -> GateFacts {
    GateFacts { basis: Basis::List, labels: 100, agreement: 80.0, comparisons: comparisons.into() }
}

fn decision(facts: &GateFacts) -> String {
    match decide(facts, &Options::default()) {
        Decision::Pass { best, .. } => format!("pass, best {}", best.as_deref().unwrap_or("itself")),
        Decision::Hold(reason) => format!("hold: {reason}"),
        Decision::Collapse(reason) => format!("collapse: {reason}"),
    }
}

fn passes(comparison: Comparison) -> bool {
    decision(&facts(&[comparison])).starts_with("pass")
}

fn users(count: usize, answers: f32, is_proven: bool) -> Vec<UserSupport> {
    vec![UserSupport { answers, is_proven }; count]
}

fn accepted(incumbent: f32) -> Option<Acceptance> {
    let ours = Interval { value: 80.0, low: 75.0, high: 85.0 };
    Some(Acceptance { answers: 100, snips: ours, doubly_robust: ours, rival: Some(incumbent) })
}

#[test]
fn a_first_model_needs_labels_agreement_and_the_lists_score() {
    let list = |behind| facts(&[Comparison { incumbent: None, ..against("", behind) }]);
    assert_eq!(decision(&list(0.0)), "pass, best itself");
    assert_eq!(decision(&list(0.1)), "hold: it is not yet as good as the list");
    assert_eq!(decision(&GateFacts { agreement: 49.0, ..list(-9.0) }), "hold: it agrees with too few of its labels");
    assert!(decision(&GateFacts { labels: 9, ..list(-9.0) }).ends_with("too few to judge by: add names or text"));
}

#[test]
fn a_candidate_must_keep_up_with_the_best_version_and_not_only_the_newest() {
    let of = |newest, best| decision(&facts(&[against("newest", newest), against("best", best)]));
    assert_eq!(of(0.5, 1.4), "pass, best best");
    assert_eq!(of(0.5, 1.6), "hold: it is 1.6 behind best");
    assert_eq!(of(0.5, -1.0), "pass, best newest");
    assert_eq!(of(-1.0, 0.0), "pass, best itself");
}

#[test]
fn a_leap_or_a_lack_of_agreement_holds_it_back_and_a_fall_by_half_is_a_collapse() {
    let leap = |ours| Comparison { discoveries: Some(Pair { ours, theirs: 0.5 }), ..against("v", -9.0) };
    assert_eq!([2.4, 2.6].map(|ours| passes(leap(ours))), [true, false]);
    let with = |agreement| decision(&GateFacts { agreement, ..facts(&[against("v", -9.0)]) });
    assert_eq!(with(49.0), "hold: it agrees with too few of its labels");
    assert_eq!(with(39.0), "collapse: its agreement has fallen from 80.0 to 39.0");
}

#[test]
fn answers_excuse_a_loss_within_bounds_and_never_make_the_loser_the_best() {
    for (support, most) in [
        (users(1, 900.0, true), 4.5),
        (users(6, 900.0, true), 19.5),
        (users(900, 1.0, false), 11.5),
        (users(1, -9.0, true), 1.5),
    ] {
        let of = |behind| decision(&facts(&[Comparison { support: support.clone(), ..against("v", behind) }]));
        assert_eq!(of(most - 0.1), "pass, best v");
        assert!(of(most + 0.1).starts_with("hold"), "{support:?}");
    }
    let backed = Comparison { support: users(6, 9.0, true), ..against("v", 1.6) };
    assert!(decision(&GateFacts { basis: Basis::Gold, ..facts(&[backed]) }).starts_with("hold"));
}

#[test]
fn a_type_cannot_vanish_inside_a_better_average_on_one_users_word() {
    let lost = |ours, is_labelled, support| {
        let types = vec![TypeCount { name: "SHIP".into(), found: Pair { ours, theirs: 9 }, is_labelled }];
        Comparison { types, support, acceptance: accepted(10.0), ..against("v", -5.0) }
    };
    assert!(passes(lost(6, true, vec![])));
    let held = decision(&facts(&[lost(5, true, users(1, 99.0, true))]));
    assert_eq!(held, "hold: it finds 5 names of the type \"SHIP\", where v finds 9");
    assert!(passes(lost(0, true, users(2, 9.0, true))));
    assert_eq!([0, 1].map(|count| passes(lost(0, false, users(count, 9.0, true)))), [false, true]);
}

#[test]
fn a_large_change_after_answers_needs_answers_in_proportion() {
    for (change, new_answers, support, expected) in [
        (30.0, 500, vec![], true),
        (60.0, 0, vec![], true),
        (60.0, 500, users(1, 20.0, true), false),
        (60.0, 500, users(1, 30.0, true), true),
        (60.0, 500, users(1, 300.0, false), false),
        (60.0, 500, users(3, 10.0, false), true),
    ] {
        let comparison = Comparison { change: Some(change), new_answers, support, ..against("v", -1.0) };
        assert_eq!(passes(comparison.clone()), expected, "{comparison:?}");
    }
}

#[test]
fn acceptance_decides_only_where_its_interval_leaves_out_the_incumbent() {
    let alone = |behind, incumbent| Comparison { acceptance: accepted(incumbent), ..against("v", behind) };
    let of = |behind, incumbent| {
        passes(Comparison { acceptance_by_others: accepted(incumbent), ..alone(behind, incumbent) })
    };
    assert_eq!([74.0, 76.0].map(|incumbent| of(9.0, incumbent)), [true, false]);
    assert_eq!([86.0, 87.0].map(|incumbent| of(0.0, incumbent)), [true, false]);
    assert!(!passes(alone(9.0, 10.0)), "one user's answers are no proof of what they have taught");
}

#[test]
fn a_served_version_gives_way_when_it_falls_well_behind_or_is_tainted_and_no_better() {
    for (behind, trigger, expected) in [
        (4.0, RollbackTrigger::NewEvidence { was_behind: 1.5 }, false),
        (4.6, RollbackTrigger::NewEvidence { was_behind: 1.5 }, true),
        (9.0, RollbackTrigger::RevokedAnswers(1), false),
        (1.6, RollbackTrigger::RevokedAnswers(25), true),
        (0.0, RollbackTrigger::RevokedAnswers(20), false),
        (0.0, RollbackTrigger::RevokedAnswers(30), true),
        (-2.0, RollbackTrigger::RevokedAnswers(100), false),
    ] {
        let facts = facts(&[Comparison { new_answers: 100, ..against("earlier", behind) }]);
        assert_eq!(
            reason_to_roll_back(&facts, trigger, &Options::default()).is_some(),
            expected,
            "{behind} {trigger:?}"
        );
    }
}

#[test]
fn a_level_is_gained_on_enough_labels_and_kept_until_they_speak_against_it() {
    use Level::*;
    let types = ["X".to_owned()];
    let level = |[labels, found, exact]: [f32; 3], all: f32, is_held_out, has_only_the_list, before| {
        let metrics = LabelMetrics::of_one_type("X", TypeMetrics { labels, found, exact, capitalised: labels }, all);
        let before = UNRESTRICTED.at(before, &types);
        LevelFacts { metrics: &metrics, is_held_out, has_only_the_list, unlisted_types: &[], before: Some(&before) }
            .levels(&types)["X"]
    };
    assert_eq!(level([100.0, 98.0, 80.0], 200.0, true, false, Add), Overrule);
    assert_eq!(level([100.0, 98.0, 80.0], 200.0, false, false, Add), Lengthen, "on texts that it has learned");
    assert_eq!(level([100.0, 98.0, 80.0], 9000.0, true, false, Add), AddSure, "a rare type would lose its ids");
    assert_eq!(level([100.0, 94.0, 94.0], 200.0, true, false, Add), Lengthen);
    assert_eq!(level([100.0, 94.0, 94.0], 200.0, true, false, Overrule), Overrule);
    assert_eq!(level([100.0, 60.0, 60.0], 200.0, true, false, Overrule), Add);
    assert_eq!(level([19.0, 19.0, 19.0], 200.0, true, false, Add), Add);
    assert_eq!(level([100.0, 100.0, 100.0], 110.0, true, true, Add), Nothing);
    assert_eq!([AddSure, Add].map(|before| level([100.0; 3], 200.0, false, true, before)), [AddSure, Lengthen]);
}

#[test]
fn a_type_that_the_list_lacks_is_given_only_where_sure_while_most_of_its_names_are_not() {
    let types = ["X".to_owned()];
    let level = |scores: &[f32]| {
        let mut metrics = LabelMetrics::default();
        let span = crate::text::ByteSpan { start: 0, end: 1 };
        metrics.found.extend(scores.iter().enumerate().map(|(text, &score)| ((text, span, "X".into()), score)));
        let facts = LevelFacts {
            metrics: &metrics,
            is_held_out: true,
            has_only_the_list: false,
            unlisted_types: &types,
            before: None,
        };
        facts.levels(&types)["X"]
    };
    assert_eq!([level(&[0.95, 0.6, 0.6]), level(&[0.95, 0.95, 0.6])], [Level::AddSure, Level::Add]);
}
