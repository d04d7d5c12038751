//! Runs models over one validation set.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::answers::{AnswerMetrics, are_enough};
use super::decision::{Basis, LEAST_LABELS};
use super::fit::{FitEstimator, LabelMetrics};
use super::validation::{Incumbent, TeacherLabels, ValidationSet};
use crate::eval::{Evaluator, Report};
use crate::kb::KnowledgeBase;
use crate::learn::{Learner, TrainingItem};
use crate::model::{Decoding, Model, Query, TextLogits};

pub struct Measurer<'a> {
    pub basis: Basis,
    pub validation: &'a ValidationSet,
    pub estimator: FitEstimator<'a>,
    /// No model has learned the estimator's texts.
    pub is_held_out: bool,
    /// It has too few labels for them to say more than the answers do.
    pub lacks_labels: bool,
    /// The recent texts that have answers.
    pub answered: Vec<TrainingItem>,
    /// The gold file, or the teacher's labels.
    reference: Option<&'a Evaluator>,
}

/// One model on a validation set.
pub struct Measurements<'a> {
    /// On the estimator's texts.
    pub logits: Vec<TextLogits>,
    pub on_labels: LabelMetrics,
    pub on_recent_answers: AnswerMetrics<'a>,
    /// If there are enough of them.
    pub on_held_answers: Option<AnswerMetrics<'a>>,
    /// On the gold file, or the teacher's labels.
    pub report: Option<Report>,
}

impl Measurements<'_> {
    pub fn is_finite(&self) -> bool {
        let mut margins = self.logits.iter().flat_map(|text| &text.spans).flat_map(|span| &span.margins);
        margins.all(|margin| margin.is_finite()) && self.on_recent_answers.is_finite()
    }

    /// The held-out ones, or else the recent ones.
    pub fn on_answers(&self) -> &AnswerMetrics<'_> {
        self.on_held_answers.as_ref().unwrap_or(&self.on_recent_answers)
    }
}

impl<'a> Measurer<'a> {
    pub fn new(
        learner: &'a Learner,
        validation: &'a ValidationSet,
        gold: Option<&'a Evaluator>,
        teacher: Option<&'a TeacherLabels>,
    ) -> Self {
        let (texts, is_held_out) = match teacher {
            Some(teacher) => (teacher.texts(), teacher.is_held_out),
            None => (validation.texts(), validation.has_held_out_labels()),
        };
        let is_unlabelled = texts.iter().all(|text| text.is_unlabelled);
        let estimator = FitEstimator::new(texts, learner, validation);
        let answered: Vec<_> = validation.recent.iter().filter(|item| !item.answers.is_empty()).cloned().collect();
        let answers: usize = answered.iter().map(|item| item.answers.len()).sum();
        let lacks_labels = is_unlabelled || estimator.labels() < LEAST_LABELS.min(answers);
        let (basis, reference) = match (gold, teacher) {
            (Some(gold), _) => (Basis::Gold, Some(gold)),
            (None, Some(teacher)) => (Basis::Teacher, Some(&teacher.evaluator)),
            (None, None) if lacks_labels => (Basis::Answers, None),
            (None, None) => (Basis::List, None),
        };
        Self { basis, validation, estimator, is_held_out, lacks_labels, answered, reference }
    }

    /// Without the report and the held-out answers, which are for the model as it will be served.
    pub fn measure_uncalibrated(&self, model: &Model) -> Result<Measurements<'_>> {
        let decoding = model.decoding.uncalibrated();
        let on_answered = TrainingItem::logits(&self.answered, model)?;
        let logits = self.logits_on_labelled_texts(model, &on_answered)?;
        Ok(Measurements {
            on_labels: self.estimator.metrics(model, &logits, decoding),
            on_recent_answers: AnswerMetrics::new(model, decoding, &self.answered, &on_answered),
            on_held_answers: None,
            report: None,
            logits,
        })
    }

    /// Where recent texts stand in for held-out ones, the model has just run on those of them that have answers.
    fn logits_on_labelled_texts(&self, model: &Model, on_answered: &[TextLogits]) -> Result<Vec<TextLogits>> {
        let known: HashMap<_, _> = self.answered.iter().map(TrainingItem::text).zip(on_answered).collect();
        let texts = self.estimator.texts.iter().map(|example| example.text.as_str());
        let unknown = texts.clone().filter(|text| !known.contains_key(text));
        let mut computed = model.logits(&Vec::from_iter(unknown.map(|text| Query { text, wanted: &[] })))?.into_iter();
        let mut all = Vec::new();
        for text in texts {
            match known.get(text) {
                Some(logits) => all.push(logits.as_if_none_were_wanted()),
                None => all.extend(computed.next()),
            }
        }
        Ok(all)
    }

    pub fn on_held_answers(&self, model: &Model, decoding: Decoding) -> Result<Option<AnswerMetrics<'a>>> {
        let held = &self.validation.held_answers;
        if !are_enough(held) {
            return Ok(None);
        }
        Ok(Some(AnswerMetrics::new(model, decoding, held, &TrainingItem::logits(held, model)?)))
    }

    pub fn measure_incumbent(&self, incumbent: &Incumbent) -> Result<Measurements<'_>> {
        let model = &incumbent.model;
        let mut measured = self.measure_uncalibrated(model)?;
        measured.on_held_answers = self.on_held_answers(model, model.decoding)?;
        measured.report = self.report_of(model)?;
        Ok(measured)
    }

    /// On the gold file or the teacher's labels, if there are any.
    pub fn report_of(&self, model: &Arc<Model>) -> Result<Option<Report>> {
        let Some(reference) = self.reference else { return Ok(None) };
        Ok(Some(reference.evaluate(Some(model.clone()))?.0))
    }

    /// The same for the list alone.
    pub fn report_of_list(&self, kb: &Arc<KnowledgeBase>) -> Result<Option<Report>> {
        let Some(Evaluator { options, sentences, .. }) = self.reference else { return Ok(None) };
        let with_list = Evaluator { kb: kb.clone(), options: options.clone(), sentences: sentences.clone() };
        Ok(Some(with_list.evaluate(None)?.0))
    }
}
