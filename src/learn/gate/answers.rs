//! What people's answers say of a model.

use std::collections::BTreeMap;

use super::acceptance::{self, Prediction, Predictions};
use super::decision::LEAST_NAMES;
use crate::feedback::{Answer, Choice};
use crate::learn::TrainingItem;
use crate::model::{Acceptance, Decoding, Model, Scorer, TextLogits};

/// A model's predictions on some answers.
pub struct AnswerMetrics<'a> {
    items: &'a [TrainingItem],
    predictions: Vec<Predictions>,
    types: usize,
}

impl<'a> AnswerMetrics<'a> {
    /// `logits` are from [`TrainingItem::logits`].
    pub fn new(model: &Model, decoding: Decoding, items: &'a [TrainingItem], logits: &[TextLogits]) -> Self {
        Self { items, predictions: acceptance::predict(model, decoding, items, logits), types: model.types().len() }
    }

    fn by_text(&self) -> impl Iterator<Item = (&[Answer], &[Prediction])> {
        self.items
            .iter()
            .zip(&self.predictions)
            .map(|(item, predictions)| (&item.answers[..], &predictions.on_answers[..]))
    }

    fn predicted(&self) -> impl Iterator<Item = (&Answer, &Prediction)> {
        self.by_text().flat_map(|(answers, predictions)| answers.iter().zip(predictions))
    }

    pub fn is_finite(&self) -> bool {
        self.predicted().all(|(_, prediction)| prediction.probability.is_finite())
    }

    /// The names that people have confirmed and it finds. Where those are few, all that nobody has rejected. Where
    /// most answers reject a span, a model that emits nothing would otherwise do well.
    pub fn names_kept(&self) -> usize {
        let confirmed = || self.predicted().filter(|(answer, _)| answer.choice != Choice::NotEntity);
        match confirmed().count() < LEAST_NAMES {
            true => self.predictions.iter().map(|predictions| predictions.unrejected).sum(),
            false => confirmed().filter(|(_, prediction)| prediction.r#type.is_some()).count(),
        }
    }

    pub fn met(&self) -> impl Iterator<Item = &Answer> {
        self.predicted()
            .filter(|(answer, prediction)| answer.is_met_by(prediction.r#type.as_ref()))
            .map(|(answer, _)| answer)
    }

    pub fn share_met(&self) -> f32 {
        100.0 * self.met().count() as f32 / self.predicted().count().max(1) as f32
    }

    pub fn acceptance(&self) -> Option<Acceptance> {
        acceptance::estimate(self.by_text(), self.types)
    }

    /// Without the user who has given most of the answers.
    pub fn acceptance_by_others(&self) -> Option<Acceptance> {
        let counts = lead_by_user(self.predicted().map(|(answer, _)| answer), std::iter::empty());
        let (most_active, _) = counts.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let mut texts: Vec<(Vec<_>, Vec<_>)> = Vec::new();
        for (answers, predictions) in self.by_text() {
            let others = answers.iter().zip(predictions).filter(|(answer, _)| answer.user != most_active);
            texts.push(others.map(|(answer, prediction)| (answer.clone(), prediction.clone())).unzip());
        }
        acceptance::estimate(texts.iter().map(|(answers, predictions)| (&answers[..], &predictions[..])), self.types)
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
