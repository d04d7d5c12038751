//! Turns a lesson into the spans that one step learns from, and what each should be.

use std::collections::HashSet;

use anyhow::Result;
use rand::prelude::*;

use super::feedback_loss::Observed;
use super::{Lesson, Verdict};
use crate::model::{Definition, NO_ENTITY, Passage, WordSpan};
use crate::text::{ByteSpan, Offsets};

const FRAGMENTS_PER_NAME: usize = 2;

pub enum Target {
    /// A match of the list, of one of these classes.
    Matched(Vec<usize>),
    /// Probably no entity.
    Unmatched,
    Answered(Observed),
}

impl Target {
    fn is_entity(&self) -> bool {
        !matches!(self, Self::Unmatched | Self::Answered(Observed { chosen: Some(NO_ENTITY), .. }))
    }
}

/// A labelled span that a window learned from.
#[derive(Clone, Debug, PartialEq)]
pub struct UsedSpan {
    pub message_id: String,
    pub time_ms: i64,
    /// In code points.
    pub start: usize,
    pub end: usize,
    /// None for the answers `none` and `not_entity`.
    pub r#type: Option<String>,
    pub source: &'static str,
    /// How often the window used it, shared among the types of an ambiguous name.
    pub weight: f32,
}

/// One passage of a lesson.
pub struct Exercise {
    pub passage: Passage,
    pub spans: Vec<WordSpan>,
    pub targets: Vec<Target>,
    pub used: Vec<UsedSpan>,
}

impl Exercise {
    pub fn all_of(
        lesson: &Lesson,
        definition: &Definition,
        negatives_per_word: f32,
        rng: &mut impl Rng,
    ) -> Result<Vec<Self>> {
        let offsets = Offsets::new(&lesson.example.text);
        let used = |span: ByteSpan, r#type: Option<&str>, source, weight| {
            let span = offsets.code_points(span);
            let (message_id, time_ms) = (lesson.example.id.clone(), lesson.example.time_ms);
            UsedSpan {
                message_id,
                time_ms,
                start: span.start,
                end: span.end,
                r#type: r#type.map(Into::into),
                source,
                weight,
            }
        };
        let classes = |types: &[String]| types.iter().filter_map(|name| definition.class_of(name)).collect::<Vec<_>>();
        let labels: Vec<_> = lesson.standing_labels().collect();
        let exercise = |passage: Passage| {
            let mut exercise = Self { passage, spans: Vec::new(), targets: Vec::new(), used: Vec::new() };
            for label in &labels {
                if exercise.add(label.span, || Target::Matched(classes(&label.types))) {
                    let share = 1.0 / label.types.len() as f32;
                    exercise.used.extend(label.types.iter().map(|name| used(label.span, Some(name), "kb", share)));
                }
            }
            for answer in &lesson.answers {
                let chosen = match &answer.verdict {
                    Verdict::Pick(name) => definition.class_of(name),
                    Verdict::NoneShown => None,
                    Verdict::NotEntity => Some(NO_ENTITY),
                };
                if exercise.add(answer.span, || {
                    Target::Answered(Observed { chosen, shown: classes(&answer.shown), uniform: answer.uniform })
                }) {
                    exercise.used.push(used(answer.span, answer.picked(), "feedback", 1.0));
                }
            }
            exercise.sample_negatives(negatives_per_word, rng);
            exercise
        };
        Ok(definition.split(&lesson.example.text)?.into_iter().map(exercise).collect())
    }

    pub fn tokens(&self) -> usize {
        self.passage.tokens()
    }

    /// False if the span is another passage's, or too long for the model.
    fn add(&mut self, span: ByteSpan, target: impl FnOnce() -> Target) -> bool {
        let Some(span) = self.passage.find(span) else { return false };
        self.spans.push(span);
        self.targets.push(target());
        true
    }

    /// Few are drawn, so that a name which the list lacks is seldom taught as no entity. That leaves too few inside
    /// names, where "States" would come to outscore "United States", so each name also gives some of its fragments.
    fn sample_negatives(&mut self, per_word: f32, rng: &mut impl Rng) {
        let mut taken: HashSet<WordSpan> = self.spans.iter().copied().collect();
        let unlabelled: Vec<WordSpan> = self.passage.spans().filter(|span| !taken.contains(span)).collect();
        let count = (per_word * self.passage.owned_words() as f32) as usize + 1;
        let mut drawn: Vec<WordSpan> = unlabelled.choose_multiple(rng, count).copied().collect();
        for (name, _) in self.spans.iter().zip(&self.targets).filter(|(_, target)| target.is_entity()) {
            let fragments = unlabelled.iter().filter(|span| name.first <= span.first && span.last <= name.last);
            drawn.extend(fragments.choose_multiple(rng, FRAGMENTS_PER_NAME));
        }
        self.spans.extend(drawn.into_iter().filter(|&span| taken.insert(span)));
        self.targets.resize_with(self.spans.len(), || Target::Unmatched);
    }
}
