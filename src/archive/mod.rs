//! Parquet tables under `<archive>/<table>/date=YYYY-MM-DD/`, and the protocol that writes each row once.
//! Knows nothing of models, and of Kafka only that a partition has offsets.

mod files;
mod journal;
mod lookup;
mod resume;
mod tables;

use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::NaiveDate;

pub use journal::{Bookmark, Journal};
pub use resume::{LastRecord, Log, Mark, Resume};
pub use tables::{AnswerRow, Rows, TrainingRow};

use crate::durable;

#[derive(Clone)]
pub struct Archive {
    root: PathBuf,
}

impl Archive {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    /// Adds what one training window used. No offsets are tied to these rows, so they need no journal.
    pub fn write_training(&self, rows: &[TrainingRow]) -> Result<()> {
        let name = format!("window-{:016x}.parquet", rand::random::<u64>());
        for part in tables::training(rows)? {
            let path = self.root.join(folder(part.table, part.date)).join(&name);
            durable::replace(&path, |file| files::write(file, &part.rows))?;
        }
        Ok(())
    }
}

/// Relative to the archive's root.
fn folder(table: &str, date: NaiveDate) -> String {
    format!("{table}/date={date}")
}

#[cfg(test)]
pub mod fixtures {
    use chrono::DateTime;

    use crate::records::{self, Ask, Asked, Candidate, Entity, Origin, Policy, Source, TagResult};
    use crate::text::CodePointSpan;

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
            candidates: vec![Candidate { r#type: "PER".into(), score: 0.9 }],
            ask,
        };
        TagResult {
            schema: records::SCHEMA,
            id,
            time,
            source,
            text: Some(text.into()),
            model_version: None,
            kb_version: None,
            entities: vec![entity],
            suggestions: None,
        }
    }
}
