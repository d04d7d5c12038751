//! The trainer's saved state. Replacing `state.json` commits it, along with the folders of weights that it names.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::feedback::AnswerSet;
use crate::learn::distil::Student;
use crate::learn::learner::{LearnerState, Suspended};
use crate::learn::replay::ReplayBuffer;
use crate::learn::{Learner, Options, Setup};
use crate::model::{CARD, ModelStore, Snapshot, WeightSource, WeightsFile};
use crate::records::Erasure;
use crate::store::durable;
use crate::store::{Claim, Lease, Store};

const FORMAT: u32 = 1;
/// In the model store.
pub const STATE_FOLDER: &str = "trainer";
const STATE: &str = "trainer/state.json";
const LEASE: &str = "trainer/lease";
const MOMENTS: &str = "optimiser.safetensors";
const WEIGHTS_PREFIX: &str = "weights-";
const STUDENT_PREFIX: &str = "student-";
/// Each holder of the lease numbers its folders in a range of its own, so that a deposed one harms no other's.
const GENERATIONS_PER_TERM: u64 = 1_000_000_000;

#[derive(Debug, thiserror::Error)]
#[error("another trainer is using this model store")]
pub struct StoreBusy;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {0}")]
pub struct Unreadable(String);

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
    /// The ids of the erasures that the pool has been through.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    erased: BTreeSet<String>,
    pub pool: ReplayBuffer,
}

impl State {
    pub fn drop_models(&mut self) {
        (self.saved, self.student) = (None, None);
    }
}

#[derive(Serialize, Deserialize)]
struct SavedLearner {
    generation: u64,
    moments_checksum: String,
    progress: LearnerState,
}

/// Waits for the folder, which one process holds at a time.
pub struct Standby {
    store: Store,
    claim: Claim,
}

impl Standby {
    pub fn new(models: &ModelStore, options: &Options) -> Self {
        let length = Duration::from_secs_f64(options.takeover_seconds);
        Self { store: models.store().clone(), claim: Claim::new(models.store(), LEASE, length) }
    }

    /// A holder that has fallen silent is noticed only by trying again and again.
    pub fn try_take(&mut self) -> Result<Option<StateFolder>> {
        Ok(self.claim.try_take()?.map(|lease| StateFolder { store: self.store.clone(), lease }))
    }

    /// Whether the saved state has been through `erasure`.
    pub fn has_erased(&self, erasure: &Erasure) -> Result<bool> {
        #[derive(Deserialize)]
        struct Erased {
            #[serde(default)]
            erased: BTreeSet<String>,
        }
        Ok(read::<Erased>(&self.store)?.is_some_and(|state| state.erased.contains(&erasure.id)))
    }
}

fn read<T: DeserializeOwned>(store: &Store) -> Result<Option<T>> {
    store.read_versioned(STATE, FORMAT)
}

/// Those of the trainer's last checkpoint. It needs no lease.
pub fn saved_answers(models: &ModelStore) -> Result<AnswerSet> {
    let mut answers = read::<State>(models.store())?.unwrap_or_default().pool.answers;
    answers.upgrade();
    Ok(answers)
}

pub struct StateFolder {
    store: Store,
    pub lease: Lease,
}

impl StateFolder {
    /// Fails with [`StoreBusy`] if a trainer is at work.
    pub fn lock(models: &ModelStore, options: &Options) -> Result<Self> {
        Ok(Standby::new(models, options).try_take()?.ok_or(StoreBusy)?)
    }

    /// The state without what `erasures` name. If any is new to it, that is saved at once.
    pub fn read(&self, erasures: &[Erasure]) -> Result<State> {
        let mut state: State = read(&self.store)?.unwrap_or_default();
        let new = Vec::from_iter(erasures.iter().filter(|erasure| state.erased.insert(erasure.id.clone())));
        if !new.is_empty() {
            new.into_iter().for_each(|erasure| state.pool.erase(erasure));
            self.commit(&state)?;
        }
        Ok(state)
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
        let name = format!("{STATE_FOLDER}/{prefix}{}", saved.generation);
        let folder = self.store.fetch(&name, |_| true)?;
        let read = || {
            let moments = WeightsFile::open(&folder.join(MOMENTS), &saved.moments_checksum)?.whole()?;
            anyhow::Ok((Snapshot::read(&folder)?.0, moments, saved.progress.clone()))
        };
        read().with_context(|| Unreadable(self.store.place(&name)))
    }

    /// `learner` is given when it has changed since the last write. A `student` comes with whether it has. They
    /// count once `state` is committed.
    pub fn write_models(
        &self,
        state: &mut State,
        learner: Option<&Learner>,
        student: Option<(&Student, bool)>,
    ) -> Result<()> {
        let term = self.lease.term();
        let latest = state.saved.iter().chain(&state.student).map(|saved| saved.generation).max().unwrap_or(0);
        let generation = 1 + latest.max(term.number() * GENERATIONS_PER_TERM);
        let save = |prefix, (snapshot, moments, progress): Suspended| {
            let (name, mut moments_checksum) = (format!("{prefix}{generation}"), String::new());
            self.store.remove_folder(&format!("{STATE_FOLDER}/{name}"))?;
            self.store.add_folder(STATE_FOLDER, CARD, Some(term), |folder| {
                snapshot.write(folder, generation)?;
                moments_checksum = moments.write(&folder.join(MOMENTS))?;
                Ok(name)
            })?;
            anyhow::Ok(Some(SavedLearner { generation, moments_checksum, progress }))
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
        self.lease.term().write(STATE, &durable::versioned(FORMAT, state)?[..])?;
        self.remove_leftovers(state).context("cannot tidy the trainer's folder")
    }

    fn remove_leftovers(&self, state: &State) -> Result<()> {
        let successors_first = (self.lease.term().number() + 1) * GENERATIONS_PER_TERM;
        for name in self.store.folders(STATE_FOLDER)? {
            let is_unused = |(prefix, saved): (&str, &Option<SavedLearner>)| {
                let generation = name.strip_prefix(prefix).and_then(|number| number.parse::<u64>().ok());
                generation.is_some_and(|own| own < successors_first && saved.iter().all(|used| used.generation != own))
            };
            if [(WEIGHTS_PREFIX, &state.saved), (STUDENT_PREFIX, &state.student)].into_iter().any(is_unused)
                || name.starts_with(durable::UNFINISHED_PREFIX)
            {
                self.store.remove_folder(&format!("{STATE_FOLDER}/{name}"))?;
            }
        }
        Ok(())
    }
}
