//! Learns from one round at a time. The stream and the `train` command both drive this.

mod anchoring;
mod averaged;
mod preparation;
mod recent;
mod refusals;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::data::{Instance, ListCoverage, NamePrior, NameSwaps};
use super::gate::FitEstimator;
use super::loss::{Assumptions, Memory, Objective};
use super::optimiser::{Optimiser, WARM_UP_STEPS};
use super::replay::Seen;
use super::{Options, Setup, TrainingItem, UsedSpan};
use crate::feedback::Example;
use crate::kb::KnowledgeBase;
use crate::model::{
    self, Authority, Batch, Card, Decoding, Definition, Dropout, Model, Neighbours, Network, Snapshot, Weights,
};
pub use preparation::STEPS_BEFORE_PSEUDO_LABELS;
use recent::RecentItems;

/// A batch of long texts ends here, which bounds a step's memory.
const CPU_BATCH_TOKENS: usize = 2048;
const GPU_BATCH_TOKENS: usize = 16_384;
/// Where attention pads, texts are sorted by length within this many steps. More would make the steps less random.
const SORTED_STEPS: usize = 4;
/// One step may meet an odd batch. This many in a row mean that the weights are at fault.
const MOST_SKIPPED_STEPS: u32 = 3;

pub struct Learner {
    options: Options,
    model_options: model::Options,
    definition: Definition,
    optimiser: Optimiser,
    progress: LearnerState,
    card: Card,
    names: NameSwaps,
    /// None without a list.
    listed_types: Option<Vec<String>>,
    pub name_prior: NamePrior,
    recent: RecentItems,
    rng: StdRng,
    /// Since the last one that was taken.
    skipped_steps: u32,
    stepped_tokens: usize,
    stepping_time: Duration,
}

/// With the weights and the optimiser's moments, all that a learner needs to carry on.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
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

/// A model, the optimiser's moments, and the rest.
pub type Suspended = (Snapshot, Weights, LearnerState);

#[derive(Debug, Default)]
pub struct RoundReport {
    pub id: String,
    pub texts: usize,
    pub loss: f32,
    pub spans: Vec<UsedSpan>,
    /// The gradients are no longer finite.
    pub has_failed: bool,
}

impl Learner {
    /// Starts from the encoder that the settings name.
    pub fn new(setup: &Setup) -> Result<Self> {
        let Options { encoder, max_span_words, seed, .. } = &setup.options;
        let (definition, weights) = model::load_encoder(encoder, *max_span_words, &mut StdRng::seed_from_u64(*seed))?;
        Self::starting_from(setup, Snapshot { definition, weights, card: Card::default(), teacher: None })
    }

    pub fn starting_from(setup: &Setup, snapshot: Snapshot) -> Result<Self> {
        Self::resume(setup, snapshot, &Weights::default(), LearnerState::default())
    }

    pub fn resume(setup: &Setup, snapshot: Snapshot, moments: &Weights, mut progress: LearnerState) -> Result<Self> {
        let (Setup { options, model: model_options, kb, .. }, parts) = (setup, setup.options.parts());
        let Snapshot { mut definition, mut weights, card, .. } = snapshot;
        let options = &if definition.shape.is_light() { options.for_light() } else { options.clone() };
        let model_options = model_options.for_shape(&definition.shape);
        definition.shape.profile_tensors().iter().for_each(|(name, _)| drop(weights.0.remove(name)));
        Neighbours::remove_from(&mut weights);
        if definition.decoding.competition != parts.readings {
            progress.first_step = card.steps;
        }
        definition.decoding = Decoding { competition: parts.readings, ..Decoding::default() };
        definition.authority = Authority { retired_types: definition.authority.retired_types, ..Authority::default() };
        let list_types = card.list_types.clone().unwrap_or_else(|| types::presumably_listed(&definition, &card, kb));
        let kb_version = kb.version().map(Into::into);
        let backend = model_options.training_backend()?;
        let first_trained = definition.shape.layers().saturating_sub(options.trained_layers.unwrap_or(usize::MAX));
        let trained: Vec<String> =
            (first_trained..definition.shape.layers()).map(|layer| format!("layers.{layer}.")).collect();
        // The embeddings stay as they are: they are half the weights, and teaching them gains next to nothing.
        let trained = [trained, vec!["head.".into(), "light.".into()]].concat();
        let learns = |name: &str| trained.iter().any(|part| name.starts_with(part));
        let mut learner = Self {
            options: options.clone(),
            model_options,
            optimiser: Optimiser::new(backend, weights, learns, moments, progress.optimiser_steps)?,
            progress,
            names: if parts.swaps { NameSwaps::of(kb) } else { NameSwaps::default() },
            listed_types: None,
            name_prior: NamePrior::default(),
            recent: RecentItems::default(),
            rng: StdRng::seed_from_u64(options.seed.wrapping_add(card.steps.rotate_left(32) + 1)),
            card: Card { gate: None, kb_version, list_types: Some(list_types), ..card.without_its_past() },
            definition,
            skipped_steps: 0,
            stepped_tokens: 0,
            stepping_time: Duration::ZERO,
        };
        learner.follow_types(kb);
        Ok(learner)
    }

