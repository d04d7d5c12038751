//! A loaded model: splits texts, fills batches to a token budget, and scores every span.

use std::sync::Arc;

use anyhow::Result;

use super::device_engine::DeviceEngine;
use super::fast::FastNetwork;
use super::passages::{Numbered, Splitter};
use super::{Batch, Definition, NO_ENTITY, Options, Query, Scored, ScoredSpan, Scorer, WeightSource};
use crate::cores;
use crate::kernels::steps;

/// Tokens in a batch on one core: enough to pay for reading the weights, and few enough to stay in its cache.
const CORE_BUDGET: usize = 288;
/// A span likelier than this to be no entity is reported only when wanted. A NaN is not, so it comes to light.
pub(super) const SURELY_NO_ENTITY: f32 = 0.9;

pub struct Model {
    version: String,
    types: Vec<String>,
    splitter: Arc<Splitter>,
    engine: Engine,
}

enum Engine {
    Int8(Box<FastNetwork>),
    Device(Box<DeviceEngine>),
}

impl Model {
    pub fn new(
        version: String,
        definition: &Definition,
        weights: &dyn WeightSource,
        options: &Options,
    ) -> Result<Self> {
        let engine = match options.serving_ops()? {
            Some(ops) => Engine::Device(Box::new(DeviceEngine::new(&definition.shape, &weights.whole()?, ops)?)),
            None => Engine::Int8(Box::new(FastNetwork::new(&definition.shape, weights, options.tile()?)?)),
        };
        Ok(Self { version, types: definition.types.clone(), splitter: definition.splitter.clone(), engine })
    }

    /// The spans to report of each passage, which comes with the index of its query.
    fn score_batch(&self, network: &FastNetwork, passages: &[Numbered], queries: &[Query]) -> Vec<Vec<ScoredSpan>> {
        // The gate scores on the trainer's threads.
        cores::give_way();
        let mut batch = Batch::default();
        passages.iter().for_each(|(_, passage)| batch.push(passage, passage.spans()));
        let mut scores = network.logits(&batch);
        let classes = self.types.len() + 1;
        steps::softmax(&mut scores, classes);
        let mut rows = scores.chunks_exact(classes);
        let report = |(query, passage): &Numbered| {
            let spans = passage.spans().map(|span| passage.bytes(span)).zip(rows.by_ref());
            spans
                .filter(|(span, row)| {
                    let is_unlikely = row[NO_ENTITY] > SURELY_NO_ENTITY;
                    !is_unlikely || queries[*query].wanted.binary_search(span).is_ok()
                })
                .map(|(span, row)| ScoredSpan { span, probabilities: row[NO_ENTITY + 1..].to_vec() })
                .collect()
        };
        passages.iter().map(report).collect()
    }
}

/// Runs of about `budget` tokens at most, equal in size and as many as `workers` can share evenly.
fn fill_batches<T>(items: &[T], tokens: impl Fn(&T) -> usize, budget: usize, workers: usize) -> Vec<&[T]> {
    let total: usize = items.iter().map(&tokens).sum();
    let count = total.div_ceil(budget).next_multiple_of(workers);
    let (mut batches, mut start, mut filled) = (Vec::new(), 0, 0);
    for (index, item) in items.iter().enumerate() {
        filled += tokens(item);
        if filled * count >= total * (batches.len() + 1) {
            batches.push(&items[start..=index]);
            start = index + 1;
        }
    }
    batches
}

impl Scorer for Model {
    fn version(&self) -> &str {
        &self.version
    }

    fn types(&self) -> &[String] {
        &self.types
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        let network = match &self.engine {
            Engine::Int8(network) => network,
            Engine::Device(engine) => return engine.score(&self.splitter, queries),
        };
        let passages = self.splitter.split_all(queries, 0)?;
        let tokens = |(_, passage): &Numbered| passage.tokens();
        let batches = fill_batches(&passages, tokens, CORE_BUDGET, rayon::current_num_threads());
        let mut scored = vec![Vec::new(); batches.len()];
        // Not a parallel iterator, whose joins would take up another caller's batch and keep this one waiting for it.
        rayon::in_place_scope(|scope| {
            for (batch, scored) in batches.into_iter().zip(&mut scored) {
                scope.spawn(move |_| *scored = self.score_batch(network, batch, queries));
            }
        });
        let mut results: Vec<Scored> = queries.iter().map(|_| Scored::default()).collect();
        for ((query, passage), spans) in passages.iter().zip(scored.into_iter().flatten()) {
            results[*query].spans.extend(spans);
            results[*query].tokens += passage.owned_tokens();
        }
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_hold_every_item_once_and_share_the_work() {
        let items: Vec<usize> = (0..200).map(|n| 3 + n * 7 % 40).collect();
        let batches = fill_batches(&items, |&tokens| tokens, 400, 2);
        assert_eq!(batches.concat(), items);
        assert_eq!(batches.len(), 12);
        assert!(batches.iter().all(|batch| (330..420).contains(&batch.iter().sum::<usize>())));
        assert_eq!(fill_batches(&[5, 5], |&tokens| tokens, 400, 2), [[5], [5]]);
        assert!(fill_batches(&[], |&tokens: &usize| tokens, 400, 2).is_empty());
    }
}
