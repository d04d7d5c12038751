//! Which answers are learned. The others are kept all the same, and may be admitted later.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{AnswerSet, AnsweredText};
use crate::feedback::trust::{self, Observation, Overrides, UserStatus, UserTrust};
use crate::feedback::{Answer, AnswerState, Choice};
use crate::records::TextKey;

/// For each user, what the log has last said: why answers are refused, and whether trust is nil.
pub type LoggedRefusals = BTreeMap<String, (&'static str, bool)>;

/// What admission depends on, beside the answers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AdmissionRules {
    #[serde(skip)]
    pub overrides: Overrides,
    /// Texts that people have checked in full. They measure models, so no answer on them is learned.
    #[serde(skip)]
    pub audited: BTreeSet<TextKey>,
    pub listed_types: Vec<String>,
    pub retired_types: BTreeSet<String>,
}

/// Answers that the model has learned, and that are no longer admitted or have been retracted.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Revoked {
    pub answers: usize,
    /// When the first of them was learned.
    pub since: DateTime<Utc>,
}

impl Revoked {
    pub(super) fn add(all: &mut Option<Self>, state: &AnswerState) {
        if let Some(since) = state.learned {
            let revoked = all.get_or_insert(Self { answers: 0, since });
            *revoked = Self { answers: revoked.answers + 1, since: revoked.since.min(since) };
        }
    }
}

/// A name on which most admitted answers contradict the list or the model.
pub struct Dispute {
    pub answers: usize,
    /// Empty for a name that the list lacks.
    pub listed_types: Vec<String>,
}

/// Each user's trust, and which answers are admitted, at one revision of the set.
pub struct Assessment {
    revision: u64,
    users: BTreeMap<String, UserTrust>,
    /// For each answer, by its text and its index there.
    admitted: Vec<((TextKey, usize), bool)>,
}

#[derive(Default)]
struct NameTally<'a> {
    against: usize,
    confirming: usize,
    listed_types: &'a [String],
}

