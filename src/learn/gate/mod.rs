//! Decides whether a candidate is served: by a gold file where there is one, and by estimates where not.

mod student;

use std::collections::BTreeSet;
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
/// Sure discoveries are taken on trust, but not a leap past this many times the rival's, plus one for each label.
const MOST_GROWTH: f32 = 3.0;
/// Answers outrank the list, so each further one that a candidate gets right excuses this much estimated F1.
const WORTH_OF_AN_ANSWER: f32 = 1.0;

pub struct Gate {
    options: Options,
    gold: Option<Exam>,
}

/// The model that a candidate would replace.
pub struct Rival {
    model: Arc<Model>,
    card: model::Card,
}

impl Rival {
    pub fn new(model: Arc<Model>, card: &model::Card) -> Self {
        Self { model, card: card.clone() }
    }

    /// A model that a person chose starts a new count, and so does another kind of evidence.
    fn behind_best(&self, evidence: &str) -> f32 {
        let gate = self.card.gate.as_ref().filter(|_| self.card.imported_from.is_none());
        gate.filter(|gate| gate.evidence.as_deref() == Some(evidence)).and_then(|gate| gate.behind_best).unwrap_or(0.0)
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

        let agreement = 100.0 * ours.agreement();
        // A collapse shows in the gold file's F1, or else in the agreement.
        let (comparison, allowance, fall) = match &self.gold {
            Some(exam) => {
                let comparison = self.by_gold(exam, &model, rival)?;
                let fall = rival.map(|_| (comparison.rival_f1, comparison.f1));
                (comparison, 0.0, fall)
            }
            None => {
                let decoding = match self.options.parts().calibration && is_held_out {
                    true => calibration::from_labels(&model, &probe, &read, self.options.list_coverage)?,
                    false => model.decoding,
                };
                let allowance = WORTH_OF_AN_ANSWER * further_answers(learner, &model, rival)? as f32;
                let fall = theirs.as_ref().map(|theirs| (100.0 * theirs.agreement(), agreement + allowance));
                (Comparison::by_estimate(decoding, &ours, theirs.as_ref(), read.len()), allowance, fall)
            }
        };
        if let Some((before, now)) =
            fall.filter(|&(before, now)| before >= LEAST_TO_COLLAPSE && now < COLLAPSE * before)
        {
            return Ok(Outcome::Collapsed(format!("it has fallen from {before:.1} to {now:.1} F1")));
        }

        let figures = model::Gate {
            agreement,
            unseen_recall: Some(100.0 * ours.unseen_recall()),
            discoveries: Some(100.0 * ours.discoveries_per_label()),
            ..model::Gate::default()
        };
        let settled = theirs.filter(|_| rival.is_some_and(|rival| rival.card.steps >= STEPS_BEFORE_TEACHING));
        let has_leapt = settled
            .is_some_and(|theirs| ours.discoveries_per_label() > MOST_GROWTH * theirs.discoveries_per_label() + 1.0);
        let verdict = self.verdict(&comparison, figures, allowance, has_leapt, rival);
        tracing::info!("step {}: {verdict}", snapshot.card.steps);
        (snapshot.card.gate, snapshot.definition.decoding) = (Some(verdict), comparison.decoding);
        learner.lean_by(comparison.decoding.entity_bias);
        learner.allow_for(ours.thin_coverage().filter(|_| is_held_out && self.options.parts().calibration));
        Ok(Outcome::Judged(Box::new(snapshot)))
    }

    /// Completes `figures`. The candidate is excused `allowance` points of F1.
    fn verdict(
        &self,
        comparison: &Comparison,
        figures: model::Gate,
        allowance: f32,
        has_leapt: bool,
        rival: Option<&Rival>,
    ) -> model::Gate {
        let &Comparison { evidence, f1, rival_f1, texts, calibration_error, .. } = comparison;
        // More can only have come from a laxer gate, and would shut this one for good.
        let inherited = rival.map_or(0.0, |rival| rival.behind_best(evidence).min(self.options.gate_tolerance));
        let behind = rival_f1 - f1 - allowance + inherited;
        let figures = model::Gate {
            evidence: Some(evidence.into()),
            texts: Some(texts),
            f1: Some(f1),
            rival: Some(rival.map_or("list", |rival| rival.model.version()).into()),
            rival_f1: Some(rival_f1),
            behind_best: Some(behind.max(0.0)),
            calibration_error,
            ..figures
        };
        let (passed, reason) = self.decide(&figures, has_leapt, behind, rival.is_some());
        model::Gate { passed, reason: Some(reason.into()), ..figures }
    }

