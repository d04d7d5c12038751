//! From the network's logits to the probabilities that are served.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::lattice;
use crate::model::{NO_ENTITY, ScoredSpan};
use crate::text::ByteSpan;

/// A span likelier than this to be no entity, on its own, is pruned unless wanted. A NaN stays, and is noticed.
pub(in crate::model) const PRUNING_THRESHOLD: f32 = 0.99;
/// The same for what is reported, once spans have competed.
pub(in crate::model) const REPORTING_THRESHOLD: f32 = 0.9;

/// The spans of one text that were not pruned, and the wanted ones, sorted.
#[derive(Clone, Debug, Default)]
pub struct TextLogits {
    pub spans: Vec<SpanLogits>,
    /// As in [`crate::model::Scored`].
    pub tokens: usize,
}

impl TextLogits {
    /// Without the spans that are here only because they were wanted.
    pub fn as_if_none_were_wanted(&self) -> Self {
        let no_entity = |span: &SpanLogits| 1.0 / (1.0 + span.margins.iter().map(|margin| margin.exp()).sum::<f32>());
        let is_pruned = |span: &SpanLogits| no_entity(span) > PRUNING_THRESHOLD;
        Self { spans: self.spans.iter().filter(|span| !is_pruned(span)).cloned().collect(), tokens: self.tokens }
    }
}

#[derive(Clone, Debug)]
pub struct SpanLogits {
    pub span: ByteSpan,
    /// For each type, its logit less that of "no entity".
    pub margins: Vec<f32>,
}

impl SpanLogits {
    pub(in crate::model) fn new(span: ByteSpan, logits: &[f32]) -> Self {
        Self { span, margins: logits[NO_ENTITY + 1..].iter().map(|logit| logit - logits[NO_ENTITY]).collect() }
    }
}

/// Part of a model's card. The default is that of a card without one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decoding {
    /// Whether overlapping spans share their probability, as they did in training.
    pub competition: bool,
    /// Added to every margin, which moves the threshold for an entity.
    pub entity_bias: f32,
    /// Divides the log odds of a probability over one half. That changes no decision.
    pub temperature: f32,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { competition: false, entity_bias: 0.0, temperature: 1.0 }
    }
}

impl Decoding {
    pub(in crate::model) fn check(&self) -> Result<()> {
        ensure!(self.entity_bias.is_finite(), "entity_bias is out of range");
        ensure!(self.temperature.is_finite() && self.temperature > 0.0, "temperature must be above 0");
        Ok(())
    }

    /// Models are compared so, or the noise of calibration would decide between them.
    pub fn uncalibrated(self) -> Self {
        Self { competition: self.competition, ..Self::default() }
    }

    /// The spans that may be entities, and the `wanted` ones.
    pub fn decode(&self, spans: &[SpanLogits], wanted: &[ByteSpan]) -> Vec<ScoredSpan> {
        self.decode_with_doubt(spans, wanted).0
    }

    /// Also gives [`crate::model::Scored::doubt`].
    pub(in crate::model) fn decode_with_doubt(
        &self,
        spans: &[SpanLogits],
        wanted: &[ByteSpan],
    ) -> (Vec<ScoredSpan>, f32) {
        let Some(first) = spans.first() else { return (Vec::new(), 0.0) };
        let types = first.margins.len().max(1);
        let mut extents = Vec::with_capacity(spans.len());
        let mut scores = Vec::with_capacity(spans.len() * types);
        for (index, SpanLogits { span, margins }) in spans.iter().enumerate() {
            // Without competition, no span overlaps another.
            extents.push(if self.competition { span.start..span.end } else { index..index + 1 });
            scores.extend(margins.iter().map(|margin| f64::from(margin + self.entity_bias)));
        }
        let marginals = lattice::marginals(&extents, &scores, types).probabilities;

        let mut reported = Vec::new();
        for (&SpanLogits { span, .. }, probabilities) in spans.iter().zip(marginals.chunks_exact(types)) {
            let is_unlikely = probabilities.iter().sum::<f32>() < 1.0 - REPORTING_THRESHOLD;
            if !is_unlikely || wanted.binary_search(&span).is_ok() {
                reported.push(ScoredSpan { span, probabilities: self.temper(probabilities) });
            }
        }
        let doubt = marginals.iter().map(|&p| p.min(1.0 - p).max(0.0)).sum();
        (reported, doubt)
    }

