//! Spans that compete for their words.
//!
//! A reading of a text is any set of typed spans that do not overlap, and its weight is `exp` of the sum of their
//! scores. A span's chance is the share of all readings' weight that falls on those which hold it.

use std::ops::Range;

pub struct Marginals {
    /// For each span and type, in the order of the scores.
    pub probabilities: Vec<f32>,
    /// The logarithm of the weight of all readings. The empty one weighs 1.
    pub log_partition: f64,
}

fn log_add(a: f64, b: f64) -> f64 {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// `spans` are sorted by their starts, and `scores` has a row of `types` for each.
pub fn marginals(spans: &[Range<usize>], scores: &[f64], types: usize) -> Marginals {
    // At first each type's share of its span.
    let mut probabilities = vec![0.0; scores.len()];
    let weigh = |(row, shares): (&[f64], &mut [f32])| {
        let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        shares.iter_mut().zip(row).for_each(|(share, score)| *share = ((score - largest) as f32).exp());
        let total: f64 = shares.iter().copied().map(f64::from).sum();
        shares.iter_mut().for_each(|share| *share /= total as f32);
        largest + total.ln()
    };
    let weights: Vec<f64> =
        scores.chunks_exact(types.max(1)).zip(probabilities.chunks_exact_mut(types.max(1))).map(weigh).collect();
    // For each span, the first that can follow it.
    let next: Vec<usize> = spans.iter().map(|span| spans.partition_point(|other| other.start < span.end)).collect();

    // The readings of the spans from each one on, and the ways to arrive at each one with its words still free.
    let (mut after, mut before) = (vec![0.0; weights.len() + 1], vec![f64::NEG_INFINITY; weights.len() + 1]);
    for index in (0..weights.len()).rev() {
        after[index] = log_add(after[index + 1], weights[index] + after[next[index]]);
    }
    before[0] = 0.0;
    for index in 0..weights.len() {
        before[index + 1] = log_add(before[index + 1], before[index]);
        before[next[index]] = log_add(before[next[index]], before[index] + weights[index]);
    }

    for (index, shares) in probabilities.chunks_exact_mut(types.max(1)).enumerate() {
        let chance = (before[index] + weights[index] + after[next[index]] - after[0]).exp() as f32;
        shares.iter_mut().for_each(|share| *share *= chance);
    }
    Marginals { probabilities, log_partition: after[0] }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{assert_close, random};

    #[test]
    fn the_chances_are_those_found_by_listing_every_reading() {
        let spans = [0..1, 0..2, 0..4, 1..2, 1..3, 3..4, 3..9, 6..7];
        let scores: Vec<f64> = random(2 * spans.len(), 3).into_iter().map(|score| 3.0 * f64::from(score)).collect();
        let (mut total, mut held) = (0.0, vec![0.0; scores.len()]);
        // Each span is left out, or has one of two types.
        for code in 0..3_usize.pow(spans.len() as u32) {
            let choice = |span: usize| (code / 3_usize.pow(span as u32) % 3).checked_sub(1).map(|kind| (span, kind));
            let reading: Vec<_> = (0..spans.len()).filter_map(choice).collect();
            if reading.windows(2).all(|pair| spans[pair[0].0].end <= spans[pair[1].0].start) {
                let weight = reading.iter().map(|(span, kind)| scores[2 * span + kind]).sum::<f64>().exp();
                reading.iter().for_each(|(span, kind)| held[2 * span + kind] += weight);
                total += weight;
            }
        }
        let found = marginals(&spans, &scores, 2);
        let expected: Vec<f32> = held.iter().map(|weight| (weight / total) as f32).collect();
        assert_close(&found.probabilities, &expected, 1e-6, "chance");
        assert!((found.log_partition - total.ln()).abs() < 1e-6);
    }

    #[test]
    fn a_long_text_of_sure_names_does_not_overflow() {
        let spans: Vec<_> = (0..50_000).map(|word| word..word + 1).collect();
        assert_close(&marginals(&spans, &vec![200.0; spans.len()], 1).probabilities, &[1.0; 50_000], 1e-5, "chance");
        assert_eq!(marginals(&[], &[], 3).log_partition, 0.0);
    }
}
