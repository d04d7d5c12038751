//! Decides whether a candidate is served, and whether a served version should give way to an earlier one.

pub mod acceptance;
mod answers;
mod authority;
mod calibration;
mod decision;
mod fit;
mod measure;
mod student;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Learner, Options, Setup};
use crate::eval::{Evaluator, Report};
use crate::kb::KnowledgeBase;
use crate::model::{self, Definition, Level, Model, Scorer, Snapshot};
use crate::tag;
use crate::text::corpus;
pub use answers::are_enough;
use authority::LevelFacts;
use calibration::CachedScores;
pub use decision::RollbackTrigger;
use decision::{Basis, Decision, GateFacts};
pub use fit::FitEstimator;
use measure::{Measurements, Measurer};
pub use validation::{Incumbent, Incumbents, ValidationSet, held_answers};

/// With this many answers admitted, a light model no longer has only the list to go by.
const ANSWERS_THAT_TEACH: usize = 100;

pub struct Gate {
    options: Options,
    gold: Option<Evaluator>,
}

pub enum Evaluation {
    /// With the decision in its card.
    Judged(Box<Snapshot>),
    /// Training should start again from the last good model, for this reason.
    Collapsed(String),
}

/// What calibration has found out for further training.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub entity_bias: f32,
    /// The coverage of a thin list.
    pub thin_coverage: Option<f32>,
}

impl Gate {
    pub fn new(Setup { options, kb, tagger, .. }: &Setup) -> Result<Self> {
        let exam = |path: &std::path::PathBuf| {
            let sentences = corpus::read_labelled(path)?;
            ensure!(sentences.iter().any(|one| !one.entities.is_empty()), "{} has no tagged entity", path.display());
            Ok(Evaluator { kb: kb.clone(), options: tag::Options { cache_bytes: 0, ..tagger.clone() }, sentences })
        };
        let gold = options.gold.as_ref().map(exam).transpose().context("cannot use trainer.gold")?;
        Ok(Self { options: options.clone(), gold })
    }

    pub fn follow(&mut self, kb: &Arc<KnowledgeBase>) {
        self.gold.iter_mut().for_each(|exam| exam.kb = kb.clone());
    }

