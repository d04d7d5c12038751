//! Serves a model on a GPU, or in `f32` on the CPU: large batches of like lengths, one at a time.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use parking_lot::Mutex;

use super::add_results;
use crate::model::head::collector::SpanCollector;
use crate::model::input::{QueryWindow, Splitter};
use crate::model::{Batch, ComputeBackend, Neighbours, Network, Query, Shape, TextLogits, Weights};
use crate::runtime::cores;

/// Tokens in a batch, with any padding.
const GPU_BUDGET: usize = 16_384;
const CPU_BUDGET: usize = 768;
/// Text is tokenised, sorted by length and batched in groups of about this size, each while the one before is scored.
const GROUP_BYTES: usize = 256 << 10;
/// The device idles while the first group is made, so that one is small, and each is twice the one before.
const FIRST_GROUP_BYTES: usize = 32 << 10;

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

/// A batch, and the windows that it is made of.
struct Prepared {
    windows: Vec<QueryWindow>,
    batch: Batch,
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
        let mut ready = VecDeque::new();
        let mut first = 0;
        let mut group_bytes = FIRST_GROUP_BYTES;
        while first < queries.len() || !ready.is_empty() {
            let end = group_end(queries, first, group_bytes);
            let mut next = Ok(VecDeque::new());
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| next = splitter.split_all(&queries[first..end], first).map(|all| self.prepare(all)));
                self.score_group(ready, neighbours, queries, &mut results)
            })?;
            ready = next?;
            first = end;
            group_bytes = GROUP_BYTES.min(2 * group_bytes);
        }
        // Sorting by length has shuffled the windows of a long text.
        for text in &mut results {
            text.spans.sort_by_key(|logits| logits.span);
        }
        Ok(results)
    }

    /// Batches of like lengths, within the budget.
    fn prepare(&self, mut windows: Vec<QueryWindow>) -> VecDeque<Prepared> {
        windows.sort_by_key(QueryWindow::tokens);
        let budget = self.budget.load(Ordering::Relaxed);
        let mut left = windows.into_iter();
        let mut batches = VecDeque::new();
        while left.len() > 0 {
            let count = self.backend.count_fitting(left.as_slice().iter().map(QueryWindow::tokens), budget);
            let windows: Vec<_> = left.by_ref().take(count).collect();
            batches.push_back(Prepared { batch: Batch::of_all_spans(&windows), windows });
        }
        batches
    }

    fn score_group(
        &self,
        mut batches: VecDeque<Prepared>,
        neighbours: &Neighbours,
        queries: &[Query],
        results: &mut [TextLogits],
    ) -> Result<()> {
        let network = Network { shape: &self.shape, weights: &self.weights, backend: &self.backend };
        while let Some(Prepared { mut windows, batch }) = batches.pop_front() {
            cores::give_way();
            // It may have been prepared before the budget was halved.
            let lengths = windows.iter().map(QueryWindow::tokens);
            if self.backend.count_fitting(lengths, self.budget.load(Ordering::Relaxed)) < windows.len() {
                windows.extend(batches.drain(..).flat_map(|later| later.windows));
                batches = self.prepare(windows);
                continue;
            }
            let mut collector = SpanCollector::new(&windows, queries, neighbours);
            let guard = self.backend.device().is_cuda().then(|| self.gpu_lock.lock());
            if let Err(error) = network.score(&batch, &mut collector) {
                let halved = self.backend.halved_budget(error, windows.iter().map(QueryWindow::tokens))?;
                self.budget.fetch_min(halved, Ordering::Relaxed);
                windows.extend(batches.drain(..).flat_map(|later| later.windows));
                batches = self.prepare(windows);
                continue;
            }
            let budget = self.budget.load(Ordering::Relaxed);
            self.budget.store(full_budget(&self.backend).min(budget + budget.div_ceil(64)), Ordering::Relaxed);
            drop(guard);
            add_results(results, &windows, collector.finish());
        }
        Ok(())
    }
}

/// Where the group of queries that starts at `first` ends.
fn group_end(queries: &[Query], first: usize, limit: usize) -> usize {
    let mut end = first;
    let mut bytes = 0;
    while end < queries.len() && bytes < limit {
        bytes += queries[end].text.len();
        end += 1;
    }
    end
}

#[cfg(test)]
mod tests {
    use candle_core::Tensor;

    use super::*;
    use crate::kernels::testing::{assert_close, random};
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
    fn the_fused_kernels_give_the_cpus_scores_and_votes_and_report_a_nan() -> Result<()> {
        let mut model = snapshot()?;
        let states = Tensor::from_vec(random(256, 0), (1, 256), &candle_core::Device::Cpu)?;
        model.weights.0.extend(Neighbours::tensors(&states, &[1])?.0);
        let emulated = |model: &Snapshot, precision| {
            let options = Options { precision, device: DeviceChoice::Emulated, ..Options::default() };
            Model::new("test".into(), &model.definition, &model.weights, &options)
        };
        let expected = probabilities(&score_all(&serve(&model, Precision::F32)?, &TEXTS)?);
        for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Int8, 0.03)] {
            let scored = score_all(&emulated(&model, precision)?, &TEXTS)?;
            assert_close(&probabilities(&scored), &expected, tolerance, "probability");
        }
        model.weights.insert("layers.0.up.bias", (model.weights.get("layers.0.up.bias")? * f64::NAN)?);
        let scored = emulated(&model, Precision::Int8)?.score(&[Query { text: TEXTS[0], wanted: &[] }])?;
        assert!(!probabilities(&scored).is_empty() && probabilities(&scored).iter().all(|score| score.is_nan()));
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
