//! The model store as the trainer sees it: versions to compare with, to start from, and to add to.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::fallback::FallbackStudent;
use super::versions::{Part, Versions};
use super::{Models, TrainingData};
use crate::learn::distil::Distiller;
use crate::learn::gate::{Incumbent, Incumbents};
use crate::learn::{Learner, Setup};
use crate::model::{Card, CardFile, ModelStore, Snapshot, version_number};
use crate::store::{Term, is_outage};

pub struct StoredVersions {
    pub store: ModelStore,
    /// The last imported version that training has started again from.
    pub adopted: Option<String>,
    pub has_published: bool,
    /// Training has started again for answers that had lost trust, since the last version.
    pub has_restarted: bool,
    term: Arc<Term>,
    data: TrainingData,
}

impl Versions for StoredVersions {
    fn is_empty(&self) -> bool {
        !self.has_published
    }

    /// The newest version that can be loaded, and the best one that its card names. A pin does not count: it says
    /// what is served, and not what is learned.
    fn incumbents(&self, part: Part, setup: &Setup) -> Result<Incumbents> {
        let versions = self.store.newest_first()?;
        for version in &versions {
            let Some(loaded) = self.unless_damaged(version, self.incumbent(version, part, setup))? else { continue };
            // It has no such part.
            let Some(newest) = loaded else { break };
            let best = match versions.iter().find(|version| newest.card.best() == Some(version)) {
                Some(best) => self.unless_damaged(best, self.incumbent(best, part, setup))?.flatten(),
                None => None,
            };
            return Ok(Incumbents::new(newest, best));
        }
        Ok(Incumbents::default())
    }

    fn submit(&mut self, mut candidate: Snapshot, retired: &BTreeSet<String>, setup: &Setup) -> Result<Option<String>> {
        if !candidate.card.has_passed() {
            return Ok(None);
        }
        // The learner meets a text's earlier answers again with each new one, and so cannot count them.
        candidate.card.answers = self.data.answers().learned();
        self.publish(candidate, retired, setup)
    }

    fn last_good(&self, setup: &Setup) -> Result<Option<Learner>> {
        Ok(Some(self.newest_models(setup)?.learner))
    }
}

impl StoredVersions {
    pub fn new(store: ModelStore, term: Arc<Term>, data: TrainingData, adopted: Option<String>) -> Result<Self> {
        Ok(Self { has_published: store.newest()?.is_some(), has_restarted: false, store, adopted, term, data })
    }

    /// A version that cannot be loaded is reported and passed over, so that the next one can replace it. A store that
    /// cannot be read says nothing about the version.
    pub fn unless_damaged<T>(&self, version: &str, loaded: Result<T>) -> Result<Option<T>> {
        match loaded {
            Ok(loaded) => Ok(Some(loaded)),
            Err(error) if is_outage(&error) => Err(error),
            Err(error) => {
                tracing::warn!("the trainer passes over model {version}: {error:#}");
                Ok(None)
            }
        }
    }

    /// None if the version has no such part.
    pub fn incumbent(&self, version: &str, part: Part, setup: &Setup) -> Result<Option<Incumbent>> {
        let file = self.store.card_file(version)?;
        let name = match (part, &file.teacher) {
            (Part::Learner, Some(teacher)) => teacher,
            (Part::Student, None) => return Ok(None),
            _ => &file.version,
        };
        let mut incumbent = Incumbent::new(self.store.load(name, &setup.model.on_cpu())?, &self.store.card(name)?);
        incumbent.new_answers = self.data.answers().learned_after(file.learned_until()).count();
        Ok(Some(incumbent))
    }

    /// None if an import has come first.
    pub fn publish(
        &mut self,
        mut snapshot: Snapshot,
        retired: &BTreeSet<String>,
        setup: &Setup,
    ) -> Result<Option<String>> {
        snapshot.retire(retired);
        let _lock = self.store.lock()?;
        if self.unadopted_import()?.is_some() {
            return Ok(None);
        }
        let version = self.store.publish_during(Some(&self.term), &snapshot)?;
        self.has_published = true;
        self.has_restarted = false;
        if let Err(error) = self.store.prune(setup.options.keep_versions) {
            tracing::warn!("{error:#}");
        }
        Ok(Some(version))
    }

    /// Publishes the newest version again if it has other types retired, so that a type goes even while the trainer
    /// rests, or no candidate passes.
    pub fn retire_types(&mut self, retired: &BTreeSet<String>, setup: &Setup) -> Result<Option<String>> {
        let differs = |newest: &CardFile| {
            newest.types.iter().any(|name| retired.contains(name) != newest.authority.retired_types.contains(name))
        };
        self.republish(differs, |_| {}, retired, setup)
    }

