//! A loaded model: splits texts, fills batches to a token budget, and scores every span.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::fast::FastNetwork;
use super::options::Precision;
use super::passages::Splitter;
use super::shape::Shape;
use super::{
    Batch, Definition, NO_ENTITY, Network, Ops, Options, Passage, Query, Scored, ScoredSpan, Scorer, WeightSource,
    Weights,
};
use crate::kernels::{Products, steps};

/// Tokens in a batch on one core: enough to pay for reading the weights, and few enough to stay in its cache.
const CORE_BUDGET: usize = 288;
const GPU_BUDGET: usize = 8192;
/// Spans less likely than this to be entities are reported only when wanted.
const LEAST_REPORTED: f32 = 0.1;

pub struct Model {
    version: String,
    types: Vec<String>,
    splitter: Arc<Splitter>,
    engine: Engine,
}

enum Engine {
    Int8(Box<FastNetwork>),
    Candle { shape: Shape, weights: Weights, ops: Ops },
}

impl Model {
    pub fn new(
        version: String,
        definition: &Definition,
        weights: &dyn WeightSource,
        options: &Options,
    ) -> Result<Self> {
        let (device, shape) = (options.device()?, &definition.shape);
        let engine = if device.is_cpu() && options.precision == Precision::Int8 {
            Engine::Int8(Box::new(FastNetwork::new(shape, weights, options.tile()?)?))
        } else {
            let ops = if device.is_cpu() { Ops::Fused(Products::F32) } else { Ops::Plain };
            Engine::Candle { shape: shape.clone(), weights: weights.whole()?.on(&device)?, ops }
        };
        Ok(Self { version, types: definition.types.clone(), splitter: definition.splitter.clone(), engine })
    }

    /// The spans to report of each passage, which comes with the index of its query.
    fn score_batch(&self, passages: &[(usize, Passage)], queries: &[Query]) -> Result<Vec<Vec<ScoredSpan>>> {
        let mut batch = Batch::default();
        passages.iter().for_each(|(_, passage)| batch.push(passage, passage.spans()));
        let mut scores = match &self.engine {
            Engine::Int8(network) => network.logits(&batch),
            Engine::Candle { shape, weights, ops } => {
                let network = Network::new(shape, weights, *ops);
                network.logits(&network.spans(&batch)?)?.flatten_all()?.to_vec1()?
            }
        };
        let classes = self.types.len() + 1;
        steps::softmax(&mut scores, classes);
        let mut rows = scores.chunks_exact(classes);
        let report = |(query, passage): &(usize, Passage)| {
            let spans = passage.spans().map(|span| passage.bytes(span)).zip(rows.by_ref());
            spans
                .filter(|(span, row)| {
                    1.0 - row[NO_ENTITY] >= LEAST_REPORTED || queries[*query].wanted.binary_search(span).is_ok()
                })
                .map(|(span, row)| ScoredSpan { span, probabilities: row[NO_ENTITY + 1..].to_vec() })
                .collect()
        };
        Ok(passages.iter().map(report).collect())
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

/// Runs of at most `budget` tokens once padded to their longest, as candle's attention pads them.
fn fill_padded_batches<T>(mut items: &[T], tokens: impl Fn(&T) -> usize, budget: usize) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut longest = 0;
        let fitting = items.iter().zip(1..).take_while(|(item, count)| {
            longest = tokens(item).max(longest);
            longest * count <= budget
        });
        let count = fitting.count().max(1);
        batches.extend(items.split_off(..count));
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
        let split: Vec<_> = queries.par_iter().map(|query| self.splitter.split(query.text)).collect::<Result<_>>()?;
        let numbered =
            split.into_iter().enumerate().flat_map(|(query, all)| all.into_iter().map(move |one| (query, one)));
        let passages: Vec<(usize, Passage)> = numbered.collect();
        let tokens = |(_, passage): &(usize, Passage)| passage.tokens();
        let score = |batch| self.score_batch(batch, queries);
        let scored: Vec<_> = match self.engine {
            Engine::Int8(_) => {
                let batches = fill_batches(&passages, tokens, CORE_BUDGET, rayon::current_num_threads());
                batches.into_par_iter().with_max_len(1).map(score).collect::<Result<_>>()?
            }
            Engine::Candle { ops, .. } => {
                let batches = match ops {
                    Ops::Fused(_) => fill_batches(&passages, tokens, 2 * CORE_BUDGET, 1),
                    Ops::Plain => fill_padded_batches(&passages, tokens, GPU_BUDGET),
                };
                batches.into_iter().map(score).collect::<Result<_>>()?
            }
        };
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

    #[test]
    fn one_long_item_does_not_pad_many_short_ones() {
        let batches = fill_padded_batches(&[2, 2, 2, 2, 6, 2, 2, 99], |&tokens| tokens, 12);
        assert_eq!(batches, [&[2, 2, 2, 2][..], &[6, 2], &[2], &[99]]);
    }
}
