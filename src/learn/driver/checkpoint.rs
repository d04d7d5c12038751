//! The trainer's saved state.
//!
//! Weights and answers are written first, each under a name that has never been used. Replacing `state.json`, which
//! names them and holds the replay buffer and the position, commits it all. What it does not name is removed later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::data::DataSnapshot;
use crate::feedback::{AdmissionRules, AnswerSet, Overrides, UserTrust};
use crate::learn::distil::{Distiller, Student};
use crate::learn::learner::{LearnerCheckpoint, LearnerState};
use crate::learn::replay::ReplayBuffer;
use crate::learn::{Learner, Options, Setup};
use crate::model::ModelStore;
use crate::records::Erasure;
use crate::store::{Lease, LeaseContender, Store, durable, is_outage};

/// Of `state.json`. In format 1 the answers lie inside the replay buffer.
const FORMAT: u32 = 2;
const ANSWERS_FORMAT: u32 = 1;
/// In the model store.
pub const STATE_FOLDER: &str = "trainer";
const STATE: &str = "trainer/state.json";
const LEASE: &str = "trainer/lease";
const WEIGHTS_PREFIX: &str = "weights-";
const STUDENT_PREFIX: &str = "student-";
/// Each holder of the lease numbers its files in a range of its own, so that a deposed one harms no other's.
const GENERATIONS_PER_TERM: u64 = 1_000_000_000;
/// Without the lease, a checkpoint may replace the answers between the reading of the two files.
const READ_ATTEMPTS: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("another trainer is using this model store")]
pub struct StoreBusy;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {0}")]
pub struct Damaged(String);

/// All of `state.json` but the replay buffer.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedState {
    /// The caller's place in its input.
    pub position: serde_json::Value,
    /// The last imported version that the trainer has started again from.
    pub adopted: Option<String>,
    #[serde(rename = "saved")]
    learner: Option<SavedLearner>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    student: Option<SavedLearner>,
    #[serde(rename = "owed_by_student")]
    students_backlog: usize,
    /// The ids of the erasures that the texts and answers have been through.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    erased: BTreeSet<String>,
    /// None in format 1.
    answers: Option<SavedAnswers>,
}

#[derive(Serialize, Deserialize)]
struct SavedLearner {
    generation: u64,
    moments_checksum: String,
    #[serde(rename = "progress")]
    state: LearnerState,
}

#[derive(Serialize, Deserialize)]
struct SavedAnswers {
    generation: u64,
    /// Of the file, so that answers which have not changed are not uploaded again.
    checksum: String,
}

#[derive(Serialize)]
struct StateFile<'a> {
    #[serde(flatten)]
    state: &'a SavedState,
    pool: &'a ReplayBuffer,
}

impl SavedState {
    pub fn forget_models(&mut self) {
        self.learner = None;
        self.student = None;
    }

    fn answers_generation(&self) -> Option<u64> {
        self.answers.as_ref().map(|saved| saved.generation)
    }
}

/// `state.json` as it was read, so that each reader parses only the part that it needs.
struct StateJson<'a> {
    store: &'a Store,
    bytes: bytes::Bytes,
}

impl<'a> StateJson<'a> {
    fn read(store: &'a Store) -> Result<Option<Self>> {
        Ok(store.read(STATE)?.map(|bytes| Self { store, bytes }))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        durable::parse_versioned(&self.bytes, FORMAT)
            .with_context(|| format!("cannot read {}", self.store.place(STATE)))
    }

    fn pool<T: DeserializeOwned>(&self) -> Result<T> {
        #[derive(Deserialize)]
        struct File<T> {
            pool: T,
        }
        Ok(self.parse::<File<T>>()?.pool)
    }

    /// None if the file that `state` names is gone.
    fn answers(&self, state: &SavedState) -> Result<Option<AnswerSet>> {
        #[derive(Deserialize)]
        struct PoolOfFormat1 {
            answers: AnswerSet,
        }
        if let Some(generation) = state.answers_generation() {
            return self.store.read_versioned(&answers_key(generation), ANSWERS_FORMAT);
        }
        let mut answers = self.pool::<PoolOfFormat1>()?.answers;
        answers.upgrade();
        Ok(Some(answers))
    }
}

fn answers_key(generation: u64) -> String {
    format!("{STATE_FOLDER}/answers-{generation}.json")
}

/// Of every file of answers that there is.
fn answers_generations(store: &Store) -> Result<Vec<u64>> {
    let generation = |name: &str| name.strip_prefix("answers-")?.strip_suffix(".json")?.parse().ok();
    Ok(store.list(STATE_FOLDER)?.iter().filter_map(|entry| generation(&entry.name)).collect())
}

