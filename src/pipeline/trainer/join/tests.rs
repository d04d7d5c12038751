use serde_json::{Value, json};

use super::*;
use crate::archive::Rows;
use crate::archive::fixtures::{add, result};
use crate::feedback::{Action, Answer, Choice};
use crate::pipeline::parse::parse_answer;

fn with_joiner(options: FeedbackOptions, test: impl FnOnce(&mut Joiner)) {
    let root = tempfile::tempdir().unwrap();
    test(&mut Joiner::new(&options, Archive::open(root.path()).unwrap(), &[]));
}

fn send(joiner: &mut Joiner, answer: Value) {
    let record = Record { value: Some(answer.to_string().into()), ..Record::default() };
    let answer = parse_answer(&record).unwrap();
    joiner.push(record, answer);
}

fn entity(offset: i64) -> String {
    result(offset).entities[0].id.clone()
}

fn settle(joiner: &mut Joiner, give_up: bool) -> Vec<String> {
    let describe = |JoinedAnswer { text, action, .. }| match action {
        Action::Answer(Answer { span, user, choice, shown, uniform, propensities, .. }) => {
            assert_eq!(propensities, vec![0.5; if uniform { shown.len() } else { 0 }]);
            let choice = match choice {
                Choice::Pick(name) => name,
                Choice::NoneShown => "none".into(),
                Choice::NotEntity => "not_entity".into(),
            };
            format!(
                "{user}: {} is {choice} of [{}]{}",
                span.of(&text),
                shown.join(" "),
                if uniform { " drawn" } else { "" }
            )
        }
        Action::Retract { span, user, .. } => format!("{user}: retract {}..{}", span.start, span.end),
    };
    let mut accepted = Vec::new();
    let refused = joiner.settle(give_up, |_| Ok(()), |joined| accepted.push(describe(joined))).unwrap();
    accepted.into_iter().chain(refused.into_iter().map(|(_, rejection)| rejection.code.into())).collect()
}

#[test]
fn each_kind_of_answer_is_joined_to_what_was_shown() {
    let (id, entity) = (result(0).id, entity(0));
    for (answer, expected) in [
        (
            json!({"entity": entity, "answer": "pick", "type": "PER", "user": "ann"}),
            "ann: Zoë is PER of [PER LOC] drawn",
        ),
        (json!({"entity": entity, "answer": "none", "shown": ["LOC", "PER"]}), ": Zoë is none of [PER LOC] drawn"),
        (json!({"entity": entity, "answer": "not_entity", "shown": ["LOC"]}), ": Zoë is not_entity of [LOC]"),
        (json!({"result": id, "answer": "missed", "start": 4, "end": 8, "type": "ACT"}), ": left is ACT of []"),
        (json!({"entity": entity, "answer": "retract", "user": "bo"}), "bo: retract 0..4"),
        (json!({"result": id, "answer": "retract", "start": 4, "end": 8}), ": retract 5..9"),
        (json!({"result": id, "answer": "missed", "start": 4, "end": 10, "type": "ACT"}), "invalid_feedback"),
        (json!({"entity": format!("{id}.0.3.00000000"), "answer": "none"}), "unknown_entity"),
    ] {
        with_joiner(Default::default(), |joiner| {
            joiner.remember(result(0), &Record::default());
            send(joiner, answer);
            assert_eq!(settle(joiner, false), [expected]);
        });
    }
}

#[test]
fn early_answers_wait_in_order_and_a_repeat_is_dropped() {
    with_joiner(Default::default(), |joiner| {
        let pick = json!({"entity": entity(0), "answer": "pick", "type": "PER", "id": "a"});
        for answer in [pick.clone(), json!({"entity": entity(0), "answer": "retract"}), pick] {
            send(joiner, answer);
        }
        assert!(settle(joiner, true).is_empty());
        joiner.remember(result(0), &Record::default());
        assert_eq!(settle(joiner, false), [": Zoë is PER of [PER LOC] drawn", ": retract 0..4"]);
        assert_eq!(joiner.waiting().count(), 0);
    });
}

#[test]
fn a_forgotten_result_is_found_in_the_archive() {
    with_joiner(FeedbackOptions { recent_bytes: 0, ..Default::default() }, |joiner| {
        joiner.remember(result(0), &Record::default());
        assert!(!joiner.knows(&result(0).id));
        let rows = Rows { results: vec![result(0)], ..Rows::default() };
        add(&joiner.archive, rows);
        send(joiner, json!({"entity": entity(0), "answer": "none"}));
        assert_eq!(settle(joiner, false), [": Zoë is none of [PER LOC] drawn"]);
    });
}

#[test]
fn an_answer_that_was_given_up_can_be_sent_again() {
    with_joiner(FeedbackOptions { wait_seconds: 0.0, ..Default::default() }, |joiner| {
        let answer = json!({"entity": entity(0), "answer": "none", "id": "a"});
        send(joiner, answer.clone());
        assert!(joiner.has_overdue() && settle(joiner, false).is_empty());
        assert_eq!(settle(joiner, true), ["unknown_result"]);
        joiner.remember(result(0), &Record::default());
        send(joiner, answer);
        assert_eq!(settle(joiner, false).len(), 1);
    });
}

#[test]
fn a_full_queue_gives_up_its_oldest() {
    with_joiner(FeedbackOptions { max_waiting: 3, ..Default::default() }, |joiner| {
        (0..3).for_each(|offset| send(joiner, json!({"entity": entity(offset), "answer": "none"})));
        assert_eq!(settle(joiner, true), ["unknown_result"]);
        (1..3).for_each(|offset| joiner.remember(result(offset), &Record::default()));
        assert_eq!(settle(joiner, false).len(), 2);
    });
}

#[test]
fn an_unknown_type_waits_for_the_model_and_holds_up_only_its_own_result() {
    let unknown_type = |joined: &JoinedAnswer| match &joined.action {
        Action::Answer(answer) if answer.picked().is_some() => {
            Err(UnusableAnswer { code: UnusableAnswer::UNKNOWN_TYPE, message: String::new() })
        }
        _ => Ok(()),
    };
    with_joiner(FeedbackOptions { wait_seconds: 0.0, max_waiting: 10, ..Default::default() }, |joiner| {
        (0..2).for_each(|offset| joiner.remember(result(offset), &Record::default()));
        let pick = json!({"entity": entity(0), "answer": "pick", "type": "SHIP"});
        send(joiner, pick.clone());
        send(joiner, json!({"entity": entity(0), "answer": "retract"}));
        send(joiner, json!({"entity": entity(1), "answer": "none"}));
        let mut accepted = Vec::new();
        assert!(joiner.settle(true, unknown_type, |joined| accepted.push(joined.result_id)).unwrap().is_empty());
        assert_eq!(accepted, [result(1).id]);
        assert_eq!((joiner.waiting().count(), joiner.room(), joiner.has_overdue()), (2, 8, false));

        joiner.model_is_loaded();
        assert_eq!(settle(joiner, false), [": Zoë is SHIP of [PER LOC] drawn", ": retract 0..4"]);
        send(joiner, pick);
        assert_eq!(joiner.settle(false, unknown_type, drop).unwrap()[0].1.code, UnusableAnswer::UNKNOWN_TYPE);
    });
}
