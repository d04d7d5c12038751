//! The `[trainer]` settings. `docs/settings.md` describes each.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{FeedbackMethod, labeller};
use crate::feedback::{Example, ReplayLimits};
use crate::kb::KnowledgeBase;
use crate::model::{self, Scorer};
use crate::records::check_type;
use crate::{tag, text};

/// All that training is told.
#[derive(Clone, Default)]
pub struct Setup {
    pub options: Options,
    pub model: model::Options,
    /// Empty where the labels come from a file.
    pub kb: Arc<KnowledgeBase>,
    /// A further source of labels.
    pub pretrained: Option<Arc<dyn Scorer>>,
    /// How models are served, for the gate's gold file.
    pub tagger: tag::Options,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// If unset, as suits the texts' language.
    pub encoder: Option<String>,
    /// If unset, as the store's model has it.
    pub distil: Option<bool>,
    pub method: Method,
    pub parts: Parts,
    pub list_coverage: f32,
    pub seed: u64,
    pub max_span_words: usize,
    /// Counted from the top. All of them, if unset.
    pub trained_layers: Option<usize>,
    pub batch_texts: usize,
    pub learning_rate: f32,
    pub head_learning_rate: f32,
    pub light_learning_rate: f32,
    pub average_steps: usize,
    pub negatives_per_word: f32,
    pub feedback_method: FeedbackMethod,
    pub imputation_weight: f32,
    pub user_weight: f32,
    /// The share of all names that people answer on. In real use no answer is no evidence, so only `simulate` sets it.
    #[serde(skip)]
    pub answer_coverage: f32,
    pub types: Vec<String>,
    pub retired_types: Vec<String>,
    pub new_type_users: Option<usize>,
    pub only_known_types: bool,
    pub window_texts: usize,
    pub window_seconds: f64,
    pub reservoir_texts: usize,
    pub replay_passes: u32,
    pub skip_repeats: bool,
    pub rest: bool,
    pub publish_seconds: f64,
    pub gold: Option<PathBuf>,
    pub gate_tolerance: f32,
    pub min_agreement: f32,
    pub keep_versions: usize,
    /// How long a trainer may be silent before one that stands by takes its place.
    pub takeover_seconds: f64,
}

/// The loss on the list's labels.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Losses that allow for wrong labels and for missing ones
    Santa,
    /// Cross-entropy with negative sampling, as a baseline
    Ce,
}

/// The parts of [`Method::Santa`].
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parts {
    pub memory: bool,
    pub focal: bool,
    pub contrast: bool,
    pub gce: bool,
    pub sparsity: bool,
    pub mixup: bool,
    pub neighbours: bool,
    pub bootstrap: bool,
    pub readings: bool,
    #[serde(rename = "teacher")]
    pub pseudo_labels: bool,
    pub swaps: bool,
    pub disguises: bool,
    pub calibration: bool,
}

impl Parts {
    pub const fn all(on: bool) -> Self {
        Self {
            memory: on,
            focal: on,
            contrast: on,
            gce: on,
            sparsity: on,
            mixup: on,
            neighbours: on,
            bootstrap: on,
            readings: on,
            pseudo_labels: on,
            swaps: on,
            disguises: on,
            calibration: on,
        }
    }
}

impl Default for Parts {
    fn default() -> Self {
        Self::all(true)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            encoder: None,
            distil: None,
            method: Method::Santa,
            parts: Parts::default(),
            list_coverage: 0.75,
            seed: 0,
            max_span_words: 10,
            trained_layers: None,
            batch_texts: 16,
            learning_rate: 5e-5,
            head_learning_rate: 1e-3,
            light_learning_rate: 2e-3,
            average_steps: 100,
            negatives_per_word: 0.35,
            feedback_method: FeedbackMethod::Combined,
            imputation_weight: 0.1,
            user_weight: 256.0,
            answer_coverage: 0.0,
            types: Vec::new(),
            retired_types: Vec::new(),
            new_type_users: None,
            only_known_types: false,
            window_texts: 512,
            window_seconds: 15.0,
            reservoir_texts: 20_000,
            replay_passes: 8,
            skip_repeats: true,
            rest: true,
            publish_seconds: 60.0,
            gold: None,
            gate_tolerance: 1.5,
            min_agreement: 50.0,
            keep_versions: 3,
            takeover_seconds: 15.0,
        }
    }
}

/// A fixed effort over the root of the number of texts: few texts need more epochs.
pub fn default_epochs(texts: usize, is_light: bool) -> usize {
    let (effort, most) = if is_light { (1200.0, 60) } else { (150.0, 20) };
    ((effort / (texts as f64).sqrt()).round() as usize).clamp(1, most)
}

impl Setup {
    /// Fewer for a short list, so that its model takes minutes.
    pub fn default_epochs(&self, examples: &[Example], is_light: bool) -> usize {
        const BOOTSTRAPPED_BYTES: f64 = 500_000.0;
        let usual = default_epochs(examples.iter().map(Example::cost).sum(), is_light);
        if is_light || !self.options.parts().bootstrap || !labeller::is_short(&self.kb, 0) {
            return usual;
        }
        let bytes: usize = examples.iter().map(|example| example.text.len()).sum();
        ((BOOTSTRAPPED_BYTES / bytes as f64).round() as usize).clamp(1, usual)
    }
}

