//! Serves the network itself: on a GPU, or in `f32` on the CPU.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use candle_core::Tensor;
use parking_lot::Mutex;

use crate::model::head::decoding::HOPELESS;
use crate::model::input::Splitter;
use crate::model::input::window::Numbered;
use crate::model::shape::Shape;
use crate::model::{Batch, ComputeBackend, NO_ENTITY, Neighbours, Network, Query, SpanLogits, TextLogits, Weights};
use crate::runtime::cores;

/// Tokens in a batch, with padding.
const GPU_BUDGET: usize = 16_384;
const CPU_BUDGET: usize = 768;
/// Text is tokenised and sorted by length in groups of about this size, each while the one before is scored.
const GROUP_BYTES: usize = 64 << 10;

pub struct DeviceEngine {
    /// First, to be dropped before the weights.
    ops: ComputeBackend,
    shape: Shape,
    weights: Weights,
    /// Halved whenever the device runs out of memory. It grows back slowly, since the lack may have been a passing one.
    budget: AtomicUsize,
    /// cuBLAS has one workspace, which two threads' streams must not use at once.
    turn: Mutex<()>,
}

fn full_budget(ops: &ComputeBackend) -> usize {
    if ops.pads() { GPU_BUDGET } else { CPU_BUDGET }
}

impl DeviceEngine {
    pub fn new(shape: &Shape, weights: &Weights, ops: ComputeBackend) -> Result<Self> {
        let place = |(name, _): (String, _)| anyhow::Ok((name.clone(), ops.place(weights.get(&name)?)?));
        let weights = Weights(shape.tensors(0).into_iter().map(place).collect::<Result<_>>()?);
        ops.device().synchronize()?;
        let budget = AtomicUsize::new(full_budget(&ops));
        Ok(Self { shape: shape.clone(), weights, ops, budget, turn: Mutex::default() })
    }

    pub fn logits(&self, splitter: &Splitter, neighbours: &Neighbours, queries: &[Query]) -> Result<Vec<TextLogits>> {
        let mut results = vec![TextLogits::default(); queries.len()];
        let (mut ready, mut next) = (Vec::new(), 0);
        while next < queries.len() || !ready.is_empty() {
            let (first, mut bytes) = (next, 0);
            // The device idles while the first group is tokenised.
            let most = if first == 0 { GROUP_BYTES / 2 } else { GROUP_BYTES };
            while next < queries.len() && bytes < most {
                (next, bytes) = (next + 1, bytes + queries[next].text.len());
            }
            let mut split = Ok(Vec::new());
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| split = split_and_sort(splitter, &queries[first..next], first));
                self.score_group(&ready, neighbours, queries, &mut results)
            })?;
            ready = split?;
        }
        // Sorting by length has shuffled the passages of a long text.
        results.iter_mut().for_each(|scored| scored.spans.sort_by_key(|scored| scored.span));
        Ok(results)
    }

    fn score_group(
        &self,
        mut passages: &[Numbered],
        neighbours: &Neighbours,
        queries: &[Query],
        results: &mut [TextLogits],
    ) -> Result<()> {
        let tokens = |(_, passage): &Numbered| passage.tokens();
        while !passages.is_empty() {
            cores::give_way();
            let _turn = self.ops.device().is_cuda().then(|| self.turn.lock());
            let budget = self.budget.load(Ordering::Relaxed);
            let (batch, rest) = passages.split_at(self.ops.count_fitting(passages.iter().map(tokens), budget));
            match self.score_batch(batch, neighbours, queries) {
                Ok(spans) => {
                    spans.into_iter().for_each(|(query, span)| results[query].spans.push(span));
                    batch.iter().for_each(|(query, passage)| results[*query].tokens += passage.owned_tokens());
                    passages = rest;
                    self.budget.store(full_budget(&self.ops).min(budget + budget.div_ceil(64)), Ordering::Relaxed);
                }
                Err(error) => {
                    self.budget.store(self.ops.halved_budget(error, batch.iter().map(tokens))?, Ordering::Relaxed);
                }
            }
        }
        Ok(())
    }

    /// The contenders, each with its query. Of the other spans, only a flag comes back from the device.
    fn score_batch(
        &self,
        passages: &[Numbered],
        neighbours: &Neighbours,
        queries: &[Query],
    ) -> Result<Vec<(usize, SpanLogits)>> {
        let mut batch = Batch::default();
        passages.iter().for_each(|(_, passage)| batch.push(passage, passage.spans()));
        let network = Network { shape: &self.shape, weights: &self.weights, backend: &self.ops };
        let states = network.states(&batch)?;
        let logits = network.logits(&states)?;
        let probabilities = candle_nn::ops::softmax_last_dim(&logits)?;
        let is_unlikely = probabilities.narrow(1, NO_ENTITY, 1)?.gt(HOPELESS)?.flatten_all()?;

        let spans = passages.iter().flat_map(|(query, one)| one.spans().map(move |span| (*query, one.bytes(span))));
        let (rows, reported): (Vec<u32>, Vec<_>) = (0..)
            .zip(spans)
            .zip(is_unlikely.to_vec1::<u8>()?)
            .filter(|((_, (query, span)), is_unlikely)| {
                *is_unlikely == 0 || queries[*query].wanted.binary_search(span).is_ok()
            })
            .map(|(numbered, _)| numbered)
            .unzip();
        // A GPU cannot launch a kernel on nothing.
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let rows = Tensor::new(rows, self.ops.device())?;
        let fetch = |all: &Tensor| all.index_select(&rows, 0)?.to_vec2::<f32>();
        let contender = |((query, span), logits): (_, Vec<f32>)| (query, SpanLogits::new(span, &logits));
        let mut found: Vec<_> = reported.into_iter().zip(fetch(&logits)?).map(contender).collect();
        if !neighbours.is_empty() {
            let with_states = found.iter_mut().zip(fetch(&states)?);
            with_states.for_each(|((_, contender), state)| neighbours.vote(&state, &mut contender.margins));
        }
        Ok(found)
    }
}

