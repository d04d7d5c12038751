//! One text with all the answers on it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::MOST_TYPES;
use crate::feedback::{Answer, AnswerState, Choice, Example};

/// Roughly what an entry takes beside its strings.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct AnsweredText {
    pub example: Example,
    /// Oldest first, with the id of the message that each was given on.
    pub answers: Vec<(String, Answer)>,
    /// Rounds since the last change.
    pub uses: u32,
    /// The place of the last change among all received.
    #[serde(rename = "turn")]
    pub sequence: u64,
}

impl AnsweredText {
    pub fn answers(&self) -> impl DoubleEndedIterator<Item = &Answer> + Clone {
        self.answers.iter().map(|(_, answer)| answer)
    }

    pub fn admitted(&self) -> impl DoubleEndedIterator<Item = &Answer> + Clone {
        self.answers().filter(|answer| !answer.state.is_refused)
    }

    pub fn has_a_rule(&self) -> bool {
        self.answers().any(|answer| answer.is_for_the_name)
    }

    pub fn last_user(&self) -> Option<&str> {
        self.answers().next_back().map(|answer| answer.user.as_str())
    }

    /// There is nothing in it to learn, and nothing to unlearn.
    pub fn is_ignored(&self) -> bool {
        let is_idle = |answer: &Answer| answer.state.is_refused && answer.state.learned.is_none();
        !self.answers.is_empty() && self.answers().all(is_idle)
    }

    /// Gives a new `answer` on the result `result_id` what only the earlier ones know.
    pub fn fill_in(&self, answer: &mut Answer, result_id: &str) {
        answer.refused_before = self.refused_before(answer, result_id);
        // Saying the same again takes no rule back.
        answer.is_for_the_name |= self.answers().any(|one| {
            (one.span, &one.user, &one.choice, &one.kb_id) == (answer.span, &answer.user, &answer.choice, &answer.kb_id)
                && one.is_for_the_name
        });
        if answer.guess.is_none() {
            // A corrected repeat hides what the tagger thinks of the span.
            let on_the_span = self.answers().filter(|one| one.span == answer.span);
            answer.guess = on_the_span.rev().find_map(|one| one.guess.clone());
        }
    }

    /// What this user's `none` on another result has refused, if `answer` is a further one.
    fn refused_before(&self, answer: &Answer, result_id: &str) -> Vec<String> {
        let own = self.answers.iter().find(|(_, one)| (one.span, &one.user) == (answer.span, &answer.user));
        let Some((earlier_id, earlier)) = own else { return Vec::new() };
        if earlier.choice != Choice::NoneShown || answer.choice != Choice::NoneShown {
            return Vec::new();
        }
        if earlier_id == result_id {
            return earlier.refused_before.clone();
        }
        earlier.refused().filter(|name| !answer.shown.contains(name)).take(MOST_TYPES).cloned().collect()
    }

    /// Whether `answer` says just what the last one on its span does.
    pub fn is_repeated_by(&self, answer: &Answer) -> bool {
        let Some(last) = self.answers().rfind(|one| one.span == answer.span) else { return false };
        *last == Answer { guess: last.guess.clone(), state: last.state, ..answer.clone() }
    }

    pub fn bytes(&self) -> usize {
        let entries = 1 + self.answers.len() + self.example.labels.len();
        let mut bytes = self.example.text.len() + OVERHEAD_BYTES * entries;
        for answer in self.answers() {
            bytes +=
                answer.user.len() + answer.kb_id.as_ref().map_or(0, String::len) + answer.picked().map_or(0, str::len);
            for name in answer.shown.iter().chain(&answer.refused_before) {
                bytes += size_of::<String>() + name.len();
            }
        }
        bytes
    }

    pub fn add_missing_states(&mut self) {
        let sent = DateTime::from_timestamp_millis(self.example.time_ms).unwrap_or_default().min(Utc::now());
        for (_, answer) in self.answers.iter_mut().filter(|(_, answer)| answer.state.sequence == 0) {
            // No stored version is known to have learned it, so a rollback to any of them suspends it.
            let learned = (self.uses > 0).then(Utc::now);
            answer.state = AnswerState { sequence: self.sequence, sent, learned, ..AnswerState::default() };
        }
    }
}