fn missing_answers(store: &Store) -> String {
    format!("the file of answers that {} names is missing", store.place(STATE))
}

/// Those of the trainer's last checkpoint. It needs no lease.
fn saved_answers(models: &ModelStore) -> Result<AnswerSet> {
    for _ in 0..READ_ATTEMPTS {
        let Some(json) = StateJson::read(models.store())? else { return Ok(AnswerSet::default()) };
        if let Some(answers) = json.answers(&json.parse()?)? {
            return Ok(answers);
        }
    }
    bail!(missing_answers(models.store()))
}

/// Each user's trust by the last checkpoint, and by what the operator has decided since.
pub fn saved_users(models: &ModelStore) -> Result<BTreeMap<String, UserTrust>> {
    let mut answers = saved_answers(models)?;
    answers.set_rules(AdmissionRules { overrides: Overrides::read(models)?, ..answers.rules().clone() });
    answers.assess();
    Ok(answers.users().clone())
}

/// Waits for the folder, which one process holds at a time.
pub struct Standby {
    models: ModelStore,
    contender: LeaseContender,
}

impl Standby {
    pub fn new(models: &ModelStore, options: &Options) -> Self {
        let length = Duration::from_secs_f64(options.takeover_seconds);
        Self { models: models.clone(), contender: LeaseContender::new(models.store(), LEASE, length) }
    }

    /// A holder that has fallen silent is noticed only by trying again and again.
    pub fn try_take(&mut self) -> Result<Option<StateFolder>> {
        Ok(self.contender.try_take()?.map(|lease| StateFolder { models: self.models.clone(), lease }))
    }

    /// Whether the saved state has been through `erasure`, and no earlier answers are left beside it.
    pub fn has_erased(&self, erasure: &Erasure) -> Result<bool> {
        let Some(json) = StateJson::read(self.models.store())? else { return Ok(false) };
        let state: SavedState = json.parse()?;
        if !state.erased.contains(&erasure.id) {
            return Ok(false);
        }
        Ok(answers_generations(self.models.store())?.into_iter().all(|found| Some(found) >= state.answers_generation()))
    }
}

pub struct StateFolder {
    models: ModelStore,
    pub lease: Lease,
}

impl StateFolder {
    /// Fails with [`StoreBusy`] if a trainer is at work.
    pub fn lock(models: &ModelStore, options: &Options) -> Result<Self> {
        Ok(Standby::new(models, options).try_take()?.ok_or(StoreBusy)?)
    }

    /// The last checkpoint, without what `erasures` name. If any is new to it, that is saved at once.
    pub fn read(&self, erasures: &[Erasure]) -> Result<(SavedState, DataSnapshot)> {
        let (mut state, mut data) = self.read_as_saved()?;
        // A crash may have left answers that are to be forgotten.
        self.remove_unused_answers(&state)?;
        let mut has_changed = false;
        for erasure in erasures {
            if state.erased.insert(erasure.id.clone()) {
                Arc::make_mut(&mut data.replay).erase(erasure);
                Arc::make_mut(&mut data.answers).erase(erasure);
                has_changed = true;
            }
        }
        if has_changed {
            self.commit(&mut state, data.clone())?;
        }
        Ok((state, data))
    }

    fn read_as_saved(&self) -> Result<(SavedState, DataSnapshot)> {
        let Some(json) = StateJson::read(self.models.store())? else { return Ok(Default::default()) };
        let state = json.parse()?;
        let answers = json.answers(&state)?.with_context(|| missing_answers(self.models.store()))?;
        Ok((state, DataSnapshot { replay: Arc::new(json.pool()?), answers: Arc::new(answers) }))
    }

    pub fn read_learner(&self, state: &SavedState, setup: &Setup) -> Result<Option<Learner>> {
        let Some(saved) = &state.learner else { return Ok(None) };
        Learner::resume(setup, self.read_model(WEIGHTS_PREFIX, saved)?).map(Some)
    }

    pub fn read_distiller(&self, state: &SavedState, setup: &Setup) -> Result<Option<Distiller>> {
        let Some(saved) = &state.student else { return Ok(None) };
        let student = Student::resume(setup, self.read_model(STUDENT_PREFIX, saved)?)?;
        Ok(Some(Distiller::resume(student, state.students_backlog)))
    }

