//! The `[trainer]` settings. `docs/learning.md` describes each.

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub encoder: String,
    pub method: Method,
    pub seed: u64,
    pub max_span_words: usize,
    /// Counted from the top. All of them, if unset.
    pub trained_layers: Option<usize>,
    pub batch_texts: usize,
    pub learning_rate: f32,
    pub head_learning_rate: f32,
    pub average_steps: usize,
    pub negatives_per_word: f32,
    pub imputation_weight: f32,
    pub window_texts: usize,
    pub window_seconds: f64,
    pub reservoir_texts: usize,
    pub replay_passes: u32,
    pub publish_seconds: f64,
    pub min_agreement: f32,
    pub keep_versions: usize,
}

/// The loss on the list's labels.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Separate losses for wrong labels and for missing ones
    Santa,
    /// Cross-entropy with negative sampling, as a baseline
    Ce,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            encoder: "distilbert/distilroberta-base".into(),
            method: Method::Santa,
            seed: 0,
            max_span_words: 10,
            trained_layers: None,
            batch_texts: 32,
            learning_rate: 3e-5,
            head_learning_rate: 5e-4,
            average_steps: 100,
            negatives_per_word: 0.35,
            imputation_weight: 0.1,
            window_texts: 512,
            window_seconds: 15.0,
            reservoir_texts: 20_000,
            replay_passes: 8,
            publish_seconds: 60.0,
            min_agreement: 50.0,
            keep_versions: 3,
        }
    }
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        const DAY: f64 = 86_400.0;
        ensure!(!self.encoder.is_empty(), "trainer.encoder is empty");
        for (key, value, allowed) in [
            ("max_span_words", self.max_span_words as f64, 1.0..=60.0),
            ("batch_texts", self.batch_texts as f64, 1.0..=4096.0),
            ("learning_rate", self.learning_rate.into(), 0.0..=1.0),
            ("head_learning_rate", self.head_learning_rate.into(), 0.0..=1.0),
            ("average_steps", self.average_steps as f64, 1.0..=1e6),
            ("negatives_per_word", self.negatives_per_word.into(), 0.0..=60.0),
            ("imputation_weight", self.imputation_weight.into(), 0.0..=1.0),
            ("window_texts", self.window_texts as f64, 1.0..=1e6),
            ("window_seconds", self.window_seconds, 0.0..=DAY),
            ("reservoir_texts", self.reservoir_texts as f64, 0.0..=1e7),
            ("replay_passes", self.replay_passes.into(), 1.0..=1e6),
            ("publish_seconds", self.publish_seconds, 0.0..=DAY),
            ("min_agreement", self.min_agreement.into(), 0.0..=100.0),
            ("keep_versions", self.keep_versions as f64, 2.0..=1e6),
        ] {
            ensure!(allowed.contains(&value), "trainer.{key} must be from {} to {}", allowed.start(), allowed.end());
        }
        Ok(())
    }
}
