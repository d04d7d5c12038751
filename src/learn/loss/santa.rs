//! The losses of "SANTA: Separate Strategies for Inaccurate and Incomplete Annotation Noise in
//! Distantly-Supervised Named Entity Recognition": matched spans may have the wrong type, and unmatched spans may
//! be entities.

use std::collections::VecDeque;

use candle_core::{Result, Tensor};
use rand::prelude::*;
use rand_distr::Beta;
use serde::{Deserialize, Serialize};

use super::tensors::{EXCLUDED, cross_entropy, likeliest, log_softmax, rows, table};
use crate::learn::Parts;
use crate::model::NO_ENTITY;

/// The label's share in a smoothed target (λ), and the rounds whose predictions make up the rest (G).
const LABEL_SHARE: f32 = 0.8;
const REMEMBERED_ROUNDS: usize = 2;
const FOCAL_ALPHA: f64 = 0.5;
const GCE_Q: f64 = 0.3;
const SPARSITY_POWER: f64 = 0.5;
const SPARSITY_WEIGHT: f64 = 0.1;
const SHARPENING: f64 = 0.7;
const CONTRAST_TEMPERATURE: f64 = 0.05;
pub const CONTRAST_WEIGHT: f64 = 0.1;
/// An unmatched span is near the boundary when "no entity" wins with less than this (ε).
const BOUNDARY: f32 = 0.5;
const MIXUP_ALPHA: f32 = 0.2;

/// For each class, the mean prediction over the spans that were predicted rightly, round by round.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    /// By class, oldest first. A mean is shorter than the classes if types have been added since.
    means: Vec<VecDeque<Vec<f32>>>,
    #[serde(skip)]
    sums: Vec<Vec<f32>>,
}

impl Memory {
    pub fn observe(&mut self, class: usize, probabilities: &[f32]) {
        if likeliest(probabilities, 0..probabilities.len()) == Some(class) {
            self.sums.resize(probabilities.len(), Vec::new());
            self.sums[class].resize(probabilities.len(), 0.0);
            self.sums[class].iter_mut().zip(probabilities).for_each(|(sum, probability)| *sum += probability);
        }
    }

    pub fn end_round(&mut self) {
        self.means.resize(self.means.len().max(self.sums.len()), VecDeque::new());
        for (means, sums) in self.means.iter_mut().zip(self.sums.drain(..)).filter(|(_, sums)| !sums.is_empty()) {
            let count: f32 = sums.iter().sum();
            means.push_back(sums.iter().map(|sum| sum / count).collect());
            means.drain(..means.len().saturating_sub(REMEMBERED_ROUNDS));
        }
    }

    /// The share of `class` in the target of a span labelled `label`.
    fn target(&self, label: usize, class: usize) -> f32 {
        let one_hot = f32::from(label == class);
        let remembered =
            self.means.get(label).filter(|means| !means.is_empty()).map_or(one_hot, |means| {
                means.iter().filter_map(|mean| mean.get(class)).sum::<f32>() / means.len() as f32
            });
        LABEL_SHARE * one_hot + (1.0 - LABEL_SHARE) * remembered
    }
}

/// For each matched span, `−Σ α·t·(1−o)²·log o` against the target `t` that the memory smooths. Without either part,
/// that is cross-entropy.
pub fn of_matched(logits: &Tensor, labels: &[usize], memory: &Memory, parts: &Parts) -> Result<Tensor> {
    let blank = Memory::default();
    let targets = table(logits, |row, class| if parts.memory { memory } else { &blank }.target(labels[row], class))?;
    if !parts.focal {
        return cross_entropy(logits, &targets);
    }
    cross_entropy(logits, &(targets * (1.0 - log_softmax(logits)?.exp()?)?.sqr()?)?)? * FOCAL_ALPHA
}

/// For each unmatched span, generalised cross-entropy `(1 − o_none^q)/q` or the plain one, and a pull to one class.
pub fn of_unmatched(logits: &Tensor, parts: &Parts) -> Result<Tensor> {
    let sharpened = log_softmax(&(logits / SHARPENING)?)?;
    let of_none = |log_o: &Tensor| log_o.narrow(1, NO_ENTITY, 1)?.squeeze(1);
    let loss = match parts.gce {
        true => ((1.0 - (of_none(&sharpened)? * GCE_Q)?.exp()?)? / GCE_Q)?,
        false => of_none(&log_softmax(logits)?)?.neg()?,
    };
    if parts.sparsity { loss + ((sharpened * SPARSITY_POWER)?.exp()?.sum(1)? * SPARSITY_WEIGHT)? } else { Ok(loss) }
}

