//! What an archive says about the list and the models: names that are missing, and how often people agreed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde::Serialize;

use crate::archive::{Archive, MentionRow, Period};
use crate::kb::KnowledgeBase;
use crate::records::{AnswerKind, Feedback, Origin};
use crate::text::{CodePointSpan, Offsets};

/// A person's answer weighs as much as so many sure finds of the model.
const WORTH_OF_AN_ANSWER: f64 = 10.0;

#[derive(Default)]
pub struct Survey {
    /// By name, and then by type.
    names: HashMap<String, Name>,
    /// By model version, which is `None` for the list alone.
    acceptance: BTreeMap<Option<String>, Acceptance>,
}

#[derive(Default)]
struct Name {
    types: BTreeMap<String, Tally>,
    /// The answers that say what it is, or that it is nothing.
    answers: usize,
}

#[derive(Default)]
struct Tally {
    mentions: usize,
    scores: f64,
    confirmed: usize,
}

#[derive(Serialize)]
pub struct Suggestion {
    pub surface: String,
    pub r#type: String,
    /// How often the model found it with this type, and its mean score then.
    pub mentions: usize,
    pub score: Option<f64>,
    /// Answers that gave it this type, and those that gave it another or none.
    pub confirmed: usize,
    pub rejected: usize,
    #[serde(skip)]
    weight: f64,
}

#[derive(Clone, Default, Serialize)]
pub struct Acceptance {
    model_version: Option<String>,
    answers: usize,
    /// Those that picked the entity's own type.
    accepted: usize,
}

/// By result and span: each user's last answer.
type Answers = HashMap<String, BTreeMap<CodePointSpan, BTreeMap<Option<String>, Feedback>>>;

impl Survey {
    pub fn of(archive: &Archive, period: Period) -> Result<Self> {
        let (mut survey, mut answers) = (Self::default(), Answers::new());
        for row in archive.read_answers(period)? {
            let users = answers.entry(row.target.result_id).or_default().entry(row.target.span).or_default();
            match row.feedback.answer {
                AnswerKind::Retract => users.remove(&row.feedback.user),
                _ => users.insert(row.feedback.user.clone(), row.feedback),
            };
        }
        archive.read_mentions(period, |row| {
            let users = answers.get_mut(row.message_id).and_then(|spans| spans.remove(&row.span));
            survey.note(&row, &Vec::from_iter(users.into_iter().flat_map(BTreeMap::into_values)));
        })?;
        // The rest are on spans that nothing had marked, so only the message has their words.
        answers.retain(|_, spans| !spans.is_empty());
        for (id, shown) in archive.find(&BTreeSet::from_iter(answers.keys().map(String::as_str)))? {
            let Some(text) = shown.text else { continue };
            let offsets = Offsets::new(&text);
            for (span, users) in answers[&id].iter().filter_map(|(&span, users)| Some((offsets.bytes(span)?, users))) {
                users.values().for_each(|answer| survey.name(span.of(&text)).hear(answer));
            }
        }
        Ok(survey)
    }

    fn name(&mut self, text: &str) -> &mut Name {
        self.names.entry(Vec::from_iter(text.split_whitespace()).join(" ")).or_default()
    }

    fn note(&mut self, row: &MentionRow, answers: &[Feedback]) {
        if !row.is_suggestion && row.origin == Origin::Model.as_str() {
            let tally = self.name(row.text).types.entry(row.r#type.into()).or_default();
            (tally.mentions, tally.scores) = (tally.mentions + 1, tally.scores + f64::from(row.score));
        }
        for answer in answers {
            self.name(row.text).hear(answer);
            // Only on a top list is the entity's own type sure to be on offer.
            if !row.is_suggestion && !row.is_explored && answer.answer != AnswerKind::Missed {
                let model_version = row.model_version.map(String::from);
                let tally = self.acceptance.entry(model_version.clone());
                let tally = tally.or_insert(Acceptance { model_version, ..Acceptance::default() });
                tally.answers += 1;
                tally.accepted += usize::from(answer.r#type.as_deref() == Some(row.r#type));
            }
        }
    }

    /// Oldest model first.
    pub fn acceptance(&self) -> Vec<Acceptance> {
        self.acceptance.values().cloned().collect()
    }

    /// The names that `kb` lacks, each with its best type, best first. Without an answer one needs `least_mentions`.
    pub fn suggestions(&self, kb: &KnowledgeBase, least_mentions: usize, most: usize) -> Vec<Suggestion> {
        let best = self.names.iter().filter_map(|(surface, name)| {
            let types = name.types.iter().map(|(r#type, &Tally { mentions, scores, confirmed })| {
                let rejected = name.answers - confirmed;
                let weight = scores + WORTH_OF_AN_ANSWER * (confirmed as f64 - rejected as f64);
                let score = (mentions > 0).then(|| (100.0 * scores / mentions as f64).round() / 100.0);
                Suggestion {
                    surface: surface.clone(),
                    r#type: r#type.clone(),
                    mentions,
                    score,
                    confirmed,
                    rejected,
                    weight,
                }
            });
            let sound = types.filter(|one| one.confirmed >= one.rejected && one.weight > 0.0);
            sound
                .filter(|one| one.confirmed > 0 || one.mentions >= least_mentions)
                .max_by(|a, b| a.weight.total_cmp(&b.weight))
        });
        let mut best = Vec::from_iter(best);
        best.sort_by(|a, b| b.weight.total_cmp(&a.weight).then_with(|| a.surface.cmp(&b.surface)));
        best.into_iter().filter(|one| !one.surface.is_empty() && !kb.knows(&one.surface)).take(most).collect()
    }
}

impl Name {
    /// "None of these" says too little about what to list.
    fn hear(&mut self, answer: &Feedback) {
        self.answers += usize::from(answer.answer != AnswerKind::None);
        answer.r#type.iter().for_each(|name| self.types.entry(name.clone()).or_default().confirmed += 1);
    }
}
