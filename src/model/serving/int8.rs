//! Serves a model in int8: many small batches, each on one core.

use std::ops::Range;

use anyhow::{Result, bail};

use super::add_results;
use super::int8_transformer::{Int8Transformer, LayerInputs};
use crate::kernels::Int8Tile;
use crate::model::backend::int8::{Int8, Int8Loader};
use crate::model::encoder::early_exit::Exit;
use crate::model::head::collector::SpanCollector;
use crate::model::input::{QueryWindow, Splitter};
use crate::model::network::{Inference, Loaded};
use crate::model::{Batch, Encoder, Neighbours, Query, Shape, TextLogits, WeightSource};
use crate::runtime::cores;

/// Tokens in a batch on one core: enough to pay for reading the weights, and few enough to stay in its cache.
pub const TOKEN_BUDGET: usize = 288;
/// With a longer text, each core is given only a few batches at a time, so that other callers' get their turn.
const LONG_TEXT_BYTES: usize = 16 << 10;
const BATCHES_PER_TURN: usize = 8;

pub struct Int8Engine {
    network: Network,
    shape: Shape,
    tile: Int8Tile,
}

enum Network {
    Transformer(Box<Int8Transformer>),
    Light(Box<dyn Inference + Send + Sync>),
}

impl Int8Engine {
    pub fn new(shape: &Shape, weights: &dyn WeightSource, tile: Int8Tile) -> Result<Self> {
        let loader = Int8Loader { weights, tile };
        let network = match shape.encoder {
            Encoder::Transformer(sizes) => Network::Transformer(Int8Transformer::load(shape, sizes, &loader)?.into()),
            Encoder::Light { light } => Network::Light(Box::new(Loaded::light(&Int8, shape, light, &loader)?)),
        };
        Ok(Self { network, shape: shape.clone(), tile })
    }

    pub fn set_exits(&mut self, weights: &dyn WeightSource) -> Result<()> {
        if let Network::Transformer(network) = &mut self.network {
            network.exits = Exit::load_all(&self.shape, &Int8Loader { weights, tile: self.tile })?;
        }
        Ok(())
    }

    pub fn logits(&self, splitter: &Splitter, neighbours: &Neighbours, queries: &[Query]) -> Result<Vec<TextLogits>> {
        let score = |_: &[QueryWindow], batch: &Batch, collector: &mut SpanCollector| match &self.network {
            Network::Transformer(network) => network.score(batch, collector),
            Network::Light(network) => network.score(batch, collector),
        };
        Ok(in_batches(splitter, neighbours, queries, score)?.0)
    }

    /// As [`Self::logits`] with no exit taken, and with the inputs of `layers`, which count from 0 and lack the first.
    pub fn trace(
        &self,
        splitter: &Splitter,
        neighbours: &Neighbours,
        queries: &[Query],
        layers: &Range<usize>,
    ) -> Result<(Vec<TextLogits>, Vec<LayerInputs>)> {
        let Network::Transformer(network) = &self.network else { bail!("the light encoder has no layers to trace") };
        let (logits, inputs) = in_batches(splitter, neighbours, queries, |windows, batch, collector| {
            let mut inputs = Vec::from_iter(windows.iter().map(|one| LayerInputs::empty(one.query, &one.window)));
            network.score_in_full(batch, collector, |next_layer, states| {
                if layers.contains(&next_layer) {
                    for (inputs, tokens) in inputs.iter_mut().zip(&batch.sequences) {
                        inputs.layers.push(states.rows_in(tokens).to_vec());
                    }
                }
            })?;
            Ok(inputs)
        })?;
        Ok((logits, inputs.into_iter().flatten().collect()))
    }
}

/// The spans that `score` collects for each query, and what it returns for each batch.
fn in_batches<T: Send + Default>(
    splitter: &Splitter,
    neighbours: &Neighbours,
    queries: &[Query],
    score: impl Fn(&[QueryWindow], &Batch, &mut SpanCollector) -> Result<T> + Sync,
) -> Result<(Vec<TextLogits>, Vec<T>)> {
    let windows = splitter.split_all(queries, 0)?;
    let batches = fill_batches(&windows, QueryWindow::tokens, TOKEN_BUDGET, rayon::current_num_threads());
    let scored = on_all_cores(&batches, queries, |windows| {
        let mut collector = SpanCollector::new(windows, queries, neighbours);
        let outcome = score(windows, &Batch::of_all_spans(windows), &mut collector)?;
        Ok((collector.finish(), outcome))
    })?;
    let (mut results, mut outcomes) = (vec![TextLogits::default(); queries.len()], Vec::new());
    for (batch, (spans, outcome)) in batches.into_iter().zip(scored) {
        add_results(&mut results, batch, spans);
        outcomes.push(outcome);
    }
    Ok((results, outcomes))
}

/// What `work` makes of each of `batches`, which hold the windows of `queries`.
pub fn on_all_cores<T: Send + Default>(
    batches: &[&[QueryWindow]],
    queries: &[Query],
    work: impl Fn(&[QueryWindow]) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut outcomes: Vec<_> = batches.iter().map(|_| Ok(T::default())).collect();
    let has_a_long_text = queries.iter().any(|query| query.text.len() > LONG_TEXT_BYTES);
    let turn = if has_a_long_text { BATCHES_PER_TURN * rayon::current_num_threads() } else { usize::MAX };
    let work = &work;
    for (batches, outcomes) in batches.chunks(turn).zip(outcomes.chunks_mut(turn)) {
        // Not a parallel iterator, whose joins would take up another caller's batch and keep this one waiting.
        rayon::in_place_scope(|scope| {
            for (batch, outcome) in batches.iter().zip(outcomes) {
                scope.spawn(move |_| {
                    // The gate scores on the trainer's threads.
                    cores::give_way();
                    *outcome = work(batch);
                });
            }
        });
    }
    outcomes.into_iter().collect()
}

/// Runs of about `budget` tokens at most, equal in size and as many as `workers` can share evenly.
pub fn fill_batches<T>(items: &[T], tokens: impl Fn(&T) -> usize, budget: usize, workers: usize) -> Vec<&[T]> {
    let total: usize = items.iter().map(&tokens).sum();
    let count = total.div_ceil(budget).next_multiple_of(workers);
    let mut batches = Vec::new();
    let mut start = 0;
    let mut filled = 0;
    for (index, item) in items.iter().enumerate() {
        filled += tokens(item);
        if filled * count >= total * (batches.len() + 1) {
            batches.push(&items[start..=index]);
            start = index + 1;
        }
    }
    batches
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
