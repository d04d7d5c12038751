//! Reports on each fused kernel, compares the GPU with the CPU on a random model, and measures its speed. All go
//! through the product's own code.

pub mod command;
mod outcome;

use std::io::Write;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rand::prelude::*;

use self::outcome::Outcome;
use crate::feedback::{Example, Label};
use crate::kernels::Kernels;
use crate::kernels::gpu::{FusedKernels, Operation};
use crate::learn::{self, Learner, TrainingItem};
use crate::model::{
    self, DeviceChoice, Encoder, Model, Precision, Query, Scorer, Shape, Snapshot, Transformer, random_model,
};
use crate::text::words;

const TYPES: [&str; 4] = ["LOC", "MISC", "ORG", "PER"];
const WORDS_IN_A_TEXT: RangeInclusive<usize> = 8..=52;

pub struct Check {
    device: DeviceChoice,
    shape: Shape,
    /// In a call to the model, and in a round of training.
    timed_texts: usize,
    /// For each figure.
    timed_for: Duration,
}

/// A random model, and random texts for it.
struct Fixture {
    model: Snapshot,
    /// Of many lengths.
    items: Vec<TrainingItem>,
    /// Of one length, so that every device takes them in the same order.
    equal_length_items: Vec<TrainingItem>,
}

impl Check {
    /// The encoder has the sizes of BERT-base.
    pub fn base_size(device: DeviceChoice) -> Self {
        let sizes = Transformer { positions: 512, layers: 12, heads: 12, inner_width: 3072, norm_epsilon: 1e-12 };
        let encoder = Encoder::Transformer(sizes);
        let shape = Shape { vocabulary: 4000, width: 768, encoder, span_width: 256, max_span_words: 10 };
        Self { device, shape, timed_texts: 4096, timed_for: Duration::from_secs(3) }
    }

    /// Fails if a fused kernel is not in use, or the devices disagree.
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let began = Instant::now();
        let [exact, fast] = [Precision::F32, Precision::Int8].map(|precision| self.options(precision));
        let unfused = model::Options { kernels: Kernels::Portable, ..fast.clone() };
        // Before the slow part, in case there is no GPU.
        let backends = [exact.training_backend()?, fast.training_backend()?];
        let [exact_name, fast_name] = backends.each_ref().map(|backend| backend.name());
        let fixture = self.fixture()?;
        let mut disagreements = 0;
        let expected = Outcome::on_cpu(&fixture)?;
        for (name, kind, options) in [
            (exact_name, "fused", &exact),
            (fast_name, "fused", &fast),
            (fast_name, "by candle's operations", &unfused),
        ] {
            writeln!(out, "{name}, {kind}, against the CPU in f32")?;
            disagreements += Outcome::on_gpu(&fixture, options)?.compare(&expected, out)?;
        }
        self.write_speeds(&fixture, fast_name, [&fast, &unfused], out)?;
        // Last, since a kernel may have failed in any of the above.
        let mut unused = 0;
        for backend in &backends {
            writeln!(out, "{}, each fused operation against candle's", backend.name())?;
            unused += write_kernels(backend.as_gpu().and_then(|gpu| gpu.kernels()), out)?;
        }
        writeln!(out, "The check took {} s.", began.elapsed().as_secs())?;
        ensure!(disagreements == 0, "the GPU disagrees with the CPU in {disagreements} comparisons");
        ensure!(unused == 0, "the GPU agrees with the CPU, but candle stands in for {unused} fused operations");
        Ok(writeln!(out, "The GPU agrees with the CPU.")?)
    }

    fn write_speeds(
        &self,
        fixture: &Fixture,
        name: &str,
        paths: [&model::Options; 2],
        out: &mut impl Write,
    ) -> Result<()> {
        writeln!(out, "{name}, {} layers of width {}, in tokens/s", self.shape.layers(), self.shape.width)?;
        writeln!(out, "  {:<32}{:>10}{:>10}", "", "fused", "candle's")?;
        let [fused, unfused] = paths.map(|options| self.inference_speed(fixture, options));
        writeln!(out, "  {:<32}{:>10.0}{:>10.0}", "inference", fused?, unfused?)?;
        for batch_texts in [learn::Options::default().batch_texts, 256] {
            let [fused, unfused] = paths.map(|options| self.training_speed(fixture, options, batch_texts));
            writeln!(
                out,
                "  {:<32}{:>10.0}{:>10.0}",
                format!("training, {batch_texts} texts a step"),
                fused?,
                unfused?
            )?;
        }
        Ok(())
    }

    fn options(&self, precision: Precision) -> model::Options {
        model::Options { device: self.device, precision, ..model::Options::default() }
    }

    fn fixture(&self) -> Result<Fixture> {
        let mut rng = StdRng::seed_from_u64(0);
        let (model, known) = random_model(self.shape.clone(), TYPES.map(String::from).into(), &mut rng)?;
        let items = (0..self.timed_texts).map(|_| random_item(&known, WORDS_IN_A_TEXT, &mut rng)).collect();
        let equal_length_items = (0..8).map(|_| random_item(&known, 20..=20, &mut rng)).collect();
        Ok(Fixture { model, items, equal_length_items })
    }

    /// From raw text to scored spans.
    fn inference_speed(&self, fixture: &Fixture, options: &model::Options) -> Result<f64> {
        let Snapshot { definition, weights, .. } = &fixture.model;
        // An untrained model takes every span for an entity, and a trained one few.
        let mut weights = weights.clone();
        let mut bias = [0.0_f32; TYPES.len() + 1];
        bias[model::NO_ENTITY] = 5.0;
        weights.insert("head.classes.bias", candle_core::Tensor::new(&bias, &candle_core::Device::Cpu)?);
        let model = Model::new(String::new(), definition, &weights, options)?;
        let queries: Vec<_> = fixture.items.iter().map(|one| Query { text: &one.example.text, wanted: &[] }).collect();
        model.score(&queries)?;
        let began = Instant::now();
        let mut tokens = 0;
        while tokens == 0 || began.elapsed() < self.timed_for {
            tokens += model.score(&queries)?.iter().map(|scored| scored.tokens).sum::<usize>();
        }
        Ok(tokens as f64 / began.elapsed().as_secs_f64())
    }

    fn training_speed(&self, fixture: &Fixture, options: &model::Options, batch_texts: usize) -> Result<f64> {
        let learn_options = learn::Options { batch_texts, rest: false, ..learn::Options::default() };
        let setup = learn::Setup { options: learn_options, model: options.clone(), ..learn::Setup::default() };
        let mut learner = Learner::starting_from(&setup, fixture.model.clone())?;
        learner.learn(&fixture.items, &mut |_| false)?;
        learner.take_tokens_per_second();
        // Steps go from short texts to long ones and start again, so whole rounds are timed.
        let began = Instant::now();
        let round = &fixture.items[..fixture.items.len().min(8 * batch_texts)];
        loop {
            learner.learn(round, &mut |_| true)?;
            if began.elapsed() >= self.timed_for {
                return Ok(learner.take_tokens_per_second());
            }
        }
    }
}

