//! Turns an item into the windows that a step learns from, and what is known of their spans.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use rand::prelude::*;

use super::{NamePrior, TrainingItem, augment};
use crate::feedback::{Answer, Choice, LabelSource};
use crate::learn::Options;
use crate::learn::loss::AnswerTarget;
use crate::model::{Definition, NO_ENTITY, SpanLogits, Window, WordSpan};
use crate::text::{ByteSpan, Offsets};

const FRAGMENTS_PER_NAME: usize = 2;
/// A teacher's margin where it has given none.
pub const UNSCORED: f32 = -30.0;

pub enum SpanTarget {
    /// A match of the list, of one of these classes.
    Matched(Vec<usize>),
    /// Probably no entity.
    Unmatched,
    Answered(AnswerTarget),
}

impl SpanTarget {
    fn is_entity(&self) -> bool {
        !matches!(self, Self::Unmatched | Self::Answered(AnswerTarget { chosen: Some(NO_ENTITY), .. }))
    }
}

/// Who says what a text's spans are, given its labels.
pub enum TargetSource {
    /// The model that is learning.
    Learner,
    /// The same, but the labels are of a type that is too new to doubt them.
    TrustedLabels,
    /// The learner's averaged model.
    PseudoLabels(Vec<SpanLogits>),
    /// Another model, whose scores are the target as they stand. Only answers outrank them.
    Teacher(Vec<SpanLogits>),
}

/// A labelled span that a round learned from.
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
    /// How often the round used it, shared among the types of an ambiguous name.
    pub weight: f32,
}

/// One window of an item.
pub struct Instance {
    pub window: Window,
    /// All of the window's, in order. The other fields point into these.
    pub spans: Vec<WordSpan>,
    /// The labels and answers, and then a sample of the other spans.
    pub targets: Vec<(usize, SpanTarget)>,
    /// Pseudo-labels or a teacher's scores, for the spans that those give any chance.
    pub soft_margins: Option<Vec<(usize, Vec<f32>)>>,
    /// For the spans whose names people have answered on elsewhere, each type's log odds.
    pub prior: BTreeMap<usize, Vec<f64>>,
    /// Its labels are taken as they stand.
    pub is_trusted: bool,
    /// Its soft margins are those of a teacher and are taken as they stand, and it has no labels.
    pub is_distilled: bool,
    /// As in [`crate::feedback::Example`].
    pub is_unlabelled: bool,
    /// Of the loss on its readings: the mean of its answers'.
    pub weight: f32,
    pub used: Vec<UsedSpan>,
}

/// An item on its way to the model.
pub struct InstanceBuilder<'a> {
    pub original: &'a TrainingItem,
    /// The same, perhaps with other names in the places of its labels.
    pub shown: &'a TrainingItem,
    pub source: TargetSource,
    pub weights: &'a UserWeights<'a>,
    pub name_prior: &'a NamePrior,
}

/// What each user's answers weigh in one round.
pub struct UserWeights<'a> {
    answers: HashMap<&'a str, f32>,
    most: f32,
}

impl<'a> UserWeights<'a> {
    /// One user's answers weigh `most` together.
    pub fn new(items: &'a [TrainingItem], most: f32) -> Self {
        let mut answers = HashMap::new();
        for answer in items.iter().flat_map(|item| &item.answers) {
            *answers.entry(answer.user.as_str()).or_default() += 1.0;
        }
        Self { answers, most }
    }

    fn of(&self, user: &str) -> f32 {
        (self.most / self.answers[user]).min(1.0)
    }
}

