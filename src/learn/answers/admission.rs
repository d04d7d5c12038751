//! Which answers teach the model. The others are kept all the same, and may come to teach it later.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Answered, Answers};
use crate::learn::trust::{self, Observation, Overrides, Status, UserTrust};
use crate::learn::{Answer, Verdict};

/// What the trainer notes of an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    /// Its place among all received, from 1.
    pub turn: u64,
    pub sent: DateTime<Utc>,
    /// When a window first had it, unless the model has since gone back to before then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned: Option<DateTime<Utc>>,
    /// From when to when it was learned before the model last went back. The versions between still have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned_before: Option<[DateTime<Utc>; 2]>,
    /// When a rollback suspended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_refused: bool,
}

/// For each user, what the log has last said: why answers are refused, and whether trust is nil.
pub type Reported = BTreeMap<String, (&'static str, bool)>;

/// What admission depends on, beside the answers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    #[serde(skip)]
    pub overrides: Overrides,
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
    pub(super) fn add(all: &mut Option<Self>, receipt: &Receipt) {
        if let Some(since) = receipt.learned {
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

impl Answered {
    pub(super) fn admitted(&self) -> impl DoubleEndedIterator<Item = &Answer> + Clone {
        self.answers().filter(|answer| !answer.receipt.is_refused)
    }

    /// It has nothing to teach, and nothing to undo.
    pub(super) fn is_ignored(&self) -> bool {
        let is_idle = |answer: &Answer| answer.receipt.is_refused && answer.receipt.learned.is_none();
        !self.answers.is_empty() && self.answers().all(is_idle)
    }

    /// For answers that were saved without receipts.
    pub(super) fn complete_receipts(&mut self) {
        let sent = DateTime::from_timestamp_millis(self.example.time_ms).unwrap_or_default().min(Utc::now());
        for (_, answer) in self.answers.iter_mut().filter(|(_, answer)| answer.receipt.turn == 0) {
            // No stored version is known to have learned it, so a rollback to any of them suspends it.
            let learned = (self.uses > 0).then(Utc::now);
            answer.receipt = Receipt { turn: self.turn, sent, learned, ..Receipt::default() };
        }
    }
}

impl Answers {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if policy.overrides != self.policy.overrides || policy.retired_types != self.policy.retired_types {
            self.send_all_again();
        }
        self.is_assessed &= policy == self.policy;
        self.policy = policy;
    }

    /// Whether `answer` counts toward corrections, which do not wait for trust.
    pub(super) fn stands(&self, answer: &Answer) -> bool {
        self.policy.overrides.status(&answer.user) != Status::SetAside && !self.picks_a_retired_type(answer)
    }

    pub(super) fn picks_a_retired_type(&self, answer: &Answer) -> bool {
        answer.picked().is_some_and(|name| self.policy.retired_types.contains(name))
    }

    /// As of the last [`Self::assess`].
    pub fn users(&self) -> &BTreeMap<String, UserTrust> {
        &self.users
    }

    /// Tells the log of each user whose answers are refused for another reason than `reported` has.
    pub fn report_refusals(&self, reported: &mut Reported) {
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
        let Policy { overrides, listed_types, .. } = &self.policy;
        let mut observed = Vec::new();
        for (&key, answered) in &self.by_text {
            for (index, answer) in answered.answers().enumerate() {
                let is_suspended = answer.receipt.suspended.is_some_and(|at| !overrides.has_restored(&answer.user, at));
                observed.push(((key, index), Observation { example: &answered.example, answer, is_suspended }));
            }
        }
        observed.sort_by_key(|(_, observation)| observation.answer.receipt.turn);
        let (places, observations): (Vec<_>, Vec<_>) = observed.into_iter().unzip();
        let trust::Assessment { users, admitted } = trust::assess(&observations, listed_types, overrides);
        self.users = users;

        for ((key, index), is_admitted) in places.into_iter().zip(admitted) {
            let Some(answered) = self.by_text.get_mut(&key) else { continue };
            let receipt = &mut answered.answers[index].1.receipt;
            if std::mem::replace(&mut receipt.is_refused, !is_admitted) != is_admitted {
                continue;
            }
            if !is_admitted {
                Revoked::add(&mut self.revoked, receipt);
            }
            if is_admitted || receipt.learned.is_some() {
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
            for (_, Answer { receipt, .. }) in &mut answered.answers {
                if receipt.learned.is_some_and(|learned| learned <= time) {
                    continue;
                }
                if let Some([first, _]) = receipt.learned_before.filter(|&[first, last]| (first..last).contains(&time))
                {
                    (receipt.learned, receipt.suspended) = (Some(first), None);
                    continue;
                }
                receipt.learned_before = receipt.learned.map(|first| [first, Utc::now()]).or(receipt.learned_before);
                (receipt.learned, answered.uses) = (None, 0);
                if suspend.is_some_and(|until| receipt.sent <= until) {
                    receipt.suspended = suspend;
                    suspended += usize::from(!receipt.is_refused);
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
        let receipts = self.by_text.values().flat_map(Answered::answers).map(|answer| answer.receipt);
        let later = receipts.filter(|receipt| receipt.learned > Some(time));
        (later.clone().count(), later.filter(|receipt| receipt.is_refused).count())
    }

    /// Those that were picked, but in no answer that is admitted.
    pub fn untrusted_types(&self) -> BTreeSet<String> {
        let picked = |is_refused| {
            let answers = self.by_text.values().flat_map(Answered::answers);
            BTreeSet::from_iter(answers.filter(|one| one.receipt.is_refused == is_refused).filter_map(Answer::picked))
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
                    None => answer.verdict != Verdict::NotEntity,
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
