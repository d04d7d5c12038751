//! The corrections topic, read into the tagger.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::kafka::Record;
use crate::pipeline::follower::MaterializedView;
use crate::records::Corrections;
use crate::tag::{CorrectedTexts, Tagger};

pub struct CorrectionsView {
    tagger: Arc<Tagger>,
    /// Until the topic has been read to its end, so that no superseded correction is ever applied.
    unpublished: Option<CorrectedTexts>,
}

impl CorrectionsView {
    pub fn new(tagger: Arc<Tagger>) -> Self {
        Self { tagger, unpublished: Some(CorrectedTexts::default()) }
    }
}

impl MaterializedView for CorrectionsView {
    fn apply(&mut self, record: &Record) -> Result<()> {
        let key = str::from_utf8(record.key.as_deref().unwrap_or_default())?.parse().context("its key is no text's")?;
        let corrections = match &record.value {
            Some(value) => Corrections::parse(value)?.corrections,
            None => Vec::new(),
        };
        self.unpublished.as_ref().unwrap_or(&self.tagger.corrections).set(key, corrections);
        Ok(())
    }

    fn publish(&mut self, _is_idle: bool) {
        if let Some(all) = self.unpublished.take() {
            self.tagger.corrections.replace(all);
        }
    }
}
