//! How well an entity's score predicts that it is correct.

use serde::Serialize;

use super::percent;

const BINS: usize = 10;

#[derive(Default)]
pub struct ScoreHistogram([BinSums; BINS]);

#[derive(Default)]
struct BinSums {
    entities: usize,
    scores: f64,
    correct: usize,
}

/// The entities within a tenth of the scores: their mean score and the share that is right, both from 0 to 100.
#[derive(Serialize)]
pub struct Bin {
    entities: usize,
    score: f64,
    right: f64,
}

impl ScoreHistogram {
    pub fn add(&mut self, score: f32, is_correct: bool) {
        let sums = &mut self.0[((score * BINS as f32) as usize).min(BINS - 1)];
        sums.entities += 1;
        sums.scores += f64::from(score);
        sums.correct += usize::from(is_correct);
    }

    /// Those that are not empty.
    pub fn bins(&self) -> Vec<Bin> {
        let bin = |&BinSums { entities, scores, correct }: &BinSums| Bin {
            entities,
            score: percent(scores, entities),
            right: percent(correct as f64, entities),
        };
        self.0.iter().filter(|sums| sums.entities > 0).map(bin).collect()
    }
}

/// The expected calibration error.
pub fn calibration_error(bins: &[Bin]) -> f64 {
    let mut gaps = 0.0;
    let mut entities = 0;
    for bin in bins {
        gaps += bin.entities as f64 * (bin.score - bin.right).abs();
        entities += bin.entities;
    }
    gaps / entities.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calibration_error_weighs_each_bins_gap_by_its_entities() {
        let mut histogram = ScoreHistogram::default();
        for (score, is_correct) in [(1.0, true), (1.0, true), (1.0, false), (1.0, true), (0.5, true)] {
            histogram.add(score, is_correct);
        }
        assert_eq!(calibration_error(&histogram.bins()), (4.0 * 25.0 + 50.0) / 5.0);
        assert_eq!(calibration_error(&ScoreHistogram::default().bins()), 0.0);
    }
}
