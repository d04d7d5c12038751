//! Changes the tables by whole steps, whoever crashes or competes.
//!
//! A change stages its files where no reader looks, creates the manifest with the next number, and then moves the
//! files into their tables. Creating the manifest is the commit: only one writer can, and whoever opens the journal
//! next finishes the moves. So every manifest but the newest has been applied in full.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{LastInput, RecordId};
use crate::store::durable;
use crate::store::{Series, Store};

const FORMAT: u32 = 1;
const STAGED: &str = ".staged";

/// How far a partition has been archived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionCheckpoint {
    /// Of the last flush.
    pub first_offset: i64,
    pub last: RecordId,
    /// Hashes of the latest answers' own ids, oldest first.
    pub answer_ids: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<LastInput>,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    number: u64,
    /// Tells two writers' changes apart.
    #[serde(default)]
    token: String,
    #[serde(rename = "bookmark")]
    pub checkpoint: Option<PartitionCheckpoint>,
    files: Vec<StagedFile>,
    /// Files to remove once the others are in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StagedFile {
    /// In the journal's folder.
    staged: String,
    /// Under the archive's root.
    published: String,
}

impl Manifest {
    fn parse(json: &[u8], number: u64) -> Result<Self> {
        let manifest: Self = durable::parse_versioned(json, FORMAT)?;
        let moved = manifest.files.iter().flat_map(|file| [&file.staged, &file.published]);
        let stays_inside = |key: &String| key.split('/').all(|part| !matches!(part, "" | ".."));
        ensure!(moved.chain(&manifest.removed).all(stays_inside) && manifest.number == number, "it is damaged");
        Ok(manifest)
    }
}

pub struct Journal {
    manifests: Series,
    newest: Option<Manifest>,
}

impl Journal {
    pub fn open(store: &Store, folder: String) -> Result<Self> {
        let mut journal = Self::unread(store, folder);
        journal.refresh().map(|()| journal)
    }

    pub fn unread(store: &Store, folder: String) -> Self {
        Self { manifests: Series::new(store, folder), newest: None }
    }

    /// The newest checkpoint, without finishing its change.
    pub fn peek(store: &Store, folder: String) -> Result<Option<PartitionCheckpoint>> {
        Ok(Self::unread(store, folder).read_if_new()?.and_then(|manifest| manifest.checkpoint))
    }

    /// Reads what others have committed, and finishes what they may have left half done.
    pub fn refresh(&mut self) -> Result<()> {
        self.read_if_new()?.map_or(Ok(()), |manifest| self.apply(manifest, false))
    }

    fn read_if_new(&self) -> Result<Option<Manifest>> {
        let newest = self.manifests.newest()?.filter(|(number, _)| self.number() != Some(*number));
        let Some((number, json)) = newest else { return Ok(None) };
        let place = || format!("cannot read {}", self.store().place(&self.manifests.key(number)));
        Manifest::parse(&json, number).map(Some).with_context(place)
    }

    fn store(&self) -> &Store {
        &self.manifests.store
    }

    /// Of the newest manifest that it knows.
    pub fn number(&self) -> Option<u64> {
        self.newest.as_ref().map(|newest| newest.number)
    }

    pub fn checkpoint(&self) -> Option<&PartitionCheckpoint> {
        self.newest.as_ref()?.checkpoint.as_ref()
    }

    /// The next change, which so far changes nothing.
    pub fn begin(&self) -> Manifest {
        let number = self.number().map_or(0, |newest| newest + 1);
        let (token, checkpoint) = (self.store().token(), self.checkpoint().cloned());
        Manifest { number, token, checkpoint, files: Vec::new(), removed: Vec::new() }
    }

    /// Adds a file to the change, which replaces any of that name.
    pub fn stage(&self, change: &mut Manifest, published: String, content: &[u8]) -> Result<()> {
        let staged = format!("{:020}.{}-{}{STAGED}", change.number, change.token, change.files.len());
        let key = self.key_of(&staged);
        change.files.push(StagedFile { staged, published });
        // Or each retry would take more of a store that is already full.
        self.store().write(&key, content).inspect_err(|_| self.discard(change))
    }

    /// Only for a change that was never offered to [`Self::commit`]. What stays is removed after the next commit.
    pub fn discard(&self, change: &Manifest) {
        change.files.iter().try_for_each(|file| self.store().remove(&self.key_of(&file.staged))).ok();
    }

    /// On `false` another writer has committed meanwhile, before this change or just after it. The journal is then
    /// up to date, and tells which. After an error, open it again.
    pub fn commit(&mut self, change: Manifest) -> Result<bool> {
        if self.manifests.append(change.number, &durable::versioned(FORMAT, &change)?)? {
            return self.apply(change, true).map(|()| true);
        }
        self.refresh()?;
        self.prune(false).map(|()| false)
    }

    fn apply(&mut self, manifest: Manifest, is_own: bool) -> Result<()> {
        // A staged file that is gone has been moved already, even if someone has since deleted it from its table.
        for file in &manifest.files {
            self.store().rename(&self.key_of(&file.staged), &file.published)?;
        }
        manifest.removed.iter().try_for_each(|key| self.store().remove(key))?;
        self.newest = Some(manifest);
        self.prune(is_own)
    }

    /// Removes old manifests, and files staged for a number that someone else's files took. One who has just
    /// committed also removes half-written files, whose writers can only lose.
    fn prune(&self, has_committed: bool) -> Result<()> {
        let Some(newest) = self.number() else { return Ok(()) };
        let staged_for = |name: &str| name.strip_suffix(STAGED)?.split_once('.')?.0.parse::<u64>().ok();
        self.manifests.prune(newest, |entry| {
            staged_for(&entry.name).is_some_and(|number| number <= newest) || (has_committed && entry.is_unfinished())
        })
    }

    fn key_of(&self, staged: &str) -> String {
        format!("{}/{staged}", self.manifests.folder)
    }
}
