//! The answers that the trainer holds. They are scarce, so they are never sampled away.

mod admission;
mod consensus;
mod order;
mod selection;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Answer, Choice, Example, UserTrust};
use crate::kb::KnowledgeBase;
use crate::records::{Erasure, TextKey};
use crate::text::ByteSpan;
pub use admission::{AdmissionRules, Dispute, LoggedRefusals, Revoked};
use order::LatestAnswers;
pub use selection::ReplayLimits;

/// Past this, the oldest texts of those who have answered most are let go.
const MAX_BYTES: usize = 64 << 20;
/// Roughly what an entry takes beside its strings.
const OVERHEAD_BYTES: usize = 256;
/// Of more users than this, a span keeps the latest.
pub const MOST_USERS_OF_A_SPAN: usize = 100;
/// AnswerSet add no type to a model that has this many.
pub const MOST_TYPES: usize = 256;
/// Until this many have come, every answer is needed for learning.
const FIRST_ANSWERS: u64 = 500;
const HELD_ONE_IN: u64 = 5;
const MOST_HELD_TEXTS: usize = 400;
/// A longer text would be too large a part of the gate's time.
const LONGEST_HELD_TEXT: usize = 4096;

/// ReplayEntry by text, not by message, so that a repeat of an answered text does not teach the opposite.
#[derive(Default, Serialize, Deserialize)]
pub struct AnswerSet {
    by_text: BTreeMap<TextKey, AnsweredText>,
    received: u64,
    bytes: usize,
    /// Texts that wait to be learned until the gate has judged a model on them.
    #[serde(default)]
    held: BTreeSet<TextKey>,
    /// Texts whose corrections the taggers may not have, with their turns.
    #[serde(default)]
    unsent: BTreeMap<TextKey, u64>,
    #[serde(default, rename = "last_words")]
    pub latest: LatestAnswers,
    /// The time of the last rollback that suspended answers, for those that were still on their way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rolled_back: Option<DateTime<Utc>>,
    /// Until the served model has been judged for having learned them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Revoked>,
    #[serde(default, rename = "policy")]
    rules: AdmissionRules,
    #[serde(skip)]
    users: BTreeMap<String, UserTrust>,
    #[serde(skip)]
    is_assessed: bool,
    #[serde(skip)]
    is_complete: bool,
}

#[derive(Serialize, Deserialize)]
struct AnsweredText {
    example: Example,
    /// Oldest first, with the id of the message that each was given on.
    answers: Vec<(String, Answer)>,
    /// Rounds since the last change.
    uses: u32,
    /// The place of the last answer among all received.
    turn: u64,
}

impl AnsweredText {
    fn answers(&self) -> impl DoubleEndedIterator<Item = &Answer> + Clone {
        self.answers.iter().map(|(_, answer)| answer)
    }

    fn last_user(&self) -> Option<&str> {
        self.answers().next_back().map(|answer| answer.user.as_str())
    }

    /// What this user's `none` on another result has refused, if `answer` is a further one.
    fn refused_before(&self, answer: &Answer, result_id: &str) -> Vec<String> {
        let is_none = |one: &Answer| one.choice == Choice::NoneShown;
        let own = self.answers.iter().find(|(_, one)| (one.span, &one.user) == (answer.span, &answer.user));
        match own.filter(|(_, earlier)| is_none(earlier) && is_none(answer)) {
            Some((id, earlier)) if id == result_id => earlier.refused_before.clone(),
            Some((_, earlier)) => {
                earlier.refused().filter(|name| !answer.shown.contains(name)).take(MOST_TYPES).cloned().collect()
            }
            None => Vec::new(),
        }
    }

