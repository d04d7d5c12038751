//! Learns from one window at a time. The stream and the `train` command both drive this.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::gate::Probe;
use super::optimiser::{Optimiser, WARM_UP_STEPS};
use super::santa::Memory;
use super::targets::Exercise;
use super::{Lesson, Options, UsedSpan, objective};
use crate::model::{
    self, Batch, Card, Definition, DeviceChoice, Dropout, Gate, Model, Network, Ops, Snapshot, Weights,
};

/// A batch of long texts ends here, which bounds a step's memory.
const CPU_BATCH_TOKENS: usize = 2048;
const GPU_BATCH_TOKENS: usize = 16_384;
/// Where attention pads, texts are sorted by length within this many steps. More would make the steps less random.
const SORTED_STEPS: usize = 4;

pub struct Learner {
    options: Options,
    model_options: model::Options,
    definition: Definition,
    optimiser: Optimiser,
    memory: Memory,
    card: Card,
    probe: Probe,
    rng: StdRng,
    stepped_tokens: usize,
    stepping_time: Duration,
}

/// With the weights and the optimiser's moments, all that a learner needs to carry on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    optimiser_steps: u64,
    memory: Memory,
}

#[derive(Debug)]
pub struct WindowReport {
    pub id: String,
    pub texts: usize,
    pub loss: f32,
    pub spans: Vec<UsedSpan>,
}

impl Learner {
    /// Starts from the pretrained encoder.
    pub fn new(options: &Options, model_options: &model::Options) -> Result<Self> {
        let mut rng = StdRng::seed_from_u64(options.seed);
        let (definition, weights) = model::load_encoder(&options.encoder, options.max_span_words, &mut rng)?;
        Self::starting_from(options, model_options, Snapshot { definition, weights, card: Card::default() })
    }

    pub fn starting_from(options: &Options, model_options: &model::Options, snapshot: Snapshot) -> Result<Self> {
        Self::resume(options, model_options, snapshot, &Weights::default(), Progress::default())
    }

    pub(super) fn resume(
        options: &Options,
        model_options: &model::Options,
        snapshot: Snapshot,
        moments: &Weights,
        progress: Progress,
    ) -> Result<Self> {
        let Snapshot { definition, mut weights, card } = snapshot;
        definition.shape.profile_tensors().iter().for_each(|(name, _)| drop(weights.0.remove(name)));
        let ops = model_options.training_ops()?;
        let first_trained = definition.shape.layers.saturating_sub(options.trained_layers.unwrap_or(usize::MAX));
        let trained: Vec<String> =
            (first_trained..definition.shape.layers).map(|layer| format!("layers.{layer}.")).collect();
        // The embeddings stay as they are: they are half the weights, and teaching them gains next to nothing.
        let learns = |name: &str| name.starts_with("head.") || trained.iter().any(|layer| name.starts_with(layer));
        Ok(Self {
            options: options.clone(),
            model_options: model_options.clone(),
            optimiser: Optimiser::new(ops, weights, learns, moments, progress.optimiser_steps)?,
            memory: progress.memory,
            probe: Probe::default(),
            rng: StdRng::seed_from_u64(options.seed.wrapping_add(card.steps.rotate_left(32) + 1)),
            card: Card { gate: None, imported_from: None, ..card },
            definition,
            stepped_tokens: 0,
            stepping_time: Duration::ZERO,
        })
    }

    /// What [`Self::resume`] takes. The steps' buffers are freed, since saving needs memory and a rest may follow.
    pub(super) fn suspend(&self) -> Result<(Snapshot, Weights, Progress)> {
        self.optimiser.ops.rest();
        let (definition, card) = (self.definition.clone(), self.card.clone());
        let progress = Progress { optimiser_steps: self.optimiser.steps, memory: self.memory.clone() };
        Ok((Snapshot { definition, weights: self.optimiser.current()?, card }, self.optimiser.moments()?, progress))
    }

    pub fn encoder(&self) -> &str {
        &self.definition.encoder
    }

