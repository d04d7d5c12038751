//! The answers that the trainer holds. They are scarce, so they are never sampled away.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Answer, Example, Lesson};
use crate::kb::KnowledgeBase;
use crate::text::ByteSpan;

/// Past this, the texts answered longest ago are let go.
const MAX_BYTES: usize = 64 << 20;
/// Roughly what an entry takes beside its strings.
const OVERHEAD_BYTES: usize = 256;

/// Kept by text, not by message, so that a repeat of an answered text does not teach the opposite.
#[derive(Default, Serialize, Deserialize)]
pub struct Answers {
    by_text: BTreeMap<u64, Answered>,
    received: u64,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Answered {
    example: Example,
    /// With the id of the message that each was given on.
    answers: Vec<(String, Answer)>,
    /// Windows since the last change.
    uses: u32,
    /// The place of the last answer among all received.
    turn: u64,
}

impl Answered {
    fn bytes(&self) -> usize {
        self.example.text.len() + OVERHEAD_BYTES * (1 + self.answers.len() + self.example.labels.len())
    }
}

fn key(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

impl Answers {
    /// Replaces the same user's earlier answer on that span of that text.
    pub fn add(&mut self, example: Example, answer: Answer) {
        let key = key(&example.text);
        let mut answers = self.remove(key).map_or_else(Vec::new, |earlier| earlier.answers);
        answers.retain(|(_, earlier)| (earlier.span, &earlier.user) != (answer.span, &answer.user));
        answers.push((example.id.clone(), answer));
        self.received += 1;
        self.insert(key, Answered { example, answers, uses: 0, turn: self.received });
        if self.bytes > MAX_BYTES {
            self.forget_oldest();
        }
    }

    pub fn retract(&mut self, message_id: &str, span: ByteSpan, user: &str) {
        let is_it = |(id, answer): &(String, Answer)| id == message_id && answer.span == span && answer.user == user;
        let key = self.by_text.iter().find(|(_, answered)| answered.answers.iter().any(is_it)).map(|(&key, _)| key);
        let Some((key, mut answered)) = key.and_then(|key| Some((key, self.remove(key)?))) else { return };
        answered.answers.retain(|answer| !is_it(answer));
        // It stays even with no answer left, so that the next windows teach the list's labels again.
        self.insert(key, Answered { uses: 0, ..answered });
    }

    fn insert(&mut self, key: u64, answered: Answered) {
        self.bytes += answered.bytes();
        self.by_text.insert(key, answered);
    }

    fn remove(&mut self, key: u64) -> Option<Answered> {
        self.by_text.remove(&key).inspect(|answered| self.bytes -= answered.bytes())
    }

    fn forget_oldest(&mut self) {
        let mut by_age: Vec<_> = self.by_text.iter().map(|(&key, answered)| (answered.turn, key)).collect();
        by_age.sort_unstable();
        by_age.truncate(by_age.len().div_ceil(10));
        tracing::warn!(
            "the trainer's memory for answers is full: the {} texts answered first are no longer replayed",
            by_age.len()
        );
        by_age.into_iter().for_each(|(_, key)| drop(self.remove(key)));
    }

    pub fn relabel(&mut self, kb: &KnowledgeBase) {
        self.by_text.values_mut().for_each(|answered| _ = answered.example.relabel(kb));
        self.bytes = self.by_text.values().map(Answered::bytes).sum();
    }

    pub fn limit_uses(&mut self, most: u32) {
        self.by_text.values_mut().for_each(|answered| answered.uses = answered.uses.min(most));
    }

    pub fn attach(&self, example: Example, is_new: bool) -> Lesson {
        let answers = self.by_text.get(&key(&example.text)).map_or(&[][..], |answered| &answered.answers);
        Lesson {
            answers: answers.iter().map(|(_, answer)| answer.clone()).collect(),
            example,
            is_new,
            teachers_scores: None,
        }
    }

    pub fn examples(&self) -> impl ExactSizeIterator<Item = &Example> {
        self.by_text.values().map(|answered| &answered.example)
    }

    /// Texts used in fewer than `passes` windows.
    pub fn unfinished(&self, passes: u32) -> usize {
        self.by_text.values().filter(|answered| answered.uses < passes).count()
    }

    /// The texts that `fits` accepts, each with its uses. It is offered the least used first.
    pub fn take(&mut self, mut fits: impl FnMut(&Example, u32) -> bool) -> Vec<(Example, u32)> {
        let mut by_need: Vec<_> = self.by_text.values_mut().collect();
        by_need.sort_by_key(|answered| (answered.uses, answered.turn));
        let chosen = by_need.into_iter().filter(|answered| fits(&answered.example, answered.uses));
        let take = |answered: &mut Answered| {
            answered.uses = answered.uses.saturating_add(1);
            (answered.example.clone(), answered.uses)
        };
        chosen.map(take).collect()
    }
}
