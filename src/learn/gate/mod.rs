//! Decides whether a candidate is served, and whether a served version should give way to an earlier one.
//!
//! Learners and students take the same steps: `measure` on the `validation` set, `calibration`, and the pure
//! `decision`. Nothing here changes a learner or a store.

pub mod acceptance;
mod answers;
mod authority;
mod calibration;
mod compare;
mod decision;
mod fit;
mod measure;
#[cfg(test)]
mod tests;
mod validation;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::distil::{Student, Teacher};
use super::{Learner, Options, Setup};
use crate::eval::Evaluator;
use crate::kb::{Casing, KnowledgeBase};
use crate::model::{self, Authority, Definition, Level, Model, Scorer, Snapshot};
use crate::tag;
use crate::text::corpus::{Gold, Labelled, ReadOptions};
pub use answers::are_enough;
use authority::LevelFacts;
use calibration::CachedScores;
pub use decision::RollbackTrigger;
use decision::{Basis, Decision, GateFacts};
use measure::{Measurements, Measurer};
use validation::TeacherLabels;
pub use validation::{Incumbent, Incumbents, ValidationSet, held_out_answers};

/// With this many answers admitted, a light model no longer has only the list to go by.
const ENOUGH_ANSWERS: usize = 100;
/// On fewer, one entity is worth so much F1 that chance would decide.
const LEAST_AUDITED_ENTITIES: usize = 200;
/// Mistakes cluster within a text, the reviewer's too, so a few articles are not enough.
const LEAST_AUDITED_TEXTS: usize = 30;
/// Each candidate and each incumbent is run on them.
const MOST_AUDITED_BYTES: usize = 200 << 10;

pub struct Gate {
    options: Options,
    kb: Arc<KnowledgeBase>,
    tagger: tag::Options,
    /// The gold file, and the audited texts.
    gold: Option<Evaluator>,
    /// How many of them are the file's.
    file_texts: usize,
    gold_is_tokenised: bool,
}

/// The averaged model of a learner or of a student.
pub struct CandidateModel<'a> {
    snapshot: Snapshot,
    model: Arc<Model>,
    learner: &'a Learner,
    teacher: Option<&'a Teacher>,
}

impl<'a> CandidateModel<'a> {
    pub fn of_learner(learner: &'a Learner) -> Result<Self> {
        let (snapshot, model) = learner.candidate()?;
        Ok(Self { snapshot, model, learner, teacher: None })
    }

    pub fn of_student(student: &'a Student) -> Result<Self> {
        let (snapshot, model) = student.candidate()?;
        Ok(Self { snapshot, model, learner: student.learner(), teacher: Some(student.teacher()) })
    }
}

pub enum Evaluation {
    Evaluated(Box<Evaluated>),
    /// Training should start again from the last good model, for this reason.
    Collapsed(String),
}

pub struct Evaluated {
    /// Calibrated, and with the decision in its card.
    pub snapshot: Snapshot,
    pub tuning: Option<Tuning>,
    /// The newest incumbent against the best, where a learner had both and there is unseen data.
    pub incumbents: Option<VersionComparison>,
}

/// What calibration has found out for further training.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub entity_bias: f32,
    /// The coverage of a thin list.
    pub thin_coverage: Option<f32>,
}

/// One model that has passed, measured against an earlier one.
pub struct VersionComparison {
    pub newer: String,
    pub earlier: String,
    /// How far the newer was behind the best version when it passed.
    pub was_behind: f32,
    facts: GateFacts,
}

impl VersionComparison {
    fn of(measurer: &Measurer, newer: &(&Incumbent, Measurements), earlier: &(&Incumbent, Measurements)) -> Self {
        Self {
            newer: newer.0.model.version().into(),
            earlier: earlier.0.model.version().into(),
            was_behind: newer.0.card.gate.as_ref().and_then(|gate| gate.behind_best).unwrap_or(0.0),
            facts: measurer.facts(&newer.1, vec![measurer.compare(&newer.1, earlier.0, &earlier.1)]),
        }
    }
}

impl Gate {
    pub fn new(setup: &Setup) -> Result<Self> {
        let gold = setup.options.gold.as_deref().map(read_gold).transpose().context("cannot use trainer.gold")?;
        let gold_is_tokenised = gold.as_ref().is_some_and(|gold| gold.is_tokenised);
        let tagger = tag::Options { cache_bytes: 0, ..setup.tagger.clone() };
        let gold = gold.map(|gold| Evaluator {
            kb: Arc::default(),
            options: tagger.clone(),
            sentences: gold.without_overlaps(),
        });
        let (options, file_texts) = (setup.options.clone(), gold.as_ref().map_or(0, |gold| gold.sentences.len()));
        let mut gate = Self { options, kb: Arc::default(), tagger, gold, file_texts, gold_is_tokenised };
        gate.set_list(&setup.kb);
        Ok(gate)
    }