/// Draws matched spans of one type together, and away from the others. None where no two share a type.
pub fn contrastive(states: &Tensor, labels: &[usize]) -> Result<Option<Tensor>> {
    let partners: Vec<usize> =
        labels.iter().map(|label| labels.iter().filter(|other| *other == label).count() - 1).collect();
    let anchors = partners.iter().filter(|&&count| count > 0).count();
    if anchors == 0 {
        return Ok(None);
    }
    let unit = states.broadcast_div(&(states.sqr()?.sum_keepdim(1)? + 1e-12)?.sqrt()?)?;
    let likeness = (unit.matmul(&unit.t()?)? / CONTRAST_TEMPERATURE)?;
    let to_others = (&likeness + table(&likeness, |a, b| if a == b { EXCLUDED } else { 0.0 })?)?;
    let shares =
        table(&likeness, |a, b| if a != b && labels[a] == labels[b] { 1.0 / partners[a] as f32 } else { 0.0 })?;
    (cross_entropy(&to_others, &shares)?.sum_all()? / anchors as f64).map(Some)
}

/// An unmatched span near the boundary, to be mixed with a matched span of the type that it nearly has.
#[derive(Debug)]
pub struct Mix {
    unmatched: usize,
    matched: usize,
    label: usize,
    /// The unmatched span's share (θ).
    share: f32,
}

impl Mix {
    /// `unmatched` are rows of `probabilities`, and `matched` rows with their labels.
    pub fn draw(
        probabilities: &[Vec<f32>],
        unmatched: &[usize],
        matched: &[(usize, usize)],
        rng: &mut impl Rng,
    ) -> Vec<Self> {
        let beta = Beta::new(MIXUP_ALPHA, MIXUP_ALPHA).expect("the parameter is positive");
        let draw = |&row: &usize| {
            let o = &probabilities[row];
            let label =
                likeliest(o, NO_ENTITY + 1..o.len()).filter(|&label| (o[label]..BOUNDARY).contains(&o[NO_ENTITY]))?;
            let &(matched, _) = matched.iter().filter(|(_, other)| *other == label).choose(rng)?;
            let x: f32 = beta.sample(rng);
            Some(Self { unmatched: row, matched, label, share: x.max(1.0 - x) })
        };
        unmatched.iter().filter_map(draw).collect()
    }

    pub fn states(mixes: &[Self], states: &Tensor) -> Result<Tensor> {
        let [unmatched, matched] =
            [|mix: &Self| mix.unmatched, |mix: &Self| mix.matched].map(|row| rows(states, mixes.iter().map(row)));
        Self::blend(mixes, &unmatched?, &matched?)
    }

    /// Given the logits of [`Self::states`], mixes the two losses as the states were mixed.
    pub fn loss(mixes: &[Self], logits: &Tensor, memory: &Memory, parts: &Parts) -> Result<Tensor> {
        let labels: Vec<usize> = mixes.iter().map(|mix| mix.label).collect();
        Self::blend(
            mixes,
            &of_unmatched(logits, parts)?.unsqueeze(1)?,
            &of_matched(logits, &labels, memory, parts)?.unsqueeze(1)?,
        )?
        .squeeze(1)
    }

    fn blend(mixes: &[Self], unmatched: &Tensor, matched: &Tensor) -> Result<Tensor> {
        ((unmatched - matched)? * table(matched, |row, _| mixes[row].share)?)? + matched
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_gradient, logits_of};
    use super::*;
    use crate::kernels::testing::assert_close;

    const ALL: Parts = Parts::all(true);

    fn memory() -> Memory {
        let mut memory = Memory::default();
        for o in [[0.1, 0.7, 0.2], [0.1, 0.5, 0.4], [0.8, 0.1, 0.1]] {
            memory.observe(1, &o);
        }
        memory.end_round();
        memory
    }

    #[test]
    fn the_memory_smooths_with_right_predictions_alone_and_forgets() {
        let mut memory = memory();
        assert_close(&[0, 1, 2, 3].map(|class| memory.target(1, class)), &[0.02, 0.92, 0.06, 0.0], 1e-6, "seen");
        assert_close(&[0, 1, 2].map(|class| memory.target(2, class)), &[0.0, 0.0, 1.0], 1e-6, "unseen");
        for _ in 0..REMEMBERED_ROUNDS {
            memory.observe(1, &[0.0, 1.0, 0.0]);
            memory.end_round();
        }
        assert_close(&[memory.target(1, 1)], &[1.0], 1e-6, "later");
    }

