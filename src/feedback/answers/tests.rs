use super::*;
use crate::feedback::Choice;
use crate::records::CorrectionKind;

const LIMITS: ReplayLimits = ReplayLimits { round_texts: 512, passes: 8, favours_refusals: true };
const SPAN: ByteSpan = ByteSpan { start: 0, end: 4 };

fn example(n: usize) -> Example {
    Example { id: n.to_string(), text: format!("text {n}"), ..Example::default() }
}

/// `none` is about a list of just LOC.
fn answer(user: &str, said: &str) -> Answer {
    let choice = match said {
        "none" => Choice::NoneShown,
        "not" => Choice::NotEntity,
        name => Choice::Pick(name.into()),
    };
    Answer { propensities: vec![0.9], ..Answer::of(SPAN, user, choice, &["LOC"]) }
}

fn kinds(answers: &AnswerSet, users: usize) -> Vec<CorrectionKind> {
    answers.unsent(users, 1).remove(0).1.corrections.into_iter().map(|correction| correction.kind).collect()
}

#[test]
fn a_later_answer_replaces_the_users_own_and_retracting_removes_it() {
    let mut answers = AnswerSet::default();
    for (user, said) in [("ann", "not"), ("bo", "none"), ("ann", "LOC")] {
        answers.add(example(1), answer(user, said));
    }
    let on_a_repeat = |answers: &AnswerSet| {
        answers.learnable_on("text 1").into_iter().map(|answer| answer.choice).collect::<Vec<_>>()
    };
    assert_eq!(on_a_repeat(&answers), [Choice::NoneShown, Choice::Pick("LOC".into())]);
    answers.retract("text 1", SPAN, "ann");
    assert_eq!(on_a_repeat(&answers), [Choice::NoneShown]);
}

#[test]
fn the_later_of_a_rule_and_its_retraction_holds_in_whichever_order_they_are_read() {
    let joined = |n: usize, sent_ms, action| {
        let Example { id, text, .. } = example(n);
        JoinedAnswer { result_id: id, time_ms: 0, sent_ms: Some(sent_ms), text, action }
    };
    for (retracted_ms, is_reversed) in [(10, false), (10, true), (30, false), (30, true)] {
        let mut both = [
            joined(1, 20, Action::Answer(Answer { is_for_the_name: true, ..answer("ann", "LOC") })),
            joined(2, retracted_ms, Action::Retract { span: SPAN, user: "ann".into(), is_for_the_name: true }),
        ];
        both.rotate_left(is_reversed.into());
        let mut answers = AnswerSet::default();
        both.into_iter().for_each(|one| _ = answers.receive(one, &KnowledgeBase::default()));
        assert_eq!(answers.rules_on_names(1).on("text").is_some(), retracted_ms < 20);
    }
}

#[test]
fn an_answer_that_comes_twice_is_not_new_again() {
    let mut answers = AnswerSet::default();
    let is_new = [(); 2].map(|()| {
        answers.add(example(1), answer("ann", "LOC"));
        answers.select(LIMITS).texts[0].1
    });
    assert_eq!(is_new, [true, false]);
}