    /// The latest first. They join the gold file, or stand for one once they are enough.
    pub fn set_audits(&mut self, audits: &[Labelled]) {
        let mut sentences = self.gold.take().map(|gold| gold.sentences).unwrap_or_default();
        sentences.truncate(self.file_texts);
        let (mut bytes, mut entities) = (0, 0);
        for audit in audits {
            if bytes >= MOST_AUDITED_BYTES && entities >= LEAST_AUDITED_ENTITIES {
                break;
            }
            bytes += audit.text.len();
            entities += audit.entities.len();
            sentences.push(audit.clone());
        }
        if self.file_texts > 0 || (entities >= LEAST_AUDITED_ENTITIES && audits.len() >= LEAST_AUDITED_TEXTS) {
            self.gold = Some(Evaluator { kb: self.kb.clone(), options: self.tagger.clone(), sentences });
        }
    }

    pub fn set_list(&mut self, kb: &Arc<KnowledgeBase>) {
        self.kb = kb.clone();
        if let Some(gold) = &mut self.gold {
            self.kb = Arc::new(kb.ignoring_spacing(self.gold_is_tokenised));
            gold.kb = self.kb.clone();
        }
    }

    /// Calibrates the candidate, and compares it with `incumbents`, or else with the list. It is scored on the gold
    /// file, or else on its teacher's labels, or else on the list's, or else on answers.
    pub fn evaluate(
        &self,
        mut candidate: CandidateModel,
        validation: &ValidationSet,
        incumbents: &Incumbents,
    ) -> Result<Evaluation> {
        let teacher_labels = candidate.teacher.map(|teacher| TeacherLabels::new(teacher, validation)).transpose()?;
        let measurer = Measurer::new(candidate.learner, validation, self.gold.as_ref(), teacher_labels.as_ref());
        let mut ours = measurer.measure_uncalibrated(&candidate.model)?;
        if !ours.is_finite() {
            return Ok(Evaluation::Collapsed("its scores are not numbers".into()));
        }
        let tuning = self.calibrate(&mut candidate, &measurer, &mut ours, incumbents)?;
        ours.on_held_answers = measurer.on_held_answers(&candidate.model, candidate.snapshot.definition.decoding)?;

        let mut theirs = Vec::new();
        for incumbent in incumbents.as_slice() {
            theirs.push((incumbent, measurer.measure_incumbent(incumbent)?));
        }
        let comparisons = match theirs.is_empty() {
            true => vec![measurer.compare_with_list(&ours, measurer.report_of_list(&self.kb)?.as_ref())],
            false => theirs.iter().map(|(incumbent, theirs)| measurer.compare(&ours, incumbent, theirs)).collect(),
        };
        let facts = measurer.facts(&ours, comparisons);

        let (passed, reason, best) = match decision::decide(&facts, &self.options) {
            Decision::Pass { reason, best } => (true, reason.to_owned(), best),
            Decision::Hold(reason) => (false, reason, None),
            Decision::Collapse(reason) => return Ok(Evaluation::Collapsed(reason)),
        };
        let entry = model::GateReport { passed, reason: Some(reason), best, ..figures_for_card(&facts, &ours) };
        let incumbents = match &theirs[..] {
            [newest, best] if candidate.teacher.is_none() && self.has_unseen_data(validation) => {
                Some(VersionComparison::of(&measurer, newest, best))
            }
            _ => None,
        };
        let snapshot = with_decision(candidate.snapshot, entry);
        Ok(Evaluation::Evaluated(Box::new(Evaluated { snapshot, tuning, incumbents })))
    }

