//! A student is judged by how closely it follows its teacher, unless there is a gold file.

use std::sync::Arc;

use anyhow::Result;

use super::{Comparison, Gate, Outcome, Rival, WORTH_OF_AN_ANSWER, Withheld, acceptance, further_answers};
use crate::exam::Exam;
use crate::kb::KnowledgeBase;
use crate::learn::Lesson;
use crate::learn::student::Student;
use crate::model::{self, Scorer};
use crate::tag;

/// With fewer texts held out, recent training texts stand in for them.
const LEAST_HELD_OUT_TEXTS: usize = 50;
/// A first student need follow no more closely than this, even if the list does. A young teacher is little but the list.
const CLOSE_ENOUGH: f32 = 90.0;

impl Gate {
    /// Compares the student's averaged model with `rival`, or else with `list`.
    pub fn judge_student(
        &self,
        student: &Student,
        withheld: &Withheld,
        list: &Arc<KnowledgeBase>,
        rival: Option<&Rival>,
    ) -> Result<Outcome> {
        let (mut snapshot, model) = student.candidate()?;
        let sentences = match withheld.texts.len() >= LEAST_HELD_OUT_TEXTS {
            true => student.teacher().label(withheld.texts.iter().map(|one| one.text.as_str()))?,
            false => student.teacher().label(student.learner().recent().map(Lesson::text))?,
        };
        let (texts, options) = (sentences.len(), tag::Options { cache_bytes: 0, ..tag::Options::default() });
        let mut by_teacher = Exam { kb: list.clone(), options, sentences };
        let lists_agreement = by_teacher.sit(None)?.0.overall.f1 as f32;
        by_teacher.kb = Arc::default();
        let agreement_of = |model: Arc<dyn Scorer>| anyhow::Ok(by_teacher.sit(Some(model))?.0.overall.f1 as f32);
        let agreement = match agreement_of(model.clone()) {
            Ok(agreement) => agreement,
            Err(error) => return Ok(Outcome::Collapsed(format!("{error:#}"))),
        };

        let comparison = match &self.gold {
            Some(exam) => self.by_gold(exam, &model, rival)?,
            None => Comparison {
                evidence: "teacher",
                decoding: snapshot.definition.decoding,
                f1: agreement,
                rival_f1: rival
                    .map_or(Ok(lists_agreement.min(CLOSE_ENOUGH)), |rival| agreement_of(rival.model.clone()))?,
                texts,
                calibration_error: None,
            },
        };
        // The student may have learned an answer before its teacher has.
        let answers = if self.gold.is_none() { further_answers(student.learner(), &model, rival)? } else { 0 };
        let acceptance = acceptance(&model, comparison.decoding, &withheld.answers, rival)?;
        let figures = model::Gate { agreement, acceptance, ..Default::default() };
        let verdict = self.verdict(&comparison, figures, WORTH_OF_AN_ANSWER * answers as f32, false, rival);
        tracing::info!("the student's step {}: {verdict}", snapshot.card.steps);
        (snapshot.card.gate, snapshot.definition.decoding) = (Some(verdict), comparison.decoding);
        Ok(Outcome::Judged(Box::new(snapshot)))
    }
}
