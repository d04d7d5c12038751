//! The journal that `compact` and `forget` share. Whoever commits second starts again from a new listing.

use anyhow::{Result, bail};

use super::Archive;
use super::journal::{Journal, Manifest};

const FOLDER: &str = "_upkeep";
const MOST_ATTEMPTS: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("another `archive compact` or `archive forget` keeps changing the archive")]
struct Overtaken;

pub struct Upkeep {
    pub journal: Journal,
}

impl Upkeep {
    pub fn commit(&mut self, change: Manifest) -> Result<()> {
        if self.journal.commit(change)? { Ok(()) } else { bail!(Overtaken) }
    }

    /// Fails if another has changed the tables since the last commit, and drops whatever others have staged.
    pub fn shut_out_others(&mut self) -> Result<()> {
        self.commit(self.journal.begin())
    }

    /// Fails if an error may be only that of a file which another has removed since it was listed.
    pub fn check_not_overtaken(&mut self) -> Result<()> {
        let before = self.journal.number();
        self.journal.catch_up()?;
        if self.journal.number() == before { Ok(()) } else { bail!(Overtaken) }
    }
}

impl Archive {
    /// `work` lists files only when it is called, and is called again if it is overtaken.
    pub(super) fn with_upkeep(&self, mut work: impl FnMut(&mut Upkeep) -> Result<()>) -> Result<()> {
        let mut upkeep = Upkeep { journal: Journal::open(&self.store, FOLDER.into())? };
        for _ in 1..MOST_ATTEMPTS {
            match work(&mut upkeep) {
                Err(error) if error.is::<Overtaken>() => {}
                outcome => return outcome,
            }
        }
        work(&mut upkeep)
    }
}

/// Lets an archiver finish the step in which a `compact` or a `forget` was killed.
pub struct MaintenanceRecovery(Journal);

impl MaintenanceRecovery {
    pub fn new(archive: &Archive) -> Self {
        Self(Journal::unread(&archive.store, FOLDER.into()))
    }

    pub fn finish_interrupted(&mut self) -> Result<()> {
        self.0.catch_up()
    }
}
