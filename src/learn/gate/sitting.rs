//! Measures models on one body of evidence, and sets the results side by side as the decision's facts.

use anyhow::Result;

use super::answers::{Hearing, are_enough, lead_by_user};
use super::decision::{Backing, Basis, Comparison, Facts, LEAST_LABELS, LEAST_NAMES, Pair, TypeCount};
use super::evidence::{Evidence, Rival};
use crate::eval::{Evaluator, Report};
use crate::learn::estimate::{Figures, Probe};
use crate::learn::learner::STEPS_BEFORE_TEACHING;
use crate::learn::{Example, Learner, Lesson};
use crate::model::{Acceptance, Decoding, Level, Model, Scorer, TextLogits};
use crate::text::ByteSpan;

/// A first student need follow no more closely than this, even if the list does. A young teacher is little but the list.
const CLOSE_ENOUGH: f32 = 90.0;

pub struct Sitting<'a> {
    pub basis: Basis,
    pub probe: Probe<'a>,
    evidence: &'a Evidence,
    /// The recent texts that have answers.
    answered: Vec<Lesson>,
    /// The gold file, or the teacher's names.
    exam: Option<&'a Evaluator>,
    /// It has too few labels for them to say more than the answers do.
    lacks_labels: bool,
}

/// One model on a sitting's evidence.
pub struct Measured<'a> {
    pub read: Vec<TextLogits>,
    pub figures: Figures,
    pub report: Option<Report>,
    recent: Hearing<'a>,
    held: Option<Hearing<'a>>,
}

impl Measured<'_> {
    pub fn is_finite(&self) -> bool {
        let mut margins = self.read.iter().flat_map(|text| &text.spans).flat_map(|span| &span.margins);
        margins.all(|margin| margin.is_finite()) && self.recent.is_finite()
    }

    fn hearing(&self) -> &Hearing<'_> {
        self.held.as_ref().unwrap_or(&self.recent)
    }

    fn acceptance(&self) -> Option<Acceptance> {
        self.held.as_ref()?.acceptance()
    }
}

impl<'a> Sitting<'a> {
    pub fn new(
        learner: &'a Learner,
        evidence: &'a Evidence,
        texts: Vec<Example>,
        exam: Option<(Basis, &'a Evaluator)>,
    ) -> Self {
        let is_unlabelled = texts.iter().all(|text| text.is_unlabelled);
        let mut probe = learner.probe(texts, evidence.disputes.keys().map(String::as_str).collect());
        // Or unlearning what a distrusted user has taught would count as a loss.
        let unlisted = learner.unlisted_types().into_iter();
        probe.ignored_types.extend(unlisted.filter(|name| evidence.untrusted_types.contains(name)));
        let answered: Vec<_> = evidence.recent.iter().filter(|lesson| !lesson.answers.is_empty()).cloned().collect();
        let answers: usize = answered.iter().map(|lesson| lesson.answers.len()).sum();
        let lacks_labels = is_unlabelled || probe.labels() < LEAST_LABELS.min(answers);
        let basis = exam.map_or(if lacks_labels { Basis::Answers } else { Basis::List }, |(basis, _)| basis);
        Self { basis, probe, evidence, answered, exam: exam.map(|(_, exam)| exam), lacks_labels }
    }

    /// All but the exam, and the held answers, which are for the model as it will be served.
    pub fn measure(&self, model: &Model) -> Result<Measured<'_>> {
        let (read, decoding) = (self.probe.read_by(model)?, model.decoding.uncalibrated());
        let (figures, recent) =
            (self.probe.figures(model, &read, decoding), Hearing::of(model, decoding, &self.answered)?);
        Ok(Measured { read, figures, report: None, recent, held: None })
    }

