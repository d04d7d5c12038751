//! A light learner whose targets are its teacher's scores.

use std::sync::Arc;

use anyhow::{Context, Result};
use rand::prelude::*;

use super::Teacher;
use super::cache::ScoreCache;
use crate::kb::KnowledgeBase;
use crate::learn::learner::LearnerCheckpoint;
use crate::learn::{Learner, Method, Options, Parts, Setup, TrainingItem};
use crate::model::{self, Model, Scorer, Snapshot};

pub struct Student {
    learner: Learner,
    teacher: Teacher,
    cache: ScoreCache,
    round_texts: usize,
    rng: StdRng,
}

/// The teacher has already allowed for the list's faults, so a student needs none of the remedies.
fn students_setup(setup: &Setup) -> Setup {
    let Parts { swaps, disguises, .. } = setup.options.parts;
    let parts = Parts { readings: true, swaps, disguises, ..Parts::all(false) };
    Setup { options: Options { method: Method::Santa, parts, ..setup.options.clone() }, ..setup.clone() }
}

impl Student {
    pub fn new(setup: &Setup, teacher: Teacher) -> Result<Self> {
        let Options { max_span_words, seed, .. } = setup.options;
        let (definition, weights) =
            model::light_encoder(Some(&teacher.snapshot), max_span_words, &mut StdRng::seed_from_u64(seed))?;
        let snapshot = Snapshot::untrained(definition, weights);
        Self::with_teacher(setup, snapshot.into(), teacher)
    }

    /// The checkpoint's snapshot holds the teacher.
    pub fn resume(setup: &Setup, mut checkpoint: LearnerCheckpoint) -> Result<Self> {
        let teacher = checkpoint.snapshot.teacher.take().context("the student's teacher is missing")?;
        Self::with_teacher(setup, checkpoint, Teacher::new(teacher, setup)?)
    }

    fn with_teacher(setup: &Setup, checkpoint: LearnerCheckpoint, teacher: Teacher) -> Result<Self> {
        let learner = Learner::resume(&students_setup(setup), checkpoint)?;
        let rng = StdRng::seed_from_u64(setup.options.seed.wrapping_add(learner.steps()));
        Ok(Self { learner, teacher, cache: ScoreCache::default(), round_texts: setup.options.window_texts, rng })
    }

    pub fn checkpoint(&self) -> Result<LearnerCheckpoint> {
        let mut checkpoint = self.learner.checkpoint()?;
        checkpoint.snapshot.teacher = Some(self.teacher.snapshot.clone());
        Ok(checkpoint)
    }

    pub fn teacher(&self) -> &Teacher {
        &self.teacher
    }

    pub fn learner(&self) -> &Learner {
        &self.learner
    }

    pub fn set_list(&mut self, kb: &KnowledgeBase) {
        self.learner.set_list(kb);
    }

    /// For answers that no longer count. Those that do come back with their texts.
    pub fn forget_answers(&mut self) {
        self.cache.drop_answered();
    }

    pub fn change_teacher(&mut self, teacher: Teacher) {
        self.teacher = teacher;
        self.cache.mark_stale();
    }

    /// Has the teacher score those of `items` that it has not, and keeps the latest scores, up to `most` texts.
    pub fn add_texts(&mut self, items: &[TrainingItem], most: usize) -> Result<()> {
        self.learner.add_types(self.teacher.model.types().iter().map(String::as_str))?;
        let unscored = self.cache.refresh(items);
        self.cache.insert(self.teacher.score(&unscored, self.learner.types())?, most);
        Ok(())
    }

    pub fn has_names_to_learn(&self) -> bool {
        self.cache.has_names()
    }

    /// Trains on about `texts` of the scored texts, and returns on how many. `keep_going` is told how many are done.
    pub fn train(&mut self, texts: usize, keep_going: &mut dyn FnMut(usize) -> bool) -> Result<usize> {
        let mut done = 0;
        let mut goes_on = true;
        while done < texts && goes_on {
            let items = self.cache.draw(self.round_texts.min(texts - done), &mut self.rng);
            let report = self.learner.learn(&items, &mut |texts| {
                goes_on = keep_going(done + texts);
                goes_on
            })?;
            goes_on &= report.texts > 0 && !report.has_diverged;
            done += report.texts;
        }
        Ok(done)
    }

    /// As [`Learner::candidate`], with the teacher inside, and scores as soft as the teacher's.
    pub fn candidate(&self) -> Result<(Snapshot, Arc<Model>)> {
        let (mut snapshot, model) = self.learner.candidate()?;
        snapshot.definition.decoding.temperature = self.teacher.model.decoding.temperature;
        snapshot.definition.authority.casing = self.teacher.model.authority().casing.clone();
        snapshot.retire(&self.teacher.model.authority().retired_types);
        snapshot.teacher = Some(self.teacher.snapshot.clone());
        Ok((snapshot, model))
    }
}
