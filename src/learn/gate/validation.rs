//! What candidates are judged on. AnswerSet enter it only where their users are trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::feedback::{AnswerSet, Dispute, Example};
use crate::learn::{Learner, TrainingItem};
use crate::model::{Card, Model, Scorer};

/// With fewer labels among the held-out texts, recent training texts stand in for them.
const LEAST_HELD_OUT_LABELS: usize = 60;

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
    pub fn gather(held_texts: &[Example], answers: &AnswerSet, learner: &Learner) -> Self {
        let mut texts = BTreeSet::new();
        let recent = learner.recent().filter(|item| item.answers.is_empty() || texts.insert(item.text()));
        let proven = answers.users().iter().filter(|(_, user)| user.proven && user.trust == 1.0);
        Self {
            held_texts: held_texts.to_vec(),
            held_answers: held_answers(answers),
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

pub fn held_answers(answers: &AnswerSet) -> Vec<TrainingItem> {
    answers.held_out().map(|(example, answers)| TrainingItem { answers, ..example.clone().into() }).collect()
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
#[derive(Default)]
pub struct Incumbents(pub Vec<Incumbent>);

impl Incumbents {
    /// `passed` has just passed the gate against these.
    pub fn admit(&mut self, passed: Incumbent) {
        self.0.retain(|incumbent| Some(incumbent.model.version()) == passed.card.best());
        self.0.insert(0, passed);
    }
}