impl AnswerSet {
    pub fn rules(&self) -> &AdmissionRules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: AdmissionRules) {
        if rules.overrides != self.rules.overrides || rules.retired_types != self.rules.retired_types {
            self.send_all_again();
        }
        if rules != self.rules {
            self.revision += 1;
        }
        self.rules = rules;
    }

    /// Whether `answer` counts toward corrections, which do not wait for trust.
    pub(super) fn stands(&self, answer: &Answer) -> bool {
        self.rules.overrides.status(&answer.user) != UserStatus::SetAside && !self.picks_a_retired_type(answer)
    }

    pub(super) fn picks_a_retired_type(&self, answer: &Answer) -> bool {
        answer.picked().is_some_and(|name| self.rules.retired_types.contains(name))
    }

    /// As of the last [`Self::assess`].
    pub fn users(&self) -> &BTreeMap<String, UserTrust> {
        &self.users
    }

    /// Tells the log of each user whose answers are refused for another reason than `logged` has.
    pub fn log_refusals(&self, logged: &mut LoggedRefusals) {
        logged.retain(|name, _| self.users.contains_key(name));
        for (name, UserTrust { trust, answers, admitted, reason, .. }) in &self.users {
            let Some(reason) = *reason else { continue };
            let news = (reason, *trust == 0.0);
            if logged.insert(name.clone(), news) != Some(news) {
                let refused = answers - admitted;
                tracing::warn!(
                    "{refused} of the {answers} answers of user {name:?} are not learned, as {reason} (trust {trust:.2})"
                );
            }
        }
    }

    pub fn is_assessed(&self) -> bool {
        self.assessed_revision == Some(self.revision)
    }

    /// Estimates each user's trust afresh, if anything has changed.
    pub fn assess(&mut self) {
        if !self.is_assessed() {
            self.apply(self.assessment());
        }
    }

    /// The slow half of [`Self::assess`], which a snapshot can do.
    pub fn assessment(&self) -> Assessment {
        let AdmissionRules { overrides, listed_types, .. } = &self.rules;
        let mut observed = Vec::new();
        for (&key, answered) in &self.by_text {
            for (index, answer) in answered.answers().enumerate() {
                let is_suspended = answer.state.suspended.is_some_and(|at| !overrides.has_restored(&answer.user, at));
                observed.push(((key, index), Observation { example: &answered.example, answer, is_suspended }));
            }
        }
        observed.sort_by_key(|(_, observation)| observation.answer.state.sequence);
        let (places, observations): (Vec<_>, Vec<_>) = observed.into_iter().unzip();
        let trust::Estimate { users, admitted } = trust::estimate(&observations, listed_types, overrides);
        Assessment { revision: self.revision, users, admitted: places.into_iter().zip(admitted).collect() }
    }

    /// The other half. It does nothing if the set has changed since. A text whose admitted answers change is new again.
    pub fn apply(&mut self, assessment: Assessment) {
        if assessment.revision != self.revision || self.is_assessed() {
            return;
        }
        self.assessed_revision = Some(self.revision);
        self.users = assessment.users;
        for ((key, index), is_admitted) in assessment.admitted {
            let Some(answered) = self.by_text.get_mut(&key) else { continue };
            let is_admitted = is_admitted && !self.rules.audited.contains(&key);
            let Answer { kb_id, state, .. } = &mut answered.answers[index].1;
            if kb_id.is_some() && std::mem::replace(&mut state.teaches_a_link, is_admitted) != is_admitted {
                self.unsent.insert(key, answered.sequence);
            }
            let was_admitted = !state.is_refused;
            if is_admitted == was_admitted {
                continue;
            }
            state.is_refused = !is_admitted;
            if !is_admitted {
                Revoked::add(&mut self.revoked, state);
            }
            if is_admitted || state.learned.is_some() {
                answered.uses = 0;
            }
        }
        let has_admitted = |answered: &AnsweredText| answered.admitted().next().is_some();
        self.held_out.retain(|key| self.by_text.get(key).is_some_and(has_admitted));
    }

    /// The model has gone back to what it was at `time`, so what it learned later is due again. With `suspend`, the
    /// time of the rollback, the answers sent until then are suspended instead. Returns how many were admitted.
    pub fn go_back_to(&mut self, time: DateTime<Utc>, suspend: Option<DateTime<Utc>>) -> usize {
        let mut suspended = 0;
        for answered in self.by_text.values_mut() {
            for (_, Answer { state, .. }) in &mut answered.answers {
                if state.learned.is_some_and(|learned| learned <= time) {
                    continue;
                }
                // This undoes an earlier rollback.
                if let Some([first, last]) = state.learned_before
                    && (first..last).contains(&time)
                {
                    state.learned = Some(first);
                    state.suspended = None;
                    continue;
                }
                if let Some(first) = state.learned.take() {
                    state.learned_before = Some([first, Utc::now()]);
                }
                answered.uses = 0;
                if suspend.is_some_and(|until| state.sent <= until) {
                    state.suspended = suspend;
                    suspended += usize::from(!state.is_refused);
                }
            }
        }
        self.revoked = self.revoked.filter(|revoked| revoked.since <= time);
        self.rolled_back = self.rolled_back.max(suspend);
        self.revision += 1;
        suspended
    }

    /// Of the answers that were first learned after `time`.
    pub fn learned_after(&self, time: DateTime<Utc>) -> impl Iterator<Item = AnswerState> {
        let states = self.by_text.values().flat_map(AnsweredText::answers).map(|answer| answer.state);
        states.filter(move |state| state.learned > Some(time))
    }

    /// Those that were picked, but in no answer that is admitted.
    pub fn untrusted_types(&self) -> BTreeSet<String> {
        let picked = |is_refused| {
            let answers = self.by_text.values().flat_map(AnsweredText::answers);
            BTreeSet::from_iter(answers.filter(|one| one.state.is_refused == is_refused).filter_map(Answer::picked))
        };
        picked(true).difference(&picked(false)).map(|&name| name.into()).collect()
    }

    pub fn disputes(&self) -> BTreeMap<String, Dispute> {
        let mut names: BTreeMap<&str, NameTally> = BTreeMap::new();
        for answered in self.learnable() {
            for answer in answered.admitted() {
                let observation = Observation { example: &answered.example, answer, is_suspended: false };
                let tally = names.entry(observation.name()).or_default();
                let agrees = match (observation.agrees_with_the_list(), &answer.guess) {
                    (Some(agrees), _) => {
                        tally.listed_types = observation.listed_types();
                        agrees
                    }
                    (None, Some(guess)) => answer.is_met_by(Some(&guess.r#type)),
                    (None, None) => answer.choice != Choice::NotEntity,
                };
                if agrees {
                    tally.confirming += 1;
                } else {
                    tally.against += 1;
                }
            }
        }
        names.retain(|_, tally| tally.against > tally.confirming);
        let dispute = |tally: NameTally| Dispute { answers: tally.against, listed_types: tally.listed_types.into() };
        names.into_iter().map(|(name, tally)| (name.into(), dispute(tally))).collect()
    }
}
