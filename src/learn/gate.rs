//! Decides whether a candidate is served: by a gold file where there is one, and by estimates where not.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::estimate::{Figures, Probe};
use super::learner::STEPS_BEFORE_TEACHING;
use super::{Example, Learner, Lesson, Options, Setup, calibration};
use crate::corpus;
use crate::exam::Exam;
use crate::model::{self, Contenders, Decoding, Model, Scorer, Snapshot};
use crate::tag;

/// With fewer labels among the held-out texts, recent training texts stand in for them.
const LEAST_HELD_OUT_LABELS: usize = 60;
/// A candidate with less than this share of its rival's F1 on gold labels, or else of its agreement, has collapsed.
const COLLAPSE: f32 = 0.5;
/// A rival below this has nothing to lose.
const LEAST_TO_COLLAPSE: f32 = 30.0;
/// The estimate takes sure discoveries on trust, but not a leap past this many times the rival's, plus one for each label.
const MOST_GROWTH: f32 = 3.0;
/// Answers outrank the list, so each further one that a candidate gets right excuses this much estimated F1.
const WORTH_OF_AN_ANSWER: f32 = 0.5;

pub struct Gate {
    options: Options,
    gold: Option<Exam>,
}

/// The model that a candidate would replace.
pub struct Rival {
    model: Arc<Model>,
    behind_best: f32,
    is_young: bool,
}

impl Rival {
    pub fn new(model: Arc<Model>, card: &model::Card) -> Self {
        // A model that a person chose starts a new count.
        let gate = card.gate.as_ref().filter(|_| card.imported_from.is_none());
        Self {
            model,
            behind_best: gate.and_then(|gate| gate.behind_best).unwrap_or(0.0),
            is_young: card.steps < STEPS_BEFORE_TEACHING,
        }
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

        let allowance = match self.gold {
            Some(_) => 0.0,
            None => WORTH_OF_AN_ANSWER * further_answers(learner, &model, rival)? as f32,
        };
        let (now, before) = match &theirs {
            Some(_) if self.gold.is_some() => (f1, rival_f1),
            Some(theirs) => (verdict.agreement + allowance, 100.0 * theirs.agreement()),
            None => (0.0, 0.0),
        };
        if before >= LEAST_TO_COLLAPSE && now < COLLAPSE * before {
            return Ok(Outcome::Collapsed(format!("it has fallen from {before:.1} to {now:.1} F1")));
        }

        let behind = rival_f1 - f1 - allowance + rival.map_or(0.0, |rival| rival.behind_best);
        let settled = theirs.filter(|_| rival.is_some_and(|rival| !rival.is_young));
        let has_leapt = settled
            .is_some_and(|theirs| ours.discoveries_per_label() > MOST_GROWTH * theirs.discoveries_per_label() + 1.0);
        let (passed, reason) = self.decide(verdict.agreement, has_leapt, behind, rival.is_some(), rival_f1);
        verdict.behind_best = Some(behind.max(0.0));
        (verdict.passed, verdict.reason) = (passed, Some(reason.into()));
        tracing::info!("step {}: {verdict}", snapshot.card.steps);
        tracing::debug!("{decoding:?} {verdict:?}");
        snapshot.card.gate = Some(verdict);
        snapshot.definition.decoding = decoding;
        learner.lean_by(decoding.entity_bias);
        Ok(Outcome::Judged(Box::new(snapshot)))
    }

    fn decide(&self, agreement: f32, has_leapt: bool, behind: f32, has_rival: bool, rival_f1: f32) -> (bool, &str) {
        let (Options { min_agreement, gate_tolerance, .. }, is_estimate) = (self.options.clone(), self.gold.is_none());
        match () {
            () if is_estimate && min_agreement == 0.0 => (true, "the gate is switched off"),
            // Any model beats a list that finds nothing.
            () if (is_estimate || rival_f1 == 0.0) && agreement < min_agreement => {
                (false, "it agrees with too few of its labels")
            }
            () if is_estimate && has_leapt => (false, "it suddenly finds far more names than there are labels"),
            () if has_rival && behind <= gate_tolerance => (true, "it keeps up with the best version"),
            () if has_rival => (false, "it is behind the best version"),
            () if behind <= 0.0 => (true, "it is at least as good as the list"),
            () => (false, "it is not yet as good as the list"),
        }
    }
}

/// Models are compared at one threshold, since the estimates are less sure of the best threshold than of the better model.
fn uncalibrated(probe: &Probe, model: &Model, read: &[Contenders]) -> Figures {
    probe.figures(model, read, Decoding { competition: model.decoding.competition, ..Decoding::default() })
}

fn figures_of(probe: &Probe, model: &Model) -> Result<Figures> {
    Ok(uncalibrated(probe, model, &probe.read_by(model)?))
}

/// How many more of the recent answers `model` gets right than `rival` does, or else the list.
fn further_answers(learner: &Learner, model: &Model, rival: Option<&Rival>) -> Result<usize> {
    let probe = learner.probe(learner.recent().filter(|lesson| !lesson.answers.is_empty()).cloned().collect());
    let theirs = match rival {
        Some(rival) => figures_of(&probe, &rival.model)?.answers_right,
        None => probe.lessons.iter().map(Lesson::answers_met_by_the_list).sum(),
    };
    Ok(figures_of(&probe, model)?.answers_right.saturating_sub(theirs))
}