impl InstanceBuilder<'_> {
    pub fn build(&self, definition: &Definition, options: &Options, rng: &mut impl Rng) -> Result<Vec<Instance>> {
        let example = &self.original.example;
        let disguises = options.parts().disguises;
        let masks = disguises && (definition.shape.is_light() || matches!(self.source, TargetSource::PseudoLabels(_)));
        let windows =
            definition.split_augmented(self.shown.text(), augment::disguises(self.shown, disguises, masks, rng))?;
        let offsets = Offsets::new(&example.text);
        let is_distilled = matches!(self.source, TargetSource::Teacher(_));
        let has_negatives = options.has_negatives(example);

        let mut instances = Vec::new();
        for window in windows {
            let mut instance = Instance { is_unlabelled: example.is_unlabelled, ..Instance::new(window) };
            if !is_distilled {
                self.add_labels(&mut instance, definition, &offsets);
            }
            self.add_answers(&mut instance, definition, &offsets);
            instance.apply_source(&self.source, definition.types.len());
            if !example.is_unlabelled && !self.name_prior.is_empty() {
                instance.apply_name_prior(self.name_prior, self.shown.text(), &definition.types);
            }
            if !is_distilled {
                instance.sample_negatives(has_negatives.then_some(options.negatives_per_word), rng);
            }
            if has_negatives || !instance.targets.is_empty() {
                instances.push(instance);
            }
        }
        Ok(instances)
    }

    fn add_labels(&self, instance: &mut Instance, definition: &Definition, offsets: &Offsets) {
        for (original, label) in self.original.standing_labels().zip(self.shown.standing_labels()) {
            let Some(index) = instance.index_of(label.span) else { continue };
            let classes = label.types.iter().filter_map(|name| definition.class_of(name)).collect();
            instance.targets.push((index, SpanTarget::Matched(classes)));
            if !instance.is_unlabelled && label.source == LabelSource::List {
                let share = 1.0 / label.types.len() as f32;
                let used = label.types.iter().map(|name| self.used(offsets, original.span, Some(name), "kb", share));
                instance.used.extend(used);
            }
        }
    }

    fn add_answers(&self, instance: &mut Instance, definition: &Definition, offsets: &Offsets) {
        let mut weights = Vec::new();
        for answer in &self.shown.answers {
            let Some(index) = instance.index_of(answer.span) else { continue };
            let weight = self.weights.of(&answer.user);
            instance.targets.push((index, SpanTarget::Answered(answer_target(answer, weight, definition))));
            instance.used.push(self.used(offsets, answer.span, answer.picked(), "feedback", weight));
            weights.push(weight);
        }
        if !weights.is_empty() {
            instance.weight = weights.iter().sum::<f32>() / weights.len() as f32;
        }
    }

    fn used(
        &self,
        offsets: &Offsets,
        span: ByteSpan,
        r#type: Option<&str>,
        source: &'static str,
        weight: f32,
    ) -> UsedSpan {
        let (example, span) = (&self.original.example, offsets.code_points(span));
        UsedSpan {
            message_id: example.id.clone(),
            time_ms: example.time_ms,
            start: example.starts_at.unwrap_or(0) + span.start,
            end: example.starts_at.unwrap_or(0) + span.end,
            r#type: r#type.map(Into::into),
            source,
            weight,
        }
    }
}

fn answer_target(answer: &Answer, weight: f32, definition: &Definition) -> AnswerTarget {
    let shown = answer.shown.iter().chain(&answer.refused_before);
    let mut shown: Vec<_> = shown.filter_map(|name| definition.class_of(name)).collect();
    let chosen = match &answer.choice {
        Choice::Pick(name) => definition.class_of(name),
        Choice::NoneShown => None,
        Choice::NotEntity => Some(NO_ENTITY),
    };
    // A type that the model has not taken up may be a typo for any of its own.
    if chosen.is_none() && answer.picked().is_some() {
        shown.clear();
    }
    AnswerTarget { chosen, shown, uniform: answer.uniform, propensity: answer.propensity(), weight }
}

impl Instance {
    pub fn new(window: Window) -> Self {
        let spans = window.spans().collect();
        Self {
            window,
            spans,
            targets: Vec::new(),
            soft_margins: None,
            prior: BTreeMap::new(),
            is_trusted: false,
            is_distilled: false,
            is_unlabelled: false,
            weight: 1.0,
            used: Vec::new(),
        }
    }