    pub fn products(&self) -> &'static str {
        self.optimiser.ops.name()
    }

    /// The encoder's tokens in the steps since the last call, over the time from each one's batch to its new weights.
    pub fn take_tokens_per_second(&mut self) -> f64 {
        take(&mut self.stepped_tokens) as f64 / take(&mut self.stepping_time).as_secs_f64().max(f64::MIN_POSITIVE)
    }

    pub(super) fn max_span_words(&self) -> usize {
        self.definition.shape.max_span_words
    }

    pub(super) fn steps(&self) -> u64 {
        self.card.steps
    }

    /// Grows the model by those of `types` that it lacks.
    pub fn add_types<'a>(&mut self, types: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let new: BTreeSet<&str> = types.into_iter().filter(|name| self.definition.class_of(name).is_none()).collect();
        if !new.is_empty() {
            self.optimiser.add_classes(new.len())?;
            self.definition.types.extend(new.into_iter().map(Into::into));
        }
        Ok(())
    }

    /// After each step `keep_going` hears how many texts are done, and may end the window.
    pub fn learn(&mut self, lessons: &[Lesson], keep_going: &mut dyn FnMut(usize) -> bool) -> Result<WindowReport> {
        self.add_types(lessons.iter().flat_map(Lesson::entities).map(|(_, r#type)| r#type))?;
        self.probe.refresh(lessons);
        let mut exercises = Vec::new();
        // With no type yet, there is nothing to tell apart.
        for lesson in lessons.iter().filter(|_| !self.definition.types.is_empty()) {
            exercises.extend(Exercise::all_of(
                lesson,
                &self.definition,
                self.options.negatives_per_word,
                &mut self.rng,
            )?);
        }
        exercises.shuffle(&mut self.rng);
        let mut budget = CPU_BATCH_TOKENS;
        if self.optimiser.ops.pads() {
            let runs = exercises.chunks_mut(SORTED_STEPS * self.options.batch_texts);
            runs.for_each(|run| run.sort_by_key(Exercise::tokens));
            budget = GPU_BATCH_TOKENS;
        }

        let (mut done, mut texts, mut losses) = (0, 0, Vec::new());
        while done < exercises.len() {
            let size = self.batch_size(&exercises[done..], budget);
            let batch = &exercises[done..done + size];
            match self.step(batch) {
                Ok(loss) => losses.extend(loss),
                Err(error) => {
                    budget = self.optimiser.ops.halve(error, batch.iter().map(Exercise::tokens))?;
                    continue;
                }
            }
            done += size;
            texts = lessons.len() * done / exercises.len();
            if !keep_going(texts) {
                break;
            }
        }
        self.memory.end_window();
        self.card.texts += texts as u64;
        Ok(WindowReport {
            // A window that a crash undid was still used, and its successor must not take its id.
            id: format!("{:08}-{:08x}", self.card.steps, rand::random::<u32>()),
            texts,
            loss: losses.iter().sum::<f32>() / losses.len().max(1) as f32,
            spans: merge_repeats(exercises.drain(..done).flat_map(|exercise| exercise.used)),
        })
    }

    /// Shares what is left evenly, since a last step on two texts would move the weights as far as a full one.
    fn batch_size(&self, left: &[Exercise], budget: usize) -> usize {
        let even = left.len().div_ceil(left.len().div_ceil(self.options.batch_texts));
        self.optimiser.ops.fitting(left[..even].iter().map(Exercise::tokens), budget)
    }

    /// The loss, unless the step had to be skipped. After an error nothing has been learned, so it can be tried again.
    fn step(&mut self, exercises: &[Exercise]) -> Result<Option<f32>> {
        let (began, mut batch) = (Instant::now(), Batch::default());
        exercises.iter().for_each(|exercise| batch.push(&exercise.passage, exercise.spans.iter().copied()));
        let targets: Vec<_> = exercises.iter().flat_map(|exercise| &exercise.targets).collect();
        let (dropout, mut memory) = (Dropout::new(self.rng.random()), self.memory.clone());
        let learned =
            Network { shape: &self.definition.shape, weights: &self.optimiser.placed()?, ops: &self.optimiser.ops }
                .learn(&batch, &dropout, &self.optimiser.gradients()?, |states, classifier| {
                    objective::loss(states, classifier, &targets, &mut memory, &self.options, &mut self.rng)
                })?;
        crate::cores::give_way();
        if !self.optimiser.step(&learned.idle, &self.options)? {
            tracing::warn!("a training step was skipped, because its gradient was not finite");
            return Ok(None);
        }
        self.memory = memory;
        self.card.steps += 1;
        self.stepped_tokens += exercises.iter().map(Exercise::tokens).sum::<usize>();
        self.stepping_time += began.elapsed();
        Ok(Some(learned.loss))
    }

    /// Before the warm-up ends, a model can agree with a text or two only by luck.
    pub(super) fn has_candidate(&self) -> bool {
        !self.probe.is_empty() && self.card.steps >= WARM_UP_STEPS.into()
    }

    /// The averaged model, ready to serve, with the gate's verdict in its card. Write it before learning more.
    pub fn candidate(&self) -> Result<Snapshot> {
        ensure!(!self.probe.is_empty(), "there is nothing to learn from: no text has a labelled entity");
        let average = self.optimiser.average()?;
        let on_device =
            || self.judge(&average, &self.optimiser.placed_average()?, &self.optimiser.ops, &self.model_options);
        match on_device() {
            // A second model may not fit beside the trainer's, and nothing that was learned may be lost for that.
            Err(error) if model::is_out_of_memory(&error) => {
                tracing::warn!("the GPU ran out of memory, so the new model is judged on the CPU");
                let on_cpu = model::Options { device: DeviceChoice::Cpu, ..self.model_options.clone() };
                self.judge(&average, &average, &on_cpu.training_ops()?, &on_cpu)
            }
            judged => judged,
        }
    }

    /// `placed` is `average` as `ops` reads it.
    fn judge(&self, average: &Weights, placed: &Weights, ops: &Ops, options: &model::Options) -> Result<Snapshot> {
        let (network, mut weights) = (Network { shape: &self.definition.shape, weights: placed, ops }, average.clone());
        weights.0.extend(network.profile(&self.probe.batch(&self.definition)?)?.0);
        ops.rest();
        let agreement = self.probe.agreement(&Model::new(String::new(), &self.definition, &weights, options)?)?;
        let gate = Some(Gate { agreement, passed: agreement >= self.options.min_agreement });
        Ok(Snapshot { definition: self.definition.clone(), weights, card: Card { gate, ..self.card.clone() } })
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