#[test]
fn the_commonest_answer_with_enough_users_is_the_correction() {
    let pick = |name: &str| vec![CorrectionKind::Pick { r#type: name.into() }];
    for (said, users, expected) in [
        (&["PER"][..], 1, pick("PER")),
        (&["PER", "ORG"], 1, pick("ORG")),
        (&["PER", "ORG"], 2, vec![]),
        (&["not", "not", "PER"], 1, vec![CorrectionKind::NotEntity]),
        (&["PER", "none", "none"], 1, pick("PER")),
        (&["LOC", "none"], 1, vec![CorrectionKind::None { shown: vec!["LOC".into()] }]),
    ] {
        let mut answers = AnswerSet::default();
        said.iter().enumerate().for_each(|(user, said)| answers.add(example(1), answer(&user.to_string(), said)));
        assert_eq!(kinds(&answers, users), expected, "{said:?}");
    }
}

#[test]
fn a_second_none_on_a_corrected_repeat_adds_to_the_first() {
    let mut answers = AnswerSet::default();
    answers.add(example(1), answer("ann", "none"));
    for _ in 0..2 {
        answers
            .add(Example { id: "repeat".into(), ..example(1) }, Answer::of(SPAN, "ann", Choice::NoneShown, &["PER"]));
        assert_eq!(kinds(&answers, 1), [CorrectionKind::None { shown: vec!["LOC".into(), "PER".into()] }]);
    }
}

#[test]
fn of_overlapping_entities_the_later_stays_until_it_is_retracted() {
    let (mut answers, longer) = (AnswerSet::default(), ByteSpan { start: 0, end: 6 });
    answers.add(example(1), answer("ann", "LOC"));
    answers.add(example(1), Answer { span: longer, ..answer("bo", "ORG") });
    assert_eq!(kinds(&answers, 1), [CorrectionKind::Pick { r#type: "ORG".into() }]);
    answers.mark_sent(TextKey::of("text 1"));
    assert!(answers.unsent(1, 9).is_empty());
    answers.retract("text 1", longer, "bo");
    assert_eq!(kinds(&answers, 1), [CorrectionKind::Pick { r#type: "LOC".into() }]);
}

#[test]
fn a_new_type_needs_the_list_or_several_users_or_several_texts() {
    let mut answers = AnswerSet::default();
    let said = [("ann", "PRE"), ("ann", "LISTED"), ("ann", "SHIP"), ("bo", "SHIP"), ("ann", "OLD"), ("bo", "OLD")];
    for (text, (user, name)) in said.into_iter().chain([("", "ROBOT"); 3]).enumerate() {
        answers.add(example(text), answer(user, name));
    }
    let new = |users| answers.new_types(|name| name != "OLD", &["LISTED".into()], users).join(" ");
    assert_eq!([None, Some(2), Some(3)].map(new), ["LISTED ROBOT SHIP", "LISTED SHIP", "LISTED"]);
}

#[test]
fn one_users_flood_keeps_nobody_waiting_and_a_lucky_pick_is_replayed_first() {
    let (mut answers, limits) = (AnswerSet::default(), ReplayLimits { round_texts: 8, ..LIMITS });
    (0..100).for_each(|n| answers.add(example(n), answer("flood", "LOC")));
    answers.add(example(100), Answer { propensities: vec![0.02], ..answer("ann", "LOC") });
    for _ in 0..limits.passes {
        assert!(answers.select(limits).texts.iter().any(|(example, _)| example.id == "100"));
    }
}

#[test]
fn a_refusal_is_replayed_twice_ahead_of_its_turn_where_the_loss_learns_from_it() {
    for (favours_refusals, expected) in [(true, "01234567 7012 7345 6012"), (false, "01234567 0123 4567 0123")] {
        let (mut answers, limits) = (AnswerSet::default(), ReplayLimits { round_texts: 8, favours_refusals, ..LIMITS });
        (0..6).for_each(|n| answers.add(example(n), answer("ann", "LOC")));
        answers.add(example(6), Answer { uniform: true, ..answer("ann", "none") });
        answers.add(example(7), answer("ann", "none"));
        let rounds =
            [(); 4].map(|()| String::from_iter(answers.select(limits).texts.into_iter().map(|(text, _)| text.id)));
        assert_eq!(rounds.join(" "), expected);
    }
}

#[test]
fn held_answers_correct_at_once_and_are_learned_once_released() {
    let mut answers = AnswerSet::default();
    (0..1000).for_each(|n| answers.add(example(n), answer("ann", "LOC")));
    let held_out = Vec::from_iter(answers.held_out().map(|(example, _)| example.text.clone()));
    assert!((70..130).contains(&held_out.len()) && answers.due(1) == 1000 - held_out.len());
    assert!(answers.learnable_on(&held_out[0]).is_empty());
    assert!(answers.unsent(1, 1000).iter().all(|(_, record)| record.corrections.len() == 1));
    held_out.iter().for_each(|text| answers.release(text));
    assert_eq!(answers.due(1), 1000);
}

#[test]
fn memory_is_bounded_and_a_flood_loses_only_its_own_corrections() {
    let (mut answers, user) = (AnswerSet::default(), "u".repeat(16_000));
    answers.add(example(5000), answer("ann", "LOC"));
    (0..5000).for_each(|n| answers.add(example(n), answer(&user, "LOC")));
    (0..1000).for_each(|n| answers.add(example(4999), answer(&n.to_string(), "LOC")));
    assert!(answers.by_text.len() * user.len() <= MAX_BYTES);
    assert_eq!(answers.by_text[&TextKey::of("text 4999")].answers.len(), MOST_USERS_OF_A_SPAN);
    let corrections =
        BTreeMap::from_iter(answers.unsent(1, usize::MAX).into_iter().map(|(key, one)| (key, one.corrections)));
    assert_eq!(["text 0", "text 5000"].map(|text| corrections[&TextKey::of(text)].len()), [0, 1]);
}

#[test]
fn an_assessment_of_a_snapshot_counts_only_if_nothing_has_changed_since() {
    let mut answers = AnswerSet::default();
    answers.add(example(1), answer("ann", "LOC"));
    let stale = answers.clone().assessment();
    answers.add(example(2), answer("bo", "LOC"));
    answers.apply(stale);
    assert!(!answers.is_assessed() && answers.users().is_empty());
    answers.apply(answers.clone().assessment());
    assert!(answers.is_assessed() && answers.users().len() == 2);
}
