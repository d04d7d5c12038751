//! Distillation: a light student learns the span scores of a transformer, its teacher.

mod cache;
mod student;
mod teacher;

use std::sync::Arc;

use anyhow::Result;

use super::gate::Incumbents;
use super::learner::LearnerCheckpoint;
use super::{Setup, TrainingItem, default_epochs};
use crate::model::Snapshot;
pub use student::Student;
pub use teacher::Teacher;

/// The student trains on this many texts for each that its teacher learns or scores, in about a third of the time.
const STUDENT_TEXTS_PER_TEXT: usize = 8;
/// A teacher's scores are kept for this many rounds, so that those of earlier teachers leave.
const CACHED_ROUNDS: usize = 16;

/// A stream's student: how much it has yet to train, and when its teacher changes.
pub struct Distiller {
    pub student: Student,
    /// The present teacher, and the best so far since the trainer started.
    pub teachers: Incumbents,
    /// Texts to train on before it may rest.
    pub backlog: usize,
    pub is_unevaluated: bool,
    pub is_unsaved: bool,
    /// The same texts might end the same way for ever.
    waits_for_teacher: bool,
}

/// All the training that a new student needs, on a stream of which the trainer keeps this many texts.
fn full_training(kept_texts: usize) -> usize {
    default_epochs(kept_texts, true) * kept_texts
}

impl Distiller {
    pub fn new(teacher: Teacher, setup: &Setup) -> Result<Self> {
        Ok(Self { is_unsaved: true, ..Self::resume(Student::new(setup, teacher)?, 0) })
    }

    pub fn resume(student: Student, backlog: usize) -> Self {
        Self {
            teachers: Incumbents::new(student.teacher().as_incumbent(), None),
            student,
            backlog,
            is_unevaluated: false,
            is_unsaved: false,
            waits_for_teacher: false,
        }
    }

    /// Carries on from `version` if it is a student, and else starts one with it as the teacher.
    pub fn starting_from(setup: &Setup, version: Snapshot) -> Result<Self> {
        if version.teacher.is_none() {
            return Self::new(Teacher::new(Arc::new(version), setup)?, setup);
        }
        let student = Student::resume(setup, LearnerCheckpoint::from(version))?;
        // A person has chosen it, or the gate has, so it stays as it is until there is something new.
        Ok(Self { is_unsaved: true, waits_for_teacher: true, ..Self::resume(student, 0) })
    }

    /// After a collapse. A student is quickly trained, so it starts from nothing.
    pub fn restart(&mut self, setup: &Setup, reason: &str) -> Result<()> {
        tracing::warn!("the student has collapsed, and starts again with the next teacher: {reason}");
        *self = Self { waits_for_teacher: true, ..Self::new(self.student.teacher().clone(), setup)? };
        Ok(())
    }

    pub fn is_young(&self, kept_texts: usize) -> bool {
        self.student.learner().texts() < full_training(kept_texts) as u64
    }

    pub fn is_due(&self, kept_texts: usize) -> bool {
        !self.waits_for_teacher && kept_texts > 0 && (self.backlog > 0 || self.is_young(kept_texts))
    }

    pub fn change_teacher(&mut self, teacher: Teacher, kept_texts: usize) {
        let learned = teacher.snapshot.card.texts.saturating_sub(self.student.teacher().snapshot.card.texts);
        self.backlog = (self.backlog + STUDENT_TEXTS_PER_TEXT * learned as usize).min(full_training(kept_texts));
        self.teachers.push(teacher.as_incumbent());
        self.student.change_teacher(teacher);
        self.is_unsaved = true;
        self.waits_for_teacher = false;
    }

    /// Has the teacher score `items`, and trains on those and earlier ones. Returns on how many texts.
    pub fn train_round(
        &mut self,
        items: &[TrainingItem],
        setup: &Setup,
        keep_going: &mut dyn FnMut(usize) -> bool,
    ) -> Result<usize> {
        self.student.add_texts(items, CACHED_ROUNDS * setup.options.window_texts)?;
        let texts = self.student.train(STUDENT_TEXTS_PER_TEXT * items.len(), keep_going)?;
        self.backlog = self.backlog.saturating_sub(texts);
        if texts > 0 {
            self.is_unevaluated = true;
            self.is_unsaved = true;
        } else {
            // It has no type yet, or its texts have no word.
            self.waits_for_teacher = true;
        }
        Ok(texts)
    }
}
