//! Which answers teach the model. The others are kept all the same, and may come to teach it later.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{AnswerSet, AnsweredText};
use crate::feedback::trust::{self, Observation, Overrides, UserStatus, UserTrust};
use crate::feedback::{Answer, AnswerState, Choice};

/// For each user, what the log has last said: why answers are refused, and whether trust is nil.
pub type LoggedRefusals = BTreeMap<String, (&'static str, bool)>;

/// What admission depends on, beside the answers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AdmissionRules {
    #[serde(skip)]
    pub overrides: Overrides,
    pub listed_types: Vec<String>,
    pub retired_types: BTreeSet<String>,
}

/// AnswerSet that the model has learned, and that are no longer admitted or have been retracted.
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

impl AnsweredText {
    pub(super) fn admitted(&self) -> impl DoubleEndedIterator<Item = &Answer> + Clone {
        self.answers().filter(|answer| !answer.state.is_refused)
    }

    /// It has nothing to teach, and nothing to undo.
    pub(super) fn is_ignored(&self) -> bool {
        let is_idle = |answer: &Answer| answer.state.is_refused && answer.state.learned.is_none();
        !self.answers.is_empty() && self.answers().all(is_idle)
    }

    /// For answers that were saved without states.
    pub(super) fn complete_states(&mut self) {
        let sent = DateTime::from_timestamp_millis(self.example.time_ms).unwrap_or_default().min(Utc::now());
        for (_, answer) in self.answers.iter_mut().filter(|(_, answer)| answer.state.turn == 0) {
            // No stored version is known to have learned it, so a rollback to any of them suspends it.
            let learned = (self.uses > 0).then(Utc::now);
            answer.state = AnswerState { turn: self.turn, sent, learned, ..AnswerState::default() };
        }
    }
}

impl AnswerSet {
    pub fn rules(&self) -> &AdmissionRules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: AdmissionRules) {
        if rules.overrides != self.rules.overrides || rules.retired_types != self.rules.retired_types {
            self.send_all_again();
        }
        self.is_assessed &= rules == self.rules;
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

    /// Tells the log of each user whose answers are refused for another reason than `reported` has.
    pub fn report_refusals(&self, reported: &mut LoggedRefusals) {
        reported.retain(|name, _| self.users.contains_key(name));
        for (name, UserTrust { trust, answers, admitted, reason, .. }) in &self.users {
            let news = reason.map(|reason| (reason, *trust == 0.0));
            if let Some((reason, _)) = news.filter(|&news| reported.insert(name.clone(), news) != Some(news)) {
                let refused = answers - admitted;
                tracing::warn!(
                    "{refused} of the {answers} answers of user {name:?} are not learned, as {reason} (trust {trust:.2})"
                );
            }
        }
    }

    /// Estimates each user's trust afresh, if anything has changed. A text whose admitted answers change is new again.
    pub fn assess(&mut self) {
        if std::mem::replace(&mut self.is_assessed, true) {
            return;
        }
        let AdmissionRules { overrides, listed_types, .. } = &self.rules;
        let mut observed = Vec::new();
        for (&key, answered) in &self.by_text {
            for (index, answer) in answered.answers().enumerate() {
                let is_suspended = answer.state.suspended.is_some_and(|at| !overrides.has_restored(&answer.user, at));
                observed.push(((key, index), Observation { example: &answered.example, answer, is_suspended }));
            }
        }
        observed.sort_by_key(|(_, observation)| observation.answer.state.turn);
        let (places, observations): (Vec<_>, Vec<_>) = observed.into_iter().unzip();
        let trust::Assessment { users, admitted } = trust::assess(&observations, listed_types, overrides);
        self.users = users;

        for ((key, index), is_admitted) in places.into_iter().zip(admitted) {
            let Some(answered) = self.by_text.get_mut(&key) else { continue };
            let state = &mut answered.answers[index].1.state;
            if std::mem::replace(&mut state.is_refused, !is_admitted) != is_admitted {
                continue;
            }
            if !is_admitted {
                Revoked::add(&mut self.revoked, state);
            }
            if is_admitted || state.learned.is_some() {
                answered.uses = 0;
            }
        }
        self.held.retain(|key| self.by_text.get(key).is_some_and(|answered| answered.admitted().next().is_some()));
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
                if let Some([first, _]) = state.learned_before.filter(|&[first, last]| (first..last).contains(&time)) {
                    (state.learned, state.suspended) = (Some(first), None);
                    continue;
                }
                state.learned_before = state.learned.map(|first| [first, Utc::now()]).or(state.learned_before);
                (state.learned, answered.uses) = (None, 0);
                if suspend.is_some_and(|until| state.sent <= until) {
                    state.suspended = suspend;
                    suspended += usize::from(!state.is_refused);
                }
            }
        }
        self.revoked = self.revoked.filter(|revoked| revoked.since <= time);
        (self.rolled_back, self.is_assessed) = (self.rolled_back.max(suspend), false);
        self.assess();
        suspended
    }

    /// How many answers were first learned after `time`, and how many of them are no longer admitted.
    pub fn learned_after(&self, time: DateTime<Utc>) -> (usize, usize) {
        let states = self.by_text.values().flat_map(AnsweredText::answers).map(|answer| answer.state);
        let later = states.filter(|state| state.learned > Some(time));
        (later.clone().count(), later.filter(|state| state.is_refused).count())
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
        // For each name: the answers against it, those for it, and its types in the list.
        let mut names: BTreeMap<&str, (usize, usize, &[String])> = BTreeMap::new();
        for answered in self.learnable() {
            for answer in answered.admitted() {
                let observation = Observation { example: &answered.example, answer, is_suspended: false };
                let (against, confirming, listed) = names.entry(observation.name()).or_default();
                let types = observation.listed_types();
                let agrees = match &answer.guess {
                    _ if !types.is_empty() => types.iter().any(|name| answer.is_met_by(Some(name))),
                    Some(guess) => answer.is_met_by(Some(&guess.r#type)),
                    None => answer.choice != Choice::NotEntity,
                };
                *if agrees { confirming } else { against } += 1;
                if !types.is_empty() {
                    *listed = types;
                }
            }
        }
        let disputed = names.into_iter().filter(|(_, (against, confirming, _))| against > confirming);
        disputed
            .map(|(name, (answers, _, types))| (name.into(), Dispute { answers, listed_types: types.into() }))
            .collect()
    }
}
