//! SANTA's neighbour-augmented inference: the labelled spans nearest to a span vote on its type.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::kernels::{Matrix, multiply_f32};
use crate::model::{Shape, WeightSource, Weights};

pub const MAX_NEIGHBOURS: usize = 512;
const PREFIX: &str = "neighbours.";
const STATES: &str = "neighbours.states";
const TYPES: &str = "neighbours.types";
/// The paper's K. A small store has fewer voters, or its commonest type would always win.
const MAX_VOTERS: usize = 64;
const STORED_PER_VOTER: usize = 16;
/// The vote's share (μ) in `(1−μ)·log o + μ·onehot(vote)`.
const VOTE_SHARE: f32 = 0.3;
/// With the best type this far ahead in logits, a vote would change next to nothing.
const DECISIVE_MARGIN: f32 = 3.0;

/// Empty for a model that has none.
#[derive(Default)]
pub struct Neighbours {
    /// Rows of unit length.
    states: Vec<f32>,
    types: Vec<usize>,
}

impl Neighbours {
    /// The tensors that store the spans with these `states`, each with the index of its type.
    pub fn tensors(states: &Tensor, types: &[usize]) -> Result<Weights> {
        let states = states.to_device(&Device::Cpu)?;
        let unit = states.broadcast_div(&(states.sqr()?.sum_keepdim(1)? + 1e-12)?.sqrt()?)?;
        let types = Tensor::from_iter(types.iter().map(|&index| index as f32), &Device::Cpu)?;
        Ok(Weights([(STATES.into(), unit), (TYPES.into(), types)].into()))
    }

    /// They describe one set of weights, so whoever changes those drops them.
    pub fn remove_from(weights: &mut Weights) {
        weights.0.retain(|name, _| !name.starts_with(PREFIX));
    }

    pub(in crate::model) fn read(weights: &dyn WeightSource, shape: &Shape, types: usize) -> Result<Self> {
        if !weights.names().iter().any(|name| name.starts_with(PREFIX)) {
            return Ok(Self::default());
        }
        let stored = weights.values(TYPES)?;
        ensure!(stored.iter().all(|index| (0.0..types as f32).contains(index)), "{TYPES} names an unknown type");
        weights.check(&[(STATES.into(), vec![stored.len(), shape.span_width])])?;
        Ok(Self { states: weights.values(STATES)?, types: stored.into_iter().map(|index| index as usize).collect() })
    }

    pub(in crate::model) fn is_empty(&self) -> bool {
        self.types.is_empty()
    }

    /// Moves probability to the type that the neighbours of `state` choose. Unlike in the paper it comes from the
    /// other types alone: taken from "no entity", it would only shift the threshold, which is calibrated anyway.
    pub(in crate::model) fn vote(&self, state: &[f32], margins: &mut [f32]) {
        let best = margins.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        if self.is_empty() || margins.iter().filter(|&&margin| margin > best - DECISIVE_MARGIN).count() < 2 {
            return;
        }
        let log_odds = |margins: &[f32]| margins.iter().map(|margin| (margin - best).exp()).sum::<f32>().ln();
        let before = log_odds(margins);
        margins[self.majority_type(state, margins.len())] += VOTE_SHARE / (1.0 - VOTE_SHARE);
        let gained = log_odds(margins) - before;
        margins.iter_mut().for_each(|margin| *margin -= gained);
    }

    fn majority_type(&self, state: &[f32], types: usize) -> usize {
        let stored = Matrix::new(&self.states, state.len());
        let mut similarities = vec![0.0; self.types.len()];
        multiply_f32(Matrix::new(state, state.len()), stored.transposed(), 1.0, &mut similarities, self.types.len());
        let mut nearest: Vec<_> = similarities.into_iter().zip(&self.types).collect();
        let voters = nearest.len().div_ceil(STORED_PER_VOTER).min(MAX_VOTERS);
        nearest.select_nth_unstable_by(voters - 1, |a, b| b.0.total_cmp(&a.0));
        let mut votes = vec![0; types];
        for &(_, &r#type) in &nearest[..voters] {
            votes[r#type] += 1;
        }
        (0..types).max_by_key(|&r#type| votes[r#type]).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::assert_close;
    use crate::model::tests::snapshot;

    /// Three voters. Type 1 has two short states along the first axis and one long one along the second.
    fn stored(types: usize) -> Result<Neighbours> {
        let mut rows = vec![([0.1, 0.0], 1), ([0.1, 0.01], 1), ([9.0, 0.0], 0), ([0.0, 90.0], 1)];
        rows.extend([([1.0, 1.0], 0); 44]);
        let (states, labels): (Vec<[f32; 2]>, Vec<_>) = rows.into_iter().unzip();
        let tensors = Neighbours::tensors(&Tensor::from_vec(states.concat(), (48, 2), &Device::Cpu)?, &labels)?;
        Neighbours::read(&tensors, &Shape { span_width: 2, ..snapshot()?.definition.shape }, types)
    }

    #[test]
    fn the_nearest_by_cosine_move_the_type_and_not_the_odds_of_an_entity() -> Result<()> {
        let voted = |state: [f32; 2], odds: [f32; 2]| {
            let mut margins = odds.map(f32::ln);
            stored(2).unwrap().vote(&state, &mut margins);
            margins.map(f32::exp)
        };
        let bonus = (0.3_f32 / 0.7).exp();
        let summing_to_five = |odds: [f32; 2]| odds.map(|one| 5.0 * one / (odds[0] + odds[1]));
        assert_close(&voted([1.0, 0.0], [3.0, 2.0]), &summing_to_five([3.0, 2.0 * bonus]), 1e-5, "two of three");
        assert_close(&voted([0.0, 1.0], [3.0, 2.0]), &summing_to_five([3.0 * bonus, 2.0]), 1e-5, "one of three");
        assert_close(&voted([1.0, 0.0], [50.0, 2.0]), &[50.0, 2.0], 1e-5, "settled");
        Ok(())
    }

    #[test]
    fn a_store_with_an_unknown_type_is_refused() {
        assert!(stored(1).err().unwrap().to_string().contains("unknown type"));
    }
}
