//! One partition's journal, and the rows that wait for it.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::journal::{Journal, PartitionCheckpoint};
use super::{RecordId, last_inputs};
use crate::archive::{Archive, Erasures, Rows, files};

pub const JOURNALS: &str = "_journal";

pub struct PartitionWriter {
    archive: Archive,
    journal: Journal,
    topic: String,
    partition: i32,
    batch: Option<PendingBatch>,
}

pub struct PendingBatch {
    pub rows: Rows,
    first_offset: i64,
    pub last: RecordId,
    pub bytes: usize,
    pub began: Instant,
}

impl PartitionWriter {
    /// Finishes the flush that the partition's last owner may have left half done.
    pub fn open(archive: &Archive, topic: &str, partition: i32) -> Result<Self> {
        let journal = Journal::open(&archive.store, format!("{JOURNALS}/{topic}/{partition}"))?;
        Ok(Self { archive: archive.clone(), journal, topic: topic.into(), partition, batch: None })
    }

    /// The last record that is archived.
    pub fn last(&self) -> Option<RecordId> {
        self.journal.checkpoint().map(|checkpoint| checkpoint.last)
    }

    /// What the last flush was given.
    pub fn answer_ids(&self) -> &[u64] {
        self.journal.checkpoint().map_or(&[], |checkpoint| &checkpoint.answer_ids)
    }

    pub fn batch(&self) -> Option<&PendingBatch> {
        self.batch.as_ref()
    }

    /// Counts the next record, and gives the place for its rows.
    pub fn push(&mut self, record: RecordId, bytes: usize, now: Instant) -> &mut Rows {
        let empty =
            || PendingBatch { rows: Rows::default(), first_offset: record.offset, last: record, bytes: 0, began: now };
        let batch = self.batch.get_or_insert_with(empty);
        batch.last = record;
        batch.bytes += bytes;
        &mut batch.rows
    }

    /// Archives the rows that wait, if any do. After an error the writer is of no further use.
    pub fn flush(&mut self, erasures: &mut Erasures, answer_ids: &[u64]) -> Result<()> {
        let Some(PendingBatch { mut rows, first_offset, last, .. }) = self.batch.take() else { return Ok(()) };
        let (topic, partition) = (&self.topic, self.partition);
        let before = self.last();
        let earlier = self.journal.checkpoint().map_or(&[][..], |checkpoint| &checkpoint.inputs);
        // Only a command's journal has a name that no topic can have.
        let inputs = if topic.starts_with('@') { Vec::new() } else { last_inputs::after(earlier, &rows.results) };
        while self.last() != Some(last) {
            // `archive forget` commits a change that leaves the checkpoint as it was.
            ensure!(self.last() == before, "another process has archived records of {topic}[{partition}] meanwhile");
            erasures.apply(&mut rows);
            let mut change = self.journal.begin();
            let token = self.archive.store.token();
            let (answer_ids, inputs) = (answer_ids.into(), inputs.clone());
            change.checkpoint = Some(PartitionCheckpoint { first_offset, last, answer_ids, inputs });
            for part in rows.files()? {
                let key = part.key(&format!("part-{partition}-{first_offset}-{token}"));
                self.journal.stage(&mut change, key, &files::encode(&part.rows)?)?;
            }
            // Only now: whoever makes a later request finds the staged files, and so knows of this journal.
            match erasures.refresh() {
                Ok(false) => drop(self.journal.commit(change)?),
                outcome => {
                    self.journal.discard(&change);
                    outcome?;
                }
            }
        }
        Ok(())
    }
}

impl Archive {
    /// Every partition's, each with its last flush finished.
    pub(in crate::archive) fn journals(&self) -> Result<Vec<Journal>> {
        self.journal_folders()?.into_iter().map(|folder| Journal::open(&self.store, folder)).collect()
    }

    pub(super) fn journal_folders(&self) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        for topic in self.store.folders(JOURNALS)? {
            let partitions = self.store.folders(&format!("{JOURNALS}/{topic}"))?;
            folders.extend(partitions.iter().map(|partition| format!("{JOURNALS}/{topic}/{partition}")));
        }
        Ok(folders)
    }
}
