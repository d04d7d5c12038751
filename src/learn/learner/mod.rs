//! A model in training, which learns from one round at a time.

mod anchoring;
mod averaged;
mod preparation;
mod recent;
mod refusals;
mod steps;
mod types;

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::data::{ListCoverage, NamePrior, NameSwaps};
use super::loss::Memory;
use super::optimiser::{Optimiser, WARM_UP_STEPS};
use super::replay::Seen;
use super::{Options, Setup, TrainingItem, UsedSpan, early_exit};
use crate::kb::KnowledgeBase;
use crate::model::{
    self, Authority, Card, Decoding, Definition, ExitWeights, Model, Neighbours, Scorer, Snapshot, Weights,
};
pub use preparation::STEPS_BEFORE_PSEUDO_LABELS;
use recent::RecentItems;

/// One step may meet an odd batch. This many in a row mean that the weights are at fault.
const MOST_SKIPPED_STEPS: u32 = 3;
/// The first versions are soon replaced, and should not wait for early exits to be fitted.
const STEPS_BEFORE_EXITS: u64 = 100;

pub struct Learner {
    options: Options,
    model_options: model::Options,
    definition: Definition,
    optimiser: Optimiser,
    state: LearnerState,
    card: Card,
    swaps: NameSwaps,
    /// None without a list.
    listed_types: Option<Vec<String>>,
    pretrained: Option<Arc<dyn Scorer>>,
    pub name_prior: NamePrior,
    /// Its labels lack few names, whatever the list does.
    pub is_bootstrapped: bool,
    recent: RecentItems,
    exit_sample: early_exit::Sample,
    rng: StdRng,
    /// Since the last one that was taken.
    skipped_steps: u32,
    stepped_tokens: usize,
    stepping_time: Duration,
}

/// With the weights and the optimiser's moments, all that a learner needs to carry on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LearnerState {
    optimiser_steps: u64,
    memory: Memory,
    coverage: ListCoverage,
    /// The labelled names that training has shown.
    seen: Seen,
    /// The step since which the present loss has been in use.
    first_step: u64,
    #[serde(rename = "teachers_bias")]
    pseudo_label_bias: f32,
    /// It takes the place of a higher `list_coverage`.
    thin_coverage: Option<f32>,
}

pub struct LearnerCheckpoint {
    pub snapshot: Snapshot,
    /// The optimiser's, with the average of the weights.
    pub moments: Weights,
    pub state: LearnerState,
}

/// For a model that has no optimiser's state.
impl From<Snapshot> for LearnerCheckpoint {
    fn from(snapshot: Snapshot) -> Self {
        Self { snapshot, moments: Weights::default(), state: LearnerState::default() }
    }
}

#[derive(Debug, Default)]
pub struct RoundReport {
    pub id: String,
    pub texts: usize,
    pub loss: f32,
    pub spans: Vec<UsedSpan>,
    /// The gradients are no longer finite.
    pub has_diverged: bool,
}

impl Learner {
    /// Starts from the encoder that the settings name.
    pub fn new(setup: &Setup) -> Result<Self> {
        let Options { max_span_words, seed, .. } = &setup.options;
        let (definition, weights) =
            model::load_encoder(setup.options.encoder(), *max_span_words, &mut StdRng::seed_from_u64(*seed))?;
        Self::starting_from(setup, Snapshot::untrained(definition, weights))
    }

    pub fn starting_from(setup: &Setup, snapshot: Snapshot) -> Result<Self> {
        Self::resume(setup, snapshot.into())
    }

    pub fn resume(setup: &Setup, checkpoint: LearnerCheckpoint) -> Result<Self> {
        let LearnerCheckpoint { mut snapshot, moments, mut state } = checkpoint;
        let parts = setup.options.parts();
        let has_another_loss = snapshot.definition.decoding.competition != parts.readings;
        if has_another_loss {
            state.first_step = snapshot.card.steps;
        }
        strip_for_training(&mut snapshot, parts.readings);
        let Snapshot { definition, weights, card, .. } = snapshot;

        let options = if definition.shape.is_light() { setup.options.for_light() } else { setup.options.clone() };
        let model_options = setup.model.for_shape(&definition.shape);
        let trained = trained_prefixes(definition.shape.layers(), options.trained_layers);
        let is_trained = |name: &str| trained.iter().any(|prefix| name.starts_with(prefix));
        let backend = model_options.training_backend()?;
        let optimiser = Optimiser::new(backend, weights, is_trained, &moments, state.optimiser_steps)?;

        let mut learner = Self {
            rng: StdRng::seed_from_u64(options.seed.wrapping_add(card.steps.rotate_left(32) + 1)),
            card: card_for_training(card, &definition, &setup.kb),
            options,
            model_options,
            definition,
            optimiser,
            state,
            swaps: NameSwaps::default(),
            listed_types: None,
            pretrained: setup.pretrained.clone(),
            name_prior: NamePrior::default(),
            is_bootstrapped: false,
            recent: RecentItems::default(),
            exit_sample: early_exit::Sample::default(),
            skipped_steps: 0,
            stepped_tokens: 0,
            stepping_time: Duration::ZERO,
        };
        learner.set_list(&setup.kb);
        Ok(learner)
    }