    /// What the best type gives up goes to the other classes, in proportion.
    fn temper(&self, probabilities: &[f32]) -> Vec<f32> {
        let best = probabilities.iter().copied().fold(0.0, f32::max);
        if best <= 0.5 || self.temperature == 1.0 {
            return probabilities.to_vec();
        }
        let rest = (1.0 - best).max(f32::EPSILON);
        let tempered = 1.0 / (1.0 + (rest / best).powf(self.temperature.recip()));
        let others = (probabilities.iter().filter(|&&other| other != best).sum::<f32>()).max(rest);
        probabilities.iter().map(|&p| if p == best { tempered } else { p * (1.0 - tempered) / others }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::assert_close;

    /// "York" at odds of 4 and 1 for its two types, inside "New York" at 8 and 2, and an unlikely span after them.
    fn decoded(decoding: Decoding, wanted: &[ByteSpan]) -> Vec<f32> {
        let logits = |(start, end, odds): (_, _, [f32; 2])| SpanLogits {
            span: ByteSpan { start, end },
            margins: odds.map(f32::ln).into(),
        };
        let spans = [(0, 8, [8.0, 2.0]), (4, 8, [4.0, 1.0]), (9, 12, [0.0125, 0.0125])].map(logits);
        decoding.decode(&spans, wanted).into_iter().flat_map(|scored| scored.probabilities).collect()
    }

    #[test]
    fn spans_are_weighed_alone_or_against_those_that_overlap_them() {
        let alone = Decoding::default();
        let competing = Decoding { competition: true, ..Decoding::default() };
        assert_close(&decoded(alone, &[]), &[8.0 / 11.0, 2.0 / 11.0, 4.0 / 6.0, 1.0 / 6.0], 1e-6, "alone");
        let shared = [0.5, 0.125, 0.25, 0.0625, 1.0 / 82.0, 1.0 / 82.0];
        assert_close(&decoded(competing, &[ByteSpan { start: 9, end: 12 }]), &shared, 1e-6, "competing");
        let biased = Decoding { entity_bias: 2_f32.ln(), ..competing };
        assert_close(&decoded(biased, &[]), &[16.0, 4.0, 8.0, 2.0].map(|odds| odds / 31.0), 1e-6, "biased");
    }

    #[test]
    fn doubt_is_the_mistakes_to_expect() {
        let logits = |start, odds: [f32; 2]| SpanLogits {
            span: ByteSpan { start, end: start + 1 },
            margins: odds.map(f32::ln).into(),
        };
        let (_, doubt) = Decoding::default().decode_with_doubt(&[logits(0, [8.0, 1.0]), logits(2, [0.02, 0.02])], &[]);
        assert_close(&[doubt], &[0.2 + 0.1 + 0.04 / 1.04], 1e-6, "doubt");
    }

    #[test]
    fn a_temperature_takes_the_root_of_high_odds_and_leaves_low_ones() {
        let warm = Decoding { temperature: 2.0, ..Decoding::default() };
        assert_close(&warm.temper(&[0.04, 0.9]), &[0.1, 0.75], 1e-6, "sure");
        assert_close(&warm.temper(&[0.4, 0.3]), &[0.4, 0.3], 0.0, "unsure");
        assert!(warm.temper(&[1.0, 1e-6]).iter().sum::<f32>() <= 1.0 + f32::EPSILON);
    }
}
