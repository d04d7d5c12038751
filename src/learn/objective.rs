//! One step's loss: each kind of span gets its own, and they are averaged.

use anyhow::Result;
use candle_core::Tensor;
use rand::Rng;

use super::feedback_loss::doubly_robust;
use super::santa::{self, CONTRAST_WEIGHT, Memory, Mix};
use super::targets::Target;
use super::tensors::{cross_entropy, likeliest, probabilities, rows, table};
use super::{Method, Options};
use crate::model::{Classifier, NO_ENTITY};

pub fn loss(
    states: &Tensor,
    classifier: &Classifier,
    targets: &[&Target],
    memory: &mut Memory,
    options: &Options,
    rng: &mut impl Rng,
) -> Result<Tensor> {
    let logits = classifier.logits(states)?;
    let probabilities = probabilities(&logits)?;

    let (mut matched, mut unmatched, mut answered, mut answers) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (row, target) in targets.iter().enumerate() {
        match target {
            // Of an ambiguous name's types, the label is the one that its context suggests.
            Target::Matched(classes) => {
                matched.extend(likeliest(&probabilities[row], classes.iter().copied()).map(|label| (row, label)))
            }
            Target::Unmatched => unmatched.push(row),
            Target::Answered(answer) => {
                answered.push(row);
                answers.push(answer.clone());
            }
        }
    }

    let (mut losses, mut contrast) = (Vec::new(), None);
    match options.method {
        Method::Ce => {
            let (picked, labels): (Vec<_>, Vec<_>) =
                matched.into_iter().chain(unmatched.into_iter().map(|row| (row, NO_ENTITY))).unzip();
            if !picked.is_empty() {
                let logits = rows(&logits, picked)?;
                losses.push(cross_entropy(&logits, &table(&logits, |row, class| f32::from(labels[row] == class))?)?);
            }
        }
        Method::Santa => {
            if !matched.is_empty() {
                let (picked, labels): (Vec<_>, Vec<_>) = matched.iter().copied().unzip();
                losses.push(santa::focal(&rows(&logits, picked.clone())?, &labels, memory)?);
                contrast = santa::contrastive(&rows(states, picked)?, &labels)?;
                matched.iter().for_each(|&(row, label)| memory.observe(label, &probabilities[row]));
            }
            let mixes = Mix::draw(&probabilities, &unmatched, &matched, rng);
            if !mixes.is_empty() {
                losses.push(Mix::loss(&mixes, &classifier.logits(&Mix::states(&mixes, states)?)?, memory)?);
            }
            if !unmatched.is_empty() {
                losses.push(santa::noise_tolerant(&rows(&logits, unmatched)?)?);
            }
        }
    }
    if !answered.is_empty() {
        let imputation = classifier.imputation_logits(&rows(states, answered.clone())?)?;
        losses.push(doubly_robust(&rows(&logits, answered)?, &imputation, &answers, options.imputation_weight)?);
    }

    let mean = (Tensor::cat(&losses, 0)?.mean_all()? * (1.0 - CONTRAST_WEIGHT))?;
    Ok(match contrast {
        Some(contrast) => (mean + (contrast * CONTRAST_WEIGHT)?)?,
        None => mean,
    })
}