/// Writes how each operation fared, and returns how many are not in use.
fn write_kernels(kernels: Option<&FusedKernels>, out: &mut impl Write) -> Result<usize> {
    let mut unused = 0;
    for (operation, name) in Operation::NAMED {
        match kernels.map_or(Err("the kernels could not be loaded"), |kernels| kernels.status(operation)) {
            Ok(distance) => writeln!(out, "  {name:<24}differs by {distance:.6}  in use")?,
            Err(fault) => {
                writeln!(out, "  {name:<24}NOT USED: {fault}")?;
                unused += 1;
            }
        }
    }
    Ok(unused)
}

/// A text of `known` words, with a label on every tenth.
fn random_item(known: &[String], lengths: RangeInclusive<usize>, rng: &mut StdRng) -> TrainingItem {
    let count = rng.random_range(lengths);
    let text = known.choose_multiple(rng, count).cloned().collect::<Vec<_>>().join(" ");
    let mut labels = Vec::new();
    for span in words(&text).into_iter().step_by(10) {
        labels.push(Label::new(span, TYPES[rng.random_range(0..TYPES.len())]));
    }
    TrainingItem::from(Example { text, labels, ..Example::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn small() -> Check {
        let check = Check::base_size(DeviceChoice::StandIn(usize::MAX));
        let sizes = Transformer { positions: 512, layers: 2, heads: 4, inner_width: 48, norm_epsilon: 1e-12 };
        let shape =
            Shape { vocabulary: 99, width: 32, encoder: Encoder::Transformer(sizes), span_width: 32, ..check.shape };
        Check { shape, timed_texts: 8, timed_for: Duration::ZERO, ..check }
    }

    #[test]
    fn the_check_passes_with_the_emulator_standing_in_for_the_gpu() -> Result<()> {
        let mut check = Check { device: DeviceChoice::Emulated, timed_texts: 2, ..small() };
        check.shape.max_span_words = 3;
        let mut report = Vec::new();
        let verdict = check.run(&mut report);
        let report = String::from_utf8(report)?;
        assert!(verdict.is_ok(), "{report}");
        let counts = [" ok\n", " in use\n", "  inference", "  training"].map(|line| report.matches(line).count());
        assert_eq!(counts, [9, 2 * Operation::NAMED.len(), 1, 2], "{report}");
        assert!(report.contains("GPU f32") && report.contains("GPU bf16"), "{report}");
        Ok(())
    }

    #[test]
    fn without_the_fused_kernels_the_check_fails_and_says_that_the_results_are_right() {
        let mut report = Vec::new();
        let error = Check { timed_texts: 2, ..small() }.run(&mut report).unwrap_err().to_string();
        assert!(error.contains("agrees with the CPU, but candle stands in"), "{error}");
        assert_eq!(String::from_utf8_lossy(&report).matches("NOT USED").count(), 2 * Operation::NAMED.len());
    }

    #[test]
    fn a_device_that_computes_wrongly_fails_every_comparison() -> Result<()> {
        let check = small();
        let fixture = small().fixture()?;
        let expected = Outcome::on_cpu(&fixture)?;
        for factor in [-4.0, f64::NAN] {
            let mut faulty = check.fixture()?;
            let name = "layers.1.down.weight";
            faulty.model.weights.insert(name, (fixture.model.weights.get(name)? * factor)?);
            let outcome = Outcome::on_gpu(&faulty, &check.options(Precision::Int8))?;
            assert_eq!(outcome.compare(&expected, &mut Vec::new())?, 3, "{factor}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "takes minutes; shows how much of each limit rounding alone takes up"]
    fn the_limits_allow_for_rounding_at_base_size() -> Result<()> {
        let check = Check::base_size(DeviceChoice::StandIn(usize::MAX));
        let check = Check { timed_texts: 8, ..check };
        let fixture = check.fixture()?;
        let outcome = Outcome::on_gpu(&fixture, &check.options(Precision::Int8))?;
        assert_eq!(outcome.compare(&Outcome::on_cpu(&fixture)?, &mut std::io::stdout())?, 0);
        Ok(())
    }

    #[test]
    #[cfg(not(feature = "cuda"))]
    fn without_a_gpu_the_check_says_so_and_does_not_fall_back() {
        let error = Check::base_size(DeviceChoice::Cuda).run(&mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("no GPU can be used"), "{error:#}");
    }
}
