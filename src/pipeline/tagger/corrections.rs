//! The corrections topic, read into the tagger.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::kafka::Record;
use crate::pipeline::follower::Table;
use crate::records::Corrections;
use crate::tag::{CorrectedTexts, Tagger};

pub struct CorrectionTable {
    tagger: Arc<Tagger>,
    /// Until the topic has been read to its end, so that no superseded correction is ever applied.
    gathered: Option<CorrectedTexts>,
}

impl CorrectionTable {
    pub fn new(tagger: Arc<Tagger>) -> Self {
        Self { tagger, gathered: Some(CorrectedTexts::default()) }
    }
}

impl Table for CorrectionTable {
    fn apply(&mut self, record: &Record) -> Result<()> {
        let key = str::from_utf8(record.key.as_deref().unwrap_or_default())?.parse().context("its key is no text's")?;
        let value = record.value.as_deref().map(Corrections::parse).transpose()?;
        let texts = self.gathered.as_ref().unwrap_or(&self.tagger.corrections);
        texts.set(key, value.map_or_else(Vec::new, |value| value.corrections));
        Ok(())
    }

    fn settle(&mut self, _is_pause: bool) {
        if let Some(all) = self.gathered.take() {
            self.tagger.corrections.replace(all);
        }
    }
}
