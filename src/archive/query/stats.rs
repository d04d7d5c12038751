//! What an archive says about the list and the models: names that are missing, and how often people agreed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde::Serialize;

use super::mentions::{MentionRow, Period};
use crate::archive::Archive;
use crate::kb::KnowledgeBase;
use crate::records::{AnswerKind, Feedback, Origin};
use crate::text::{CodePointSpan, Offsets};

/// A person's answer weighs as much as so many sure finds of the model.
const ANSWER_WEIGHT: f64 = 10.0;

#[derive(Default)]
pub struct ArchiveStats {
    /// By name, and then by type.
    names: HashMap<String, NameCounts>,
    /// By model version, which is `None` for the list alone.
    acceptance: BTreeMap<Option<String>, AcceptanceCounts>,
}

#[derive(Default)]
struct NameCounts {
    types: BTreeMap<String, TypeCounts>,
    /// The answers that say what it is, or that it is nothing.
    answers: usize,
}

#[derive(Default)]
struct TypeCounts {
    mentions: usize,
    scores: f64,
    confirmed: usize,
}

#[derive(Serialize)]
pub struct NameSuggestion {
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
pub struct AcceptanceCounts {
    model_version: Option<String>,
    answers: usize,
    /// Those that picked the entity's own type.
    accepted: usize,
}

/// By result and span: each user's last answer.
type LastAnswers = HashMap<String, BTreeMap<CodePointSpan, BTreeMap<Option<String>, Feedback>>>;

impl ArchiveStats {
    pub fn read(archive: &Archive, period: Period) -> Result<Self> {
        let (mut stats, mut answers) = (Self::default(), LastAnswers::new());
        for row in archive.read_answers(period)? {
            let users = answers.entry(row.target.result_id).or_default().entry(row.target.span).or_default();
            match row.feedback.answer {
                AnswerKind::Retract => users.remove(&row.feedback.user),
                _ => users.insert(row.feedback.user.clone(), row.feedback),
            };
        }
        archive.read_mentions(period, |row| {
            let users = answers.get_mut(row.message_id).and_then(|spans| spans.remove(&row.span));
            stats.add_mention(&row, &Vec::from_iter(users.into_iter().flat_map(BTreeMap::into_values)));
        })?;
        // The rest are on spans that nothing had marked, so only the message has their words.
        answers.retain(|_, spans| !spans.is_empty());
        for (id, shown) in archive.find(&BTreeSet::from_iter(answers.keys().map(String::as_str)))? {
            let Some(text) = shown.text else { continue };
            let offsets = Offsets::new(&text);
            for (span, users) in answers[&id].iter().filter_map(|(&span, users)| Some((offsets.bytes(span)?, users))) {
                users.values().for_each(|answer| stats.name(span.of(&text)).add_answer(answer));
            }
        }
        Ok(stats)
    }

    fn name(&mut self, text: &str) -> &mut NameCounts {
        self.names.entry(Vec::from_iter(text.split_whitespace()).join(" ")).or_default()
    }

    fn add_mention(&mut self, row: &MentionRow, answers: &[Feedback]) {
        if !row.is_suggestion && row.origin == Origin::Model.as_str() {
            let counts = self.name(row.text).types.entry(row.r#type.into()).or_default();
            counts.mentions += 1;
            counts.scores += f64::from(row.score);
        }
        for answer in answers {
            self.name(row.text).add_answer(answer);
            // Only on a top list is the entity's own type sure to be on offer.
            if !row.is_suggestion && !row.is_explored && answer.answer != AnswerKind::Missed {
                let model_version = row.model_version.map(String::from);
                let counts = self.acceptance.entry(model_version.clone());
                let counts = counts.or_insert(AcceptanceCounts { model_version, ..AcceptanceCounts::default() });
                counts.answers += 1;
                counts.accepted += usize::from(answer.r#type.as_deref() == Some(row.r#type));
            }
        }
    }

    /// Oldest model first.
    pub fn acceptance(&self) -> Vec<AcceptanceCounts> {
        self.acceptance.values().cloned().collect()
    }

    /// The names that `kb` lacks, each with its best type, best first. Without an answer one needs `least_mentions`.
    pub fn suggestions(&self, kb: &KnowledgeBase, least_mentions: usize, most: usize) -> Vec<NameSuggestion> {
        let mut best: Vec<_> =
            self.names.iter().filter_map(|(surface, name)| name.best_type(surface, least_mentions)).collect();
        best.sort_by(|a, b| b.weight.total_cmp(&a.weight).then_with(|| a.surface.cmp(&b.surface)));
        best.into_iter().filter(|one| !one.surface.is_empty() && !kb.knows(&one.surface)).take(most).collect()
    }
}

impl NameCounts {
    fn best_type(&self, surface: &str, least_mentions: usize) -> Option<NameSuggestion> {
        let mut candidates = Vec::new();
        for (r#type, &TypeCounts { mentions, scores, confirmed }) in &self.types {
            let rejected = self.answers - confirmed;
            let weight = scores + ANSWER_WEIGHT * (confirmed as f64 - rejected as f64);
            if confirmed < rejected || weight <= 0.0 || (confirmed == 0 && mentions < least_mentions) {
                continue;
            }
            let score = (mentions > 0).then(|| (100.0 * scores / mentions as f64).round() / 100.0);
            let (surface, r#type) = (surface.into(), r#type.clone());
            candidates.push(NameSuggestion { surface, r#type, mentions, score, confirmed, rejected, weight });
        }
        candidates.into_iter().max_by(|a, b| a.weight.total_cmp(&b.weight))
    }

    /// "None of these" says too little about what to list.
    fn add_answer(&mut self, answer: &Feedback) {
        self.answers += usize::from(answer.answer != AnswerKind::None);
        answer.r#type.iter().for_each(|name| self.types.entry(name.clone()).or_default().confirmed += 1);
    }
}