    #[test]
    fn span_losses_have_the_values_of_their_formulas() -> Result<()> {
        let logits = logits_of(&[[0.2, 0.5, 0.3]]);
        let expected = -0.5 * (0.02 * 0.64 * 0.2_f32.ln() + 0.92 * 0.25 * 0.5_f32.ln() + 0.06 * 0.49 * 0.3_f32.ln());
        assert_close(&of_matched(&logits, &[1], &memory(), &ALL)?.to_vec1()?, &[expected], 1e-5, "focal");

        let sharp = [0.2_f32, 0.5, 0.3].map(|o| o.powf(1.0 / 0.7));
        let o = sharp.map(|o| o / sharp.iter().sum::<f32>());
        let tolerant = (1.0 - o[0].powf(0.3)) / 0.3 + 0.1 * o.iter().map(|o| o.sqrt()).sum::<f32>();
        assert_close(&of_unmatched(&logits, &ALL)?.to_vec1()?, &[tolerant], 1e-5, "noise-tolerant");

        let mix = [Mix { unmatched: 0, matched: 0, label: 1, share: 0.75 }];
        assert_close(
            &Mix::loss(&mix, &logits, &memory(), &ALL)?.to_vec1()?,
            &[0.75 * tolerant + 0.25 * expected],
            1e-5,
            "mixup",
        );
        Ok(())
    }

    #[test]
    fn each_part_of_a_span_loss_can_be_switched_off() -> Result<()> {
        let (logits, none) = (logits_of(&[[0.2, 0.5, 0.3]]), Parts::all(false));
        let [to_none, to_label, to_other] = [0.2_f32, 0.5, 0.3].map(|o| -o.ln());
        for (parts, expected) in [
            (none, to_label),
            (Parts { focal: true, ..none }, 0.5 * 0.25 * to_label),
            (Parts { memory: true, ..none }, 0.02 * to_none + 0.92 * to_label + 0.06 * to_other),
        ] {
            assert_close(&of_matched(&logits, &[1], &memory(), &parts)?.to_vec1()?, &[expected], 1e-5, "matched");
            assert_gradient(|x| of_matched(x, &[1, 2, 1, 2], &memory(), &parts));
        }
        // Sharpened, the probabilities are 0.154148, 0.570747 and 0.275105.
        for (parts, expected) in [
            (none, to_none),
            (Parts { gce: true, ..none }, 1.431144),
            (Parts { sparsity: true, ..none }, to_none + 0.16726),
        ] {
            assert_close(&of_unmatched(&logits, &parts)?.to_vec1()?, &[expected], 1e-4, "unmatched");
            assert_gradient(|x| of_unmatched(x, &parts));
        }
        Ok(())
    }

    #[test]
    fn the_contrastive_loss_counts_spans_with_a_partner() -> Result<()> {
        let states = Tensor::new(&[[2.0_f32, 0.0], [0.6, 0.8], [0.0, 3.0]], &candle_core::Device::Cpu)?;
        let term = |partner: f32, other: f32| (1.0 + ((other - partner) / 0.05).exp()).ln();
        let loss = contrastive(&states, &[1, 1, 2])?.unwrap().to_scalar()?;
        assert_close(&[loss], &[(term(0.6, 0.0) + term(0.6, 0.8)) / 2.0], 1e-4, "contrastive");
        assert!(contrastive(&states, &[1, 2, 3])?.is_none());
        Ok(())
    }

    #[test]
    fn only_spans_near_the_boundary_are_mixed_and_with_their_runner_up() {
        let o = [vec![0.45, 0.2, 0.35], vec![0.9, 0.05, 0.05], vec![0.2, 0.1, 0.7], vec![0.45, 0.35, 0.2]];
        let mixes = Mix::draw(&o, &[0, 1, 2, 3], &[(7, 2)], &mut StdRng::seed_from_u64(0));
        assert!(matches!(mixes[..], [Mix { unmatched: 0, matched: 7, label: 2, share: 0.5.. }]), "{mixes:?}");
    }

    #[test]
    fn gradients_match_finite_differences() {
        let mixes = [Mix { unmatched: 0, matched: 3, label: 1, share: 0.7 }];
        assert_gradient(|x| of_matched(x, &[1, 2, 1, 2], &memory(), &ALL));
        assert_gradient(|x| of_unmatched(x, &ALL));
        assert_gradient(|x| Ok(contrastive(x, &[1, 2, 1, 1])?.unwrap()));
        assert_gradient(|x| Mix::loss(&mixes, &Mix::states(&mixes, x)?, &memory(), &ALL));
    }
}
