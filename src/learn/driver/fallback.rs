//! The student that a transformer's versions carry, once a tagger has needed one.
//!
//! Unlike one that `trainer.distil` asks for, it holds up no version and has no checkpoint: after a restart it carries
//! on from the newest version's.

use std::mem::take;
use std::sync::Arc;

use anyhow::Result;

use super::Driver;
use super::stored::StoredVersions;
use super::versions::Versions;
use crate::learn::Setup;
use crate::learn::distil::{Distiller, Student, Teacher};
use crate::learn::gate::{Incumbent, Incumbents};
use crate::model::{Model, Snapshot};
use crate::tag::Quality;

/// A first student that has not passed the gate after so many rounds' worth of texts may never.
const URGENT_ROUNDS: u64 = 40;

pub struct FallbackStudent {
    pub distiller: Distiller,
    /// Its earlier states that passed the gate.
    incumbents: Incumbents,
    /// The latest of them, which goes into the next version.
    pub passed: Option<Arc<Snapshot>>,
    is_unpublished: bool,
    /// Whether a version has had it.
    is_in_service: bool,
}

impl FallbackStudent {
    pub fn is_allowed(setup: &Setup) -> bool {
        setup.options.distil.is_none()
            && setup.options.reservoir_texts > 0
            && setup.tagger.lowest_quality < Quality::Transformer
    }

    /// Carries on from the student in `version` if it has one, with the transformer as the teacher.
    pub fn starting_from(setup: &Setup, mut version: Snapshot) -> Result<Self> {
        let Some(student) = version.student.take() else {
            return Self::untrained(Teacher::new(Arc::new(version), setup)?, setup);
        };
        let taught = Snapshot { teacher: Some(Arc::new(version)), ..Snapshot::clone(&student) };
        let incumbents = Incumbents::new(as_incumbent(&student, setup)?, None);
        let distiller = Distiller::resume(Student::resume(setup, taught.into())?, 0);
        Ok(Self { distiller, incumbents, passed: Some(student), is_unpublished: false, is_in_service: true })
    }

    fn untrained(teacher: Teacher, setup: &Setup) -> Result<Self> {
        let (distiller, incumbents) = (Distiller::new(teacher, setup)?, Incumbents::default());
        Ok(Self { distiller, incumbents, passed: None, is_unpublished: false, is_in_service: false })
    }

    /// Until a version has one, an overloaded tagger has only the list.
    pub fn is_urgent(&self, setup: &Setup) -> bool {
        let most_texts = URGENT_ROUNDS * setup.options.window_texts as u64;
        self.passed.is_none() && self.distiller.student.learner().texts() <= most_texts
    }
}

fn as_incumbent(student: &Snapshot, setup: &Setup) -> Result<Incumbent> {
    let name = format!("the student of step {}", student.card.steps);
    Ok(Incumbent::new(Arc::new(Model::new(name, &student.definition, &student.weights, &setup.model)?), &student.card))
}

impl<V: Versions> Driver<V> {
    /// Whether it goes before the learner, which only new answers do not wait for.
    pub fn fallback_goes_first(&self) -> bool {
        let is_urgent = self.fallback.as_ref().is_some_and(|fallback| fallback.is_urgent(&self.setup));
        is_urgent && self.student_is_due() && !self.data.answers().has_new()
    }

    /// For answers that no longer count, of which it may have learned more than its transformer.
    pub fn replace_fallback(&mut self) -> Result<()> {
        if let Some(fallback) = &mut self.fallback {
            *fallback = FallbackStudent::untrained(fallback.distiller.student.teacher().clone(), &self.setup)?;
        }
        Ok(())
    }

    /// If it has learned since the last time.
    pub fn evaluate_fallback(&mut self) -> Result<()> {
        let Some(fallback) = &mut self.fallback else { return Ok(()) };
        if !take(&mut fallback.distiller.is_unevaluated) || !fallback.distiller.student.learner().has_candidate() {
            return Ok(());
        }
        let incumbents = fallback.incumbents.clone();
        let passed = self.evaluate_student(&incumbents)?.filter(|student| student.card.has_passed());
        if let (Some(student), Some(fallback)) = (passed, &mut self.fallback) {
            let student = Snapshot { teacher: None, ..student }.detached()?;
            fallback.incumbents.push(as_incumbent(&student, &self.setup)?);
            fallback.passed = Some(Arc::new(student));
            fallback.is_unpublished = true;
        }
        Ok(())
    }

    /// Gives `candidate` the student, and if it becomes a version, gives the student `candidate` as its teacher.
    pub fn submit_with_fallback(&mut self, candidate: Snapshot) -> Result<Option<String>> {
        let Some(fallback) = self.fallback.as_ref().filter(|_| candidate.card.has_passed()) else {
            return self.submit(candidate);
        };
        let version = self.submit(Snapshot { student: fallback.passed.clone(), ..candidate.clone() })?;
        if let Some(fallback) = self.fallback.as_mut().filter(|_| version.is_some()) {
            let teacher = Teacher::new(Arc::new(candidate.detached()?), &self.setup)?;
            fallback.distiller.change_teacher(teacher, self.data.kept_texts());
            (fallback.is_unpublished, fallback.is_in_service) = (false, fallback.passed.is_some());
        }
        Ok(version)
    }
}

impl Driver<StoredVersions> {
    pub fn needs_a_fallback(&self) -> bool {
        let can_teach =
            self.versions.has_published && !self.learner.is_light() && FallbackStudent::is_allowed(&self.setup);
        self.data.wants_a_student() && can_teach && self.students_distiller().is_none()
    }

    pub fn start_fallback(&mut self) -> Result<()> {
        self.data.clear_wish_for_a_student();
        self.fallback = self.versions.newest_fallback(&self.setup, true)?;
        if self.fallback.is_some() {
            tracing::info!("a tagger cannot keep up with the transformer, so the trainer distils a student");
        }
        Ok(())
    }

    /// Publishes the newest version again with the student, if that is new or has come to rest. In between
    /// the student waits for the learner's versions, since each costs as much to write.
    pub fn publish_fallback(&mut self) -> Result<Option<String>> {
        let is_resting = !self.student_is_due();
        let Some(fallback) = self.fallback.as_mut().filter(|fallback| fallback.is_unpublished) else { return Ok(None) };
        let version = self.versions.republish(
            |newest| newest.student.is_none() || !fallback.is_in_service || is_resting,
            |snapshot| snapshot.student.clone_from(&fallback.passed),
            self.learner.retired_types(),
            &self.setup,
        )?;
        if version.is_some() {
            (fallback.is_unpublished, fallback.is_in_service) = (false, true);
        }
        Ok(version)
    }
}