    fn read_model(&self, prefix: &str, saved: &SavedLearner) -> Result<LearnerCheckpoint> {
        let name = format!("{STATE_FOLDER}/{prefix}{}", saved.generation);
        match self.models.read_checkpoint(&name, &saved.moments_checksum) {
            Ok((snapshot, moments)) => Ok(LearnerCheckpoint { snapshot, moments, state: saved.state.clone() }),
            Err(error) if is_outage(&error) => Err(error),
            Err(error) => Err(error.context(Damaged(self.models.store().place(&name)))),
        }
    }

    /// Writes `learner` if it is given, and the student if that is unsaved. They count once `state` is committed.
    pub fn write_models(
        &self,
        state: &mut SavedState,
        learner: Option<&Learner>,
        distiller: Option<&Distiller>,
    ) -> Result<()> {
        let latest = state.learner.iter().chain(&state.student).map(|saved| saved.generation).max();
        let generation = self.generation_after(latest);
        if let Some(learner) = learner {
            state.learner = Some(self.write_model(WEIGHTS_PREFIX, generation, learner.checkpoint()?)?);
        }
        match distiller {
            Some(distiller) if distiller.is_unsaved => {
                state.student = Some(self.write_model(STUDENT_PREFIX, generation, distiller.student.checkpoint()?)?);
            }
            Some(_) => {}
            None => state.student = None,
        }
        state.students_backlog = distiller.map_or(0, |distiller| distiller.backlog);
        Ok(())
    }

    fn write_model(&self, prefix: &str, generation: u64, checkpoint: LearnerCheckpoint) -> Result<SavedLearner> {
        let LearnerCheckpoint { snapshot, moments, state } = checkpoint;
        let name = format!("{STATE_FOLDER}/{prefix}{generation}");
        let moments_checksum =
            self.models.write_checkpoint(self.lease.term(), &name, generation, &snapshot, &moments)?;
        Ok(SavedLearner { generation, moments_checksum, state })
    }

    fn generation_after(&self, latest: Option<u64>) -> u64 {
        1 + latest.unwrap_or(0).max(self.lease.term().number() * GENERATIONS_PER_TERM)
    }

    pub fn commit(&self, state: &mut SavedState, DataSnapshot { replay, answers }: DataSnapshot) -> Result<()> {
        // Each snapshot is let go as soon as it is serialised, since until then a change to the data takes a copy.
        let answers_json = durable::versioned(ANSWERS_FORMAT, &*answers)?;
        drop(answers);
        let checksum = format!("{:032x}", xxh3_128(&answers_json));
        let is_unchanged = state.answers.as_ref().is_some_and(|saved| saved.checksum == checksum);
        if !is_unchanged {
            let generation = self.generation_after(state.answers_generation());
            self.lease.term().write(&answers_key(generation), &answers_json[..])?;
            state.answers = Some(SavedAnswers { generation, checksum });
        }
        drop(answers_json);

        let state_json = durable::versioned(FORMAT, &StateFile { state, pool: &replay })?;
        drop(replay);
        self.lease.term().write(STATE, &state_json[..])?;
        let tidied = self.remove_unused_answers(state).and_then(|()| self.remove_unused_models(state));
        tidied.context("cannot tidy the trainer's folder")
    }

    /// A successor's files are not for this holder to remove. In a store that was copied without its lease, terms start
    /// again while generations go on.
    fn is_unused(&self, generation: u64, used: Option<u64>) -> bool {
        let successors_first = (self.lease.term().number() + 1) * GENERATIONS_PER_TERM;
        Some(generation) < used || (generation < successors_first && Some(generation) != used)
    }

    fn remove_unused_answers(&self, state: &SavedState) -> Result<()> {
        for generation in answers_generations(self.models.store())? {
            if self.is_unused(generation, state.answers_generation()) {
                self.models.store().remove(&answers_key(generation))?;
            }
        }
        Ok(())
    }

    fn remove_unused_models(&self, state: &SavedState) -> Result<()> {
        for name in self.models.store().folders(STATE_FOLDER)? {
            let is_unused = |prefix: &str, saved: &Option<SavedLearner>| {
                let generation = name.strip_prefix(prefix).and_then(|number| number.parse().ok());
                generation.is_some_and(|found| self.is_unused(found, saved.as_ref().map(|saved| saved.generation)))
            };
            let is_unfinished = name.starts_with(durable::UNFINISHED_PREFIX);
            if is_unused(WEIGHTS_PREFIX, &state.learner) || is_unused(STUDENT_PREFIX, &state.student) || is_unfinished {
                self.models.store().remove_folder(&format!("{STATE_FOLDER}/{name}"))?;
            }
        }
        Ok(())
    }
}
