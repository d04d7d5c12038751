//! Sets two models' measurements side by side, as the facts of the decision.

use std::collections::BTreeMap;

use super::answers::{AnswerMetrics, lead_by_user};
use super::decision::{Basis, Comparison, GateFacts, LEAST_NAMES, Pair, TypeCount, UserSupport};
use super::fit::LabelMetrics;
use super::measure::{Measurements, Measurer};
use super::validation::Incumbent;
use crate::eval::Report;
use crate::learn::TrainingItem;
use crate::learn::learner::STEPS_BEFORE_PSEUDO_LABELS;
use crate::model::{Acceptance, Level, Scorer};
use crate::text::ByteSpan;

/// A first student need follow no more closely than this, even if the list does. A young teacher is little but the
/// list.
const CLOSE_ENOUGH: f32 = 90.0;

impl Measurer<'_> {
    pub fn facts(&self, ours: &Measurements, comparisons: Vec<Comparison>) -> GateFacts {
        GateFacts { basis: self.basis, labels: self.estimator.labels(), agreement: self.agreement(ours), comparisons }
    }

    fn agreement(&self, measured: &Measurements) -> f32 {
        match &measured.report {
            Some(report) if self.basis == Basis::Teacher => report.overall.f1 as f32,
            _ if self.lacks_labels => measured.on_answers().share_met(),
            _ => 100.0 * measured.on_labels.agreement(),
        }
    }

    fn support(&self, leads: BTreeMap<&str, f32>) -> Vec<UserSupport> {
        let proven = &self.validation.proven_users;
        leads.into_iter().map(|(user, answers)| UserSupport { answers, is_proven: proven.contains(user) }).collect()
    }

    /// `list` is the list's own report, where models have one.
    pub fn compare_with_list(&self, ours: &Measurements, list: Option<&Report>) -> Comparison {
        let f1 = |report: Option<&Report>| report.map_or(0.0, |report| report.overall.f1 as f32);
        let score = match self.basis {
            Basis::Gold => Pair { ours: f1(ours.report.as_ref()), theirs: f1(list) },
            Basis::Teacher => Pair { ours: f1(ours.report.as_ref()), theirs: f1(list).min(CLOSE_ENOUGH) },
            Basis::List => {
                let metrics = &ours.on_labels;
                let unlisted = metrics.unlisted();
                Pair { ours: 100.0 * metrics.fit(unlisted), theirs: 100.0 * metrics.fit_of_the_list(unlisted) }
            }
            // Rejections alone are met by a model that finds nothing.
            Basis::Answers => {
                let meets_a_pick = ours.on_answers().met().any(|answer| answer.picked().is_some());
                Pair { ours: f32::from(meets_a_pick) * ours.on_answers().share_met(), theirs: 0.0 }
            }
        };
        let met_by_list = self.answered.iter().flat_map(TrainingItem::answers_met_by_the_list);
        Comparison {
            score,
            support: self.support(lead_by_user(ours.on_recent_answers.met(), met_by_list)),
            acceptance: ours.on_held_answers.as_ref().and_then(AnswerMetrics::acceptance),
            ..Comparison::default()
        }
    }

    /// `theirs` are the measurements of `incumbent`.
    pub fn compare(&self, ours: &Measurements, incumbent: &Incumbent, theirs: &Measurements) -> Comparison {
        let both = Pair { ours, theirs };
        // Names that either model finds exist for both, so that forgetting them is a loss.
        let unlisted = ours.on_labels.unlisted().max(theirs.on_labels.unlisted());
        let is_settled = incumbent.card.steps >= STEPS_BEFORE_PSEUDO_LABELS;
        let counts_discoveries = is_settled && self.basis == Basis::List;
        Comparison {
            incumbent: Some(incumbent.model.version().into()),
            score: both.map(|one| self.score(one, unlisted)),
            incumbents_agreement: self.agreement(theirs),
            discoveries: counts_discoveries.then(|| both.map(|one| one.on_labels.discoveries_per_label())),
            names: (self.basis == Basis::Answers).then(|| both.map(|one| one.on_answers().names_kept())),
            types: incumbent.model.types().iter().filter_map(|name| self.count_type(name, both, incumbent)).collect(),
            change: self.change(&ours.on_labels, incumbent, &theirs.on_labels).filter(|_| is_settled),
            new_answers: incumbent.new_answers,
            support: self.support(lead_by_user(ours.on_recent_answers.met(), theirs.on_recent_answers.met())),
            acceptance: acceptance(both, |held| held.acceptance()),
            acceptance_by_others: acceptance(both, |held| held.acceptance_by_others()),
        }
    }

    fn score(&self, measured: &Measurements, unlisted: f32) -> f32 {
        match &measured.report {
            Some(report) => report.overall.f1 as f32,
            None if self.basis == Basis::Answers => measured.on_answers().share_met(),
            None => 100.0 * measured.on_labels.fit(unlisted),
        }
    }

    /// On the best evidence that there is for the type. None if there is nothing to lose.
    fn count_type(&self, name: &str, both: Pair<&Measurements>, incumbent: &Incumbent) -> Option<TypeCount> {
        if self.estimator.ignored_types.contains(name) {
            return None;
        }
        if self.basis == Basis::Gold
            && let Some(found) = both.try_map(|one| Some(one.report.as_ref()?.types.get(name)?.counts.correct))
        {
            return Some(TypeCount { name: name.into(), found, is_labelled: true });
        }
        if let Some(found) = both.try_map(|one| Some(one.on_labels.by_type.get(name)?.found as usize)) {
            // The list stands for a type that the incumbent did not know.
            let was_known = incumbent.model.authority().level(name) >= Level::Lengthen;
            return was_known.then(|| TypeCount { name: name.into(), found, is_labelled: true });
        }
        let found = Pair { ours: both.ours.on_labels.found_as(name), theirs: both.theirs.on_labels.sure_of(name) };
        Some(TypeCount { name: name.into(), found, is_labelled: false })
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

/// Our `estimate` on the held-out answers, with the incumbent's value beside it.
fn acceptance(
    both: Pair<&Measurements>,
    estimate: impl Fn(&AnswerMetrics) -> Option<Acceptance>,
) -> Option<Acceptance> {
    let Pair { ours, theirs } = both.try_map(|one| estimate(one.on_held_answers.as_ref()?))?;
    Some(Acceptance { rival: Some(theirs.doubly_robust.value), ..ours })
}
