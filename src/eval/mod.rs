//! Exact-match scores against gold labels, through the serving path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use chrono::DateTime;
use serde::Serialize;

use crate::kb::KnowledgeBase;
use crate::model::Scorer;
use crate::records::{Entity, Source, TagResult};
use crate::tag::{self, Input, Tagger};
use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

const SCORE_BINS: usize = 10;

pub struct Evaluator {
    pub kb: Arc<KnowledgeBase>,
    pub options: tag::Options,
    pub sentences: Vec<Labelled>,
}

impl Evaluator {
    /// The list with `model`, or alone: its report, and a result for each sentence. A type that no sentence has is
    /// left out of both, since the labels say nothing of it.
    pub fn evaluate(&self, model: Option<Arc<dyn Scorer>>) -> Result<(Report, Vec<TagResult>)> {
        let tagger = Tagger::new(self.kb.clone(), self.options.clone());
        if let Some(model) = model {
            tagger.set_model(model);
        }
        let input = |sentence: &Labelled| Input {
            source: Source::default(),
            time: DateTime::UNIX_EPOCH,
            text: sentence.text.clone(),
        };
        let mut results = tagger.tag(&self.sentences.iter().map(input).collect::<Vec<_>>())?.results;
        let types: BTreeSet<_> = self.sentences.iter().flat_map(|one| &one.entities).map(|(_, name)| name).collect();
        results.iter_mut().for_each(|result| result.entities.retain(|entity| types.contains(&entity.r#type)));
        let mut tally = Tally::default();
        results.iter().zip(&self.sentences).for_each(|(result, gold)| tally.add(&result.entities, &gold.entities));
        Ok((tally.report(), results))
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub gold: usize,
    pub predicted: usize,
    pub correct: usize,
}

#[derive(Default)]
pub struct Tally {
    texts: usize,
    types: BTreeMap<String, Counts>,
    /// The score of each entity, and whether it was right.
    outcomes: [Vec<(f64, bool)>; SCORE_BINS],
}

impl Tally {
    /// `gold` is sorted by span.
    pub fn add(&mut self, predicted: &[Entity], gold: &[(ByteSpan, String)]) {
        self.texts += 1;
        for (_, name) in gold {
            self.types.entry(name.clone()).or_default().gold += 1;
        }
        for entity in predicted {
            let place = gold.binary_search_by_key(&entity.span(), |(span, _)| *span);
            self.count(&entity.r#type, entity.score, place.is_ok_and(|place| gold[place].1 == entity.r#type));
        }
    }

    fn count(&mut self, r#type: &str, score: f32, is_right: bool) {
        let counts = self.types.entry(r#type.into()).or_default();
        counts.predicted += 1;
        counts.correct += usize::from(is_right);
        self.outcomes[((score * SCORE_BINS as f32) as usize).min(SCORE_BINS - 1)].push((score.into(), is_right));
    }

    pub fn report(self) -> Report {
        let sum = |count: fn(&Counts) -> usize| self.types.values().map(count).sum();
        let all = Counts { gold: sum(|c| c.gold), predicted: sum(|c| c.predicted), correct: sum(|c| c.correct) };
        let bin = |outcomes: &Vec<(f64, bool)>| Bin {
            entities: outcomes.len(),
            score: percent(outcomes.iter().map(|(score, _)| score).sum(), outcomes.len()),
            right: percent(outcomes.iter().filter(|(_, is_right)| *is_right).count() as f64, outcomes.len()),
        };
        let bins: Vec<_> = self.outcomes.iter().filter(|outcomes| !outcomes.is_empty()).map(bin).collect();
        let gaps = bins.iter().map(|bin| bin.entities as f64 * (bin.score - bin.right).abs());
        Report {
            overall: Scores::of(all),
            texts: self.texts,
            calibration_error: gaps.fold(0.0, |sum, gap| sum + gap) / all.predicted.max(1) as f64,
            calibration: bins,
            types: self.types.into_iter().map(|(name, counts)| (name, Scores::of(counts))).collect(),
        }
    }
}

fn percent(part: f64, whole: usize) -> f64 {
    100.0 * part / whole.max(1) as f64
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
        let (Counts { gold, predicted, .. }, correct) = (counts, counts.correct as f64);
        let f1 = percent(2.0 * correct, gold + predicted);
        Self { precision: percent(correct, predicted), recall: percent(correct, gold), f1, counts }
    }
}

/// The entities within a tenth of the scores: their mean score and the share that is right, both from 0 to 100.
#[derive(Serialize)]
pub struct Bin {
    entities: usize,
    score: f64,
    right: f64,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calibration_error_weighs_each_bins_gap_by_its_entities() {
        let mut tally = Tally::default();
        for (score, is_right) in [(1.0, true), (1.0, true), (1.0, false), (1.0, true), (0.5, true)] {
            tally.count("LOC", score, is_right);
        }
        let report = tally.report();
        assert_eq!(report.calibration_error, (4.0 * 25.0 + 50.0) / 5.0);
        assert_eq!(Tally::default().report().calibration_error, 0.0);
    }
}
