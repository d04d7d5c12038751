//! Decides whether a candidate is served: by a gold file where there is one, and by estimates where not.

mod answers;
mod student;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::estimate::{Figures, Probe};
use super::learner::STEPS_BEFORE_TEACHING;
use super::{Example, Learner, Lesson, Options, Setup, calibration};
use crate::corpus;
use crate::exam::Exam;
use crate::kb::KnowledgeBase;
use crate::model::{self, Decoding, Model, Scorer, Snapshot};
use crate::tag;
pub use answers::are_enough;
use answers::{acceptance, further_answers};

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
/// But no more than this of a collapse, since a model that emits nothing meets every rejection.
const MOST_EXCUSED_OF_A_FALL: f32 = 10.0;

pub struct Gate {
    options: Options,
    gold: Option<Exam>,
}

/// What has been kept from training for the gate.
pub struct Withheld {
    pub texts: Vec<Example>,
    pub answers: Vec<Lesson>,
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

    pub fn follow(&mut self, kb: &Arc<KnowledgeBase>) {
        self.gold.iter_mut().for_each(|exam| exam.kb = kb.clone());
    }

    /// Calibrates the learner's averaged model, and compares it with `rival`, or else with the list.
    pub fn judge(&self, learner: &mut Learner, withheld: &Withheld, rival: Option<&Rival>) -> Result<Outcome> {
        let (mut snapshot, model) = learner.candidate()?;
        if self.gold.is_none() && learner.recent().all(|lesson| lesson.example.is_unlabelled) {
            return self.judge_by_answers(learner, (snapshot, model), &withheld.answers, rival);
        }
        let held_out = &withheld.texts;
        let is_held_out = held_out.iter().map(|one| one.labels.len()).sum::<usize>() >= LEAST_HELD_OUT_LABELS;
        let probe = learner.probe(match is_held_out {
            true => held_out.iter().cloned().map(Lesson::from).collect(),
            false => learner.recent().cloned().collect(),
        });
        let read = probe.read_by(&model)?;
        if !read.iter().flat_map(|text| &text.spans).flat_map(|span| &span.margins).all(|margin| margin.is_finite()) {
            return Ok(Outcome::Collapsed("its scores are not numbers".into()));
        }
        let ours = probe.figures(&model, &read, model.decoding.uncalibrated());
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
                let excused = agreement + allowance.min(MOST_EXCUSED_OF_A_FALL);
                let fall = theirs.as_ref().map(|theirs| (100.0 * theirs.agreement(), excused));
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
            acceptance: acceptance(&model, comparison.decoding, &withheld.answers, rival)?,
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
        let is_silent = figures.agreement < COLLAPSE * self.options.min_agreement;
        let by_people = self.by_acceptance(figures.acceptance).filter(|&(passed, _)| !(passed && is_silent));
        let (passed, reason) = by_people.unwrap_or_else(|| self.decide(&figures, has_leapt, behind, rival.is_some()));
        // A model that people prefer starts a new count.
        let behind_best = figures.behind_best.filter(|_| by_people.is_none());
        model::Gate { passed, reason: Some(reason.into()), behind_best, ..figures }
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

    fn is_off(&self) -> bool {
        self.gold.is_none() && self.options.min_agreement == 0.0
    }

    fn decide(&self, figures: &model::Gate, has_leapt: bool, behind: f32, has_rival: bool) -> (bool, &'static str) {
        let (Options { min_agreement, gate_tolerance, .. }, is_estimate) = (&self.options, self.gold.is_none());
        // Any model beats a list that finds nothing.
        let needs_agreement = is_estimate || figures.rival_f1 == Some(0.0);
        match () {
            () if self.is_off() => (true, "the gate is switched off"),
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

fn figures_of(probe: &Probe, model: &Model) -> Result<Figures> {
    Ok(probe.figures(model, &probe.read_by(model)?, model.decoding.uncalibrated()))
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

    #[test]
    fn acceptance_decides_only_where_its_interval_leaves_out_the_rival() -> Result<()> {
        let (gate, ours) = (Gate::new(&Setup::default())?, model::Interval { value: 80.0, low: 75.0, high: 85.0 });
        let verdict = |rival| {
            let acceptance = model::Acceptance { answers: 100, snips: ours, doubly_robust: ours, rival };
            gate.by_acceptance(Some(acceptance)).map(|(passed, _)| passed)
        };
        assert_eq!(
            [Some(74.0), Some(76.0), Some(86.0), Some(87.0), None].map(verdict),
            [Some(true), None, None, Some(false), None]
        );
        Ok(())
    }
}
