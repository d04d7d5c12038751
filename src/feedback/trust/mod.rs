//! How far each user is trusted, and so which of their answers are learned. `docs/learning.md` has the rules.

mod checks;
mod overrides;
mod stats;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Answer, Example};
use checks::AnswerCheck;
pub use overrides::{Overrides, UserStatus};
use stats::UserStats;

/// Each run of this many answers is also assessed alone, so that a good past does not cover a bad hour.
const RUN: usize = 100;
/// Of one user's answers on one name, beside those that confirm it. More would only be a loop.
const MOST_ON_A_NAME: usize = 32;
/// Nothing checks a report of a missed name, so a user may add only this many to the list's types, and so many more
/// for each of their agreements.
const FREE_MISSED_NAMES: usize = 100;
const MISSED_NAMES_PER_AGREEMENT: f32 = 2.0;
/// Trust must fall by this much before what has been learned is taken back, since it wavers with each answer.
const HYSTERESIS: f32 = 0.15;

/// An answer with its text.
pub struct Observation<'a> {
    pub example: &'a Example,
    pub answer: &'a Answer,
    /// By a rollback. It still speaks for or against its user.
    pub is_suspended: bool,
}

impl<'a> Observation<'a> {
    pub fn name(&self) -> &'a str {
        self.answer.span.of(&self.example.text)
    }

    fn user(&self) -> &'a str {
        &self.answer.user
    }

    /// None if the span is no match of the list.
    pub fn agrees_with_the_list(&self) -> Option<bool> {
        let listed = self.listed_types();
        (!listed.is_empty()).then(|| listed.iter().any(|name| self.answer.is_met_by(Some(name))))
    }

    /// Empty if the span is no match of the list.
    pub fn listed_types(&self) -> &'a [String] {
        let labels = &self.example.labels;
        labels.binary_search_by_key(&self.answer.span, |label| label.span).map_or(&[], |at| &labels[at].types)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct UserTrust {
    /// From 0 to 1: the lower of that in all their answers and that in their latest.
    pub trust: f32,
    pub status: UserStatus,
    /// Their trust rests on enough checked answers, or on the operator's word.
    pub proven: bool,
    pub answers: usize,
    /// Those that are learned.
    pub admitted: usize,
    pub suspended: usize,
    pub agreement: Option<f32>,
    pub consistency: Option<f32>,
    /// Why some are not admitted.
    pub reason: Option<&'static str>,
}

pub struct Estimate {
    pub users: BTreeMap<String, UserTrust>,
    /// For each observation, whether it is to be learned.
    pub admitted: Vec<bool>,
}

/// `observations` are oldest first. All answers without a user are those of one.
pub fn estimate(observations: &[Observation], listed_types: &[String], overrides: &Overrides) -> Estimate {
    let mut by_user: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    observations.iter().enumerate().for_each(|(index, one)| by_user.entry(one.user()).or_default().push(index));
    let mut checks = checks::against_the_tagger(observations, listed_types);

    // Only those whom the tagger has proven speak for others, or two new names could vouch for each other.
    let is_peer = |user: &str, own: &[usize]| match overrides.status(user) {
        UserStatus::Estimated => !user.is_empty() && UserStats::of(own, observations, &checks).is_proven(),
        status => status == UserStatus::Trusted,
    };
    let peers = by_user.iter().filter(|(user, own)| is_peer(user, own)).map(|(user, _)| *user).collect();
    checks::apply_peer_agreement(observations, &peers, &mut checks);

    let assessor = Assessor { observations, checks: &checks, listed_types };
    let mut admitted = vec![false; observations.len()];
    let mut users = BTreeMap::new();
    for (user, own) in by_user {
        users.insert(user.to_owned(), assessor.admit(&own, overrides.status(user), &mut admitted));
    }
    Estimate { users, admitted }
}

struct Assessor<'a, 'b> {
    observations: &'b [Observation<'a>],
    checks: &'b [Option<AnswerCheck<'a>>],
    listed_types: &'b [String],
}