    /// What [`Self::resume`] takes. The steps' buffers are freed, since saving needs memory and a rest may follow.
    pub fn suspend(&self) -> Result<Suspended> {
        self.optimiser.backend.release_memory();
        let (definition, card) = (self.definition.clone(), self.card.clone());
        let progress = LearnerState { optimiser_steps: self.optimiser.steps, ..self.progress.clone() };
        Ok((
            Snapshot { definition, weights: self.optimiser.current()?, card, teacher: None },
            self.optimiser.moments()?,
            progress,
        ))
    }

    /// The list has changed.
    pub fn follow(&mut self, kb: &KnowledgeBase) {
        self.card.kb_version = kb.version().map(Into::into);
        self.follow_types(kb);
        if kb.version().is_some() {
            self.recent.relabel(kb);
        }
        if self.options.parts().swaps {
            self.names = NameSwaps::of(kb);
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
    pub fn has_failed(&self) -> bool {
        self.skipped_steps >= MOST_SKIPPED_STEPS
    }

    /// After each step `keep_going` hears how many texts are done, and may end the round.
    pub fn learn(&mut self, items: &[TrainingItem], keep_going: &mut dyn FnMut(usize) -> bool) -> Result<RoundReport> {
        let teaches = |item: &&TrainingItem| !item.answers.is_empty() || self.options.silence_speaks_in(&item.example);
        let items = &items.iter().filter(teaches).cloned().collect::<Vec<_>>();
        // Whether an answer's type is added is for the trainer to say.
        self.add_types(
            items.iter().flat_map(TrainingItem::standing_labels).flat_map(|label| &label.types).map(String::as_str),
        )?;
        self.recent.refresh(items);
        // With no type yet, there is nothing to tell apart.
        let mut instances = if self.definition.types.is_empty() { Vec::new() } else { self.prepare(items)? };
        instances.shuffle(&mut self.rng);
        let (mut budget, average_steps) =
            (CPU_BATCH_TOKENS, refusals::average_steps(self.options.average_steps, items));
        if self.optimiser.backend.pads() {
            let runs = instances.chunks_mut(SORTED_STEPS * self.options.batch_texts);
            runs.for_each(|run| run.sort_by_key(Instance::tokens));
            budget = GPU_BATCH_TOKENS;
        }

        let (mut done, mut texts, mut losses) = (0, 0, Vec::new());
        while done < instances.len() {
            let size = self.batch_size(&instances[done..], budget);
            let batch = &instances[done..done + size];
            match self.step(batch, average_steps) {
                Ok(loss) => losses.extend(loss),
                Err(error) => {
                    budget = self.optimiser.backend.halved_budget(error, batch.iter().map(Instance::tokens))?;
                    continue;
                }
            }
            done += size;
            texts = items.len() * done / instances.len();
            if !keep_going(texts) {
                break;
            }
        }
        self.progress.memory.end_round();
        self.card.texts += texts as u64;
        for item in items[..texts].iter().filter(|item| item.is_new) {
            self.card.new_texts += 1;
            self.card.answers += item.answers.len() as u64;
        }
        Ok(RoundReport {
            // A round that a crash undid was still used, and its successor must not take its id.
            id: format!("{:08}-{:08x}", self.card.steps, rand::random::<u32>()),
            texts,
            has_failed: self.has_failed(),
            loss: losses.iter().sum::<f32>() / losses.len().max(1) as f32,
            spans: merge_repeats(instances.drain(..done).flat_map(|instance| instance.used)),
        })
    }

    /// Shares what is left evenly, since a last step on two texts would move the weights as far as a full one.
    fn batch_size(&self, left: &[Instance], budget: usize) -> usize {
        let even = left.len().div_ceil(left.len().div_ceil(self.options.batch_texts));
        self.optimiser.backend.count_fitting(left[..even].iter().map(Instance::tokens), budget)
    }

    /// The loss, unless the step had to be skipped. After an error nothing has been learned, so it can be tried again.
    fn step(&mut self, instances: &[Instance], average_steps: usize) -> Result<Option<f32>> {
        let (began, mut batch) = (Instant::now(), Batch::default());
        instances.iter().for_each(|instance| batch.push(&instance.window, instance.spans.iter().copied()));
        let (dropout, mut memory) = (Dropout::new(self.rng.random()), self.progress.memory.clone());
        let best_coverage = self.options.list_coverage.min(self.progress.thin_coverage.unwrap_or(1.0));
        let assumptions = Assumptions { coverage: &self.progress.coverage, best_coverage, options: &self.options };
        let mut objective = Objective { options: &self.options, assumptions, memory: &mut memory };
        let learned = Network {
            shape: &self.definition.shape,
            weights: &self.optimiser.placed()?,
            backend: &self.optimiser.backend,
        }
        .learn(&batch, &dropout, &self.optimiser.gradients()?, |states, classifier| {
            objective.loss(instances, states, classifier, &mut self.rng)
        })?;
        crate::runtime::cores::give_way();
        if !self.optimiser.step(&learned.idle, &self.options, average_steps)? {
            tracing::warn!("a training step was skipped, because its gradient was not finite");
            self.skipped_steps += 1;
            return Ok(None);
        }
        (self.progress.memory, self.skipped_steps) = (memory, 0);
        self.card.steps += 1;
        self.stepped_tokens += instances.iter().map(Instance::tokens).sum::<usize>();
        self.stepping_time += began.elapsed();
        Ok(Some(learned.loss))
    }

    /// Before the warm-up ends, a model can agree with a text or two only by luck.
    pub fn has_candidate(&self) -> bool {
        !self.recent.is_empty() && self.card.steps >= WARM_UP_STEPS.into()
    }

    /// Takes the place of `collapsed`, whose names this one has mostly met too.
    pub fn replace(mut self, collapsed: &mut Self) {
        self.progress.seen = take(&mut collapsed.progress.seen);
        *collapsed = self;
    }

    /// The averaged model, to store and to serve. The snapshot may change with the next step, so write it first.
    pub fn candidate(&self) -> Result<(Snapshot, Arc<Model>)> {
        ensure!(!self.recent.is_empty(), "there is nothing to learn from: no text has a labelled entity");
        let (weights, model) = self.averaged(self.options.parts().neighbours)?;
        Ok((
            Snapshot { definition: self.definition.clone(), weights, card: self.card.clone(), teacher: None },
            Arc::new(model),
        ))
    }

    fn averaged(&self, with_neighbours: bool) -> Result<(Weights, Model)> {
        averaged::serve(&self.optimiser, &self.definition, &self.recent, with_neighbours, &self.model_options)
    }

    pub fn recent(&self) -> impl Iterator<Item = &TrainingItem> {
        self.recent.items()
    }

    /// What is said of a `disputed` name, by a label or by a model, is left out.
    pub fn estimator<'a>(&'a self, mut texts: Vec<Example>, disputed: BTreeSet<&'a str>) -> FitEstimator<'a> {
        for Example { text, labels, .. } in &mut texts {
            labels.retain(|label| !disputed.contains(label.span.of(text)));
        }
        let (seen, coverage) = (&self.progress.seen, &self.progress.coverage);
        FitEstimator { texts, disputed, ignored_types: self.retired_types().clone(), seen, coverage }
    }
}

fn merge_repeats(spans: impl Iterator<Item = UsedSpan>) -> Vec<UsedSpan> {
    let mut merged = BTreeMap::new();
    for span in spans {
        let key = (span.message_id.clone(), span.start, span.end, span.r#type.clone(), span.source);
        merged.entry(key).and_modify(|first: &mut UsedSpan| first.weight += span.weight).or_insert(span);
    }
    merged.into_values().collect()
}
