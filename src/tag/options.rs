//! The `[tagger]` section of the settings.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How many types `candidates` and `ask` list.
    pub top_k: usize,
    /// The chance that `ask` is drawn uniformly instead of being the top types.
    pub explore: f64,
    /// The list's part in a listed name's score. From 0.5 up, the model cannot drop such a name by itself.
    pub list_weight: f32,
    /// Whether a result repeats the message's text.
    pub include_text: bool,
    /// Memory for the model's scores of recent texts; 0 for none.
    pub cache_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { top_k: 3, explore: 0.1, list_weight: 0.4, include_text: true, cache_bytes: 16 << 20 }
    }
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        let Self { top_k, explore, list_weight, .. } = self;
        ensure!(*top_k > 0, "tagger.top_k must be at least 1");
        ensure!((0.0..=1.0).contains(explore), "tagger.explore must be from 0 to 1, not {explore}");
        ensure!((0.0..=1.0).contains(list_weight), "tagger.list_weight must be from 0 to 1, not {list_weight}");
        Ok(())
    }
}
