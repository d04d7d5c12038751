//! Serves a model on a GPU, or in `f32` on the CPU: large batches of like lengths, one at a time.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use parking_lot::Mutex;

use super::add_results;
use crate::model::head::collector::SpanCollector;
use crate::model::input::{QueryWindow, Splitter};
use crate::model::{Batch, ComputeBackend, Neighbours, Network, Query, Shape, TextLogits, Weights};
use crate::runtime::cores;

/// Tokens in a batch, with padding.
const GPU_BUDGET: usize = 16_384;
const CPU_BUDGET: usize = 768;
/// Text is tokenised and sorted by length in groups of about this size, each while the one before is scored.
const GROUP_BYTES: usize = 64 << 10;

pub struct FloatEngine {
    /// First, to be dropped before the weights.
    backend: ComputeBackend,
    shape: Shape,
    weights: Weights,
    /// Halved whenever the device runs out of memory. It grows back slowly, since the lack may have been a passing one.
    budget: AtomicUsize,
    /// cuBLAS has one workspace, which two threads' streams must not use at once.
    gpu_lock: Mutex<()>,
}

fn full_budget(backend: &ComputeBackend) -> usize {
    if backend.is_cpu() { CPU_BUDGET } else { GPU_BUDGET }
}

impl FloatEngine {
    pub fn new(shape: &Shape, weights: &Weights, backend: ComputeBackend) -> Result<Self> {
        let mut placed = Weights::default();
        for (name, _) in shape.tensors(0) {
            placed.insert(&name, backend.place(weights.get(&name)?)?);
        }
        backend.device().synchronize()?;
        let budget = AtomicUsize::new(full_budget(&backend));
        Ok(Self { backend, shape: shape.clone(), weights: placed, budget, gpu_lock: Mutex::default() })
    }

    pub fn logits(&self, splitter: &Splitter, neighbours: &Neighbours, queries: &[Query]) -> Result<Vec<TextLogits>> {
        let mut results = vec![TextLogits::default(); queries.len()];
        let mut ready = Vec::new();
        let mut first = 0;
        while first < queries.len() || !ready.is_empty() {
            let end = group_end(queries, first);
            let mut next = Ok(Vec::new());
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| next = split_and_sort(splitter, &queries[first..end], first));
                self.score_group(&ready, neighbours, queries, &mut results)
            })?;
            ready = next?;
            first = end;
        }
        // Sorting by length has shuffled the windows of a long text.
        for text in &mut results {
            text.spans.sort_by_key(|logits| logits.span);
        }
        Ok(results)
    }

    fn score_group(
        &self,
        mut windows: &[QueryWindow],
        neighbours: &Neighbours,
        queries: &[Query],
        results: &mut [TextLogits],
    ) -> Result<()> {
        let network = Network { shape: &self.shape, weights: &self.weights, backend: &self.backend };
        while !windows.is_empty() {
            cores::give_way();
            let _guard = self.backend.device().is_cuda().then(|| self.gpu_lock.lock());
            let budget = self.budget.load(Ordering::Relaxed);
            let count = self.backend.count_fitting(windows.iter().map(QueryWindow::tokens), budget);
            let (batch, rest) = windows.split_at(count);

            let mut collector = SpanCollector::new(batch, queries, neighbours);
            let next_budget = match network.score(&Batch::of_all_spans(batch), &mut collector) {
                Ok(()) => {
                    add_results(results, batch, collector.finish());
                    windows = rest;
                    full_budget(&self.backend).min(budget + budget.div_ceil(64))
                }
                Err(error) => self.backend.halved_budget(error, batch.iter().map(QueryWindow::tokens))?,
            };
            self.budget.store(next_budget, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Where the group of queries that starts at `first` ends.
fn group_end(queries: &[Query], first: usize) -> usize {
    // The device idles while the first group is tokenised.
    let limit = if first == 0 { GROUP_BYTES / 2 } else { GROUP_BYTES };
    let mut end = first;
    let mut bytes = 0;
    while end < queries.len() && bytes < limit {
        bytes += queries[end].text.len();
        end += 1;
    }
    end
}

/// The windows of `queries`, which are numbered from `first`, shortest first.
fn split_and_sort(splitter: &Splitter, queries: &[Query], first: usize) -> Result<Vec<QueryWindow>> {
    let mut windows = splitter.split_all(queries, first)?;
    windows.sort_by_key(QueryWindow::tokens);
    Ok(windows)
}

#[cfg(test)]
mod tests {
    use candle_core::Tensor;

    use super::*;
    use crate::kernels::testing::assert_close;
    use crate::model::head::decoding::REPORTING_THRESHOLD;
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
        let model = snapshot()?;
        let long = "many words here ".repeat(11);
        let blank = " ".repeat(GROUP_BYTES);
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
        let mut model = snapshot()?;
        let text = TEXTS[0];
        for (bias, some_are_likely) in [(2.5_f32, true), (50.0, false)] {
            model.weights.insert("head.classes.bias", Tensor::new(&[bias, 0.0, 0.0], &candle_core::Device::Cpu)?);
            let served = on_stand_in(&model, Precision::Int8, usize::MAX)?;
            let all = score_all(&served, &[text])?.remove(0).spans;
            let (likely, unlikely): (Vec<_>, Vec<_>) =
                all.iter().partition(|span| span.probabilities.iter().sum::<f32>() >= 1.0 - REPORTING_THRESHOLD);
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
        let model = snapshot()?;
        let query = || Query { text: TEXTS[1], wanted: &[] };
        let engine = FloatEngine::new(&model.definition.shape, &model.weights, stand_in(false, 7))?;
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
}
