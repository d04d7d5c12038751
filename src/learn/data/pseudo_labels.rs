//! Self-training: the averaged model scores a round's texts before they are learned.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{TargetSource, TrainingItem};
use crate::feedback::Answer;
use crate::model::{Model, ScoredSpan, Scorer, SpanLogits, entities};

/// The model has mastered a type once it finds this share of the type's labels.
const MASTERY: f32 = 0.5;
/// A round brings nothing new if the model misses no more than this share of its labels.
const NEWS: f32 = 0.005;
/// From this chance of an answer on, the [`super::NamePrior`] is enough to turn the pseudo-labels of that name.
const OPEN_TO_IT: f32 = 0.05;

pub struct PseudoLabels {
    /// One for each item.
    pub sources: Vec<TargetSource>,
    /// The round has something that the model does not yet know.
    pub is_news: bool,
}

impl PseudoLabels {
    /// `bias` is added to the margins of `model`.
    pub fn new(model: &Model, bias: f32, items: &[TrainingItem]) -> Result<Self> {
        let logits = TrainingItem::logits(items, model)?;
        let mut agreement = Agreement::default();
        for (item, logits) in items.iter().zip(&logits) {
            agreement.add(item, &logits.spans, model);
        }
        let sources = items.iter().zip(logits).map(|(item, logits)| agreement.source(item, logits.spans, bias));
        Ok(Self { sources: sources.collect(), is_news: agreement.is_news() })
    }
}

#[derive(Default)]
struct Recall {
    found: f32,
    all: f32,
}

/// How far the model already agrees with a round's labels and answers.
#[derive(Default)]
struct Agreement<'a> {
    by_type: BTreeMap<&'a str, Recall>,
    /// Names on which it is far from an answer. Its pseudo-labels would say the opposite wherever else they occur.
    disputed: BTreeSet<&'a str>,
    has_open_answers: bool,
}

impl<'a> Agreement<'a> {
    fn add(&mut self, item: &'a TrainingItem, logits: &[SpanLogits], model: &Model) {
        let scored = model.decoding.decode(logits, &item.marked_spans());
        let found = entities(&scored);
        let type_of = |span| found.binary_search_by_key(&span, |one| one.0).ok().map(|at| &model.types()[found[at].1]);
        let has_score = |span| logits.binary_search_by_key(&span, |one| one.span).is_ok();
        for label in item.standing_labels().filter(|label| has_score(label.span)) {
            let is_found = type_of(label.span).is_some_and(|name| label.types.contains(name));
            for name in &label.types {
                let recall = self.by_type.entry(name).or_default();
                recall.found += f32::from(is_found);
                recall.all += 1.0;
            }
        }
        for answer in item.answers.iter().filter(|answer| has_score(answer.span)) {
            self.has_open_answers |= item.is_new || !answer.is_met_by(type_of(answer.span));
            if chance_of(answer, &scored, model.types()) < OPEN_TO_IT {
                self.disputed.insert(answer.span.of(item.text()));
            }
        }
    }

    fn is_new_type(&self, name: &str) -> bool {
        self.by_type.get(name).is_some_and(|recall| recall.found < MASTERY * recall.all)
    }

    fn source(&self, item: &TrainingItem, mut logits: Vec<SpanLogits>, bias: f32) -> TargetSource {
        if item.standing_labels().flat_map(|label| &label.types).any(|name| self.is_new_type(name)) {
            return TargetSource::TrustedLabels;
        }
        if self.disputed.iter().any(|name| mentions(item.text(), name)) {
            return TargetSource::Learner;
        }
        logits.iter_mut().flat_map(|one| &mut one.margins).for_each(|margin| *margin += bias);
        TargetSource::PseudoLabels(logits)
    }

    fn is_news(&self) -> bool {
        let found: f32 = self.by_type.values().map(|recall| recall.found).sum();
        let all: f32 = self.by_type.values().map(|recall| recall.all).sum();
        self.has_open_answers || all - found > NEWS * all
    }
}

fn chance_of(answer: &Answer, scored: &[ScoredSpan], types: &[String]) -> f32 {
    let of_types = scored.iter().filter(|one| one.span == answer.span).flat_map(|one| &one.probabilities);
    let of_no_entity = 1.0 - of_types.clone().sum::<f32>();
    let outcomes = types.iter().map(Some).zip(of_types.copied()).chain([(None, of_no_entity)]);
    outcomes.filter(|(said, _)| answer.is_met_by(*said)).map(|(_, chance)| chance).sum()
}

/// Other than within a longer word.
fn mentions(text: &str, name: &str) -> bool {
    let is_letter = |letter: char| letter.is_ascii_alphanumeric();
    let is_edge = |at: usize| !(text[..at].ends_with(is_letter) && text[at..].starts_with(is_letter));
    text.match_indices(name).any(|(start, _)| is_edge(start) && is_edge(start + name.len()))
}