    fn bytes(&self) -> usize {
        let shown = |answer: &Answer| {
            answer
                .shown
                .iter()
                .chain(&answer.refused_before)
                .map(|name| size_of::<String>() + name.len())
                .sum::<usize>()
        };
        let strings =
            self.answers().map(|answer| answer.user.len() + answer.picked().map_or(0, str::len) + shown(answer));
        let entries = 1 + self.answers.len() + self.example.labels.len();
        self.example.text.len() + strings.sum::<usize>() + OVERHEAD_BYTES * entries
    }
}

impl AnswerSet {
    /// For a fixed set of answers: none is let go, and none is held for the gate.
    pub fn complete() -> Self {
        Self { is_complete: true, ..Self::default() }
    }

    /// Replaces the same user's earlier answer on that span of that text.
    pub fn add(&mut self, example: Example, mut answer: Answer) {
        let key = TextKey::of(&example.text);
        if let Some(earlier) = self.by_text.get(&key) {
            answer.refused_before = earlier.refused_before(&answer, &example.id);
            // A corrected repeat hides what the tagger thinks of the span.
            let on_the_span = earlier.answers().filter(|one| one.span == answer.span);
            answer.guess = answer.guess.take().or_else(|| on_the_span.rev().find_map(|one| one.guess.clone()));
        }
        let is_repeat = |earlier: &AnsweredText| {
            let last = earlier.answers().rfind(|one| one.span == answer.span);
            last.is_some_and(|last| *last == Answer { guess: last.guess.clone(), state: last.state, ..answer.clone() })
        };
        match self.by_text.get(&key) {
            Some(earlier) if is_repeat(earlier) => return,
            None if !self.is_complete && self.may_hold(key, &example, &answer) => _ = self.held.insert(key),
            _ => {}
        }
        let mut answers = self.remove(key).map_or_else(Vec::new, |earlier| earlier.answers);
        answers.retain(|(_, earlier)| (earlier.span, &earlier.user) != (answer.span, &answer.user));
        let others: Vec<_> = (0..answers.len()).filter(|&index| answers[index].1.span == answer.span).collect();
        if others.len() >= MOST_USERS_OF_A_SPAN {
            answers.remove(others[0]);
        }
        answer.state.turn = self.received + 1;
        answer.state.suspended = self.rolled_back.filter(|&time| answer.state.sent <= time);
        answers.push((example.id.clone(), answer));
        self.change(key, example, answers);
        while self.bytes > MAX_BYTES && !self.is_complete {
            self.forget_oldest();
        }
    }

    fn may_hold(&self, key: TextKey, example: &Example, answer: &Answer) -> bool {
        let is_evidence = !answer.propensities.is_empty() && example.text.len() <= LONGEST_HELD_TEXT;
        is_evidence && self.received >= FIRST_ANSWERS && self.held.len() < MOST_HELD_TEXTS && key.is_one_in(HELD_ONE_IN)
    }

    /// The answer may have been given on any message with this text.
    pub fn retract(&mut self, text: &str, span: ByteSpan, user: &str) {
        let (key, is_it) = (TextKey::of(text), |answer: &Answer| answer.span == span && answer.user == user);
        // A trainer with another store may have left a correction.
        self.unsent.insert(key, self.received);
        if self.by_text.get(&key).is_some_and(|answered| answered.answers().any(is_it))
            && let Some(AnsweredText { example, mut answers, .. }) = self.remove(key)
        {
            for (_, retracted) in answers.extract_if(.., |(_, answer)| is_it(answer)) {
                Revoked::add(&mut self.revoked, &retracted.state);
            }
            // It stays even with no answer left, so that the next rounds teach the list's labels again.
            self.change(key, example, answers);
        }
    }

