//! A trainer that has its store and its answers, but no model yet. Loading that may take long, or fail.

use std::mem::take;
use std::time::Instant;

use anyhow::Result;
use rand::prelude::*;

use super::start::{self, Start};
use super::state::{State, StateFolder, Unreadable};
use super::{Trainer, TrainingData};
use crate::feedback::Overrides;
use crate::learn::Setup;
use crate::learn::distil::Distiller;
use crate::learn::gate::Gate;
use crate::model::ModelStore;
use crate::records::Erasure;

pub struct TrainerLoader {
    pub data: TrainingData,
    setup: Setup,
    store: ModelStore,
    folder: StateFolder,
    state: State,
}

pub struct LoadedModels(Gate, Start);

impl TrainerLoader {
    pub fn new(setup: &Setup, store: ModelStore, folder: StateFolder, erasures: &[Erasure]) -> Result<Self> {
        let mut state = folder.read(erasures)?;
        if setup.kb.version().is_some() {
            state.pool.relabel(&setup.kb, &setup.options);
        }
        let data = TrainingData::new(setup, take(&mut state.pool), store.newest()?.is_none());
        data.set_overrides(Overrides::read(&store)?);
        Ok(Self { data, setup: setup.clone(), store, folder, state })
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &serde_json::Value {
        &self.state.position
    }

    /// From the saved state, or else the store's newest model, or else the encoder. It may be tried again.
    pub fn load(&mut self) -> Result<LoadedModels> {
        let Self { data, setup, store, folder, state } = self;
        let (distil, gate) = (setup.options.distil, Gate::new(setup)?);
        let Some(learner) = unless_lost("weights", folder.read_learner(state, setup))? else {
            let import = store.newest_import()?;
            if let Some(version) = import.as_ref().filter(|_| import > state.adopted) {
                data.go_back_to(&store.card_file(version)?);
            }
            state.adopted = import;
            state.drop_models();
            return Ok(LoadedModels(gate, start::afresh(store, setup)?));
        };
        tracing::info!("the trainer resumes after {} steps", learner.steps());
        let student = if distil == Some(false) { Ok(None) } else { folder.read_student(state, setup) };
        let class = match unless_lost("student", student)? {
            Some(student) => Some(Distiller::of(student, state.owed_by_student)),
            // The setting may be new, and the store's model can then teach at once.
            None if distil == Some(true) => start::class_from_newest(store, setup)?,
            None => None,
        };
        Ok(LoadedModels(gate, (learner, class)))
    }

    pub fn finish(self, LoadedModels(gate, (learner, class)): LoadedModels) -> Result<Trainer> {
        let Self { data, setup, store, folder, state } = self;
        if learner.encoder() != setup.options.encoder {
            tracing::info!("the store's model is built on {}, so trainer.encoder is not used", learner.encoder());
        }
        tracing::info!("training {} with {} products", learner.encoder(), learner.products());
        data.shared().rng = StdRng::seed_from_u64(setup.options.seed.wrapping_add(learner.steps()));
        let trainer = Trainer {
            data,
            setup,
            gate,
            has_published: store.newest()?.is_some(),
            store,
            folder,
            state,
            threads: rayon::ThreadPoolBuilder::new()
                .thread_name(|n| format!("trainer-{n}"))
                .start_handler(|_| crate::runtime::cores::work_in_background())
                .build()?,
            learner,
            class,
            last_round: Instant::now(),
            last_checkpoint: Instant::now(),
            unsaved_weights: false,
            unjudged_weights: false,
            has_collapsed: false,
            has_restarted: false,
            explanation: None,
        };
        trainer.brief_intake();
        // So that the log and the metrics have each user's trust before the first round.
        drop(trainer.data.assessed());
        Ok(trainer)
    }
}

/// Damage does not pass, and the texts and answers in the state are worth more than the steps since the last version.
fn unless_lost<T>(what: &str, saved: Result<Option<T>>) -> Result<Option<T>> {
    match saved {
        Err(error) if error.is::<Unreadable>() => {
            tracing::error!("{error:#}; the trainer goes on without its saved {what}");
            Ok(None)
        }
        saved => saved,
    }
}