    pub fn tokens(&self) -> usize {
        self.window.tokens()
    }

    /// The labels and answers.
    pub fn marks(&self) -> Vec<(WordSpan, &SpanTarget)> {
        let marked = self.targets.iter().filter(|(_, target)| !matches!(target, SpanTarget::Unmatched));
        marked.map(|(index, target)| (self.spans[*index], target)).collect()
    }

    /// None if the span is another window's, or too long for the model.
    fn index_of(&self, span: ByteSpan) -> Option<usize> {
        self.spans.binary_search(&self.window.find(span)?).ok()
    }

    fn apply_source(&mut self, source: &TargetSource, types: usize) {
        match source {
            TargetSource::Learner => {}
            TargetSource::TrustedLabels => self.is_trusted = true,
            TargetSource::PseudoLabels(logits) => {
                let rows = self.rows_of(logits);
                // A label that cuts one of the model's words has no score, and the pseudo-labels could not explain it.
                if self.targets.iter().all(|(index, _)| rows.contains_key(index)) {
                    self.soft_margins = Some(rows.into_iter().collect());
                }
            }
            TargetSource::Teacher(logits) => {
                let mut rows = self.rows_of(logits);
                // An answer or a type may have come since the teacher scored the text.
                self.targets.iter().for_each(|(index, _)| _ = rows.entry(*index).or_default());
                rows.values_mut().for_each(|margins| margins.resize(types, UNSCORED));
                self.soft_margins = Some(rows.into_iter().collect());
                self.is_distilled = true;
            }
        }
    }

    fn apply_name_prior(&mut self, name_prior: &NamePrior, text: &str, types: &[String]) {
        let prior = |(index, &span): (usize, &WordSpan)| {
            let votes = name_prior.on(self.window.bytes(span).of(text))?;
            Some((index, types.iter().map(|name| votes.log_odds(name)).collect()))
        };
        self.prior = self.spans.iter().enumerate().filter_map(prior).collect();
    }

    /// The margins of those `logits` that are this window's, by the index of their span.
    fn rows_of(&self, logits: &[SpanLogits]) -> BTreeMap<usize, Vec<f32>> {
        let start = |span: Option<&WordSpan>| span.map_or(0, |&span| self.window.bytes(span).start);
        let (first, last) = (start(self.spans.first()), start(self.spans.last()));
        let own = logits[logits.partition_point(|one| one.span.start < first)..]
            .iter()
            .take_while(|one| one.span.start <= last);
        own.filter_map(|one| Some((self.index_of(one.span)?, one.margins.clone()))).collect()
    }

    /// Few are drawn, so that a name which the list lacks is seldom learned as no entity. That leaves too few inside
    /// names, where "States" would come to outscore "United States", so each name also gives some of its fragments.
    fn sample_negatives(&mut self, per_word: Option<f32>, rng: &mut impl Rng) {
        let mut taken: HashSet<usize> = self.targets.iter().map(|(index, _)| *index).collect();
        let unlabelled: Vec<usize> = (0..self.spans.len()).filter(|index| !taken.contains(index)).collect();
        let count = per_word.map_or(0, |per_word| (per_word * self.window.owned_words() as f32) as usize + 1);
        let mut drawn: Vec<usize> = unlabelled.choose_multiple(rng, count).copied().collect();
        for (name, _) in self.targets.iter().filter(|(_, target)| target.is_entity()) {
            let fragments = unlabelled.iter().filter(|&&index| self.spans[*name].contains(self.spans[index]));
            drawn.extend(fragments.choose_multiple(rng, FRAGMENTS_PER_NAME));
        }
        self.targets
            .extend(drawn.into_iter().filter(|&index| taken.insert(index)).map(|index| (index, SpanTarget::Unmatched)));
    }
}
