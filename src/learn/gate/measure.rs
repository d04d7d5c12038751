//! Measures models on one body of evidence, and sets the results side by side as the decision's facts.

use anyhow::Result;

use super::answers::{AnswerMetrics, are_enough, lead_by_user};
use super::decision::{Basis, Comparison, GateFacts, LEAST_LABELS, LEAST_NAMES, Pair, TypeCount, UserSupport};
use super::fit::{FitEstimator, LabelMetrics};
use super::validation::{Incumbent, ValidationSet};
use crate::eval::{Evaluator, Report};
use crate::feedback::Example;
use crate::learn::learner::STEPS_BEFORE_PSEUDO_LABELS;
use crate::learn::{Learner, TrainingItem};
use crate::model::{Acceptance, Decoding, Level, Model, Scorer, TextLogits};
use crate::text::ByteSpan;

/// A first student need follow no more closely than this, even if the list does. A young teacher is little but the list.
const CLOSE_ENOUGH: f32 = 90.0;

pub struct Measurer<'a> {
    pub basis: Basis,
    pub estimator: FitEstimator<'a>,
    evidence: &'a ValidationSet,
    /// The recent texts that have answers.
    answered: Vec<TrainingItem>,
    /// The gold file, or the teacher's names.
    exam: Option<&'a Evaluator>,
    /// It has too few labels for them to say more than the answers do.
    lacks_labels: bool,
}

/// One model on a measurer's evidence.
pub struct Measurements<'a> {
    pub read: Vec<TextLogits>,
    pub metrics: LabelMetrics,
    pub report: Option<Report>,
    recent: AnswerMetrics<'a>,
    held: Option<AnswerMetrics<'a>>,
}

impl Measurements<'_> {
    pub fn is_finite(&self) -> bool {
        let mut margins = self.read.iter().flat_map(|text| &text.spans).flat_map(|span| &span.margins);
        margins.all(|margin| margin.is_finite()) && self.recent.is_finite()
    }

    fn on_answers(&self) -> &AnswerMetrics<'_> {
        self.held.as_ref().unwrap_or(&self.recent)
    }

    fn acceptance(&self) -> Option<Acceptance> {
        self.held.as_ref()?.acceptance()
    }
}

impl<'a> Measurer<'a> {
    pub fn new(
        learner: &'a Learner,
        evidence: &'a ValidationSet,
        texts: Vec<Example>,
        exam: Option<(Basis, &'a Evaluator)>,
    ) -> Self {
        let is_unlabelled = texts.iter().all(|text| text.is_unlabelled);
        let mut estimator = learner.estimator(texts, evidence.disputes.keys().map(String::as_str).collect());
        // Or unlearning what a distrusted user has taught would count as a loss.
        let unlisted = learner.unlisted_types().into_iter();
        estimator.ignored_types.extend(unlisted.filter(|name| evidence.untrusted_types.contains(name)));
        let answered: Vec<_> = evidence.recent.iter().filter(|item| !item.answers.is_empty()).cloned().collect();
        let answers: usize = answered.iter().map(|item| item.answers.len()).sum();
        let lacks_labels = is_unlabelled || estimator.labels() < LEAST_LABELS.min(answers);
        let basis = exam.map_or(if lacks_labels { Basis::AnswerSet } else { Basis::List }, |(basis, _)| basis);
        Self { basis, estimator, evidence, answered, exam: exam.map(|(_, exam)| exam), lacks_labels }
    }

    /// All but the exam, and the held answers, which are for the model as it will be served.
    pub fn measure(&self, model: &Model) -> Result<Measurements<'_>> {
        let (read, decoding) = (self.estimator.read_by(model)?, model.decoding.uncalibrated());
        let (metrics, recent) =
            (self.estimator.metrics(model, &read, decoding), AnswerMetrics::of(model, decoding, &self.answered)?);
        Ok(Measurements { read, metrics, report: None, recent, held: None })
    }