    pub fn hear_held_answers<'s>(
        &'s self,
        measured: &mut Measured<'s>,
        model: &Model,
        decoding: Decoding,
    ) -> Result<()> {
        let held = &self.evidence.held_answers;
        measured.held = are_enough(held).then(|| Hearing::of(model, decoding, held)).transpose()?;
        Ok(())
    }

    pub fn measure_stored(&self, stored: &Rival) -> Result<Measured<'_>> {
        let mut measured = self.measure(&stored.model)?;
        self.hear_held_answers(&mut measured, &stored.model, stored.model.decoding)?;
        measured.report =
            self.exam.map(|exam| exam.evaluate(Some(stored.model.clone()))).transpose()?.map(|(report, _)| report);
        Ok(measured)
    }

    /// With no rivals, `list` is the list's own report on the exam.
    pub fn facts(&self, ours: &Measured, rivals: &[(&Rival, Measured)], list: Option<&Report>) -> Facts {
        let comparisons = match rivals {
            [] => vec![self.compare_with_the_list(ours, list)],
            _ => rivals.iter().map(|(rival, theirs)| self.compare(ours, rival, theirs)).collect(),
        };
        Facts { basis: self.basis, labels: self.probe.labels(), agreement: self.agreement(ours), comparisons }
    }

    fn agreement(&self, measured: &Measured) -> f32 {
        match &measured.report {
            Some(report) if self.basis == Basis::Teacher => report.overall.f1 as f32,
            _ if self.lacks_labels => measured.hearing().share_met(),
            _ => 100.0 * measured.figures.agreement(),
        }
    }

    fn backing(&self, leads: impl IntoIterator<Item = (impl AsRef<str>, f32)>) -> Vec<Backing> {
        let proven = &self.evidence.proven_users;
        leads
            .into_iter()
            .map(|(user, answers)| Backing { answers, is_proven: proven.contains(user.as_ref()) })
            .collect()
    }

    fn compare_with_the_list(&self, ours: &Measured, list: Option<&Report>) -> Comparison {
        let f1 = |report: Option<&Report>| report.map_or(0.0, |report| report.overall.f1 as f32);
        let score = match self.basis {
            Basis::Gold => Pair { ours: f1(ours.report.as_ref()), theirs: f1(list) },
            Basis::Teacher => Pair { ours: f1(ours.report.as_ref()), theirs: f1(list).min(CLOSE_ENOUGH) },
            Basis::List => {
                let (figures, unlisted) = (&ours.figures, ours.figures.unlisted());
                Pair { ours: 100.0 * figures.fit(unlisted), theirs: 100.0 * figures.fit_of_the_list(unlisted) }
            }
            // Rejections alone are met by a model that finds nothing.
            Basis::Answers => {
                let meets_a_pick = ours.hearing().met().any(|answer| answer.picked().is_some());
                Pair { ours: f32::from(meets_a_pick) * ours.hearing().share_met(), theirs: 0.0 }
            }
        };
        let by_the_list = self.answered.iter().flat_map(Lesson::answers_met_by_the_list);
        let backing = self.backing(lead_by_user(ours.recent.met(), by_the_list));
        Comparison { score, backing, acceptance: ours.acceptance(), ..Comparison::default() }
    }

    fn compare(&self, ours: &Measured, rival: &Rival, theirs: &Measured) -> Comparison {
        let both = |of: &dyn Fn(&Measured) -> f32| Pair { ours: of(ours), theirs: of(theirs) };
        // Names that either model finds exist for both, so that forgetting them is a loss.
        let unlisted = ours.figures.unlisted().max(theirs.figures.unlisted());
        let score = both(&|one| match &one.report {
            Some(report) => report.overall.f1 as f32,
            None if self.basis == Basis::Answers => one.hearing().share_met(),
            None => 100.0 * one.figures.fit(unlisted),
        });
        let is_settled = rival.card.steps >= STEPS_BEFORE_TEACHING;
        let acceptance = |estimate: &dyn Fn(&Hearing) -> Option<Acceptance>| {
            let rival = Some(estimate(theirs.held.as_ref()?)?.doubly_robust.value);
            Some(Acceptance { rival, ..estimate(ours.held.as_ref()?)? })
        };
        Comparison {
            rival: Some(rival.model.version().into()),
            score,
            rivals_agreement: self.agreement(theirs),
            discoveries: (is_settled && self.basis == Basis::List)
                .then(|| both(&|one| one.figures.discoveries_per_label())),
            names: (self.basis == Basis::Answers)
                .then(|| Pair { ours: ours.hearing().names_kept(), theirs: theirs.hearing().names_kept() }),
            types: self.count_types(ours, rival, theirs),
            change: self.change(&ours.figures, rival, &theirs.figures).filter(|_| is_settled),
            new_answers: rival.new_answers,
            backing: self.backing(lead_by_user(ours.recent.met(), theirs.recent.met())),
            acceptance: acceptance(&|held| held.acceptance()),
            acceptance_by_others: acceptance(&|held| held.acceptance_by_others()),
        }
    }

    /// Each type on the best evidence that there is for it.
    fn count_types(&self, ours: &Measured, rival: &Rival, theirs: &Measured) -> Vec<TypeCount> {
        let count = |name: &String| {
            let both = |of: &dyn Fn(&Measured) -> Option<usize>| Some(Pair { ours: of(ours)?, theirs: of(theirs)? });
            let gold = both(&|one| Some(one.report.as_ref()?.types.get(name)?.counts.correct));
            let labelled = both(&|one| Some(one.figures.by_type.get(name)?.found as usize));
            let (found, is_labelled) = match (gold.filter(|_| self.basis == Basis::Gold), labelled) {
                (Some(found), _) => (found, true),
                // The list stands for a type that the rival did not know, so there is nothing to lose.
                (None, Some(_)) if rival.model.authority().level(name) < Level::Lengthen => return None,
                (None, Some(found)) => (found, true),
                (None, None) => {
                    (Pair { ours: ours.figures.found_as(name), theirs: theirs.figures.sure_of(name) }, false)
                }
            };
            Some(TypeCount { name: name.clone(), found, is_labelled })
        };
        rival.model.types().iter().filter(|name| !self.probe.ignored_types.contains(*name)).filter_map(count).collect()
    }

    /// The share of their names that only one of two models finds, unless the rival finds too few to tell. A new
    /// type or a label is reason enough to find one.
    fn change(&self, ours: &Figures, rival: &Rival, theirs: &Figures) -> Option<f32> {
        let is_explained = |(text, span, name): &&(usize, ByteSpan, String)| {
            let is_labelled = self.probe.texts[*text].labels.iter().any(|label| label.span == *span);
            is_labelled || !rival.model.types().contains(name)
        };
        let gained = ours.found.keys().filter(|name| !theirs.found.contains_key(name) && !is_explained(name)).count();
        let lost = theirs.found.keys().filter(|name| !ours.found.contains_key(name)).count();
        let all = ours.found.len() + theirs.found.len();
        (theirs.found.len() >= LEAST_NAMES).then(|| 100.0 * (gained + lost) as f32 / all as f32)
    }
}
