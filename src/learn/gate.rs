//! Decides whether a candidate is served: by a gold file where there is one, and by estimates where not.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::estimate::{Figures, Probe};
use super::{Example, Learner, Lesson, Options, Setup, calibration};
use crate::corpus;
use crate::exam::Exam;
use crate::model::{self, Contenders, Decoding, Model, Scorer, Snapshot};
use crate::tag;

/// With fewer labels among the held-out texts, recent training texts stand in for them.
const LEAST_HELD_OUT_LABELS: usize = 60;
/// A candidate with less than this share of the served model's agreement has collapsed.
const COLLAPSE: f32 = 0.5;

pub struct Gate {
    options: Options,
    gold: Option<Exam>,
}

/// The model that a candidate would replace.
pub struct Rival {
    pub model: Arc<Model>,
    pub behind_best: f32,
}

impl Rival {
    pub fn new(model: Arc<Model>, card: &model::Card) -> Self {
        // A model that a person chose starts a new count.
        let gate = card.gate.as_ref().filter(|_| card.imported_from.is_none());
        Self { model, behind_best: gate.and_then(|gate| gate.behind_best).unwrap_or(0.0) }
    }
}

pub enum Outcome {
    /// With the verdict in its card.
    Judged(Box<Snapshot>),
    /// Training should start again from the last good model, for this reason.
    Collapsed(String),
}

impl Gate {
    pub fn new(Setup { options, kb, tagger, .. }: &Setup) -> Result<Self> {
        let exam = |path: &std::path::PathBuf| {
            let sentences = corpus::read_labelled(path)?;
            ensure!(sentences.iter().any(|one| !one.entities.is_empty()), "{} has no tagged entity", path.display());
            Ok(Exam { kb: kb.clone(), options: tag::Options { cache_bytes: 0, ..tagger.clone() }, sentences })
        };
        let gold = options.gold.as_ref().map(exam).transpose().context("cannot use trainer.gold")?;
        Ok(Self { options: options.clone(), gold })
    }

    /// Calibrates the learner's averaged model, and compares it with `rival`, or else with the list.
    pub fn judge(&self, learner: &mut Learner, held_out: &[Example], rival: Option<&Rival>) -> Result<Outcome> {
        let (mut snapshot, model) = learner.candidate()?;
        let is_held_out = held_out.iter().map(|one| one.labels.len()).sum::<usize>() >= LEAST_HELD_OUT_LABELS;
        let probe = learner.probe(match is_held_out {
            true => held_out.iter().cloned().map(Lesson::from).collect(),
            false => learner.recent().cloned().collect(),
        });
        let read = probe.read_by(&model)?;
        if !read.iter().flat_map(|text| &text.spans).flat_map(|span| &span.margins).all(|margin| margin.is_finite()) {
            return Ok(Outcome::Collapsed("its scores are not numbers".into()));
        }
        let ours = uncalibrated(&probe, &model, &read);
        let theirs = rival.map(|rival| figures_of(&probe, &rival.model)).transpose()?;
        if let Some(before) = theirs.as_ref().map(|theirs| 100.0 * theirs.agreement())
            && before >= self.options.min_agreement
            && 100.0 * ours.agreement() < COLLAPSE * before
        {
            let now = 100.0 * ours.agreement();
            return Ok(Outcome::Collapsed(format!("its agreement with the labels fell from {before:.1} to {now:.1}")));
        }

        let mut verdict = model::Gate {
            agreement: 100.0 * ours.agreement(),
            rival: Some(rival.map_or("list", |rival| rival.model.version()).into()),
            unseen_recall: Some(100.0 * ours.unseen_recall()),
            discoveries: Some(100.0 * ours.discoveries_per_label()),
            ..model::Gate::default()
        };
        let calibrates = self.options.parts().calibration;
        let (decoding, f1, rival_f1) = if let Some(exam) = &self.gold {
            let (decoding, report) = match calibrates {
                true => calibration::from_gold(&model, exam)?,
                false => (model.decoding, exam.sit(Some(model.clone()))?.0),
            };
            let rivals = exam.sit(rival.map(|rival| rival.model.clone() as Arc<dyn Scorer>))?.0;
            (verdict.evidence, verdict.texts) = (Some("gold".into()), Some(report.texts));
            verdict.calibration_error = Some(report.calibration_error as f32);
            (decoding, report.overall.f1 as f32, rivals.overall.f1 as f32)
        } else {
            let decoding = match calibrates && is_held_out {
                true => calibration::from_labels(&model, &probe, &read, self.options.list_coverage)?,
                false => model.decoding,
            };
            // Names that either model is sure of exist for both, so that forgetting them is a loss.
            let unlisted = ours.unlisted().max(theirs.as_ref().map_or(0.0, Figures::unlisted));
            let rival_f1 = theirs.as_ref().map_or(ours.f1_of_the_list(unlisted), |theirs| theirs.f1(unlisted));
            (verdict.evidence, verdict.texts) = (Some("estimate".into()), Some(probe.lessons.len()));
            (decoding, 100.0 * ours.f1(unlisted), 100.0 * rival_f1)
        };
        (verdict.f1, verdict.rival_f1) = (Some(f1), Some(rival_f1));

        let behind = rival_f1 - f1 + rival.map_or(0.0, |rival| rival.behind_best);
        let is_ahead = behind <= rival.map_or(0.0, |_| self.options.gate_tolerance);
        let (passed, reason) = match () {
            () if self.options.min_agreement == 0.0 => (true, "the gate is switched off"),
            () if self.gold.is_none() && verdict.agreement < self.options.min_agreement => {
                (false, "it agrees with too few of its labels")
            }
            () if is_ahead && rival.is_none() => (true, "it is at least as good as the list"),
            () if is_ahead => (true, "it keeps up with the best version"),
            () if self.gold.is_none() && knows_more_answers(learner, &model, rival)? => {
                (true, "it gets more of people's answers right")
            }
            () if rival.is_none() => (false, "it is not yet as good as the list"),
            () => (false, "it is behind the best version"),
        };
        verdict.behind_best = Some(if passed && !is_ahead { 0.0 } else { behind.max(0.0) });
        (verdict.passed, verdict.reason) = (passed, Some(reason.into()));
        tracing::info!("step {}: {verdict}", snapshot.card.steps);
        tracing::debug!("{decoding:?} {verdict:?}");
        snapshot.card.gate = Some(verdict);
        snapshot.definition.decoding = decoding;
        learner.lean_by(decoding.entity_bias);
        Ok(Outcome::Judged(Box::new(snapshot)))
    }
}

/// Models are compared at one threshold, since the estimates are less sure of the best threshold than of the better model.
fn uncalibrated(probe: &Probe, model: &Model, read: &[Contenders]) -> Figures {
    probe.figures(model, read, Decoding { competition: model.decoding.competition, ..Decoding::default() })
}

fn figures_of(probe: &Probe, model: &Model) -> Result<Figures> {
    Ok(uncalibrated(probe, model, &probe.read_by(model)?))
}

/// Answers outrank the list, so a model that follows them must not be held back for leaving it.
fn knows_more_answers(learner: &Learner, model: &Model, rival: Option<&Rival>) -> Result<bool> {
    let probe = learner.probe(learner.recent().filter(|lesson| !lesson.answers.is_empty()).cloned().collect());
    let theirs = match rival {
        Some(rival) => figures_of(&probe, &rival.model)?.answers_right,
        None => probe.lessons.iter().map(Lesson::answers_met_by_the_list).sum(),
    };
    Ok(figures_of(&probe, model)?.answers_right > theirs)
}
