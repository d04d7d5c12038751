//! A loaded model: splits texts, fills batches to a token budget, and scores every span.

mod device;

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use self::device::DeviceEngine;
use super::backend::int8::FastNetwork;
use super::head::decoding::HOPELESS;
use super::input::Splitter;
use super::input::window::Numbered;
use super::{
    Authority, Batch, Decoding, Definition, NO_ENTITY, Neighbours, Options, Query, Scored, Scorer, SpanLogits,
    TextLogits, WeightSource,
};
use crate::kernels::steps;
use crate::runtime::cores;

/// Tokens in a batch on one core: enough to pay for reading the weights, and few enough to stay in its cache.
const CORE_BUDGET: usize = 288;
/// Fewer are decoded on the calling thread.
const TEXTS_PER_TASK: usize = 256;

pub struct Model {
    version: String,
    types: Vec<String>,
    splitter: Arc<Splitter>,
    engine: Engine,
    neighbours: Neighbours,
    pub decoding: Decoding,
    authority: Authority,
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
        let engine = match options.for_shape(&definition.shape).serving_ops()? {
            Some(ops) => Engine::Device(Box::new(DeviceEngine::new(&definition.shape, &weights.whole()?, ops)?)),
            None => Engine::Int8(Box::new(FastNetwork::new(&definition.shape, weights, options.tile()?)?)),
        };
        let Definition { shape, types, decoding, authority, splitter, .. } = definition.clone();
        let neighbours = Neighbours::read(weights, &shape, types.len())?;
        Ok(Self { version, types, splitter, engine, neighbours, decoding, authority })
    }

    /// What [`Scorer::score`] decodes.
    pub fn logits(&self, queries: &[Query]) -> Result<Vec<TextLogits>> {
        let network = match &self.engine {
            Engine::Int8(network) => network,
            Engine::Device(engine) => return engine.logits(&self.splitter, &self.neighbours, queries),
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
        let mut results = vec![TextLogits::default(); queries.len()];
        passages.iter().for_each(|(query, passage)| results[*query].tokens += passage.owned_tokens());
        scored.into_iter().flatten().for_each(|(query, contender)| results[query].spans.push(contender));
        Ok(results)
    }

    /// Each contender comes with the index of its query.
    fn score_batch(&self, network: &FastNetwork, passages: &[Numbered], queries: &[Query]) -> Vec<(usize, SpanLogits)> {
        // The gate scores on the trainer's threads.
        cores::give_way();
        let mut batch = Batch::default();
        passages.iter().for_each(|(_, passage)| batch.push(passage, passage.spans()));
        let mut spans = passages.iter().flat_map(|(query, one)| one.spans().map(move |span| (*query, one.bytes(span))));
        let (classes, mut found, mut probabilities) = (self.types.len() + 1, Vec::new(), Vec::new());
        network.score(&batch, &mut |states, logits| {
            logits.clone_into(&mut probabilities);
            steps::softmax(&mut probabilities, classes);
            let states = states.chunks_exact(states.len() * classes / logits.len());
            let rows = states.zip(logits.chunks_exact(classes)).zip(probabilities.chunks_exact(classes));
            for (((state, logits), probabilities), (query, span)) in rows.zip(spans.by_ref()) {
                let is_hopeless = probabilities[NO_ENTITY] > HOPELESS;
                if !is_hopeless || queries[query].wanted.binary_search(&span).is_ok() {
                    let mut contender = SpanLogits::new(span, logits);
                    self.neighbours.vote(state, &mut contender.margins);
                    found.push((query, contender));
                }
            }
        });
        found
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

    fn authority(&self) -> &Authority {
        &self.authority
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        let decode = |(TextLogits { spans, tokens }, query): (TextLogits, &Query)| {
            let (spans, doubt) = self.decoding.decode_with_doubt(&spans, query.wanted);
            Scored { spans, tokens, doubt }
        };
        Ok(self.logits(queries)?.into_par_iter().zip(queries).with_min_len(TEXTS_PER_TASK).map(decode).collect())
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
