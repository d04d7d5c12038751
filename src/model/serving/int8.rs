//! Serves a model in int8: many small batches, each on one core.

use anyhow::Result;

use super::add_results;
use crate::kernels::Int8Tile;
use crate::model::backend::int8::{Int8, Int8Loader};
use crate::model::head::collector::SpanCollector;
use crate::model::input::{QueryWindow, Splitter};
use crate::model::network::{Inference, Loaded};
use crate::model::{Batch, Encoder, Neighbours, Query, Shape, SpanLogits, TextLogits, WeightSource};
use crate::runtime::cores;

/// Tokens in a batch on one core: enough to pay for reading the weights, and few enough to stay in its cache.
pub const TOKEN_BUDGET: usize = 288;
/// With a longer text, each core is given only a few batches at a time, so that other callers' get their turn.
const LONG_TEXT_BYTES: usize = 16 << 10;
const BATCHES_PER_TURN: usize = 8;

pub struct Int8Engine {
    network: Box<dyn Inference + Send + Sync>,
}

impl Int8Engine {
    pub fn new(shape: &Shape, weights: &dyn WeightSource, tile: Int8Tile) -> Result<Self> {
        let loader = Int8Loader { weights, tile };
        let network: Box<dyn Inference + Send + Sync> = match shape.encoder {
            Encoder::Transformer(sizes) => Box::new(Loaded::transformer(&Int8, shape, sizes, &loader)?),
            Encoder::Light { light } => Box::new(Loaded::light(&Int8, shape, light, &loader)?),
        };
        Ok(Self { network })
    }

    pub fn logits(&self, splitter: &Splitter, neighbours: &Neighbours, queries: &[Query]) -> Result<Vec<TextLogits>> {
        let windows = splitter.split_all(queries, 0)?;
        let batches = fill_batches(&windows, QueryWindow::tokens, TOKEN_BUDGET, rayon::current_num_threads());
        let scored = on_all_cores(&batches, queries, |batch| self.score_batch(batch, neighbours, queries))?;
        let mut results = vec![TextLogits::default(); queries.len()];
        for (batch, spans) in batches.into_iter().zip(scored) {
            add_results(&mut results, batch, spans);
        }
        Ok(results)
    }

    fn score_batch(
        &self,
        windows: &[QueryWindow],
        neighbours: &Neighbours,
        queries: &[Query],
    ) -> Result<Vec<(usize, SpanLogits)>> {
        let mut collector = SpanCollector::new(windows, queries, neighbours);
        self.network.score(&Batch::of_all_spans(windows), &mut collector)?;
        Ok(collector.finish())
    }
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