    /// The steps' buffers are freed, since saving needs memory and a rest may follow.
    pub fn checkpoint(&self) -> Result<LearnerCheckpoint> {
        self.optimiser.backend.release_memory();
        Ok(LearnerCheckpoint {
            snapshot: self.snapshot_of(self.optimiser.current()?),
            moments: self.optimiser.moments()?,
            state: LearnerState { optimiser_steps: self.optimiser.steps, ..self.state.clone() },
        })
    }

    fn snapshot_of(&self, weights: Weights) -> Snapshot {
        Snapshot { card: self.card.clone(), ..Snapshot::untrained(self.definition.clone(), weights) }
    }

    pub fn set_list(&mut self, kb: &KnowledgeBase) {
        self.card.kb_version = kb.version().map(Into::into);
        self.definition.authority.casing = kb.casing().clone();
        self.update_retired_types(kb);
        if kb.version().is_some() {
            self.recent.relabel(kb);
        }
        if self.options.parts().swaps {
            self.swaps = NameSwaps::of(kb);
        }
    }

    pub fn encoder(&self) -> &str {
        &self.definition.encoder
    }

    pub fn products(&self) -> &'static str {
        self.optimiser.backend.name()
    }

    /// The encoder's tokens in the steps since the last call, over the time from each one's batch to its new weights.
    pub fn take_tokens_per_second(&mut self) -> f64 {
        take(&mut self.stepped_tokens) as f64 / take(&mut self.stepping_time).as_secs_f64().max(f64::MIN_POSITIVE)
    }

    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn steps(&self) -> u64 {
        self.card.steps
    }

    /// Learned from, with each replay counted.
    pub fn texts(&self) -> u64 {
        self.card.texts
    }

    pub fn types(&self) -> &[String] {
        &self.definition.types
    }

    pub fn is_light(&self) -> bool {
        self.definition.shape.is_light()
    }

    /// Its gradients are no longer finite.
    pub fn has_diverged(&self) -> bool {
        self.skipped_steps >= MOST_SKIPPED_STEPS
    }

    /// Whether a text with a label or an answer has come since it was loaded.
    pub fn has_met_labels(&self) -> bool {
        !self.recent.is_empty()
    }

    /// Before the warm-up ends, a model can agree with a text or two only by luck.
    pub fn has_candidate(&self) -> bool {
        self.has_met_labels() && self.card.steps >= WARM_UP_STEPS.into()
    }

    /// `earlier` has mostly met the same names, so those stay.
    pub fn go_back_to(&mut self, mut earlier: Self) {
        earlier.state.seen = take(&mut self.state.seen);
        *self = earlier;
    }

    /// The averaged model, to store and to serve. The snapshot may change with the next step, so write it first.
    pub fn candidate(&self) -> Result<(Snapshot, Arc<Model>)> {
        ensure!(self.has_met_labels(), "there is nothing to learn from: no text has a labelled entity");
        let (mut weights, mut model) = self.averaged(self.options.parts().neighbours)?;
        if self.card.steps >= STEPS_BEFORE_EXITS {
            let (sample, bias) = (&self.exit_sample, self.state.pseudo_label_bias);
            early_exit::fit(&self.definition, &mut weights, &mut model, sample, bias, &self.model_options)?;
        }
        Ok((self.snapshot_of(weights), Arc::new(model)))
    }

    fn averaged(&self, with_neighbours: bool) -> Result<(Weights, Model)> {
        averaged::serve(&self.optimiser, &self.definition, &self.recent, with_neighbours, &self.model_options)
    }

    pub fn recent(&self) -> impl Iterator<Item = &TrainingItem> {
        self.recent.items()
    }

    /// The labelled names that training has shown.
    pub fn seen_names(&self) -> &Seen {
        &self.state.seen
    }

    pub fn list_coverage(&self) -> &ListCoverage {
        &self.state.coverage
    }
}

/// Removes what was fitted to one set of weights: the int8 ranges, neighbours, exits, calibration and levels.
fn strip_for_training(snapshot: &mut Snapshot, competition: bool) {
    let Snapshot { definition, weights, .. } = snapshot;
    for (name, _) in definition.shape.profile_tensors() {
        weights.0.remove(&name);
    }
    Neighbours::remove_from(weights);
    ExitWeights::remove_from(weights);
    definition.decoding = Decoding { competition, ..Decoding::default() };
    let retired_types = take(&mut definition.authority.retired_types);
    definition.authority = Authority { retired_types, ..Authority::default() };
}

fn card_for_training(card: Card, definition: &Definition, kb: &KnowledgeBase) -> Card {
    let list_types = card.list_types.clone().unwrap_or_else(|| types::presumably_listed(definition, &card, kb));
    Card { gate: None, list_types: Some(list_types), ..card.without_its_past() }
}

/// What the names of the weights that learn start with. The embeddings stay as they are: they are half the weights,
/// and training them gains next to nothing.
fn trained_prefixes(layers: usize, trained_layers: Option<usize>) -> Vec<String> {
    let first = layers.saturating_sub(trained_layers.unwrap_or(usize::MAX));
    (first..layers).map(|layer| format!("layers.{layer}.")).chain(["head.".into(), "light.".into()]).collect()
}
