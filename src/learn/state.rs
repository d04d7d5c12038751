//! The trainer's state on disk. Replacing `state.json` commits it, along with the folder of weights that it names.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::learner::{Progress, Suspended};
use super::pool::Pool;
use super::student::Student;
use super::{Learner, Setup};
use crate::durable;
use crate::model::{Snapshot, WeightSource, WeightsFile};

const FORMAT: u32 = 1;
const STATE: &str = "state.json";
const MOMENTS: &str = "optimiser.safetensors";
const WEIGHTS_PREFIX: &str = "weights-";
const STUDENT_PREFIX: &str = "student-";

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    student: Option<SavedLearner>,
    /// Texts that the student is to study before it rests.
    #[serde(default)]
    pub owed_by_student: usize,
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
        let resume = |(snapshot, moments, progress)| Learner::resume(setup, snapshot, &moments, progress);
        state.saved.as_ref().map(|saved| self.read_saved(WEIGHTS_PREFIX, saved).and_then(resume)).transpose()
    }

    pub fn read_student(&self, state: &State, setup: &Setup) -> Result<Option<Student>> {
        let resume = |(snapshot, moments, progress)| Student::resume(setup, snapshot, &moments, progress);
        state.student.as_ref().map(|saved| self.read_saved(STUDENT_PREFIX, saved).and_then(resume)).transpose()
    }

    fn read_saved(&self, prefix: &str, saved: &SavedLearner) -> Result<Suspended> {
        let folder = self.folder(prefix, saved.generation);
        let moments = WeightsFile::open(&folder.join(MOMENTS), &saved.moments_checksum)?.whole()?;
        Ok((Snapshot::read(&folder)?.0, moments, saved.progress.clone()))
    }

    /// `learner` is given when it has changed since the last write. A `student` comes with whether it has. They
    /// count once `state` is committed.
    pub fn write_models(
        &self,
        state: &mut State,
        learner: Option<&Learner>,
        student: Option<(&Student, bool)>,
    ) -> Result<()> {
        let generation = 1 + state.saved.iter().chain(&state.student).map(|saved| saved.generation).max().unwrap_or(0);
        let save = |prefix, (snapshot, moments, progress): Suspended| {
            let folder = self.folder(prefix, generation);
            snapshot.write(&folder, generation)?;
            anyhow::Ok(Some(SavedLearner {
                generation,
                moments_checksum: moments.write(&folder.join(MOMENTS))?,
                progress,
            }))
        };
        if let Some(learner) = learner {
            state.saved = save(WEIGHTS_PREFIX, learner.suspend()?)?;
        }
        match student {
            Some((student, true)) => state.student = save(STUDENT_PREFIX, student.suspend()?)?,
            Some((_, false)) => {}
            None => state.student = None,
        }
        Ok(())
    }

    pub fn commit(&self, state: &State) -> Result<()> {
        durable::write_versioned(&self.path.join(STATE), FORMAT, state)?;
        self.remove_leftovers(state).with_context(|| format!("cannot tidy {}", self.path.display()))
    }

    fn folder(&self, prefix: &str, generation: u64) -> PathBuf {
        self.path.join(format!("{prefix}{generation}"))
    }

    fn remove_leftovers(&self, state: &State) -> std::io::Result<()> {
        let kinds = [(WEIGHTS_PREFIX, &state.saved), (STUDENT_PREFIX, &state.student)];
        let in_use = kinds.map(|(prefix, saved)| saved.as_ref().map(|saved| self.folder(prefix, saved.generation)));
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if name.starts_with(durable::UNFINISHED_PREFIX) {
                fs::remove_file(path)?;
            } else if kinds.iter().any(|(prefix, _)| name.starts_with(prefix))
                && !in_use.iter().flatten().any(|used| *used == path)
            {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}
