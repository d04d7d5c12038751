//! A trainer that has its store and its answers, but no model yet. Loading that may take long, or fail.

use anyhow::Result;

use super::checkpoint::{Damaged, SavedState, StateFolder};
use super::stored::StoredVersions;
use super::{Driver, Models, Trainer, TrainingData};
use crate::eval::audit::Audits;
use crate::feedback::Overrides;
use crate::learn::Setup;
use crate::learn::distil::Distiller;
use crate::learn::gate::Gate;
use crate::model::ModelStore;
use crate::records::Erasure;

pub struct TrainerLoader {
    pub data: TrainingData,
    setup: Setup,
    versions: StoredVersions,
    folder: StateFolder,
    state: SavedState,
}

pub struct LoadedModels {
    gate: Gate,
    models: Models,
}

impl TrainerLoader {
    pub fn new(setup: &Setup, store: ModelStore, folder: StateFolder, erasures: &[Erasure]) -> Result<Self> {
        let (state, saved) = folder.read(erasures)?;
        let data = TrainingData::resume(setup, saved);
        let (audits, overrides) = (Audits::read(&store)?, Overrides::read(&store)?);
        data.set_audits(audits.texts(), audits.gold(&overrides));
        data.set_overrides(overrides);
        let versions =
            StoredVersions::new(store, folder.lease.handle.term.clone(), data.clone(), state.adopted.clone())?;
        data.set_wants_repeats(!versions.has_published);
        let setup = Setup { kb: data.kb(), ..setup.clone() };
        Ok(Self { data, setup, versions, folder, state })
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &serde_json::Value {
        &self.state.position
    }

    /// From the saved state, or else the store's newest model, or else the encoder. It may be tried again.
    pub fn load(&mut self) -> Result<LoadedModels> {
        let gate = Gate::new(&self.setup)?;
        let models = match unless_lost("weights", self.folder.read_learner(&self.state, &self.setup))? {
            Some(learner) => {
                tracing::info!("the trainer resumes after {} steps", learner.steps());
                let distiller = self.load_distiller()?;
                let fallback =
                    if distiller.is_none() { self.versions.newest_fallback(&self.setup, false)? } else { None };
                Models { learner, distiller, fallback }
            }
            None => self.load_without_saved_weights()?,
        };
        Ok(LoadedModels { gate, models })
    }

    fn load_distiller(&self) -> Result<Option<Distiller>> {
        let distil = self.setup.options.distil;
        if distil == Some(false) {
            return Ok(None);
        }
        match unless_lost("student", self.folder.read_distiller(&self.state, &self.setup))? {
            // The setting may be new, and the store's model can then be the teacher at once.
            None if distil == Some(true) => self.versions.newest_distiller(&self.setup),
            saved => Ok(saved),
        }
    }

    fn load_without_saved_weights(&mut self) -> Result<Models> {
        let import = self.versions.store.newest_import()?;
        if let Some(version) = import.as_ref().filter(|_| import > self.versions.adopted) {
            self.data.apply_rollback(&self.versions.store.card_file(version)?);
        }
        self.versions.adopted = import;
        self.state.forget_models();
        self.versions.newest_models(&self.setup)
    }

    pub fn finish(self, LoadedModels { gate, models }: LoadedModels) -> Result<Trainer> {
        let Self { data, setup, mut versions, folder, state } = self;
        let learner = &models.learner;
        if setup.options.encoder.as_ref().is_some_and(|encoder| encoder != learner.encoder()) {
            tracing::info!("the store's model is built on {}, so trainer.encoder is not used", learner.encoder());
        }
        tracing::info!("training {} with {} products", learner.encoder(), learner.products());
        data.reseed(setup.options.seed.wrapping_add(learner.steps()));
        // A model may have been imported during a long load.
        versions.has_published = versions.store.newest()?.is_some();
        let driver = Driver::new(setup, data, gate, versions, models);
        driver.share_learner_facts();
        // So that the log and the metrics have each user's trust before the first round.
        driver.data.assessed_answers();
        Trainer::new(driver, folder, state)
    }
}

/// Damage does not pass, and the texts and answers in the state are worth more than the steps since the last version.
fn unless_lost<T>(what: &str, saved: Result<Option<T>>) -> Result<Option<T>> {
    match saved {
        Err(error) if error.is::<Damaged>() => {
            tracing::error!("{error:#}; the trainer goes on without its saved {what}");
            Ok(None)
        }
        saved => saved,
    }
}
