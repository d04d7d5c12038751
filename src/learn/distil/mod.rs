//! A stream's student: how much it has yet to study, and when its teacher changes.

mod cache;
mod student;

use std::sync::Arc;

use anyhow::Result;

use super::gate::Incumbents;
use super::learner::LearnerState;
use super::{Setup, TrainingItem, default_epochs};
use crate::model::{Snapshot, Weights};
pub use student::{Student, Teacher};

/// The student studies this many texts for each that its teacher learns or reads, in about a third of the time.
const EFFORT: usize = 8;
/// Notes are kept for this many rounds, so that those of earlier teachers leave.
const NOTED_ROUNDS: usize = 16;

pub struct Distiller {
    pub student: Student,
    /// The present teacher, and the best so far since the trainer started.
    pub teachers: Incumbents,
    /// Texts to study before it may rest.
    pub owed: usize,
    pub is_unjudged: bool,
    pub is_unsaved: bool,
    /// For a new teacher, since the same items might end the same way for ever.
    waits: bool,
}

/// All that a new student needs, on a stream of which the trainer holds this many texts.
fn whole_course(held_texts: usize) -> usize {
    default_epochs(held_texts, true) * held_texts
}

impl Distiller {
    pub fn of(student: Student, owed: usize) -> Self {
        Self {
            teachers: Incumbents(vec![student.teacher().as_incumbent()]),
            student,
            owed,
            is_unjudged: false,
            is_unsaved: false,
            waits: false,
        }
    }

    /// Carries on from `version` if it is a student, and else starts one under it.
    pub fn starting_from(setup: &Setup, version: Snapshot) -> Result<Self> {
        if version.teacher.is_none() {
            return Self::under(Teacher::new(Arc::new(version), setup)?, setup);
        }
        let student = Student::resume(setup, version, &Weights::default(), LearnerState::default())?;
        // A person has chosen it, or the gate has, so it stays as it is until there is something new.
        Ok(Self { is_unsaved: true, waits: true, ..Self::of(student, 0) })
    }

    pub fn under(teacher: Teacher, setup: &Setup) -> Result<Self> {
        Ok(Self { is_unsaved: true, ..Self::of(Student::new(setup, teacher)?, 0) })
    }

    /// After a collapse. A student is quickly taught, so it starts from nothing.
    pub fn start_again(&mut self, setup: &Setup, reason: &str) -> Result<()> {
        tracing::warn!("the student has collapsed, and starts again with the next teacher: {reason}");
        *self = Self { waits: true, ..Self::under(self.student.teacher().clone(), setup)? };
        Ok(())
    }

    pub fn is_young(&self, held_texts: usize) -> bool {
        self.student.learner().texts() < whole_course(held_texts) as u64
    }

    pub fn is_due(&self, held_texts: usize) -> bool {
        !self.waits && held_texts > 0 && (self.owed > 0 || self.is_young(held_texts))
    }

    pub fn change_teacher(&mut self, teacher: Teacher, held_texts: usize) {
        let learned = teacher.snapshot.card.texts.saturating_sub(self.student.teacher().snapshot.card.texts);
        self.owed = (self.owed + EFFORT * learned as usize).min(whole_course(held_texts));
        self.teachers.admit(teacher.as_incumbent());
        self.student.change_teacher(teacher);
        (self.is_unsaved, self.waits) = (true, false);
    }

    /// Takes notes on `items`, and studies those and earlier ones. Returns how many texts it has studied.
    pub fn hold(
        &mut self,
        items: &[TrainingItem],
        setup: &Setup,
        keep_going: &mut dyn FnMut(usize) -> bool,
    ) -> Result<usize> {
        self.student.take_notes(items, NOTED_ROUNDS * setup.options.window_texts)?;
        let studied = self.student.study(EFFORT * items.len(), keep_going)?;
        self.owed = self.owed.saturating_sub(studied);
        // With no type yet, or no word in its notes, it has nothing to study.
        self.waits |= studied == 0;
        self.is_unjudged |= studied > 0;
        self.is_unsaved |= studied > 0;
        Ok(studied)
    }
}
