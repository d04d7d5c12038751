//! What candidates are judged on. Answers enter it only where their users are trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::learn::answers::Dispute;
use crate::learn::{Answers, Example, Learner, Lesson};
use crate::model::{Card, Model, Scorer};

/// With fewer labels among the held-out texts, recent training texts stand in for them.
const LEAST_HELD_OUT_LABELS: usize = 60;

pub struct Evidence {
    pub held_texts: Vec<Example>,
    pub held_answers: Vec<Lesson>,
    /// The latest that were learned, each once, with their answers as those now stand.
    pub recent: Vec<Lesson>,
    pub disputes: BTreeMap<String, Dispute>,
    pub proven_users: BTreeSet<String>,
    pub untrusted_types: BTreeSet<String>,
    pub admitted_answers: usize,
}

impl Evidence {
    /// `answers` have been assessed.
    pub fn gather(held_texts: &[Example], answers: &Answers, learner: &Learner) -> Self {
        let mut texts = BTreeSet::new();
        let recent = learner.recent().filter(|lesson| lesson.answers.is_empty() || texts.insert(lesson.text()));
        let proven = answers.users().iter().filter(|(_, user)| user.proven && user.trust == 1.0);
        Self {
            held_texts: held_texts.to_vec(),
            held_answers: answers.held(),
            recent: recent.map(|lesson| answers.attach(lesson.example.clone(), false)).collect(),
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
            false => self.recent.iter().map(|lesson| lesson.example.clone()).collect(),
        }
    }
}

/// A model that a candidate must keep up with.
#[derive(Clone)]
pub struct Rival {
    pub model: Arc<Model>,
    pub card: Card,
    /// Learned since it was made.
    pub new_answers: usize,
}

impl Rival {
    pub fn new(model: Arc<Model>, card: &Card) -> Self {
        Self { model, card: card.clone(), new_answers: 0 }
    }
}

/// The newest model that has passed, and then the best so far if that is another.
#[derive(Default)]
pub struct Rivals(pub Vec<Rival>);

impl Rivals {
    /// `passed` has just passed the gate against these.
    pub fn admit(&mut self, passed: Rival) {
        self.0.retain(|rival| Some(rival.model.version()) == passed.card.best());
        self.0.insert(0, passed);
    }
}
