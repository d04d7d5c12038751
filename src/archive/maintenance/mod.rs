//! `compact` and `forget`, and the journal that they share. Whoever commits second starts again from a new listing.

mod compact;
mod forget;
mod merges;
mod versions;

use std::io;
use std::time::Duration;

use anyhow::{Result, bail};
use backon::{BlockingRetryable, ConstantBuilder};

use super::Archive;
use super::commit::{Journal, Manifest};
pub use compact::CompactOptions;
pub use forget::ForgetOutcome;

const FOLDER: &str = "_upkeep";
const MOST_ATTEMPTS: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("another `archive compact` or `archive forget` keeps changing the archive")]
struct Conflict;

struct Maintenance {
    journal: Journal,
}

impl Maintenance {
    fn stage(&mut self, change: &mut Manifest, published: String, content: &[u8]) -> Result<()> {
        self.journal.stage(change, published, content).or_else(|error| self.explain(error))
    }

    fn commit(&mut self, change: Manifest) -> Result<()> {
        match self.journal.commit(change) {
            Ok(true) => Ok(()),
            Ok(false) => bail!(Conflict),
            Err(error) => self.explain(error),
        }
    }

    /// Whoever commits removes others' half-written files, so a write whose file is gone has only lost the race.
    fn explain(&mut self, error: anyhow::Error) -> Result<()> {
        if error.root_cause().downcast_ref::<io::Error>().is_none_or(|cause| cause.kind() != io::ErrorKind::NotFound) {
            return Err(error);
        }
        self.journal.refresh()?;
        Err(error.context(Conflict))
    }

    /// Fails if another has changed the tables since the last commit, and drops whatever others have staged.
    fn fence(&mut self) -> Result<()> {
        self.commit(self.journal.begin())
    }

    /// Fails if an error may be only that of a file which another has removed since it was listed.
    fn check_no_conflict(&mut self) -> Result<()> {
        let before = self.journal.number();
        self.journal.refresh()?;
        if self.journal.number() == before { Ok(()) } else { bail!(Conflict) }
    }
}

impl Archive {
    /// `work` lists files only when it is called, and is called again after a conflict.
    fn with_maintenance(&self, mut work: impl FnMut(&mut Maintenance) -> Result<()>) -> Result<()> {
        let mut maintenance = Maintenance { journal: Journal::open(&self.store, FOLDER.into())? };
        let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(MOST_ATTEMPTS - 1);
        let attempt = || work(&mut maintenance);
        attempt.retry(at_once).when(|error| error.is::<Conflict>()).call()
    }
}

/// Lets an archiver finish the step in which a `compact` or a `forget` was killed.
pub struct MaintenanceRecovery(Journal);

impl MaintenanceRecovery {
    pub fn new(archive: &Archive) -> Self {
        Self(Journal::unread(&archive.store, FOLDER.into()))
    }

    pub fn finish_interrupted(&mut self) -> Result<()> {
        self.0.refresh()
    }
}
