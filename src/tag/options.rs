//! The `[tagger]` section of the settings.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Quality;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How many types `candidates` and `ask` list.
    pub top_k: usize,
    /// The chance that `ask` is drawn uniformly instead of being the top types.
    pub explore: f64,
    /// The most doubtful spans that a result lists beside its entities.
    pub suggestions: usize,
    /// The share of results that may list any.
    pub suggestion_share: f64,
    /// The list's part in a listed name's score. From 0.5 up, the model cannot drop such a name by itself.
    pub list_weight: f32,
    /// Whether a result repeats the message's text.
    pub include_text: bool,
    /// Memory for the model's scores of recent texts; 0 for none.
    pub cache_bytes: usize,
    /// The least that a tagger may fall back to when it cannot keep up.
    pub lowest_quality: Quality,
    /// Whether a student passes the texts that it is unsure of to its teacher.
    pub cascade: bool,
    /// The mistakes that it must expect in a text to do so.
    pub cascade_doubt: f32,
    /// The most that the teacher gets of the recent words.
    pub cascade_share: f32,
    /// The teacher gets nothing that would make an input wait longer.
    pub cascade_lag_seconds: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            top_k: 3,
            explore: 0.1,
            suggestions: 0,
            suggestion_share: 1.0,
            list_weight: 0.4,
            include_text: true,
            cache_bytes: 16 << 20,
            lowest_quality: Quality::List,
            cascade: false,
            cascade_doubt: 0.1,
            cascade_share: 0.25,
            cascade_lag_seconds: 2.0,
        }
    }
}

impl Options {
    pub(super) fn cascade_lag(&self) -> Duration {
        Duration::from_secs_f64(self.cascade_lag_seconds)
    }

    pub fn validate(&self) -> Result<()> {
        ensure!(self.top_k > 0, "tagger.top_k must be at least 1");
        for (key, value, most) in [
            ("explore", self.explore, 1.0),
            ("suggestion_share", self.suggestion_share, 1.0),
            ("list_weight", self.list_weight.into(), 1.0),
            ("cascade_doubt", self.cascade_doubt.into(), 1e6),
            ("cascade_share", self.cascade_share.into(), 1.0),
            ("cascade_lag_seconds", self.cascade_lag_seconds, 86_400.0),
        ] {
            ensure!((0.0..=most).contains(&value), "tagger.{key} must be from 0 to {most}, not {}", value as f32);
        }
        Ok(())
    }
}
