//! The answers that the trainer holds. They are scarce, so they are never sampled away.

mod admission;
mod consensus;
mod entry;
mod names;
mod order;
mod selection;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Action, Answer, Example, JoinedAnswer, UserTrust};
use crate::kb::KnowledgeBase;
use crate::records::{Erasure, TextKey};
use crate::text::ByteSpan;
pub use admission::{AdmissionRules, Dispute, LoggedRefusals, Revoked};
use entry::AnsweredText;
use order::LatestAnswers;
pub use selection::{ReplayLimits, Selection};

/// Past this, the oldest texts of those who have answered most are let go.
const MAX_BYTES: usize = 64 << 20;
/// Of more users than this, a span keeps the latest.
pub const MOST_USERS_OF_A_SPAN: usize = 100;
/// Answers add no type to a model that has this many.
pub const MOST_TYPES: usize = 256;
/// Until this many have come, every answer is needed for learning.
const FIRST_ANSWERS: u64 = 500;
const HELD_ONE_IN: u64 = 5;
const MOST_HELD_TEXTS: usize = 400;
/// A longer text would be too large a part of the gate's time.
const LONGEST_HELD_TEXT: usize = 4096;

/// Kept by text, not by message, so that a repeat of an answered text is not learned with the opposite labels.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AnswerSet {
    by_text: BTreeMap<TextKey, AnsweredText>,
    /// How many changes there have been, which numbers them.
    received: u64,
    bytes: usize,
    /// Texts that wait to be learned until the gate has evaluated a model on them.
    #[serde(rename = "held")]
    held_out: BTreeSet<TextKey>,
    /// Texts whose corrections the taggers may not have, with the number of their last change.
    unsent: BTreeMap<TextKey, u64>,
    #[serde(rename = "last_words")]
    latest: LatestAnswers,
    /// The time of the last rollback that suspended answers, for those that were still on their way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rolled_back: Option<DateTime<Utc>>,
    /// Until the served model has been evaluated for having learned them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Revoked>,
    #[serde(default, rename = "policy")]
    rules: AdmissionRules,
    #[serde(skip)]
    users: BTreeMap<String, UserTrust>,
    /// Rises whenever anything changes that trust depends on.
    #[serde(skip)]
    revision: u64,
    /// The revision that `users` and the admissions are of.
    #[serde(skip)]
    assessed_revision: Option<u64>,
    #[serde(skip)]
    is_unbounded: bool,
}

impl AnswerSet {
    /// For a fixed set of answers: none is let go, and none is held out for the gate.
    pub fn unbounded() -> Self {
        Self { is_unbounded: true, ..Self::default() }
    }

    /// Adds or retracts an answer from the stream, with labels from `kb`. False if a later one has overtaken it.
    pub fn receive(&mut self, joined: JoinedAnswer, kb: &KnowledgeBase) -> bool {
        let JoinedAnswer { result_id, time_ms, sent_ms, text, mut action } = joined;
        let (Action::Answer(Answer { span, user, is_for_the_name, .. })
        | Action::Retract { span, user, is_for_the_name }) = &mut action;
        if let Some(sent_ms) = sent_ms {
            if !self.latest.admit((&text, *span, user), &result_id, sent_ms) {
                return false;
            }
            // Once overtaken, it speaks for its own text alone.
            *is_for_the_name = *is_for_the_name && self.latest.admit_rule((span.of(&text), user), &result_id, sent_ms);
        }
        match action {
            Action::Answer(mut answer) => {
                if let Some(sent) = sent_ms.and_then(DateTime::from_timestamp_millis) {
                    // A producer's clock may run ahead.
                    answer.state.sent = sent.min(answer.state.sent);
                }
                answer.check_against(kb, &text);
                self.add(Example::from_list(result_id, time_ms, text, kb), answer);
            }
            Action::Retract { span, user, is_for_the_name } => {
                self.retract(&text, span, &user);
                if is_for_the_name {
                    self.retract_rule(span.of(&text), &user);
                }
            }
        }
        true
    }

