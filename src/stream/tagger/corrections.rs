//! The corrections topic, read into the tagger.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::records::Corrections;
use crate::stream::follower::Table;
use crate::stream::kafka::Record;
use crate::tag::Tagger;

pub struct CorrectionTable(pub Arc<Tagger>);

impl Table for CorrectionTable {
    fn apply(&mut self, record: &Record) -> Result<()> {
        let key = str::from_utf8(record.key.as_deref().unwrap_or_default())?.parse().context("its key is no text's")?;
        let value = record.value.as_deref().map(Corrections::parse).transpose()?;
        self.0.corrections.set(key, value.map_or_else(Vec::new, |value| value.corrections));
        Ok(())
    }
}
