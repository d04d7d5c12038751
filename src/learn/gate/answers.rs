//! What people's answers say of a model.

use std::collections::BTreeMap;

use anyhow::Result;

use super::acceptance::{self, Prediction, Predictions};
use super::decision::LEAST_NAMES;
use crate::feedback::{Answer, Choice};
use crate::learn::TrainingItem;
use crate::model::{Acceptance, Decoding, Model, Scorer};

/// A model's guesses on some answers.
pub struct AnswerMetrics<'a> {
    items: &'a [TrainingItem],
    guesses: Vec<Predictions>,
    types: usize,
}

impl<'a> AnswerMetrics<'a> {
    pub fn of(model: &Model, decoding: Decoding, items: &'a [TrainingItem]) -> Result<Self> {
        Ok(Self { items, guesses: acceptance::guesses(model, decoding, items)?, types: model.types().len() })
    }

    fn by_text(&self) -> impl Iterator<Item = (&[Answer], &[Prediction])> {
        self.items.iter().zip(&self.guesses).map(|(item, guesses)| (&item.answers[..], &guesses.on_answers[..]))
    }

    fn guessed(&self) -> impl Iterator<Item = (&Answer, &Prediction)> {
        self.by_text().flat_map(|(answers, guesses)| answers.iter().zip(guesses))
    }

    pub fn is_finite(&self) -> bool {
        self.guessed().all(|(_, guess)| guess.probability.is_finite())
    }

    /// The names that people have confirmed and it finds. Where those are few, all that nobody has rejected. Where
    /// most answers reject a span, a model that emits nothing would otherwise do well.
    pub fn names_kept(&self) -> usize {
        let confirmed = || self.guessed().filter(|(answer, _)| answer.choice != Choice::NotEntity);
        match confirmed().count() < LEAST_NAMES {
            true => self.guesses.iter().map(|guesses| guesses.unrejected).sum(),
            false => confirmed().filter(|(_, guess)| guess.r#type.is_some()).count(),
        }
    }

    pub fn met(&self) -> impl Iterator<Item = &Answer> {
        self.guessed().filter(|(answer, guess)| answer.is_met_by(guess.r#type.as_ref())).map(|(answer, _)| answer)
    }

    pub fn share_met(&self) -> f32 {
        100.0 * self.met().count() as f32 / self.guessed().count().max(1) as f32
    }

    pub fn acceptance(&self) -> Option<Acceptance> {
        acceptance::estimate(self.by_text(), self.types)
    }

    /// Without the user who has given most of the answers.
    pub fn acceptance_by_others(&self) -> Option<Acceptance> {
        let counts = lead_by_user(self.guessed().map(|(answer, _)| answer), std::iter::empty());
        let (most_active, _) = counts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let mut texts: Vec<(Vec<_>, Vec<_>)> = Vec::new();
        for (answers, guesses) in self.by_text() {
            let others = answers.iter().zip(guesses).filter(|(answer, _)| answer.user != most_active);
            texts.push(others.map(|(answer, guess)| (answer.clone(), guess.clone())).unzip());
        }
        acceptance::estimate(texts.iter().map(|(answers, guesses)| (&answers[..], &guesses[..])), self.types)
    }
}

/// Whether `held` has answers enough for an estimate.
pub fn are_enough(held: &[TrainingItem]) -> bool {
    let known = held.iter().flat_map(|item| &item.answers).filter(|answer| !answer.propensities.is_empty());
    known.count() >= acceptance::LEAST_ANSWERS
}

/// For each user, how many more of their answers are in `ours`.
pub fn lead_by_user<'a>(
    ours: impl Iterator<Item = &'a Answer>,
    theirs: impl Iterator<Item = &'a Answer>,
) -> BTreeMap<&'a str, f32> {
    let mut leads = BTreeMap::new();
    for (answer, lead) in ours.map(|answer| (answer, 1.0)).chain(theirs.map(|answer| (answer, -1.0))) {
        *leads.entry(answer.user.as_str()).or_default() += lead;
    }
    leads
}
