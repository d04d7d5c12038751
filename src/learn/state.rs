//! The trainer's state on disk. Replacing `state.json` commits it, along with the folder of weights that it names.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::learner::Progress;
use super::pool::Pool;
use super::{Learner, Setup};
use crate::durable;
use crate::model::{Snapshot, WeightSource, WeightsFile};

const FORMAT: u32 = 1;
const STATE: &str = "state.json";
const MOMENTS: &str = "optimiser.safetensors";
const WEIGHTS_PREFIX: &str = "weights-";

#[derive(Debug, thiserror::Error)]
#[error("another trainer is using this model store")]
pub struct StoreBusy;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// The caller's place in its input.
    pub position: serde_json::Value,
    /// The last imported version that the trainer has started again from.
    pub adopted: Option<String>,
    saved: Option<SavedLearner>,
    pub pool: Pool,
}

#[derive(Serialize, Deserialize)]
struct SavedLearner {
    generation: u64,
    moments_checksum: String,
    progress: Progress,
}

/// The folder, which one process holds at a time.
pub struct StateFolder {
    path: PathBuf,
    _lock: File,
}

impl StateFolder {
    pub fn lock(path: PathBuf) -> Result<Self> {
        let lock = fs::create_dir_all(&path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.with_context(|| format!("cannot write to {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(StoreBusy.into()),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn read(&self) -> Result<State> {
        let path = self.path.join(STATE);
        if path.try_exists()? { durable::read_versioned(&path, FORMAT) } else { Ok(State::default()) }
    }

    pub fn read_learner(&self, state: &State, setup: &Setup) -> Result<Option<Learner>> {
        let Some(saved) = &state.saved else { return Ok(None) };
        let folder = self.weights_folder(saved.generation);
        let moments = WeightsFile::open(&folder.join(MOMENTS), &saved.moments_checksum)?.whole()?;
        Learner::resume(setup, Snapshot::read(&folder)?.0, &moments, saved.progress.clone()).map(Some)
    }

    /// `learner` is given when it has changed since the last write.
    pub fn write(&self, state: &mut State, learner: Option<&Learner>) -> Result<()> {
        if let Some(learner) = learner {
            let generation = state.saved.as_ref().map_or(1, |saved| saved.generation + 1);
            let (folder, (snapshot, moments, progress)) = (self.weights_folder(generation), learner.suspend()?);
            snapshot.write(&folder, generation)?;
            state.saved =
                Some(SavedLearner { generation, moments_checksum: moments.write(&folder.join(MOMENTS))?, progress });
        }
        durable::write_versioned(&self.path.join(STATE), FORMAT, state)?;
        self.remove_leftovers(state).with_context(|| format!("cannot tidy {}", self.path.display()))
    }

    fn weights_folder(&self, generation: u64) -> PathBuf {
        self.path.join(format!("{WEIGHTS_PREFIX}{generation}"))
    }

    fn remove_leftovers(&self, state: &State) -> std::io::Result<()> {
        let in_use = state.saved.as_ref().map(|saved| self.weights_folder(saved.generation));
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if name.starts_with(durable::UNFINISHED_PREFIX) {
                fs::remove_file(path)?;
            } else if name.starts_with(WEIGHTS_PREFIX) && Some(&path) != in_use.as_ref() {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}
