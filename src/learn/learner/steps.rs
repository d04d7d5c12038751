//! One round: its instances are put in batches, and each batch is one step of the optimiser.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use rand::prelude::*;

use super::{Learner, RoundReport, refusals};
use crate::learn::data::Instance;
use crate::learn::loss::{Assumptions, Objective};
use crate::learn::{TrainingItem, UsedSpan};
use crate::model::{Batch, Dropout, Network};
use crate::runtime::cores;

/// A batch of long texts ends here, which bounds a step's memory.
const CPU_BATCH_TOKENS: usize = 2048;
const GPU_BATCH_TOKENS: usize = 16_384;
/// A window that is longer than any sentence counts as several texts, or articles would give few steps.
const TOKENS_PER_TEXT: usize = 32;
/// Bootstrapping adds about as many wrong names as it misses, so the loss must not lean to yet more.
const BOOTSTRAPPED_COVERAGE: f32 = 0.95;
/// Where attention pads, texts are sorted by length within this many steps. More would make the steps less random.
const SORTED_STEPS: usize = 4;

impl Learner {
    /// After each step `keep_going` is told how many texts are done, and may end the round.
    pub fn learn(&mut self, items: &[TrainingItem], keep_going: &mut dyn FnMut(usize) -> bool) -> Result<RoundReport> {
        let has_targets = |item: &&TrainingItem| !item.answers.is_empty() || self.options.has_negatives(&item.example);
        let items: Vec<_> = items.iter().filter(has_targets).cloned().collect();
        // Whether an answer's type is added is for the driver to say.
        let labels = items.iter().flat_map(TrainingItem::standing_labels);
        self.add_types(labels.flat_map(|label| &label.types).map(String::as_str))?;
        self.recent.refresh(&items);
        if !self.is_light() {
            self.exit_sample.refresh(&items);
        }
        // With no type yet, there is nothing to tell apart.
        let mut instances = if self.definition.types.is_empty() { Vec::new() } else { self.prepare(&items)? };
        self.shuffle(&mut instances);

        let average_steps = refusals::average_steps(self.options.average_steps, &items);
        let mut budget = if self.optimiser.backend.is_cpu() { CPU_BATCH_TOKENS } else { GPU_BATCH_TOKENS };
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
        self.end_round(&items[..texts]);
        Ok(RoundReport {
            // A round that a crash undid was still used, and its successor must not take its id.
            id: format!("{:08}-{:08x}", self.card.steps, rand::random::<u32>()),
            texts,
            has_diverged: self.has_diverged(),
            loss: losses.iter().sum::<f32>() / losses.len().max(1) as f32,
            spans: merge_repeats(instances.drain(..done).flat_map(|instance| instance.used)),
        })
    }

    fn shuffle(&mut self, instances: &mut [Instance]) {
        instances.shuffle(&mut self.rng);
        if self.optimiser.backend.pads() {
            for run in instances.chunks_mut(SORTED_STEPS * self.options.batch_texts) {
                run.sort_by_key(Instance::tokens);
            }
        }
    }

    fn end_round(&mut self, learned: &[TrainingItem]) {
        self.state.memory.end_round();
        self.card.texts += learned.len() as u64;
        for item in learned.iter().filter(|item| item.is_new) {
            self.card.new_texts += 1;
            self.card.answers += item.answers.len() as u64;
        }
    }

    /// Shares what is left evenly, since a last step on two texts would move the weights as far as a full one.
    fn batch_size(&self, left: &[Instance], budget: usize) -> usize {
        let cost = |instance: &Instance| (instance.tokens() / TOKENS_PER_TEXT).saturating_sub(1).max(1);
        let total: usize = left.iter().map(cost).sum();
        let share = total.div_ceil(total.div_ceil(self.options.batch_texts));
        let (mut even, mut filled) = (0, 0);
        while filled < share {
            filled += cost(&left[even]);
            even += 1;
        }
        self.optimiser.backend.count_fitting(left[..even].iter().map(Instance::tokens), budget)
    }

    /// The loss, unless the step had to be skipped. After an error nothing has been learned, so it can be tried again.
    fn step(&mut self, instances: &[Instance], average_steps: usize) -> Result<Option<f32>> {
        let began = Instant::now();
        let mut batch = Batch::default();
        for instance in instances {
            batch.push(&instance.window, instance.spans.iter().copied());
        }
        let dropout = Dropout::new(self.rng.random());
        // A copy, which is kept only if the step is taken.
        let mut memory = self.state.memory.clone();
        let best_coverage = match self.is_bootstrapped {
            true => BOOTSTRAPPED_COVERAGE,
            false => self.options.list_coverage.min(self.state.thin_coverage.unwrap_or(1.0)),
        };
        let assumptions = Assumptions { coverage: &self.state.coverage, best_coverage, options: &self.options };
        let mut objective = Objective { options: &self.options, assumptions, memory: &mut memory };

        let weights = self.optimiser.placed()?;
        let network = Network { shape: &self.definition.shape, weights: &weights, backend: &self.optimiser.backend };
        let learned = network.learn(&batch, &dropout, &self.optimiser.gradients()?, |states, classifier| {
            objective.loss(instances, states, classifier, &mut self.rng)
        })?;
        // On a GPU these are a copy, and the optimiser needs the memory.
        drop(weights);
        cores::give_way();

        if !self.optimiser.step(&learned.idle, &self.options, average_steps)? {
            tracing::warn!("a training step was skipped, because its gradient was not finite");
            self.skipped_steps += 1;
            return Ok(None);
        }
        self.state.memory = memory;
        self.skipped_steps = 0;
        self.card.steps += 1;
        self.stepped_tokens += instances.iter().map(Instance::tokens).sum::<usize>();
        self.stepping_time += began.elapsed();
        Ok(Some(learned.loss))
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
