//! One person's answer on one span.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::kb::KnowledgeBase;
use crate::records::Candidate;
use crate::text::ByteSpan;

/// A person's answer on a span, joined to what they were shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub span: ByteSpan,
    pub user: String,
    #[serde(rename = "verdict")]
    pub choice: Choice,
    pub shown: Vec<String>,
    /// The types shown were drawn uniformly, so the answer is free of the model's bias.
    pub uniform: bool,
    /// For each type shown, the chance that it had of being so. Empty where that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub propensities: Vec<f32>,
    /// By the same user's `none` on other messages with this text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_before: Vec<String>,
    /// The tagger's own best type for the span, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guess: Option<Candidate>,
    /// The id that a pick names. An empty one says that the list lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kb_id: Option<String>,
    /// The list has other ids for the name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub contradicts_listed_ids: bool,
    /// It holds for its name in every text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_the_name: bool,
    #[serde(default, rename = "receipt")]
    pub state: AnswerState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    /// A missed entity is a pick with nothing shown.
    Pick(String),
    NoneShown,
    NotEntity,
}

/// When an answer came, and whether it is admitted and has been learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AnswerState {
    /// Its place among all received, from 1.
    #[serde(rename = "turn")]
    pub sequence: u64,
    pub sent: DateTime<Utc>,
    /// When a round first had it, unless the model has since gone back to before then.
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
    /// It names an id, and an estimate of trust has admitted it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub teaches_a_link: bool,
}

impl Answer {
    /// On a list that was not drawn by our chances.
    pub fn of(span: ByteSpan, user: &str, choice: Choice, shown: &[&str]) -> Self {
        let (user, shown) = (user.into(), shown.iter().map(|&name| name.into()).collect());
        Self {
            span,
            user,
            choice,
            shown,
            uniform: false,
            propensities: Vec::new(),
            refused_before: Vec::new(),
            guess: None,
            kb_id: None,
            contradicts_listed_ids: false,
            is_for_the_name: false,
            state: AnswerState { sent: Utc::now(), ..AnswerState::default() },
        }
    }

    /// `text` is the one that it was given on.
    pub fn check_against(&mut self, kb: &KnowledgeBase, text: &str) {
        let Some((id, r#type)) = self.kb_id.as_deref().zip(self.picked()) else { return };
        let found = kb.find(text).into_iter().find(|found| found.span == self.span);
        let ids = found.map(|found| found.ids_as(r#type)).unwrap_or_default();
        // That the list lacks this one of several namesakes is no contradiction.
        self.contradicts_listed_ids = !ids.is_empty() && !id.is_empty() && !ids.contains(&id);
    }

    /// The types that a `none` rules out.
    pub fn refused(&self) -> impl Iterator<Item = &String> {
        self.shown.iter().chain(&self.refused_before).filter(|_| self.choice == Choice::NoneShown)
    }

    /// `said` is the type that a tagger gives the span, if any.
    pub fn is_met_by(&self, said: Option<&String>) -> bool {
        match &self.choice {
            Choice::Pick(name) => said == Some(name),
            Choice::NoneShown => said.is_some_and(|name| self.refused().all(|refused| refused != name)),
            Choice::NotEntity => said.is_none(),
        }
    }

    pub fn propensity_of(&self, r#type: &str) -> Option<f32> {
        self.propensities.get(self.shown.iter().position(|name| name == r#type)?).copied()
    }

    /// The chance that this answer could be given. Only a pick from the list shown depends on luck.
    pub fn propensity(&self) -> f32 {
        self.picked().and_then(|name| self.propensity_of(name)).unwrap_or(1.0)
    }

    pub fn picked(&self) -> Option<&str> {
        match &self.choice {
            Choice::Pick(r#type) => Some(r#type),
            Choice::NoneShown | Choice::NotEntity => None,
        }
    }
}

/// The spans of one text on which a person has turned down the best types, and nobody has picked the true one.
/// A drawn list may lack the best types, so a `none` on it is left out.
pub fn count_refusals<'a>(answers: impl Iterator<Item = &'a Answer> + Clone) -> usize {
    let picked: BTreeSet<_> = answers.clone().filter(|one| one.picked().is_some()).map(|one| one.span).collect();
    let refused = answers.filter(|one| one.choice == Choice::NoneShown && !one.uniform);
    refused.map(|one| one.span).collect::<BTreeSet<_>>().difference(&picked).count()
}
