//! Self-training: the averaged model reads a round before it is learned.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::TrainingItem;
use crate::feedback::Answer;
use crate::model::{Model, Query, ScoredSpan, Scorer, SpanLogits, entities};

/// The teacher has mastered a type once it finds this share of the type's labels.
const MASTERY: f32 = 0.5;
/// A round brings nothing new if the teacher misses no more than this share of its labels.
const NEWS: f32 = 0.005;
/// From this chance of an answer on, [`super::name_prior`] is enough to turn the teacher on that name.
const OPEN_TO_IT: f32 = 0.05;

/// Who says what a text's spans are, given its labels.
pub enum TargetSource {
    /// The model that is learning.
    Own,
    /// The same, but its labels are of a type that is too new to doubt them.
    TrustLabels,
    Teacher(Vec<SpanLogits>),
    /// Another model, whose scores are the target as they stand. Only answers outrank them.
    Distilled(Vec<SpanLogits>),
}

pub struct PseudoLabels {
    /// One for each item.
    pub source: Vec<TargetSource>,
    pub is_news: bool,
}

/// `bias` is added to the teacher's margins.
pub fn advise(teacher: &Model, bias: f32, items: &[TrainingItem]) -> Result<PseudoLabels> {
    let wanted: Vec<_> = items.iter().map(TrainingItem::marked_spans).collect();
    let query = |(item, wanted): (_, _)| Query { text: TrainingItem::text(item), wanted: Vec::as_slice(wanted) };
    let read = teacher.logits(&items.iter().zip(&wanted).map(query).collect::<Vec<_>>())?;

    // For each type, the labels that the teacher finds, and all.
    let mut counts: BTreeMap<&str, (f32, f32)> = BTreeMap::new();
    // A teacher that is far from an answer would teach the opposite wherever else the name occurs.
    let (mut disputed, mut has_open_answers) = (BTreeSet::new(), false);
    for ((item, read), wanted) in items.iter().zip(&read).zip(&wanted) {
        let scored = teacher.decoding.decode(&read.spans, wanted);
        let found = entities(&scored);
        let type_of =
            |span| found.binary_search_by_key(&span, |one| one.0).ok().map(|at| &teacher.types()[found[at].1]);
        let has_score = |span| read.spans.binary_search_by_key(&span, |one| one.span).is_ok();
        for label in item.standing_labels().filter(|label| has_score(label.span)) {
            let is_found = type_of(label.span).is_some_and(|name| label.types.contains(name));
            for name in &label.types {
                let (agreed, all) = counts.entry(name).or_default();
                (*agreed, *all) = (*agreed + f32::from(is_found), *all + 1.0);
            }
        }
        for answer in item.answers.iter().filter(|answer| has_score(answer.span)) {
            has_open_answers |= item.is_new || !answer.is_met_by(type_of(answer.span));
            if chance_of(answer, &scored, teacher.types()) < OPEN_TO_IT {
                disputed.insert(answer.span.of(item.text()));
            }
        }
    }
    let is_new = |name: &String| counts.get(name.as_str()).is_some_and(|(agreed, all)| *agreed < MASTERY * all);
    let guide = |(item, mut spans): (&TrainingItem, Vec<SpanLogits>)| {
        if item.standing_labels().any(|label| label.types.iter().any(is_new)) {
            TargetSource::TrustLabels
        } else if disputed.iter().any(|name| mentions(item.text(), name)) {
            TargetSource::Own
        } else {
            spans.iter_mut().flat_map(|one| &mut one.margins).for_each(|margin| *margin += bias);
            TargetSource::Teacher(spans)
        }
    };
    let (agreed, all) = counts.values().fold((0.0, 0.0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    Ok(PseudoLabels {
        source: items.iter().zip(read.into_iter().map(|read| read.spans)).map(guide).collect(),
        is_news: has_open_answers || all - agreed > NEWS * all,
    })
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