impl Options {
    /// The one that is set, or else the one for English.
    pub fn encoder(&self) -> &str {
        self.encoder.as_deref().unwrap_or(model::DEFAULT_ENCODER)
    }

    /// If no encoder is set and `texts` are not English, sets the multilingual one. Says whether it has.
    pub(super) fn choose_encoder<'a>(&mut self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        let Some(language) = self.encoder.is_none().then(|| text::other_language(texts)).flatten() else {
            return false;
        };
        let (english, multilingual) = (model::DEFAULT_ENCODER, model::MULTILINGUAL_ENCODER);
        let fetched = model::fetch_encoder(multilingual);
        match &fetched {
            Ok(_) => tracing::info!(
                "the texts are in {language}, so the encoder is {multilingual}; trainer.encoder sets another"
            ),
            Err(error) => tracing::warn!("the texts are in {language}, but the encoder stays {english}: {error:#}"),
        }
        self.encoder = Some(if fetched.is_ok() { multilingual } else { english }.into());
        fetched.is_ok()
    }

    /// The parts in effect. Pseudo-labels act through the loss on readings, and so go with it.
    pub fn parts(&self) -> Parts {
        match self.method {
            Method::Santa => Parts { pseudo_labels: self.parts.pseudo_labels && self.parts.readings, ..self.parts },
            Method::Ce => Parts::all(false),
        }
    }

    pub(super) fn replay_limits(&self) -> ReplayLimits {
        let favours_refusals = self.feedback_method.learns_from_none();
        ReplayLimits { round_texts: self.window_texts, passes: self.replay_passes, favours_refusals }
    }

    /// Whether a span with no label and no answer is less likely a name for that.
    pub(super) fn has_negatives(&self, example: &Example) -> bool {
        !example.is_unlabelled || self.answer_coverage > 0.0
    }

    /// The light encoder starts from nothing, so its steps are larger, its average is longer, and that knows too
    /// little to make pseudo-labels.
    pub(super) fn for_light(&self) -> Self {
        const LONGER_AVERAGE: usize = 10;
        let (rate, average_steps) = (self.light_learning_rate, LONGER_AVERAGE * self.average_steps);
        let parts = Parts { pseudo_labels: false, ..self.parts };
        Self { learning_rate: rate, head_learning_rate: rate, average_steps, parts, ..self.clone() }
    }

    pub fn validate(&self) -> Result<()> {
        const DAY: f64 = 86_400.0;
        ensure!(!self.encoder().is_empty(), "trainer.encoder is empty");
        ensure!(
            self.distil != Some(true) || self.encoder() != model::LIGHT,
            "with trainer.distil, trainer.encoder names the teacher, which must be a transformer: the student is always light"
        );
        ensure!(
            self.distil != Some(true) || self.reservoir_texts > 0,
            "with trainer.distil, trainer.reservoir_texts must be above 0: the student learns from those texts"
        );
        self.types.iter().try_for_each(|name| check_type("a type in trainer.types", name))?;
        if let Some(name) = self.types.iter().find(|name| self.retired_types.contains(name)) {
            bail!("{name:?} is in both trainer.types and trainer.retired_types");
        }
        for (key, value, allowed) in [
            ("max_span_words", self.max_span_words as f64, 1.0..=60.0),
            ("list_coverage", self.list_coverage.into(), 0.0..=1.0),
            ("batch_texts", self.batch_texts as f64, 1.0..=4096.0),
            ("learning_rate", self.learning_rate.into(), 0.0..=1.0),
            ("head_learning_rate", self.head_learning_rate.into(), 0.0..=1.0),
            ("light_learning_rate", self.light_learning_rate.into(), 0.0..=1.0),
            ("average_steps", self.average_steps as f64, 1.0..=1e6),
            ("negatives_per_word", self.negatives_per_word.into(), 0.0..=60.0),
            ("imputation_weight", self.imputation_weight.into(), 0.0..=1.0),
            ("user_weight", self.user_weight.into(), 1.0..=1e9),
            ("new_type_users", self.new_type_users.unwrap_or(1) as f64, 1.0..=1e6),
            ("window_texts", self.window_texts as f64, 1.0..=1e6),
            ("window_seconds", self.window_seconds, 0.0..=DAY),
            ("reservoir_texts", self.reservoir_texts as f64, 0.0..=1e7),
            ("replay_passes", self.replay_passes.into(), 1.0..=1e6),
            ("publish_seconds", self.publish_seconds, 0.0..=DAY),
            ("min_agreement", self.min_agreement.into(), 0.0..=100.0),
            ("gate_tolerance", self.gate_tolerance.into(), 0.0..=100.0),
            ("keep_versions", self.keep_versions as f64, 2.0..=1e6),
            ("takeover_seconds", self.takeover_seconds, 1.0..=DAY),
        ] {
            ensure!(allowed.contains(&value), "trainer.{key} must be from {} to {}", allowed.start(), allowed.end());
        }
        Ok(())
    }
}
