//! What candidates are evaluated on, and against. Answers count only where their users are trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use crate::eval::Evaluator;
use crate::feedback::{AnswerSet, Dispute, Example};
use crate::learn::TrainingItem;
use crate::learn::distil::Teacher;
use crate::model::{Card, Model, Scorer};
use crate::tag;

/// With fewer labels among the held-out texts, recent training texts stand in for them.
const LEAST_HELD_OUT_LABELS: usize = 60;
/// The same for a student, whose teacher has yet to label them.
const LEAST_HELD_OUT_TEXTS: usize = 50;

pub struct ValidationSet {
    pub held_texts: Vec<Example>,
    pub held_answers: Vec<TrainingItem>,
    /// The latest that were learned, each once, with their answers as those now stand.
    pub recent: Vec<TrainingItem>,
    pub disputes: BTreeMap<String, Dispute>,
    pub proven_users: BTreeSet<String>,
    pub untrusted_types: BTreeSet<String>,
    pub admitted_answers: usize,
}

impl ValidationSet {
    /// `answers` have been assessed.
    pub fn gather<'a>(
        held_texts: Vec<Example>,
        answers: &AnswerSet,
        recent: impl Iterator<Item = &'a TrainingItem>,
    ) -> Self {
        let mut answered_texts = BTreeSet::new();
        let recent = recent.filter(|item| item.answers.is_empty() || answered_texts.insert(item.text()));
        let proven = answers.users().iter().filter(|(_, user)| user.proven && user.trust == 1.0);
        Self {
            held_texts,
            held_answers: held_out_answers(answers),
            recent: recent.map(|item| TrainingItem::with_answers(item.example.clone(), answers, false)).collect(),
            disputes: answers.disputes(),
            untrusted_types: answers.untrusted_types(),
            admitted_answers: answers.users().values().map(|user| user.admitted).sum(),
            proven_users: proven.map(|(name, _)| name.clone()).collect(),
        }
    }

    pub fn has_held_out_labels(&self) -> bool {
        self.held_texts.iter().map(|one| one.labels.len()).sum::<usize>() >= LEAST_HELD_OUT_LABELS
    }

    /// The held-out texts, or else recent ones.
    pub fn texts(&self) -> Vec<Example> {
        match self.has_held_out_labels() {
            true => self.held_texts.clone(),
            false => self.recent.iter().map(|item| item.example.clone()).collect(),
        }
    }
}

pub fn held_out_answers(answers: &AnswerSet) -> Vec<TrainingItem> {
    answers.held_out().map(|(example, answers)| TrainingItem { answers, ..example.clone().into() }).collect()
}

/// The validation texts as a student's teacher labels them.
pub struct TeacherLabels {
    /// It has no list, so that a model is scored alone.
    pub evaluator: Evaluator,
    pub is_held_out: bool,
}

impl TeacherLabels {
    pub fn new(teacher: &Teacher, validation: &ValidationSet) -> Result<Self> {
        let is_held_out = validation.held_texts.len() >= LEAST_HELD_OUT_TEXTS;
        let sentences = match is_held_out {
            true => teacher.label(validation.held_texts.iter().map(|one| one.text.as_str()))?,
            false => teacher.label(validation.recent.iter().map(TrainingItem::text))?,
        };
        let options = tag::Options { cache_bytes: 0, ..tag::Options::default() };
        Ok(Self { evaluator: Evaluator { kb: Arc::default(), options, sentences }, is_held_out })
    }

    pub fn texts(&self) -> Vec<Example> {
        self.evaluator.sentences.iter().cloned().map(Example::from).collect()
    }
}

/// A model that a candidate must keep up with.
#[derive(Clone)]
pub struct Incumbent {
    pub model: Arc<Model>,
    pub card: Card,
    /// Learned since it was made.
    pub new_answers: usize,
}

impl Incumbent {
    pub fn new(model: Arc<Model>, card: &Card) -> Self {
        Self { model, card: card.clone(), new_answers: 0 }
    }
}

/// The newest model that has passed, and then the best so far if that is another.
#[derive(Clone, Default)]
pub struct Incumbents(Vec<Incumbent>);

impl Incumbents {
    pub fn new(newest: Incumbent, best: Option<Incumbent>) -> Self {
        Self([newest].into_iter().chain(best).collect())
    }

    pub fn as_slice(&self) -> &[Incumbent] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `passed` has just passed the gate against these.
    pub fn push(&mut self, passed: Incumbent) {
        self.0.retain(|incumbent| Some(incumbent.model.version()) == passed.card.best());
        self.0.insert(0, passed);
    }
}
