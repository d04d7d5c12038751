//! A temporary folder that the next one removes, if its process was killed.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "spanstream-scratch-";
/// Held by the folder's process. It appears only once it is locked.
const LOCK: &str = ".lock";

pub struct ScratchFolder {
    folder: TempDir,
    _lock: File,
}

impl ScratchFolder {
    pub fn new() -> io::Result<Self> {
        Self::within(&std::env::temp_dir())
    }

    fn within(parent: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(parent)?.flatten() {
            let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
            if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                // It may be another user's.
                fs::remove_dir_all(entry.path()).ok();
            }
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_without_a_process_is_removed() -> io::Result<()> {
        let parent = TempDir::new()?;
        let (living, ScratchFolder { folder, _lock }) =
            (ScratchFolder::within(parent.path())?, ScratchFolder::within(parent.path())?);
        let killed = folder.keep();
        drop(_lock);
        ScratchFolder::within(parent.path())?;
        assert!(living.path().exists() && !killed.exists());
        Ok(())
    }
}
