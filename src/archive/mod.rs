//! Parquet tables under `<archive>/<table>/date=YYYY-MM-DD/`, and the protocol that writes each row once.
//! Knows nothing of models, and of Kafka only that a partition has offsets.
//!
//! `tables` has the columns, `commit` adds rows, `query` reads them, `maintenance` merges and removes them, and
//! `views` describes them to DuckDB.

mod commit;
mod erasures;
mod files;
mod maintenance;
mod query;
mod scan;
mod tables;
#[cfg(test)]
mod tests;
mod views;

use std::path::Path;

use anyhow::Result;

pub use commit::{
    FileWriter, JOURNALS, KnownRows, LastInput, LastRecord, PartitionLog, PartitionWriter, PendingBatch, RecordId,
    Resume,
};
pub use erasures::Erasures;
pub use maintenance::{CompactOptions, ForgetOutcome, MaintenanceRecovery};
pub use query::{ArchiveStats, ArchivedMessage, ArchivedSpan, NameSuggestion, PickedIds, Trends};
pub use scan::Days;
pub use tables::{ALL as TABLES, AnswerRow, Retag, Rows, TrainingRow};
pub use views::AnswerRules;

use crate::store::{OWNERS, Store};

#[derive(Clone)]
pub struct Archive {
    store: Store,
}

impl Archive {
    /// `location` is a folder or a URL.
    pub fn open(location: &Path) -> Result<Self> {
        Store::open(location).map(|store| Self { store })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn exists(&self) -> Result<bool> {
        let is_ours = |name: &String| [JOURNALS, OWNERS].iter().chain(&tables::ALL).any(|ours| name == ours);
        Ok(self.store.folders("")?.iter().any(is_ours))
    }

    /// Fails if no pipeline has ever used it, as is the case when the location is misspelt.
    pub fn expect_tables(&self) -> Result<()> {
        anyhow::ensure!(self.exists()?, "{} holds no archive", self.store);
        Ok(())
    }

    /// Adds what one training round used. No offsets are tied to these rows, so they need no journal.
    pub fn write_training(&self, rows: &[TrainingRow]) -> Result<()> {
        let stem = format!("window-{}", self.store.token());
        for part in tables::training_files(rows)? {
            self.store.write(&part.key(&stem), &files::encode(&part.rows)?[..])?;
        }
        Ok(())
    }
}

#[cfg(test)]
pub mod fixtures {
    use chrono::DateTime;

    use crate::records::{self, Ask, Asked, Candidate, Entity, Origin, Policy, Source, TagResult};
    use crate::text::CodePointSpan;

    /// Archives `rows` as the next flush of one partition.
    pub fn add(archive: &super::Archive, rows: super::Rows) {
        let mut writer = super::PartitionWriter::open(archive, "entities", 0).unwrap();
        let id = super::RecordId { offset: writer.last().map_or(0, |last| last.offset + 1), hash: 0 };
        *writer.push(id, 0, std::time::Instant::now()) = rows;
        writer.flush(&mut super::Erasures::read(archive).unwrap(), &[]).unwrap();
    }

    /// The result for "Zoë left.", with one entity. Those of even and odd offsets lie on different days.
    pub fn result(offset: i64) -> TagResult {
        let text = "Zoë left.";
        let source = Source { topic: "text".into(), partition: 0, offset, id: None };
        let time = DateTime::from_timestamp_millis(offset % 2 * 86_400_000 + offset).unwrap();
        let id = records::result_id(&source, time, text);
        let types = ["PER", "LOC"].map(|name| Asked { r#type: name.into(), propensity: 0.5 });
        let ask = Ask { policy: Policy::Uniform, types: types.into() };
        let entity = Entity {
            id: records::entity_id(&id, CodePointSpan { start: 0, end: 3 }, &ask),
            start: 0,
            end: 3,
            utf8: [0, 4],
            utf16: [0, 3],
            text: "Zoë".into(),
            r#type: "PER".into(),
            score: 0.9,
            origin: Origin::Model,
            kb_ids: Vec::new(),
            kb_id: None,
            kb_name: None,
            link_score: None,
            link_method: None,
            candidates: vec![Candidate { r#type: "PER".into(), score: 0.9 }],
            ask,
            field: None,
        };
        TagResult {
            schema: records::SCHEMA,
            id,
            time,
            source,
            text: Some(text.into()),
            entities: vec![entity],
            ..TagResult::default()
        }
    }
}
