//! A student is judged by how closely it follows its teacher, unless there is a gold file.

use std::sync::Arc;

use anyhow::Result;

use super::authority::LevelFacts;
use super::decision::Basis;
use super::measure::Measurer;
use super::{Evaluation, Gate, Incumbents, ValidationSet};
use crate::eval::Evaluator;
use crate::feedback::Example;
use crate::kb::KnowledgeBase;
use crate::learn::TrainingItem;
use crate::learn::distil::Student;
use crate::model::Scorer;
use crate::tag;

/// With fewer texts held out, recent training texts stand in for them.
const LEAST_HELD_OUT_TEXTS: usize = 50;

impl Gate {
    /// Compares the student's averaged model with `incumbents`, or else with `list`.
    pub fn judge_student(
        &self,
        student: &Student,
        evidence: &ValidationSet,
        list: &Arc<KnowledgeBase>,
        incumbents: &Incumbents,
    ) -> Result<Evaluation> {
        let (mut snapshot, model) = student.candidate()?;
        let is_held_out = evidence.held_texts.len() >= LEAST_HELD_OUT_TEXTS;
        let sentences = match is_held_out {
            true => student.teacher().label(evidence.held_texts.iter().map(|one| one.text.as_str()))?,
            false => student.teacher().label(evidence.recent.iter().map(TrainingItem::text))?,
        };
        let texts = sentences.iter().cloned().map(Example::from).collect();
        let options = tag::Options { cache_bytes: 0, ..tag::Options::default() };
        let mut by_teacher = Evaluator { kb: list.clone(), options, sentences };
        let lists_report = by_teacher.evaluate(None)?.0;
        by_teacher.kb = Arc::default();

        let exam = self.gold.as_ref().map_or((Basis::Teacher, &by_teacher), |gold| (Basis::Gold, gold));
        let measurer = Measurer::new(student.learner(), evidence, texts, Some(exam));
        let mut ours = measurer.measure(&model)?;
        if !ours.is_finite() {
            return Ok(Evaluation::Collapsed("its scores are not numbers".into()));
        }
        // Following its teacher on a type shows no more than the teacher has.
        let teachers = &student.teacher().snapshot.definition.authority;
        let before = incumbents.0.first().map(|newest| newest.model.authority());
        let mut levels =
            LevelFacts { metrics: &ours.metrics, is_held_out, is_untaught: false, unlisted_types: &[], before }
                .levels(model.types());
        levels.iter_mut().for_each(|(name, level)| *level = teachers.level(name).min(*level));
        snapshot.definition.authority.levels = levels;

        let list = self.sit_the_gold_exam(&mut snapshot, &model, &mut ours, evidence)?;
        if list.is_none() {
            ours.report = Some(by_teacher.evaluate(Some(model.clone()))?.0);
        }
        snapshot.definition.authority.disputed_names.extend(teachers.disputed_names.iter().cloned());
        self.conclude(&measurer, (snapshot, &model), ours, incumbents, Some(&list.unwrap_or(lists_report)))
    }
}
