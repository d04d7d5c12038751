//! `compact` and `forget`, and the journal that they share. Whoever commits second starts again from a new listing.

mod compact;
mod forget;

use std::time::Duration;

use anyhow::{Result, bail};
use backon::{BlockingRetryable, ConstantBuilder};

use super::Archive;
use super::commit::{Journal, Manifest};

const FOLDER: &str = "_upkeep";
const MOST_ATTEMPTS: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("another `archive compact` or `archive forget` keeps changing the archive")]
struct Conflict;

struct Maintenance {
    journal: Journal,
}

impl Maintenance {
    /// Whoever commits removes others' half-written files, so a write that fails may only have lost the race.
    fn stage(&mut self, change: &mut Manifest, published: String, content: &[u8]) -> Result<()> {
        let staged = self.journal.stage(change, published, content);
        if staged.is_err() {
            self.check_no_conflict()?;
        }
        staged
    }

    fn commit(&mut self, change: Manifest) -> Result<()> {
        if self.journal.commit(change)? { Ok(()) } else { bail!(Conflict) }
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
