use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use super::*;
use crate::archive::AnswerRow;
use crate::kb::KnowledgeBase;
use crate::records::{Feedback, Source, TagResult};
use crate::tag::{CorrectedTexts, Input, Options, Tagger};

#[derive(Default)]
struct Team {
    texts: Vec<Arc<RecentText>>,
    answers: RecentAnswers,
    corrected: CorrectedTexts,
    claims: Claims,
    least_users: usize,
    now: DateTime<Utc>,
}

impl Team {
    fn new(texts: impl IntoIterator<Item = String>) -> Self {
        let kb = [("Ada", "PER"), ("Bo", "PER"), ("York", "LOC"), ("Jordan", "LOC"), ("Jordan", "PER")];
        let input = |(offset, text)| Input { source: Source { offset, ..Source::default() }, time: Utc::now(), text };
        let inputs = Vec::from_iter((0..).zip(texts).map(input));
        let results = Tagger::new(Arc::new(KnowledgeBase::of(&kb)), Options::default()).tag(&inputs).unwrap().results;
        let texts = results.into_iter().map(|result| Arc::new(RecentText::new(result, 0, 0))).collect();
        Self { texts, least_users: 1, ..Self::default() }
    }

    fn review(&self) -> Review<'_> {
        Review::new(&self.texts, &self.answers, &self.corrected, self.least_users)
    }

    fn deal(&mut self, user: &str, progress: &Progress) -> Vec<Question> {
        let open = self.review().open_spans(user, &Filter::default());
        self.claims.deal((user, false), progress, open, self.now).0
    }

    fn answer(&mut self, answer: Value) {
        let (feedback, target) = Feedback::parse(answer.to_string().as_bytes()).unwrap();
        self.answers.add(AnswerRow { time: self.now, sent: self.now, feedback, target, partition: 0, offset: 0 }, 1);
    }

    /// Who was asked each question, when they take turns until nothing is left.
    fn work_through(&mut self, users: &[&'static str]) -> BTreeMap<u64, Vec<&'static str>> {
        let mut asked = BTreeMap::<_, Vec<_>>::new();
        for &user in users.iter().cycle().take(500) {
            self.now += TimeDelta::seconds(5);
            let Some(question) = self.deal(user, &Progress::default()).into_iter().next() else { continue };
            self.answer(json!({"entity": question.entity, "answer": "pick", "type": "PER", "user": user}));
            self.deal(user, &Progress { answered: vec![question.id], skipped: Vec::new() });
            asked.entry(question.id).or_default().push(user);
        }
        asked
    }
}

fn name_of(question: &Question) -> &str {
    &question.text.result.entities.iter().find(|entity| Some(&entity.id) == question.entity.as_ref()).unwrap().text
}

fn ids(questions: &[Question]) -> Vec<u64> {
    questions.iter().map(|question| question.id).collect()
}

#[test]
fn each_span_is_asked_once_but_for_a_small_overlap_and_no_audit_text_at_all() {
    let mut team = Team::new((0..240).map(|number| format!("Ada counts {}", number / 2)));
    let kept = team.review().open_audits(&BTreeSet::new()).len();
    let asked = team.work_through(&["ana", "bo"]);
    let twice = Vec::from_iter(asked.values().filter(|users| users.len() > 1));
    assert!(kept > 0 && asked.len() == 120 - kept);
    assert!((1..15).contains(&twice.len()) && twice.iter().all(|users| users.len() == 2 && users[0] != users[1]));
    assert_eq!(team.answers.agreement()["ana"].agreed, twice.len());
}

#[test]
fn what_the_model_does_not_read_is_neither_asked_nor_audited() {
    let mut team = Team::new((0..120).map(|number| format!("Ada counts {number}")));
    let open = |team: &Team| {
        (team.review().open_spans("ana", &Filter::default()).0.len(), team.review().open_audits(&BTreeSet::new()).len())
    };
    assert!(matches!(open(&team), (1.., 1..)));
    for text in &mut team.texts {
        *text = Arc::new(RecentText::new(TagResult { list_only: true, ..text.result.clone() }, 0, 0));
    }
    assert_eq!(open(&team), (0, 0));
}

#[test]
fn a_span_is_asked_until_enough_users_agree() {
    let mut team = Team { least_users: 2, ..Team::new((0..20).map(|number| format!("Ada counts {number}"))) };
    assert!(team.work_through(&["ana", "bo", "cy"]).values().all(|users| users.len() == 2));
}

#[test]
fn a_fragment_stays_open_to_others_until_enough_have_mended_it() {
    let mut team = Team { least_users: 2, ..Team::new(["🙂 New York".into()]) };
    let open = |team: &Team| ["ana", "bo", "cy"].map(|user| team.review().open_spans(user, &Filter::default()).0.len());
    for (user, expected) in [("ana", [0, 1, 1]), ("bo", [0, 0, 0])] {
        let result = &team.texts[0].result.id;
        team.answer(json!({"result": result, "start": 2, "end": 10, "answer": "missed", "type": "LOC", "user": user}));
        assert_eq!(open(&team), expected);
    }
}

#[test]
fn doubtful_and_frequent_names_come_first_and_each_name_before_a_repeat() {
    let mut team = Team::new(["Bo ran", "Ada ran", "Ada sat", "Ada ate", "Jordan ran"].map(String::from));
    assert_eq!(Vec::from_iter(team.deal("ana", &Progress::default()).iter().map(name_of)), ["Jordan", "Ada", "Bo"]);
    let filter = Filter { name: " aD".into(), r#type: "PER".into(), ..Filter::default() };
    assert_eq!(team.review().open_spans("ana", &filter).0.len(), 3);
    assert!(team.review().open_spans("ana", &Filter { topic: "other".into(), ..filter }).0.is_empty());
}

#[test]
fn a_hand_is_kept_until_it_is_skipped_or_its_reviewer_is_long_gone() {
    let (mut team, nothing) = (Team::new(["Ada and Bo".into()]), Progress::default());
    let hand = ids(&team.deal("ana", &nothing));
    assert_eq!([ids(&team.deal("bo", &nothing)), ids(&team.deal("ana", &nothing))], [vec![], hand.clone()]);
    assert_eq!(ids(&team.deal("ana", &Progress { answered: Vec::new(), skipped: vec![hand[0]] })), hand[1..]);
    assert_eq!(ids(&team.deal("bo", &nothing)), hand[..1]);
    team.now += TimeDelta::minutes(6);
    assert_eq!(team.deal("bo", &nothing).len(), 2);
    assert!(team.deal("ana", &nothing).is_empty());
}

#[test]
fn a_mend_is_drawn_in_every_copy_and_its_fragment_is_not_asked_until_it_is_taken_back() {
    let mut team = Team::new(["🙂 New York", "🙂 New York"].map(String::from));
    let mend = json!({"result": team.texts[1].result.id, "start": 2, "end": 10, "user": "ana"});
    let with = |more: Value| {
        Value::Object([&mend, &more].into_iter().flat_map(|one| one.as_object().unwrap().clone()).collect())
    };
    team.answer(with(json!({"answer": "missed", "type": "LOC"})));
    let marks = json!(team.review().marks(&team.texts[0]));
    assert_eq!(json!(["text", "type", "utf16"].map(|key| &marks[0][key])), json!(["New York", "LOC", [3, 11]]));
    assert!(team.deal("bo", &Progress::default()).is_empty());
    team.answer(with(json!({"answer": "retract"})));
    assert!(team.review().marks(&team.texts[0]).is_empty());
    assert_eq!(team.deal("bo", &Progress::default()).len(), 1);
}

#[test]
fn of_two_processes_that_have_read_the_same_claims_only_one_writes() {
    let folder = tempfile::tempdir().unwrap();
    let store = crate::model::ModelStore::new(folder.path());
    let mut teams = ["ana", "bo"].map(|user| (user, Team::new(["Ada".into()])));
    for (user, team) in &mut teams {
        team.claims = Claims::read(&store).unwrap();
        team.deal(user, &Progress::default());
    }
    assert_eq!(teams.each_ref().map(|(_, team)| team.claims.write(&store).unwrap()), [true, false]);
    let (user, team) = &mut teams[1];
    team.claims = Claims::read(&store).unwrap();
    assert!(team.deal(user, &Progress::default()).is_empty());
}