    pub fn hear_held_answers<'s>(
        &'s self,
        measured: &mut Measurements<'s>,
        model: &Model,
        decoding: Decoding,
    ) -> Result<()> {
        let held = &self.evidence.held_answers;
        measured.held = are_enough(held).then(|| AnswerMetrics::of(model, decoding, held)).transpose()?;
        Ok(())
    }

    pub fn measure_stored(&self, stored: &Incumbent) -> Result<Measurements<'_>> {
        let mut measured = self.measure(&stored.model)?;
        self.hear_held_answers(&mut measured, &stored.model, stored.model.decoding)?;
        measured.report =
            self.exam.map(|exam| exam.evaluate(Some(stored.model.clone()))).transpose()?.map(|(report, _)| report);
        Ok(measured)
    }

    /// With no incumbents, `list` is the list's own report on the exam.
    pub fn facts(
        &self,
        ours: &Measurements,
        incumbents: &[(&Incumbent, Measurements)],
        list: Option<&Report>,
    ) -> GateFacts {
        let comparisons = match incumbents {
            [] => vec![self.compare_with_the_list(ours, list)],
            _ => incumbents.iter().map(|(incumbent, theirs)| self.compare(ours, incumbent, theirs)).collect(),
        };
        GateFacts { basis: self.basis, labels: self.estimator.labels(), agreement: self.agreement(ours), comparisons }
    }

    fn agreement(&self, measured: &Measurements) -> f32 {
        match &measured.report {
            Some(report) if self.basis == Basis::Teacher => report.overall.f1 as f32,
            _ if self.lacks_labels => measured.on_answers().share_met(),
            _ => 100.0 * measured.metrics.agreement(),
        }
    }

    fn backing(&self, leads: impl IntoIterator<Item = (impl AsRef<str>, f32)>) -> Vec<UserSupport> {
        let proven = &self.evidence.proven_users;
        leads
            .into_iter()
            .map(|(user, answers)| UserSupport { answers, is_proven: proven.contains(user.as_ref()) })
            .collect()
    }

    fn compare_with_the_list(&self, ours: &Measurements, list: Option<&Report>) -> Comparison {
        let f1 = |report: Option<&Report>| report.map_or(0.0, |report| report.overall.f1 as f32);
        let score = match self.basis {
            Basis::Gold => Pair { ours: f1(ours.report.as_ref()), theirs: f1(list) },
            Basis::Teacher => Pair { ours: f1(ours.report.as_ref()), theirs: f1(list).min(CLOSE_ENOUGH) },
            Basis::List => {
                let (metrics, unlisted) = (&ours.metrics, ours.metrics.unlisted());
                Pair { ours: 100.0 * metrics.fit(unlisted), theirs: 100.0 * metrics.fit_of_the_list(unlisted) }
            }
            // Rejections alone are met by a model that finds nothing.
            Basis::AnswerSet => {
                let meets_a_pick = ours.on_answers().met().any(|answer| answer.picked().is_some());
                Pair { ours: f32::from(meets_a_pick) * ours.on_answers().share_met(), theirs: 0.0 }
            }
        };
        let by_the_list = self.answered.iter().flat_map(TrainingItem::answers_met_by_the_list);
        let backing = self.backing(lead_by_user(ours.recent.met(), by_the_list));
        Comparison { score, backing, acceptance: ours.acceptance(), ..Comparison::default() }
    }

    fn compare(&self, ours: &Measurements, incumbent: &Incumbent, theirs: &Measurements) -> Comparison {
        let both = |of: &dyn Fn(&Measurements) -> f32| Pair { ours: of(ours), theirs: of(theirs) };
        // NameSwaps that either model finds exist for both, so that forgetting them is a loss.
        let unlisted = ours.metrics.unlisted().max(theirs.metrics.unlisted());
        let score = both(&|one| match &one.report {
            Some(report) => report.overall.f1 as f32,
            None if self.basis == Basis::AnswerSet => one.on_answers().share_met(),
            None => 100.0 * one.metrics.fit(unlisted),
        });
        let is_settled = incumbent.card.steps >= STEPS_BEFORE_PSEUDO_LABELS;
        let acceptance = |estimate: &dyn Fn(&AnswerMetrics) -> Option<Acceptance>| {
            let incumbent = Some(estimate(theirs.held.as_ref()?)?.doubly_robust.value);
            Some(Acceptance { rival: incumbent, ..estimate(ours.held.as_ref()?)? })
        };
        Comparison {
            incumbent: Some(incumbent.model.version().into()),
            score,
            incumbents_agreement: self.agreement(theirs),
            discoveries: (is_settled && self.basis == Basis::List)
                .then(|| both(&|one| one.metrics.discoveries_per_label())),
            names: (self.basis == Basis::AnswerSet)
                .then(|| Pair { ours: ours.on_answers().names_kept(), theirs: theirs.on_answers().names_kept() }),
            types: self.count_types(ours, incumbent, theirs),
            change: self.change(&ours.metrics, incumbent, &theirs.metrics).filter(|_| is_settled),
            new_answers: incumbent.new_answers,
            backing: self.backing(lead_by_user(ours.recent.met(), theirs.recent.met())),
            acceptance: acceptance(&|held| held.acceptance()),
            acceptance_by_others: acceptance(&|held| held.acceptance_by_others()),
        }
    }

    /// Each type on the best evidence that there is for it.
    fn count_types(&self, ours: &Measurements, incumbent: &Incumbent, theirs: &Measurements) -> Vec<TypeCount> {
        let count = |name: &String| {
            let both =
                |of: &dyn Fn(&Measurements) -> Option<usize>| Some(Pair { ours: of(ours)?, theirs: of(theirs)? });
            let gold = both(&|one| Some(one.report.as_ref()?.types.get(name)?.counts.correct));
            let labelled = both(&|one| Some(one.metrics.by_type.get(name)?.found as usize));
            let (found, is_labelled) = match (gold.filter(|_| self.basis == Basis::Gold), labelled) {
                (Some(found), _) => (found, true),
                // The list stands for a type that the incumbent did not know, so there is nothing to lose.
                (None, Some(_)) if incumbent.model.authority().level(name) < Level::Lengthen => return None,
                (None, Some(found)) => (found, true),
                (None, None) => {
                    (Pair { ours: ours.metrics.found_as(name), theirs: theirs.metrics.sure_of(name) }, false)
                }
            };
            Some(TypeCount { name: name.clone(), found, is_labelled })
        };
        incumbent
            .model
            .types()
            .iter()
            .filter(|name| !self.estimator.ignored_types.contains(*name))
            .filter_map(count)
            .collect()
    }

    /// The share of their names that only one of two models finds, unless the incumbent finds too few to tell. A new
    /// type or a label is reason enough to find one.
    fn change(&self, ours: &LabelMetrics, incumbent: &Incumbent, theirs: &LabelMetrics) -> Option<f32> {
        let is_explained = |(text, span, name): &&(usize, ByteSpan, String)| {
            let is_labelled = self.estimator.texts[*text].labels.iter().any(|label| label.span == *span);
            is_labelled || !incumbent.model.types().contains(name)
        };
        let gained = ours.found.keys().filter(|name| !theirs.found.contains_key(name) && !is_explained(name)).count();
        let lost = theirs.found.keys().filter(|name| !ours.found.contains_key(name)).count();
        let all = ours.found.len() + theirs.found.len();
        (theirs.found.len() >= LEAST_NAMES).then(|| 100.0 * (gained + lost) as f32 / all as f32)
    }
}
