//! The latest answers, as the feedback topic has them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::Serialize;

use crate::archive::{AnswerRow, Erasures};
use crate::feedback::{Overrides, UserStatus};
use crate::records::{AnswerKind, Feedback};
use crate::text::CodePointSpan;

#[derive(Default)]
pub struct RecentAnswers {
    /// By the id of their result, oldest first.
    by_result: HashMap<String, VecDeque<AnswerRow>>,
    /// Each answer's result and size, oldest first.
    order: VecDeque<(String, usize)>,
    bytes: usize,
    erasures: usize,
    pub overrides: Overrides,
}

/// Of one user's answers on spans that another has answered too.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Agreement {
    pub shared: usize,
    pub agreed: usize,
}

/// For each span, each user's last answer, unless they have retracted it.
pub type Standing<'a> = BTreeMap<CodePointSpan, BTreeMap<&'a str, &'a Feedback>>;

impl RecentAnswers {
    pub const MOST: usize = 50_000;
    const MOST_BYTES: usize = 16 << 20;

    pub fn add(&mut self, answer: AnswerRow, bytes: usize) {
        self.bytes += bytes;
        self.order.push_back((answer.target.result_id.clone(), bytes));
        self.by_result.entry(answer.target.result_id.clone()).or_default().push_back(answer);
        while (self.order.len() > Self::MOST || self.bytes > Self::MOST_BYTES)
            && let Some((result_id, bytes)) = self.order.pop_front()
        {
            self.bytes -= bytes;
            if let Some(mut answers) = self.by_result.remove(&result_id).filter(|answers| answers.len() > 1) {
                answers.pop_front();
                self.by_result.insert(result_id, answers);
            }
        }
    }

    pub fn forget(&mut self, erasures: &Erasures) {
        if std::mem::replace(&mut self.erasures, erasures.requests().len()) != self.erasures {
            self.by_result.values_mut().for_each(|answers| answers.retain(|answer| !erasures.cover_answer(answer)));
        }
    }

    /// Oldest first, with retractions, and without those of users who are set aside.
    pub fn on(&self, result_id: &str) -> impl Iterator<Item = &AnswerRow> {
        let counts = |answer: &&AnswerRow| self.overrides.status(user_of(&answer.feedback)) != UserStatus::SetAside;
        self.by_result.get(result_id).into_iter().flatten().filter(counts)
    }

    pub fn has_any_on(&self, result_id: &str) -> bool {
        self.by_result.get(result_id).is_some_and(|answers| !answers.is_empty())
    }

    /// For an answer that the trainer has refused, by its place on the topic.
    pub fn remove(&mut self, result_id: &str, partition: i32, offset: i64) {
        if let Some(answers) = self.by_result.get_mut(result_id) {
            answers.retain(|answer| (answer.partition, answer.offset) != (partition, offset));
        }
    }

    /// By user.
    pub fn agreement(&self) -> BTreeMap<String, Agreement> {
        let mut users = BTreeMap::<_, Agreement>::new();
        for answers in self.by_result.values().flat_map(|answers| standing(answers).into_values()) {
            for (user, own) in &answers {
                let agreement = users.entry(user.to_string()).or_default();
                agreement.shared += usize::from(answers.len() > 1);
                agreement.agreed += usize::from(answers.values().filter(|other| say_the_same(own, other)).count() > 1);
            }
        }
        users
    }
}

fn user_of(answer: &Feedback) -> &str {
    answer.user.as_deref().unwrap_or_default()
}

pub fn say_the_same(a: &Feedback, b: &Feedback) -> bool {
    a.r#type == b.r#type && (a.r#type.is_some() || a.answer == b.answer)
}

/// `answers` are on one text, oldest first.
pub fn standing<'a>(answers: impl IntoIterator<Item = &'a AnswerRow>) -> Standing<'a> {
    let mut spans = Standing::new();
    for AnswerRow { feedback, target, .. } in answers {
        let users = spans.entry(target.span).or_default();
        match feedback.answer {
            AnswerKind::Retract => users.remove(user_of(feedback)),
            _ => users.insert(user_of(feedback), feedback),
        };
    }
    spans
}