impl Assessor<'_, '_> {
    /// Marks those of one user's answers that are to be learned.
    fn admit(&self, own: &[usize], status: UserStatus, admitted: &mut [bool]) -> UserTrust {
        let stats = UserStats::of(own, self.observations, self.checks);
        let is_anonymous = self.observations[own[0]].user().is_empty();
        let mut user = UserTrust {
            trust: f32::from(status != UserStatus::SetAside),
            status,
            proven: status == UserStatus::Trusted
                || (status == UserStatus::Estimated && !is_anonymous && stats.is_proven()),
            answers: own.len(),
            admitted: 0,
            suspended: own.iter().filter(|&&index| self.observations[index].is_suspended).count(),
            agreement: stats.agreement.value(),
            consistency: stats.consistency.value(),
            reason: None,
        };
        let earned = (MISSED_NAMES_PER_AGREEMENT * stats.agreements()) as usize;
        let most_missed = if status == UserStatus::Trusted { usize::MAX } else { FREE_MISSED_NAMES + earned };
        let mut limits = Limits { most_missed, ..Limits::default() };
        let overall = stats.trust();
        for (number, run) in own.chunks(RUN).enumerate() {
            if status == UserStatus::Estimated {
                // The last run is made up to a whole one from the answers before it.
                let end = number * RUN + run.len();
                let local = UserStats::of(&own[end.saturating_sub(RUN)..end], self.observations, self.checks).trust();
                let (trust, reason) = if local.0 < overall.0 { local } else { overall };
                user.trust = trust;
                user.reason = reason.or(user.reason);
            }
            for &index in run.iter().filter(|&&index| !self.observations[index].is_suspended) {
                let (observation, check) = (&self.observations[index], self.checks[index]);
                let draw = draw(observation);
                if draw >= user.trust {
                    continue;
                }
                let disputed = check.filter(|check| !check.agrees && status == UserStatus::Estimated);
                let refusal = match disputed.and_then(|check| check.r#type) {
                    Some(name) if draw >= stats.trust_against(name) => Some("they contradict most names of one type"),
                    _ if check.is_some_and(|check| check.agrees) => None,
                    _ => limits.count(observation, self.adds_to_a_listed_type(observation.answer)),
                };
                admitted[index] = refusal.is_none();
                user.admitted += usize::from(refusal.is_none());
                user.reason = user.reason.or(refusal);
            }
        }
        user.reason = user.reason.filter(|_| user.trust < 1.0 || user.admitted + user.suspended < user.answers);
        user
    }

    fn adds_to_a_listed_type(&self, answer: &Answer) -> bool {
        answer.shown.is_empty() && answer.picked().is_some_and(|name| self.listed_types.iter().any(|one| one == name))
    }
}

/// From 0 to under 1, and always the same for one user and name. So trust is the share of names on which their answers
/// are learned.
fn draw(observation: &Observation) -> f32 {
    let hash = xxh3_64_with_seed(observation.name().as_bytes(), xxh3_64(observation.user().as_bytes()));
    let (draw, state) = ((hash >> 40) as f32 / (1 << 24) as f32, observation.answer.state);
    if state.learned.is_some() && !state.is_refused { (draw - HYSTERESIS).max(0.0) } else { draw }
}

/// What one user has had admitted that nothing confirms.
#[derive(Default)]
struct Limits<'a> {
    on_a_name: HashMap<&'a str, usize>,
    missed_names: HashSet<&'a str>,
    most_missed: usize,
}

impl<'a> Limits<'a> {
    /// Which limit `observation` is past, if any.
    fn count(&mut self, observation: &Observation<'a>, is_missed: bool) -> Option<&'static str> {
        let name = observation.name();
        if is_missed && !self.missed_names.contains(name) {
            if self.missed_names.len() >= self.most_missed {
                return Some("they add many names, and too few of their answers can be checked");
            }
            self.missed_names.insert(name);
        }
        let count = self.on_a_name.entry(name).or_default();
        *count += 1;
        (*count > MOST_ON_A_NAME).then_some("they repeat one answer very often")
    }
}
