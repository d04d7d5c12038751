//! What the trainer learns from.

use std::collections::BTreeSet;

use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::answers::Receipt;
use crate::kb::{KnowledgeBase, Match};
use crate::model::SpanLogits;
use crate::records::Candidate;
use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

/// A text with distant labels.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Example {
    /// The id of the text's result.
    pub id: String,
    pub time_ms: i64,
    pub text: String,
    pub labels: Vec<Label>,
    /// There was no list to label it, so the lack of a label says nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unlabelled: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub span: ByteSpan,
    /// The span is of one of these.
    pub types: Vec<String>,
}

impl From<Labelled> for Example {
    fn from(Labelled { text, entities }: Labelled) -> Self {
        let labels = entities.into_iter().map(|(span, r#type)| Label { span, types: vec![r#type] }).collect();
        Self { text, labels, ..Self::default() }
    }
}

impl Example {
    pub fn from_list(id: String, time_ms: i64, text: String, kb: &KnowledgeBase) -> Self {
        let mut example = Self { id, time_ms, text, ..Self::default() };
        example.relabel(kb);
        example
    }

    /// Whether that changed its labels.
    pub fn relabel(&mut self, kb: &KnowledgeBase) -> bool {
        self.is_unlabelled = kb.version().is_none();
        let label = |found: Match| Label {
            span: found.span,
            types: found.leading_types().into_iter().map(Into::into).collect(),
        };
        let before = std::mem::replace(&mut self.labels, kb.find(&self.text).into_iter().map(label).collect());
        before != self.labels
    }
}

/// A person's answer on a span, joined to what they were shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub span: ByteSpan,
    pub user: String,
    pub verdict: Verdict,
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
    #[serde(default)]
    pub receipt: Receipt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A missed entity is a pick with nothing shown.
    Pick(String),
    NoneShown,
    NotEntity,
}

impl Answer {
    /// On a list that was not drawn by our chances.
    pub fn of(span: ByteSpan, user: &str, verdict: Verdict, shown: &[&str]) -> Self {
        let (user, shown) = (user.into(), shown.iter().map(|&name| name.into()).collect());
        Self {
            span,
            user,
            verdict,
            shown,
            uniform: false,
            propensities: Vec::new(),
            refused_before: Vec::new(),
            guess: None,
            receipt: Receipt { sent: Utc::now(), ..Receipt::default() },
        }
    }

    /// The types that a `none` rules out.
    pub fn refused(&self) -> impl Iterator<Item = &String> {
        self.shown.iter().chain(&self.refused_before).filter(|_| self.verdict == Verdict::NoneShown)
    }

    /// `said` is the type that a tagger gives the span, if any.
    pub fn is_met_by(&self, said: Option<&String>) -> bool {
        match &self.verdict {
            Verdict::Pick(name) => said == Some(name),
            Verdict::NoneShown => said.is_some_and(|name| self.refused().all(|refused| refused != name)),
            Verdict::NotEntity => said.is_none(),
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
        match &self.verdict {
            Verdict::Pick(r#type) => Some(r#type),
            Verdict::NoneShown | Verdict::NotEntity => None,
        }
    }
}

/// An example with all answers on its text.
#[derive(Clone, Debug)]
pub struct Lesson {
    pub example: Example,
    pub answers: Vec<Answer>,
    /// No window has had it before.
    pub is_new: bool,
    /// For a student. Its labels are then the teacher's finds.
    pub teachers_scores: Option<Vec<SpanLogits>>,
}

impl From<Example> for Lesson {
    fn from(example: Example) -> Self {
        Self { example, answers: Vec::new(), is_new: true, teachers_scores: None }
    }
}

impl Lesson {
    pub fn text(&self) -> &str {
        &self.example.text
    }

    /// The spans of the labels and the answers, sorted.
    pub fn marked_spans(&self) -> Vec<ByteSpan> {
        let labelled = self.example.labels.iter().map(|label| label.span);
        Vec::from_iter(labelled.chain(self.answers.iter().map(|answer| answer.span)).collect::<BTreeSet<_>>())
    }

    pub fn answers_met_by_the_list(&self) -> impl Iterator<Item = &Answer> {
        let type_of = |span| self.example.labels.iter().find(|label| label.span == span)?.types.first();
        self.answers.iter().filter(move |answer| answer.is_met_by(type_of(answer.span)))
    }

    /// The labels that no answer outranks. One that confirms an entity also rules out those that overlap it.
    pub fn standing_labels(&self) -> impl Iterator<Item = &Label> {
        let outranks = |answer: &Answer, span| match answer.verdict {
            Verdict::NotEntity => answer.span == span,
            Verdict::Pick(_) | Verdict::NoneShown => answer.span.overlaps(span),
        };
        self.example.labels.iter().filter(move |label| !self.answers.iter().any(|answer| outranks(answer, label.span)))
    }

    /// Each span and type that a standing label or a pick vouches for.
    pub fn entities(&self) -> impl Iterator<Item = (ByteSpan, &str)> {
        let labelled =
            self.standing_labels().flat_map(|label| label.types.iter().map(|r#type| (label.span, r#type.as_str())));
        labelled.chain(self.answers.iter().filter_map(|answer| Some((answer.span, answer.picked()?))))
    }
}
