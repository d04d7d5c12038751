//! The corrections topic, read into the tagger.

use std::sync::Arc;

use anyhow::Result;

use crate::kafka::Record;
use crate::pipeline::follower::MaterializedView;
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
        let texts = self.unpublished.as_ref().unwrap_or(&self.tagger.corrections);
        texts.apply(record.key.as_deref(), record.value.as_deref())
    }

    fn publish(&mut self, _is_idle: bool) {
        if let Some(all) = self.unpublished.take() {
            self.tagger.corrections.replace(all);
        }
    }
}
