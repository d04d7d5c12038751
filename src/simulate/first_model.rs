//! The model that a simulation starts from.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rand::prelude::*;

use super::Plan;
use crate::feedback::Example;
use crate::learn::{OfflineTraining, Setup, default_epochs};
use crate::model::ModelStore;
use crate::runtime::UsageError;
use crate::text::corpus::Labelled;

/// It learns from one sentence in this many, or from ten of a small file.
const ONE_IN: usize = 100;
const LEAST_SENTENCES: usize = 10;
/// With fewer, it may find nothing to ask about.
const LEAST_STEPS: usize = 100;
/// The unseen types are drawn from the commonest, and this many of those are left.
const SPARED_TYPES: usize = 2;

/// Returns how many of the first sentences it has used up, and the types that it has not seen.
pub fn publish(
    plan: &Plan,
    setup: &Setup,
    train: &[Labelled],
    store: &ModelStore,
    rng: &mut impl Rng,
) -> Result<(usize, Vec<String>)> {
    if let Some(path) = &plan.first_model {
        return store.import(path).map(|_| (0, Vec::new()));
    }
    let used = train.len().div_ceil(ONE_IN).max(LEAST_SENTENCES);
    ensure!(train.len() > used, "--train has {} sentences, and the first model alone needs {used}", train.len());
    let unseen = unseen_types(train, plan.unseen, rng)?;
    let mut examples: Vec<_> = train[..used].iter().cloned().map(Example::from).collect();
    examples.iter_mut().for_each(|example| example.labels.retain(|label| !unseen.contains(&label.types[0])));
    ensure!(
        examples.iter().any(|example| !example.labels.is_empty()),
        "the first {used} sentences have no name of a type that is seen: try another --seed, or fewer --unseen"
    );
    let epochs = default_epochs(used, false).max(LEAST_STEPS.div_ceil(used.div_ceil(setup.options.batch_texts)));
    let training = OfflineTraining { setup, examples: &examples, answers: &Arc::default(), epochs, progress: &|_| {} };
    store.publish(&training.in_epochs()?)?;
    Ok((used, unseen))
}

fn unseen_types(train: &[Labelled], count: usize, rng: &mut impl Rng) -> Result<Vec<String>> {
    let mut mentions = BTreeMap::<_, usize>::new();
    train.iter().flat_map(|sentence| &sentence.entities).for_each(|(_, name)| *mentions.entry(name).or_default() += 1);
    if count >= mentions.len() {
        bail!(UsageError(format!("--unseen must be below the {} types of --train", mentions.len())));
    }
    let mut commonest: Vec<_> = mentions.keys().copied().cloned().collect();
    commonest.sort_by_key(|name| Reverse(mentions[name]));
    commonest.truncate(count + SPARED_TYPES);
    let mut unseen: Vec<_> = commonest.choose_multiple(rng, count).cloned().collect();
    unseen.sort();
    Ok(unseen)
}