    /// Replaces the same user's earlier answer on that span of that text.
    pub fn add(&mut self, example: Example, mut answer: Answer) {
        let key = TextKey::of(&example.text);
        if let Some(earlier) = self.by_text.get(&key) {
            earlier.fill_in(&mut answer, &example.id);
            if earlier.is_repeated_by(&answer) {
                return;
            }
        } else if self.may_hold_out(key, &example, &answer) {
            self.held_out.insert(key);
        }
        let mut answers = self.remove(key).map_or_else(Vec::new, |earlier| earlier.answers);
        answers.retain(|(_, earlier)| (earlier.span, &earlier.user) != (answer.span, &answer.user));
        let on_the_span: Vec<_> = (0..answers.len()).filter(|&index| answers[index].1.span == answer.span).collect();
        if on_the_span.len() >= MOST_USERS_OF_A_SPAN {
            answers.remove(on_the_span[0]);
        }
        answer.state.sequence = self.received + 1;
        answer.state.suspended = self.rolled_back.filter(|&time| answer.state.sent <= time);
        answers.push((example.id.clone(), answer));
        self.insert(key, example, answers);
        while self.bytes > MAX_BYTES && !self.is_unbounded {
            self.evict_oldest();
        }
    }

    fn may_hold_out(&self, key: TextKey, example: &Example, answer: &Answer) -> bool {
        let is_of_use = !answer.propensities.is_empty() && example.text.len() <= LONGEST_HELD_TEXT;
        let has_room = !self.is_unbounded && self.received >= FIRST_ANSWERS && self.held_out.len() < MOST_HELD_TEXTS;
        is_of_use && has_room && key.is_one_in(HELD_ONE_IN)
    }

    /// The answer may have been given on any message with this text.
    pub fn retract(&mut self, text: &str, span: ByteSpan, user: &str) {
        let key = TextKey::of(text);
        let is_it = |answer: &Answer| answer.span == span && answer.user == user;
        // A trainer with another store may have left a correction.
        self.unsent.insert(key, self.received);
        if self.by_text.get(&key).is_some_and(|answered| answered.answers().any(is_it))
            && let Some(AnsweredText { example, mut answers, .. }) = self.remove(key)
        {
            let was_learned = answers.iter().any(|(_, answer)| answer.state.learned.is_some());
            for (_, retracted) in answers.extract_if(.., |(_, answer)| is_it(answer)) {
                Revoked::add(&mut self.revoked, &retracted.state);
            }
            // It stays even with no answer left, so that the list's labels are learned again.
            if answers.is_empty() && key.is_kept_for_audits() && !was_learned {
                self.held_out.remove(&key);
            } else {
                self.insert(key, example, answers);
            }
        }
    }

    /// A text stays only as that of a message which is not to be forgotten.
    pub fn erase(&mut self, erasure: &Erasure) {
        let goes = |(id, answer): &(String, Answer)| erasure.names_message(id) || erasure.names_user(&answer.user);
        let is_hit = |one: &AnsweredText| erasure.names_message(&one.example.id) || one.answers.iter().any(goes);
        let hit: Vec<_> = self.by_text.iter().filter(|(_, one)| is_hit(one)).map(|(&key, _)| key).collect();
        for key in hit {
            let Some(AnsweredText { mut example, mut answers, .. }) = self.remove(key) else { continue };
            answers.retain(|answer| !goes(answer));
            if let Some((id, _)) = answers.last() {
                example.id = id.clone();
            }
            if erasure.names_message(&example.id) {
                self.held_out.remove(&key);
                self.unsent.insert(key, self.received);
            } else {
                self.insert(key, example, answers);
            }
        }
    }

    /// After [`Self::remove`].
    fn insert(&mut self, key: TextKey, example: Example, answers: Vec<(String, Answer)>) {
        self.received += 1;
        let answered = AnsweredText { example, answers, uses: 0, sequence: self.received };
        self.bytes += answered.bytes();
        self.by_text.insert(key, answered);
        self.unsent.insert(key, self.received);
    }

    fn remove(&mut self, key: TextKey) -> Option<AnsweredText> {
        self.revision += 1;
        let removed = self.by_text.remove(&key)?;
        self.bytes = self.bytes.saturating_sub(removed.bytes());
        Some(removed)
    }

