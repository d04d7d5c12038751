//! Precision, recall and F1, overall and for each type.

use std::collections::BTreeMap;

use serde::Serialize;

use super::calibration::{Bin, ScoreHistogram, calibration_error};
use super::percent;
use crate::records::Entity;
use crate::text::ByteSpan;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub gold: usize,
    pub predicted: usize,
    pub correct: usize,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        let (gold, predicted) = (self.gold + other.gold, self.predicted + other.predicted);
        Self { gold, predicted, correct: self.correct + other.correct }
    }
}

/// From 0 to 100.
#[derive(Serialize)]
pub struct Scores {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Scores {
    fn of(counts: Counts) -> Self {
        let Counts { gold, predicted, .. } = counts;
        let correct = counts.correct as f64;
        let f1 = percent(2.0 * correct, gold + predicted);
        Self { precision: percent(correct, predicted), recall: percent(correct, gold), f1, counts }
    }
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub overall: Scores,
    pub texts: usize,
    /// The gap between a bin's two figures, as a mean over the entities.
    pub calibration_error: f64,
    calibration: Vec<Bin>,
    pub types: BTreeMap<String, Scores>,
}

#[derive(Default)]
pub struct ScoreCounter {
    texts: usize,
    types: BTreeMap<String, Counts>,
    histogram: ScoreHistogram,
}

impl ScoreCounter {
    /// Counts one text. `gold` is sorted by span.
    pub fn add(&mut self, predicted: &[Entity], gold: &[(ByteSpan, String)]) {
        self.texts += 1;
        for (_, name) in gold {
            self.types.entry(name.clone()).or_default().gold += 1;
        }
        for entity in predicted {
            let is_correct = super::is_correct(entity, gold);
            let counts = self.types.entry(entity.r#type.clone()).or_default();
            counts.predicted += 1;
            counts.correct += usize::from(is_correct);
            self.histogram.add(entity.score, is_correct);
        }
    }

    pub fn report(self) -> Report {
        let total = self.types.values().copied().fold(Counts::default(), Counts::plus);
        let bins = self.histogram.bins();
        Report {
            overall: Scores::of(total),
            texts: self.texts,
            calibration_error: calibration_error(&bins),
            calibration: bins,
            types: self.types.into_iter().map(|(name, counts)| (name, Scores::of(counts))).collect(),
        }
    }
}
