//! Where the models go that pass the gate: into memory here, or into the model store in [`super::stored`].

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use crate::learn::gate::{Incumbent, Incumbents};
use crate::learn::{Learner, Setup};
use crate::model::{Model, Snapshot};

/// Which model of a version is meant.
#[derive(Clone, Copy)]
pub enum Part {
    Served,
    /// A student's teacher, or else the version itself.
    Learner,
    Student,
}

pub trait Versions {
    fn is_empty(&self) -> bool;

    /// The models that a candidate must keep up with.
    fn incumbents(&self, part: Part, setup: &Setup) -> Result<Incumbents>;

    /// Takes a candidate with the gate's decision in its card. Returns the version that it has become, if any.
    fn submit(&mut self, candidate: Snapshot, retired: &BTreeSet<String>, setup: &Setup) -> Result<Option<String>>;

    /// Where training starts again after a collapse.
    fn last_good(&self, setup: &Setup) -> Result<Option<Learner>>;
}

/// For training that writes only its result, and has no student.
#[derive(Default)]
pub struct MemoryVersions {
    incumbents: Incumbents,
    /// The last candidate that passed, or else the last of all.
    pub latest: Option<Snapshot>,
}

impl Versions for MemoryVersions {
    fn is_empty(&self) -> bool {
        self.incumbents.is_empty()
    }

    fn incumbents(&self, _: Part, _: &Setup) -> Result<Incumbents> {
        Ok(self.incumbents.clone())
    }

    fn submit(&mut self, candidate: Snapshot, _: &BTreeSet<String>, setup: &Setup) -> Result<Option<String>> {
        if candidate.card.has_passed() || self.is_empty() {
            self.latest = Some(candidate.detached()?);
        }
        if !candidate.card.has_passed() {
            return Ok(None);
        }
        let name = format!("the model of step {}", candidate.card.steps);
        let model = Model::new(name.clone(), &candidate.definition, &candidate.weights, &setup.model.on_cpu())?;
        self.incumbents.push(Incumbent::new(Arc::new(model), &candidate.card));
        Ok(Some(name))
    }

    fn last_good(&self, setup: &Setup) -> Result<Option<Learner>> {
        self.latest.clone().map(|latest| Learner::starting_from(setup, latest)).transpose()
    }
}
