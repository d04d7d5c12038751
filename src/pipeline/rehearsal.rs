//! What the roles would make of their topics as they are now, for `check` and `kb`.

use anyhow::{Context, Result, bail};

use super::lists::TopicRows;
use super::probe::Probe;
use super::tagger::Decoder;
use crate::kafka::TableReader;
use crate::kb::List;

impl Probe {
    /// For each of the topic's latest records, why it would become a dead letter, if it would.
    pub fn try_latest(&self, topic: &str) -> Result<Vec<Option<String>>> {
        let decoded = Decoder::new(self.duty.settings.clone())?.decode(&self.latest_records(topic)?)?.into_iter();
        Ok(decoded.map(|one| one.err().map(|why| format!("{}: {}", why.code, why.message))).collect())
    }

    /// The rows of the kb topic, and what is wrong with those that are refused.
    pub fn kb_topic(&self) -> Result<(List, Vec<String>)> {
        let (topic, mut rows) = (&self.duty.settings.topics.kb, TopicRows::default());
        if topic.is_empty() {
            bail!("topics.kb is empty");
        }
        let mut reader = TableReader::open(&self.duty, topic)?;
        // What is refused is kept in `rows`.
        reader.catch_up(|record| _ = rows.apply(&record)).with_context(|| format!("cannot read {topic}"))?;
        let refused = rows.refused.iter().map(|(key, (offset, reason))| {
            format!("{topic}, offset {offset}, key {:?}: {reason}", String::from_utf8_lossy(key))
        });
        Ok((rows.list(topic)?, refused.collect()))
    }
}