    fn by_gold(&self, exam: &Exam, model: &Arc<Model>, rival: Option<&Rival>) -> Result<Comparison> {
        let (decoding, ours) = match self.options.parts().calibration {
            true => calibration::from_gold(model, exam)?,
            false => (model.decoding, exam.sit(Some(model.clone()))?.0),
        };
        let theirs = exam.sit(rival.map(|rival| rival.model.clone() as Arc<dyn Scorer>))?.0;
        let (f1, rival_f1) = (ours.overall.f1 as f32, theirs.overall.f1 as f32);
        Ok(Comparison {
            evidence: "gold",
            decoding,
            f1,
            rival_f1,
            texts: ours.texts,
            calibration_error: Some(ours.calibration_error as f32),
        })
    }

    fn decide(&self, figures: &model::Gate, has_leapt: bool, behind: f32, has_rival: bool) -> (bool, &'static str) {
        let (Options { min_agreement, gate_tolerance, .. }, is_estimate) = (&self.options, self.gold.is_none());
        // Any model beats a list that finds nothing.
        let needs_agreement = is_estimate || figures.rival_f1 == Some(0.0);
        match () {
            () if is_estimate && *min_agreement == 0.0 => (true, "the gate is switched off"),
            () if figures.f1 == Some(0.0) => (false, "it finds no name rightly"),
            () if needs_agreement && figures.agreement < *min_agreement => {
                (false, "it agrees with too few of its labels")
            }
            () if is_estimate && has_leapt => (false, "it suddenly finds far more names than there are labels"),
            () if has_rival && behind <= *gate_tolerance => (true, "it keeps up with the best version"),
            () if has_rival => (false, "it is behind the best version"),
            () if behind <= 0.0 => (true, "it is at least as good as the list"),
            () => (false, "it is not yet as good as the list"),
        }
    }
}

/// How a candidate is to be decoded, and its F1 from 0 to 100 beside that of its rival or of the list.
struct Comparison {
    evidence: &'static str,
    decoding: Decoding,
    f1: f32,
    rival_f1: f32,
    texts: usize,
    calibration_error: Option<f32>,
}

impl Comparison {
    fn by_estimate(decoding: Decoding, ours: &Figures, theirs: Option<&Figures>, texts: usize) -> Self {
        // Names that either model finds exist for both, so that forgetting them is a loss.
        let unlisted = ours.unlisted().max(theirs.map_or(0.0, Figures::unlisted));
        let rival_f1 = theirs.map_or(ours.f1_of_the_list(unlisted), |theirs| theirs.f1(unlisted));
        Self {
            evidence: "estimate",
            decoding,
            f1: 100.0 * ours.f1(unlisted),
            rival_f1: 100.0 * rival_f1,
            texts,
            calibration_error: None,
        }
    }
}

/// Models are compared at one threshold, or the noise of calibration would decide between them.
fn uncalibrated(probe: &Probe, model: &Model, read: &[Contenders]) -> Figures {
    probe.figures(model, read, Decoding { competition: model.decoding.competition, ..Decoding::default() })
}

fn figures_of(probe: &Probe, model: &Model) -> Result<Figures> {
    Ok(uncalibrated(probe, model, &probe.read_by(model)?))
}

/// How many more of the recent answers `model` gets right than `rival` does, or else the list.
fn further_answers(learner: &Learner, model: &Model, rival: Option<&Rival>) -> Result<usize> {
    // A window has copies of an answered text.
    let mut texts = BTreeSet::new();
    let answered = learner.recent().filter(|lesson| !lesson.answers.is_empty() && texts.insert(lesson.text()));
    let probe = learner.probe(answered.cloned().collect());
    let theirs = match rival {
        Some(rival) => figures_of(&probe, &rival.model)?.answers_right,
        None => probe.lessons.iter().map(Lesson::answers_met_by_the_list).sum(),
    };
    Ok(figures_of(&probe, model)?.answers_right.saturating_sub(theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_passes_only_with_agreement_no_leap_and_a_small_enough_loss() -> Result<()> {
        let gate = Gate::new(&Setup::default())?;
        for (agreement, has_leapt, behind, has_rival, passes) in [
            (80.0, false, 0.0, false, true),
            (80.0, false, 0.1, false, false),
            (80.0, false, 1.4, true, true),
            (80.0, false, 1.6, true, false),
            (80.0, true, -9.0, true, false),
            (49.0, false, -9.0, true, false),
        ] {
            let (passed, reason) =
                gate.decide(&model::Gate { agreement, ..Default::default() }, has_leapt, behind, has_rival);
            assert_eq!(passed, passes, "{reason}");
        }
        Ok(())
    }
}