/// The passages of `queries`, which are numbered from `first`, shortest first.
fn split_and_sort(splitter: &Splitter, queries: &[Query], first: usize) -> Result<Vec<Numbered>> {
    let mut passages = splitter.split_all(queries, first)?;
    passages.sort_by_key(|(_, passage)| passage.tokens());
    Ok(passages)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::assert_close;
    use crate::model::head::decoding::SURELY_NO_ENTITY;
    use crate::model::options::{DeviceChoice, Precision};
    use crate::model::testing::stand_in;
    use crate::model::tests::{TEXTS, probabilities, score_all, serve, snapshot};
    use crate::model::{Model, Options, Scorer, Snapshot};

    fn on_stand_in(model: &Snapshot, precision: Precision, memory_tokens: usize) -> Result<Model> {
        let options = Options { precision, device: DeviceChoice::StandIn(memory_tokens), ..Options::default() };
        Model::new("test".into(), &model.definition, &model.weights, &options)
    }

    #[test]
    fn the_gpus_path_gives_each_text_the_scores_that_it_has_alone_on_the_cpu() -> Result<()> {
        let (model, long, blank) = (snapshot()?, "many words here ".repeat(11), " ".repeat(GROUP_BYTES));
        // The blank texts end groups, and one group has nothing else.
        let texts = [&long, TEXTS[0], "", TEXTS[1], &blank, &blank, TEXTS[2], TEXTS[1]];
        let cpu = serve(&model, Precision::F32)?;
        let alone: Vec<_> = texts.iter().map(|text| Ok(score_all(&cpu, &[text])?.remove(0))).collect::<Result<_>>()?;
        for (precision, memory_tokens, tolerance) in
            [(Precision::F32, usize::MAX, 1e-4), (Precision::F32, 70, 1e-4), (Precision::Int8, usize::MAX, 0.03)]
        {
            let scored = score_all(&on_stand_in(&model, precision, memory_tokens)?, &texts)?;
            assert_close(&probabilities(&scored), &probabilities(&alone), tolerance, "probability");
            assert!(scored.iter().zip(&alone).all(|(ours, alone)| ours.tokens == alone.tokens));
        }
        Ok(())
    }

    #[test]
    fn only_likely_and_wanted_spans_come_back() -> Result<()> {
        let (mut model, text) = (snapshot()?, TEXTS[0]);
        for (bias, some_are_likely) in [(2.5_f32, true), (50.0, false)] {
            model.weights.insert("head.classes.bias", Tensor::new(&[bias, 0.0, 0.0], &candle_core::Device::Cpu)?);
            let served = on_stand_in(&model, Precision::Int8, usize::MAX)?;
            let all = score_all(&served, &[text])?.remove(0).spans;
            let (likely, unlikely): (Vec<_>, Vec<_>) =
                all.iter().partition(|span| span.probabilities.iter().sum::<f32>() >= 1.0 - SURELY_NO_ENTITY);
            assert_eq!(!likely.is_empty(), some_are_likely);
            for wanted in [&[][..], &[unlikely[1].span]] {
                let mut expected: Vec<_> = likely.iter().map(|span| span.span).chain(wanted.iter().copied()).collect();
                expected.sort();
                let reported = served.score(&[Query { text, wanted }])?.remove(0).spans;
                assert_eq!(reported.iter().map(|span| span.span).collect::<Vec<_>>(), expected);
            }
        }
        Ok(())
    }

    #[test]
    fn a_halved_budget_grows_back() -> Result<()> {
        let (model, query) = (snapshot()?, || Query { text: TEXTS[1], wanted: &[] });
        let engine = DeviceEngine::new(&model.definition.shape, &model.weights, stand_in(false, 7))?;
        engine.logits(&model.definition.splitter, &Neighbours::default(), &[query(), query()])?;
        let halved = engine.budget.load(Ordering::Relaxed);
        engine.logits(&model.definition.splitter, &Neighbours::default(), &[query()])?;
        assert!(halved < 16 && engine.budget.load(Ordering::Relaxed) > halved, "{halved}");
        Ok(())
    }

    #[test]
    fn a_text_that_does_not_fit_alone_is_an_error() -> Result<()> {
        let error = score_all(&on_stand_in(&snapshot()?, Precision::Int8, 10)?, &TEXTS).unwrap_err();
        assert!(format!("{error:#}").contains("too little free memory"), "{error:#}");
        Ok(())
    }

    #[test]
    fn a_batchs_padding_counts_against_the_budget_where_there_is_any() {
        let (padding, packing) = (stand_in(true, 0), ComputeBackend::cpu(crate::kernels::Products::F32));
        let lengths = [2, 7, 8, 9, 3];
        assert_eq!([padding, packing].map(|ops| ops.count_fitting(lengths.into_iter(), 32)), [3, 5]);
    }
}
