//! A text on its way into a round.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::feedback::{Answer, AnswerSet, Choice, Example, Label};
use crate::model::{Model, Query, SpanLogits, TextLogits};
use crate::text::ByteSpan;

/// An example with all answers on its text.
#[derive(Clone, Debug)]
pub struct TrainingItem {
    pub example: Example,
    pub answers: Vec<Answer>,
    /// No round has had it before.
    pub is_new: bool,
    /// For a student. Its labels are then the names that the teacher finds.
    pub teacher_scores: Option<Vec<SpanLogits>>,
}

impl From<Example> for TrainingItem {
    fn from(example: Example) -> Self {
        Self { example, answers: Vec::new(), is_new: true, teacher_scores: None }
    }
}

impl TrainingItem {
    /// With the admitted answers on its text, unless those are held out.
    pub fn with_answers(example: Example, answers: &AnswerSet, is_new: bool) -> Self {
        Self { answers: answers.learnable_on(&example.text), is_new, ..example.into() }
    }

    pub fn text(&self) -> &str {
        &self.example.text
    }

    /// The spans of the labels and the answers, sorted.
    pub fn marked_spans(&self) -> Vec<ByteSpan> {
        let labelled = self.example.labels.iter().map(|label| label.span);
        Vec::from_iter(labelled.chain(self.answers.iter().map(|answer| answer.span)).collect::<BTreeSet<_>>())
    }

    /// What `model` makes of each of `items`, with every marked span among the scored ones.
    pub fn logits(items: &[Self], model: &Model) -> Result<Vec<TextLogits>> {
        let marked: Vec<_> = items.iter().map(Self::marked_spans).collect();
        let queries = items.iter().zip(&marked).map(|(item, wanted)| Query { text: item.text(), wanted });
        model.logits(&Vec::from_iter(queries))
    }

    pub fn answers_met_by_the_list(&self) -> impl Iterator<Item = &Answer> {
        let type_of = |span| self.example.labels.iter().find(|label| label.span == span)?.types.first();
        self.answers.iter().filter(move |answer| answer.is_met_by(type_of(answer.span)))
    }

    /// The labels that no answer outranks. One that confirms an entity also rules out those that overlap it.
    pub fn standing_labels(&self) -> impl Iterator<Item = &Label> {
        let outranks = |answer: &Answer, span| match answer.choice {
            Choice::NotEntity => answer.span == span,
            Choice::Pick(_) | Choice::NoneShown => answer.span.overlaps(span),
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