    /// Sets the candidate's decoding and authority, and scores it so on the gold file or its teacher's labels.
    fn calibrate(
        &self,
        candidate: &mut CandidateModel,
        measurer: &Measurer,
        ours: &mut Measurements,
        incumbents: &Incumbents,
    ) -> Result<Option<Tuning>> {
        let CandidateModel { snapshot, model, learner, teacher } = candidate;
        let Definition { decoding, authority, types, .. } = &mut snapshot.definition;
        let validation = measurer.validation;
        let teachers_authority: Option<&Authority> = teacher.map(|teacher| &teacher.snapshot.definition.authority);
        let unlisted_types = if teacher.is_some() { Vec::new() } else { learner.unlisted_types() };
        let level_facts = LevelFacts {
            metrics: &ours.on_labels,
            is_held_out: measurer.is_held_out,
            has_only_the_list: teacher.is_none() && learner.is_light() && validation.admitted_answers < ENOUGH_ANSWERS,
            unlisted_types: &unlisted_types,
            before: incumbents.as_slice().first().map(|newest| newest.model.authority()),
        };
        authority.levels = level_facts.levels(model.types());
        // Answers would change nothing while the pretrained model has the say.
        authority.defers_to_pretrained =
            level_facts.defers_to_pretrained() && validation.admitted_answers < ENOUGH_ANSWERS;
        if let Some(teachers) = teachers_authority {
            authority.defers_to_pretrained = teachers.defers_to_pretrained;
            // Following its teacher on a type shows no more than the teacher has.
            for (name, level) in &mut authority.levels {
                *level = teachers.level(name).min(*level);
            }
        }

        let calibrates = self.options.parts().calibration;
        let calibrates_on_labels = calibrates && validation.has_held_out_labels();
        if calibrates_on_labels && measurer.basis == Basis::List {
            *decoding = calibration::from_labels(model, &measurer.estimator, &ours.logits, self.options.list_coverage)?;
        }
        let on_gold = self.gold.as_ref().map(|gold| CachedScores::of(model, gold)).transpose()?;
        if let Some(on_gold) = &on_gold {
            if calibrates {
                *decoding = calibration::from_gold(on_gold, *decoding, &authority.at(Level::Overrule, types))?;
            }
            let levels = authority::levels_by_gold(|level| on_gold.report(*decoding, &authority.at(level, types)))?;
            authority.levels.extend(levels.into_iter().filter(|(name, _)| types.contains(name)));
        }
        authority.disputed_names = authority::disputed_names(&validation.disputes, authority);
        ours.report = match &on_gold {
            Some(on_gold) => Some(on_gold.report(*decoding, authority)?),
            None => measurer.report_of(model)?,
        };
        if let Some(teachers) = teachers_authority {
            authority.disputed_names.extend(teachers.disputed_names.iter().cloned());
        }

        let thin_coverage = ours.on_labels.thin_coverage().filter(|_| calibrates_on_labels);
        Ok((measurer.basis != Basis::Answers).then_some(Tuning { entity_bias: decoding.entity_bias, thin_coverage }))
    }

    /// Measures two models that have passed. `learner` says which names training has shown.
    pub fn compare(
        &self,
        newer: &Incumbent,
        earlier: &Incumbent,
        learner: &Learner,
        validation: &ValidationSet,
    ) -> Result<VersionComparison> {
        let measurer = Measurer::new(learner, validation, self.gold.as_ref(), None);
        let newer = (newer, measurer.measure_incumbent(newer)?);
        let earlier = (earlier, measurer.measure_incumbent(earlier)?);
        Ok(VersionComparison::of(&measurer, &newer, &earlier))
    }

    /// Why the newer model should give way to the earlier, if it should.
    pub fn reason_to_roll_back(&self, comparison: &VersionComparison, trigger: RollbackTrigger) -> Option<String> {
        decision::reason_to_roll_back(&comparison.facts, trigger, &self.options)
    }

    /// Whether it has anything to go by that no version has learned.
    pub fn has_unseen_data(&self, validation: &ValidationSet) -> bool {
        self.gold.is_some() || validation.has_held_out_labels() || are_enough(&validation.held_answers)
    }
}

fn read_gold(path: &Path) -> Result<Gold> {
    let gold = Gold::read(path, &ReadOptions::default())?;
    ensure!(gold.texts.iter().any(|one| !one.entities.is_empty()), "{} has no tagged entity", path.display());
    Ok(gold)
}

fn with_decision(mut snapshot: Snapshot, entry: model::GateReport) -> Snapshot {
    let whose = if snapshot.teacher.is_some() { "the student's step" } else { "step" };
    tracing::info!("{whose} {}: {entry}", snapshot.card.steps);
    if !entry.passed {
        // `train` writes such a model if it has no other.
        let definition = &mut snapshot.definition;
        definition.authority = definition.authority.at(Level::Nothing, &definition.types);
        definition.authority.casing = Casing::default();
    }
    snapshot.card.gate = Some(entry);
    snapshot
}

fn figures_for_card(facts: &GateFacts, ours: &Measurements) -> model::GateReport {
    let (basis, newest) = (facts.basis, &facts.comparisons[0]);
    let (f1, fit) = match basis {
        Basis::Gold => (Some(newest.score), None),
        Basis::List | Basis::Teacher => (None, Some(newest.score)),
        Basis::Answers => (None, None),
    };
    let has_labels = matches!(basis, Basis::Gold | Basis::List);
    let gold = ours.report.as_ref().filter(|_| basis == Basis::Gold);
    model::GateReport {
        agreement: facts.agreement,
        evidence: Some(basis.as_str().into()),
        texts: Some(gold.map_or(ours.logits.len(), |report| report.texts)),
        f1: f1.map(|f1| f1.ours),
        fit: fit.map(|fit| fit.ours),
        rival: newest.incumbent.clone().or_else(|| (basis != Basis::Answers).then(|| "list".into())),
        rival_f1: f1.map(|f1| f1.theirs),
        rival_fit: fit.map(|fit| fit.theirs),
        behind_best: Some(facts.comparisons.iter().map(|one| one.behind()).fold(0.0, f32::max)),
        unseen_recall: has_labels.then(|| 100.0 * ours.on_labels.unseen_recall()),
        discoveries: has_labels.then(|| 100.0 * ours.on_labels.discoveries_per_label()),
        calibration_error: gold.map(|report| report.calibration_error as f32),
        acceptance: newest.acceptance,
        ..model::GateReport::default()
    }
}