    /// Publishes the newest version again after a `change`, if that `is_needed`.
    pub fn republish(
        &mut self,
        is_needed: impl FnOnce(&CardFile) -> bool,
        change: impl FnOnce(&mut Snapshot),
        retired: &BTreeSet<String>,
        setup: &Setup,
    ) -> Result<Option<String>> {
        let Some(newest) = self.store.newest()? else { return Ok(None) };
        let Some(file) = self.unless_damaged(&newest, self.store.card_file(&newest))?.filter(|file| is_needed(file))
        else {
            return Ok(None);
        };
        let Some(mut snapshot) = self.unless_damaged(&newest, self.store.read(&newest))? else { return Ok(None) };
        change(&mut snapshot);
        let best = snapshot.card.best().map(String::from);
        if let Some(gate) = &mut snapshot.card.gate {
            gate.best = best;
        }
        snapshot.card = Card { original_created: Some(file.learned_until()), ..snapshot.card.without_its_past() };
        self.publish(snapshot, retired, setup)
    }

    pub fn unadopted_import(&self) -> Result<Option<String>> {
        // A pinned import can outlast later ones, and must not be adopted again.
        let adopted = self.adopted.as_deref().and_then(version_number);
        Ok(self.store.newest_import()?.filter(|version| version_number(version) > adopted))
    }

    /// Newest first, up to the latest import or rollback. Those before it have been given up.
    pub fn cards_since_last_import(&self) -> Result<Vec<CardFile>> {
        let mut files = Vec::new();
        for version in self.store.newest_first()? {
            let Some(file) = self.unless_damaged(&version, self.store.card_file(&version))? else { continue };
            let is_import = file.card.imported_from.is_some();
            files.push(file);
            if is_import {
                break;
            }
        }
        Ok(files)
    }

    /// From the newest version that can be loaded, or from the encoder if there is no version.
    pub(super) fn newest_models(&self, setup: &Setup) -> Result<Models> {
        let versions = self.store.newest_first()?;
        if versions.is_empty() {
            return Ok(Models { learner: Learner::new(setup)?, distiller: None, fallback: None });
        }
        for version in &versions {
            if let Some(models) = self.models_of(version, setup)? {
                return Ok(models);
            }
        }
        bail!("no version in the model store can be loaded")
    }

    /// None if the version is damaged.
    pub(super) fn models_of(&self, version: &str, setup: &Setup) -> Result<Option<Models>> {
        let loaded = self.store.read(version).and_then(|snapshot| models_from(snapshot, setup));
        let models = self.unless_damaged(version, loaded)?;
        if models.is_some() {
            tracing::info!("the trainer starts from model {version}");
        }
        Ok(models)
    }

    /// For a learner that has state of its own. With no version to be its teacher, a student waits for the next.
    pub fn newest_distiller(&self, setup: &Setup) -> Result<Option<Distiller>> {
        let Some(version) = self.store.newest()? else { return Ok(None) };
        let loaded = self.store.read(&version).and_then(|snapshot| distiller_from(snapshot, setup));
        Ok(self.unless_damaged(&version, loaded)?.flatten())
    }

    /// The newest version's, or else a new one if that `is_needed`.
    pub fn newest_fallback(&self, setup: &Setup, is_needed: bool) -> Result<Option<FallbackStudent>> {
        let Some(version) = self.store.newest()?.filter(|_| FallbackStudent::is_allowed(setup)) else {
            return Ok(None);
        };
        let load = || {
            if !is_needed && self.store.card_file(&version)?.student.is_none() {
                return Ok(None);
            }
            FallbackStudent::starting_from(setup, self.store.read(&version)?).map(Some)
        };
        Ok(self.unless_damaged(&version, load())?.flatten())
    }
}

fn models_from(snapshot: Snapshot, setup: &Setup) -> Result<Models> {
    let learners = snapshot.teacher.as_deref().unwrap_or(&snapshot).clone();
    let has_a_fallback = snapshot.student.is_some() && FallbackStudent::is_allowed(setup);
    let fallback = has_a_fallback.then(|| FallbackStudent::starting_from(setup, snapshot.clone())).transpose()?;
    Ok(Models {
        learner: Learner::starting_from(setup, learners)?,
        distiller: distiller_from(snapshot, setup)?,
        fallback,
    })
}

fn distiller_from(snapshot: Snapshot, setup: &Setup) -> Result<Option<Distiller>> {
    if !setup.options.distil.unwrap_or(snapshot.teacher.is_some()) {
        return Ok(None);
    }
    if snapshot.definition.shape.is_light() && snapshot.teacher.is_none() {
        tracing::warn!("the store's model is light and has no teacher, so trainer.distil is not used");
        return Ok(None);
    }
    Distiller::starting_from(setup, snapshot).map(Some)
}
