//! The marginals of spans that compete for their words, by the forward-backward algorithm of a semi-Markov CRF.
//!
//! A segmentation of a text is any set of typed spans that do not overlap, and its weight is `exp` of the sum of their
//! scores. A span's marginal is the share of all segmentations' weight that falls on those which hold it.

use std::ops::Range;

pub struct Marginals {
    /// For each span and type, in the order of the scores.
    pub probabilities: Vec<f32>,
    /// The logarithm of the weight of all segmentations. The empty one weighs 1.
    pub log_partition: f64,
}

fn log_add(a: f64, b: f64) -> f64 {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// Returns the log-sum-exp of `scores`.
fn softmax(scores: &[f64], out: &mut [f32]) -> f64 {
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    for (out, score) in out.iter_mut().zip(scores) {
        *out = ((score - largest) as f32).exp();
    }
    let total: f64 = out.iter().copied().map(f64::from).sum();
    for out in out {
        *out /= total as f32;
    }
    largest + total.ln()
}

/// `spans` are sorted by their starts, and `scores` has a row of `types` for each.
pub fn marginals(spans: &[Range<usize>], scores: &[f64], types: usize) -> Marginals {
    let types = types.max(1);
    // At first each type's share of its span.
    let mut probabilities = vec![0.0; scores.len()];
    let mut weights = Vec::with_capacity(spans.len());
    for (scores, shares) in scores.chunks_exact(types).zip(probabilities.chunks_exact_mut(types)) {
        weights.push(softmax(scores, shares));
    }
    // For each span, the first that can follow it.
    let next: Vec<usize> = spans.iter().map(|span| spans.partition_point(|other| other.start < span.end)).collect();

    // The segmentations of the spans from each one on, and the ways to arrive at each one with its words still free.
    let mut after = vec![0.0; weights.len() + 1];
    let mut before = vec![f64::NEG_INFINITY; weights.len() + 1];
    for index in (0..weights.len()).rev() {
        after[index] = log_add(after[index + 1], weights[index] + after[next[index]]);
    }
    before[0] = 0.0;
    for index in 0..weights.len() {
        before[index + 1] = log_add(before[index + 1], before[index]);
        before[next[index]] = log_add(before[next[index]], before[index] + weights[index]);
    }

    for (index, shares) in probabilities.chunks_exact_mut(types).enumerate() {
        let marginal = (before[index] + weights[index] + after[next[index]] - after[0]).exp() as f32;
        for share in shares {
            *share *= marginal;
        }
    }
    Marginals { probabilities, log_partition: after[0] }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{assert_close, random};

    #[test]
    fn the_marginals_are_those_found_by_listing_every_segmentation() {
        let spans = [0..1, 0..2, 0..4, 1..2, 1..3, 3..4, 3..9, 6..7];
        let scores: Vec<f64> = random(2 * spans.len(), 3).into_iter().map(|score| 3.0 * f64::from(score)).collect();
        let mut total = 0.0;
        let mut held = vec![0.0; scores.len()];
        // Each span is left out, or has one of two types.
        for code in 0..3_usize.pow(spans.len() as u32) {
            let choice = |span: usize| (code / 3_usize.pow(span as u32) % 3).checked_sub(1).map(|kind| (span, kind));
            let segmentation: Vec<_> = (0..spans.len()).filter_map(choice).collect();
            if segmentation.windows(2).all(|pair| spans[pair[0].0].end <= spans[pair[1].0].start) {
                let weight = segmentation.iter().map(|(span, kind)| scores[2 * span + kind]).sum::<f64>().exp();
                segmentation.iter().for_each(|(span, kind)| held[2 * span + kind] += weight);
                total += weight;
            }
        }
        let found = marginals(&spans, &scores, 2);
        let expected: Vec<f32> = held.iter().map(|weight| (weight / total) as f32).collect();
        assert_close(&found.probabilities, &expected, 1e-6, "marginal");
        assert!((found.log_partition - total.ln()).abs() < 1e-6);
    }

    #[test]
    fn a_long_text_of_sure_names_does_not_overflow() {
        let spans: Vec<_> = (0..50_000).map(|word| word..word + 1).collect();
        assert_close(&marginals(&spans, &vec![200.0; spans.len()], 1).probabilities, &[1.0; 50_000], 1e-5, "marginal");
        assert_eq!(marginals(&[], &[], 3).log_partition, 0.0);
    }
}
