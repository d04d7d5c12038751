//! Which spans and texts are still open for a reviewer.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::answers::{Standing, say_the_same, standing};
use super::{Ranking, RecentAnswers, RecentText};
use crate::archive::AnswerRow;
use crate::feedback::rules::Rules;
use crate::records::{AnswerKind, Correction, Entity, Origin, TextKey};
use crate::tag::CorrectedTexts;
use crate::text::{CodePointSpan, caseless};

/// One question in so many goes to a second reviewer, which measures how well they agree.
const OVERLAP_ONE_IN: u64 = 20;
/// A newer model may have learned what an older one doubted.
const WORTH_OF_AN_OLDER_MODELS: f32 = 0.5;

/// The recent results with all that has been said of them.
pub struct Review<'a> {
    /// One for each different text, the newest first, with all results that have that text.
    texts: Vec<Vec<&'a Arc<RecentText>>>,
    answers: &'a RecentAnswers,
    pub(super) corrected: &'a CorrectedTexts,
    pub(super) rules: Arc<Rules>,
    /// How many users must agree on a correction.
    least_users: usize,
}

/// An empty one lets all through.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub r#type: String,
    /// Any part of it, in any case.
    pub name: String,
    pub topic: String,
}

pub struct Question {
    /// The same in every process.
    pub id: u64,
    pub text: Arc<RecentText>,
    /// The id of the entity or suggestion. None for an audit of the whole text.
    pub entity: Option<String>,
    /// By [`Ranking::key`].
    pub name: u32,
    pub value: f32,
}

impl<'a> Review<'a> {
    /// `recent` has the newest first.
    pub fn new(
        recent: &'a [Arc<RecentText>],
        answers: &'a RecentAnswers,
        corrected: &'a CorrectedTexts,
        least_users: usize,
    ) -> Self {
        let (mut texts, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        // An answer on a result without its text could not be used.
        for text in recent.iter().filter(|text| !text.text().trim().is_empty()) {
            let place = *places.entry(text.key).or_insert(texts.len());
            texts.resize_with(texts.len().max(place + 1), Vec::new);
            texts[place].push(text);
        }
        for copies in &mut texts {
            let mut ids = BTreeSet::new();
            copies.retain(|copy| ids.insert(&copy.result.id));
        }
        Self { texts, answers, corrected, rules: corrected.rules(), least_users }
    }

    pub(super) fn copies_of(&self, key: TextKey) -> &[&'a Arc<RecentText>] {
        self.texts.iter().find(|copies| copies[0].key == key).map_or(&[], Vec::as_slice)
    }

    /// Oldest first.
    pub(super) fn answers_on(&self, copies: &[&Arc<RecentText>]) -> Vec<&'a AnswerRow> {
        let mut answers = Vec::new();
        for copy in copies {
            // On one result, the topic's order counts.
            let mut time = chrono::DateTime::UNIX_EPOCH;
            for answer in self.answers.on(&copy.result.id) {
                time = time.max(answer.sent);
                answers.push((time, answer));
            }
        }
        answers.sort_by_key(|(time, _)| *time);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    pub fn topics(&self) -> BTreeSet<&'a str> {
        self.texts.iter().flatten().map(|text| text.result.source.topic.as_str()).collect()
    }