    /// Frees a tenth. A text goes by how much its user has added since, so that one user's flood removes only their
    /// own. Those with a rule go last.
    fn evict_oldest(&mut self) {
        let mut newest_first = Vec::from_iter(&self.by_text);
        newest_first.sort_unstable_by_key(|(_, answered)| Reverse(answered.sequence));
        let mut added_by_user = HashMap::<_, usize>::new();
        let mut by_age = Vec::new();
        for (&key, answered) in newest_first {
            let added_since = added_by_user.entry(answered.last_user()).or_default();
            *added_since += answered.bytes();
            by_age.push((answered.has_a_rule(), Reverse(*added_since), answered.bytes(), answered.sequence, key));
        }
        by_age.sort_unstable();

        let (mut freed, mut evicted) = (0, 0);
        for (.., bytes, sequence, key) in by_age {
            if freed >= MAX_BYTES / 10 {
                break;
            }
            self.by_text.remove(&key);
            self.held_out.remove(&key);
            self.unsent.insert(key, sequence);
            freed += bytes;
            evicted += 1;
        }
        tracing::warn!(
            "the trainer's memory for answers is full: {evicted} old texts are no longer replayed or corrected"
        );
        self.count_bytes();
    }

    /// For answers from a state of format 1, which may lack their own states and count bytes by another rule.
    pub fn upgrade(&mut self) {
        self.by_text.values_mut().for_each(AnsweredText::add_missing_states);
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        self.bytes = self.by_text.values().map(AnsweredText::bytes).sum();
    }

    pub fn relabel(&mut self, kb: &KnowledgeBase) {
        for answered in self.by_text.values_mut() {
            answered.example.relabel(kb);
            answered.answers.iter_mut().for_each(|(_, answer)| answer.check_against(kb, &answered.example.text));
        }
        self.revision += 1;
        self.count_bytes();
    }

    /// The admitted answers on `text`, unless they are held out.
    pub fn learnable_on(&self, text: &str) -> Vec<Answer> {
        let key = TextKey::of(text);
        let answered = self.by_text.get(&key).filter(|_| !self.held_out.contains(&key));
        answered.into_iter().flat_map(AnsweredText::admitted).cloned().collect()
    }

    fn learnable(&self) -> impl Iterator<Item = &AnsweredText> {
        let unheld = self.by_text.iter().filter(|(key, _)| !self.held_out.contains(key));
        unheld.map(|(_, answered)| answered).filter(|answered| !answered.is_ignored())
    }

    /// Whether rounds will have this text for the sake of its answers, now or once it is released.
    pub fn will_be_learned(&self, text: &str) -> bool {
        self.by_text.get(&TextKey::of(text)).is_some_and(|answered| !answered.is_ignored())
    }

    /// Those that are not held out.
    pub fn examples(&self) -> impl Iterator<Item = &Example> {
        self.learnable().map(|answered| &answered.example)
    }

    /// How many have been in a round.
    pub fn learned(&self) -> u64 {
        self.learnable().filter(|answered| answered.uses > 0).flat_map(AnsweredText::admitted).count() as u64
    }

    /// Each admitted answer that is not held out, with its text.
    pub fn learnable_answers(&self) -> impl Iterator<Item = (&str, &Answer)> {
        self.learnable().flat_map(|one| one.admitted().map(|answer| (one.example.text.as_str(), answer)))
    }

    /// The texts that are held out for the gate, with their admitted answers.
    pub fn held_out(&self) -> impl Iterator<Item = (&Example, Vec<Answer>)> {
        let held_out = self.held_out.iter().filter_map(|key| self.by_text.get(key));
        held_out.map(|answered| (&answered.example, answered.admitted().cloned().collect()))
    }

    pub fn has_held_out(&self) -> bool {
        !self.held_out.is_empty()
    }

    pub fn release_all(&mut self) {
        self.held_out.clear();
    }

    pub fn release(&mut self, text: &str) {
        self.held_out.remove(&TextKey::of(text));
    }
}