    fn measurer<'a>(&'a self, learner: &'a Learner, evidence: &'a ValidationSet) -> Measurer<'a> {
        Measurer::new(learner, evidence, evidence.texts(), self.gold.as_ref().map(|exam| (Basis::Gold, exam)))
    }

    /// Calibrates the learner's averaged model, and compares it with `incumbents`, or else with the list.
    pub fn judge(
        &self,
        learner: &Learner,
        evidence: &ValidationSet,
        incumbents: &Incumbents,
    ) -> Result<(Evaluation, Option<Tuning>)> {
        let (mut snapshot, model) = learner.candidate()?;
        let measurer = self.measurer(learner, evidence);
        let mut ours = measurer.measure(&model)?;
        if !ours.is_finite() {
            return Ok((Evaluation::Collapsed("its scores are not numbers".into()), None));
        }
        let facts = LevelFacts {
            metrics: &ours.metrics,
            is_held_out: evidence.has_held_out_labels(),
            is_untaught: learner.is_light() && evidence.admitted_answers < ANSWERS_THAT_TEACH,
            unlisted_types: &learner.unlisted_types(),
            before: incumbents.0.first().map(|newest| newest.model.authority()),
        };
        snapshot.definition.authority.levels = facts.levels(model.types());

        let calibrates = self.options.parts().calibration && evidence.has_held_out_labels();
        if calibrates && measurer.basis == Basis::List {
            let coverage = self.options.list_coverage;
            snapshot.definition.decoding = calibration::from_labels(&model, &measurer.estimator, &ours.read, coverage)?;
        }
        let list = self.sit_the_gold_exam(&mut snapshot, &model, &mut ours, evidence)?;
        let thin_coverage = ours.metrics.thin_coverage().filter(|_| calibrates);
        let tuning = Tuning { entity_bias: snapshot.definition.decoding.entity_bias, thin_coverage };
        let outcome = self.conclude(&measurer, (snapshot, &model), ours, incumbents, list.as_ref())?;
        Ok((outcome, (measurer.basis != Basis::AnswerSet).then_some(tuning)))
    }

    /// Completes the candidate's authority. With a gold file, calibrates it on that and returns the list's report.
    fn sit_the_gold_exam(
        &self,
        candidate: &mut Snapshot,
        model: &Model,
        ours: &mut Measurements,
        evidence: &ValidationSet,
    ) -> Result<Option<Report>> {
        let Definition { decoding, authority, types, .. } = &mut candidate.definition;
        let gold = self
            .gold
            .as_ref()
            .map(|exam| anyhow::Ok((CachedScores::of(model, exam)?, exam.evaluate(None)?.0)))
            .transpose()?;
        if let Some((cached, _)) = &gold {
            if self.options.parts().calibration {
                *decoding = calibration::from_gold(cached, *decoding, &authority.at(Level::Overrule, types))?;
            }
            let by_gold = authority::levels_by_gold(|level| cached.report(*decoding, &authority.at(level, types)))?;
            authority.levels.extend(by_gold.into_iter().filter(|(name, _)| types.contains(name)));
        }
        authority.disputed_names = authority::disputed_names(&evidence.disputes, authority);
        let Some((cached, list)) = gold else { return Ok(None) };
        ours.report = Some(cached.report(*decoding, authority)?);
        Ok(Some(list))
    }

    /// Has the decision made, and writes it into the candidate's card.
    fn conclude<'s>(
        &self,
        measurer: &'s Measurer,
        (mut snapshot, model): (Snapshot, &Model),
        mut ours: Measurements<'s>,
        incumbents: &Incumbents,
        list: Option<&Report>,
    ) -> Result<Evaluation> {
        measurer.hear_held_answers(&mut ours, model, snapshot.definition.decoding)?;
        let theirs = incumbents.0.iter().map(|incumbent| Ok((incumbent, measurer.measure_stored(incumbent)?)));
        let facts = measurer.facts(&ours, &theirs.collect::<Result<Vec<_>>>()?, list);
        let (passed, reason, best) = match decision::decide(&facts, &self.options) {
            Decision::Pass { reason, best } => (true, reason.to_owned(), best),
            Decision::Hold(reason) => (false, reason, None),
            Decision::Collapse(reason) => return Ok(Evaluation::Collapsed(reason)),
        };
        let decision = model::Gate { passed, reason: Some(reason), ..figures_for_the_card(&facts, &ours, best) };
        let whose = if snapshot.teacher.is_some() { "the student's step" } else { "step" };
        tracing::info!("{whose} {}: {decision}", snapshot.card.steps);
        if !passed {
            // `train` writes such a model if it has no other.
            snapshot.definition.authority = snapshot.definition.authority.at(Level::Nothing, model.types());
        }
        snapshot.card.gate = Some(decision);
        Ok(Evaluation::Judged(Box::new(snapshot)))
    }

    /// Why `served` should give way to `earlier`, if it should.
    pub fn review(
        &self,
        learner: &Learner,
        evidence: &ValidationSet,
        [served, earlier]: [&Incumbent; 2],
        trigger: RollbackTrigger,
    ) -> Result<Option<String>> {
        let measurer = self.measurer(learner, evidence);
        let (ours, theirs) = (measurer.measure_stored(served)?, measurer.measure_stored(earlier)?);
        Ok(decision::reason_to_go_back(&measurer.facts(&ours, &[(earlier, theirs)], None), trigger, &self.options))
    }

    /// Whether it has anything to go by that no version has learned.
    pub fn has_fresh_evidence(&self, evidence: &ValidationSet) -> bool {
        self.gold.is_some() || evidence.has_held_out_labels() || are_enough(&evidence.held_answers)
    }
}

fn figures_for_the_card(facts: &GateFacts, ours: &Measurements, best: Option<String>) -> model::Gate {
    let (basis, newest) = (facts.basis, &facts.comparisons[0]);
    let (f1, fit) = match basis {
        Basis::Gold => (Some(newest.score), None),
        Basis::List | Basis::Teacher => (None, Some(newest.score)),
        Basis::AnswerSet => (None, None),
    };
    let has_labels = matches!(basis, Basis::Gold | Basis::List);
    let gold = ours.report.as_ref().filter(|_| basis == Basis::Gold);
    model::Gate {
        agreement: facts.agreement,
        evidence: Some(basis.as_str().into()),
        texts: Some(gold.map_or(ours.read.len(), |report| report.texts)),
        f1: f1.map(|f1| f1.ours),
        fit: fit.map(|fit| fit.ours),
        rival: newest.incumbent.clone().or_else(|| (basis != Basis::AnswerSet).then(|| "list".into())),
        rival_f1: f1.map(|f1| f1.theirs),
        rival_fit: fit.map(|fit| fit.theirs),
        behind_best: Some(facts.comparisons.iter().map(|one| one.behind()).fold(0.0, f32::max)),
        best,
        unseen_recall: has_labels.then(|| 100.0 * ours.metrics.unseen_recall()),
        discoveries: has_labels.then(|| 100.0 * ours.metrics.discoveries_per_label()),
        calibration_error: gold.map(|report| report.calibration_error as f32),
        acceptance: newest.acceptance,
        ..model::Gate::default()
    }
}