    /// The spans that `user` may be asked about, and what ranks them.
    pub fn open_spans(&self, user: &str, filter: &Filter) -> (Vec<Question>, Ranking) {
        let mut ranking = Ranking::default();
        let for_the_model = self.texts.iter().filter_map(|copies| first_for_the_model(copies));
        for_the_model.clone().for_each(|text| ranking.add(&text.result));
        let newest_model = for_the_model.clone().next().and_then(|text| text.result.model_version.as_ref());
        let (part_of_the_name, mut questions) = (caseless(filter.name.trim()), Vec::new());
        for copies in self.texts.iter().filter(|copies| !copies[0].key.is_kept_for_audits()) {
            let in_the_topic = copies.iter().filter(|copy| !copy.result.list_only && filter.has_the_topic_of(copy));
            // A second opinion is given on the same result as the first.
            let is_answered = |copy: &&&Arc<RecentText>| self.answers.on(&copy.result.id).next().is_some();
            let Some(&text) = in_the_topic.clone().find(is_answered).or(in_the_topic.clone().next()) else { continue };
            let (standing, corrections) = (standing(self.answers_on(copies)), self.corrected.on(text.key));
            let is_current = text.result.model_version.as_ref() == newest_model;
            for entity in text.result.entities.iter().chain(text.result.suggestions.iter().flatten()) {
                let id = xxh3_64(format!("{} {} {}", text.key, entity.start, entity.end).as_bytes());
                let is_wanted = (filter.r#type.is_empty() || filter.r#type == entity.r#type)
                    && (part_of_the_name.is_empty() || caseless(&entity.text).contains(&part_of_the_name));
                if is_wanted && self.is_open(entity, id, user, &standing, &corrections) {
                    let worth = if is_current { 1.0 } else { WORTH_OF_AN_OLDER_MODELS };
                    questions.push(Question {
                        id,
                        text: text.clone(),
                        entity: Some(entity.id.clone()),
                        name: Ranking::key(&entity.text),
                        value: worth * ranking.value(&text.result, entity) * self.urgency(entity, &standing),
                    });
                }
            }
        }
        (questions, ranking)
    }

    fn is_open(&self, entity: &Entity, id: u64, user: &str, standing: &Standing, corrections: &[Correction]) -> bool {
        let span = CodePointSpan { start: entity.start, end: entity.end };
        let is_mended = standing.iter().any(|(other, answers)| {
            let overlaps = *other != span && other.start < span.end && span.start < other.end;
            let mut mends = answers.iter().filter(|(_, answer)| answer.answer != AnswerKind::NotEntity);
            overlaps && (mends.clone().count() >= self.least_users || mends.any(|(by, _)| *by == user))
        });
        if entity.origin == Origin::Feedback || is_mended || self.rules.on(&entity.text).is_some() {
            return false;
        }
        let Some(answers) = standing.get(&span) else { return !Correction::decide(corrections, entity.span()) };
        let agreeing = answers.values().map(|one| answers.values().filter(|other| say_the_same(one, other)).count());
        let wants_a_second = answers.len() == 1 && id.is_multiple_of(OVERLAP_ONE_IN);
        !answers.contains_key(user) && (wants_a_second || agreeing.max().unwrap_or(0) < self.least_users)
    }

    /// A span that waits for a further opinion is not held back by the answers that it has.
    fn urgency(&self, entity: &Entity, standing: &Standing) -> f32 {
        let answers = standing.get(&CodePointSpan { start: entity.start, end: entity.end });
        (1 + answers.map_or(0, |answers| answers.len())).pow(2) as f32
    }

    /// The texts that may be audited, in an order that has nothing to do with what they hold.
    pub fn open_audits(&self, audited: &BTreeSet<TextKey>) -> Vec<Question> {
        let mut questions = Vec::new();
        for copies in self.texts.iter().filter(|copies| copies[0].key.is_kept_for_audits()) {
            let Some(text) = first_for_the_model(copies) else { continue };
            let id = xxh3_64(text.key.to_string().as_bytes());
            // It may have been learned, even if the answer was then taken back.
            let is_answered = copies.iter().any(|copy| self.answers.has_any_on(&copy.result.id));
            if !audited.contains(&text.key) && !is_answered && self.corrected.on(text.key).is_empty() {
                let value = (id >> 40) as f32;
                questions.push(Question { id, text: text.clone(), entity: None, name: id as u32, value });
            }
        }
        questions
    }
}

/// What `input.model_filter` keeps from the model would neither measure it nor teach it anything of use.
fn first_for_the_model<'a>(copies: &[&'a Arc<RecentText>]) -> Option<&'a Arc<RecentText>> {
    copies.iter().copied().find(|copy| !copy.result.list_only)
}

impl Filter {
    fn has_the_topic_of(&self, text: &RecentText) -> bool {
        self.topic.is_empty() || self.topic == text.result.source.topic
    }
}