    /// A text stays only as that of a message which is not to be forgotten.
    pub fn erase(&mut self, erasure: &Erasure) {
        let goes = |(id, answer): &(String, Answer)| erasure.names_message(id) || erasure.names_user(&answer.user);
        let is_hit = |one: &AnsweredText| erasure.names_message(&one.example.id) || one.answers.iter().any(goes);
        for key in Vec::from_iter(self.by_text.iter().filter(|(_, one)| is_hit(one)).map(|(&key, _)| key)) {
            let Some(AnsweredText { mut example, mut answers, .. }) = self.remove(key) else { continue };
            answers.retain(|answer| !goes(answer));
            if let Some((id, _)) = answers.last() {
                example.id = id.clone();
            }
            if erasure.names_message(&example.id) {
                self.held.remove(&key);
                self.unsent.insert(key, self.received);
            } else {
                self.change(key, example, answers);
            }
        }
    }

    fn change(&mut self, key: TextKey, example: Example, answers: Vec<(String, Answer)>) {
        self.received += 1;
        let answered = AnsweredText { example, answers, uses: 0, turn: self.received };
        self.bytes += answered.bytes();
        self.by_text.insert(key, answered);
        self.unsent.insert(key, self.received);
    }

    fn remove(&mut self, key: TextKey) -> Option<AnsweredText> {
        self.is_assessed = false;
        self.by_text.remove(&key).inspect(|answered| self.bytes = self.bytes.saturating_sub(answered.bytes()))
    }

    /// A text goes by how much its user has added since, so that one user's flood removes only their own.
    fn forget_oldest(&mut self) {
        let mut newest_first = Vec::from_iter(&self.by_text);
        newest_first.sort_unstable_by_key(|(_, answered)| Reverse(answered.turn));
        let (mut added, mut by_age) = (HashMap::<_, usize>::new(), Vec::new());
        for (&key, answered) in newest_first {
            let since = added.entry(answered.last_user()).or_default();
            *since += answered.bytes();
            by_age.push((Reverse(*since), answered.bytes(), answered.turn, key));
        }
        by_age.sort_unstable();
        let mut freed = 0;
        by_age.retain(|(_, bytes, ..)| {
            freed += bytes;
            freed - bytes < MAX_BYTES / 10
        });
        tracing::warn!(
            "the trainer's memory for answers is full: {} old texts are no longer replayed or corrected",
            by_age.len()
        );
        for (.., turn, key) in by_age {
            self.by_text.remove(&key);
            self.held.remove(&key);
            self.unsent.insert(key, turn);
        }
        self.count_bytes();
    }

    /// After reading saved state, which may lack states, and whose count of bytes may be by another rule.
    pub fn upgrade(&mut self) {
        self.by_text.values_mut().for_each(AnsweredText::complete_states);
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        self.bytes = self.by_text.values().map(AnsweredText::bytes).sum();
    }

    pub fn relabel(&mut self, kb: &KnowledgeBase) {
        self.by_text.values_mut().for_each(|answered| _ = answered.example.relabel(kb));
        self.is_assessed = false;
        self.count_bytes();
    }

    /// The admitted answers on `text`, unless they are held out.
    pub fn learnable_on(&self, text: &str) -> Vec<Answer> {
        let key = TextKey::of(text);
        let answered = self.by_text.get(&key).filter(|_| !self.held.contains(&key));
        answered.into_iter().flat_map(AnsweredText::admitted).cloned().collect()
    }

    fn learnable(&self) -> impl Iterator<Item = &AnsweredText> {
        let unheld = self.by_text.iter().filter(|(key, _)| !self.held.contains(key));
        unheld.map(|(_, answered)| answered).filter(|answered| !answered.is_ignored())
    }

    /// Whether rounds will have this text for the sake of its answers, now or once it is released.
    pub fn teach(&self, text: &str) -> bool {
        self.by_text.get(&TextKey::of(text)).is_some_and(|answered| !answered.is_ignored())
    }

    /// Those that are not held.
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
        let held = self.held.iter().filter_map(|key| self.by_text.get(key));
        held.map(|answered| (&answered.example, answered.admitted().cloned().collect()))
    }

    pub fn release_all(&mut self) {
        self.held.clear();
    }

    pub fn release(&mut self, text: &str) {
        self.held.remove(&TextKey::of(text));
    }
}
