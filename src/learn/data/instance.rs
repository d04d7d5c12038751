//! Turns an item into the windows that a step learns from, and what is known of their spans.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use rand::prelude::*;

use super::{NamePrior, TargetSource, TrainingItem, augment};
use crate::feedback::{Answer, Choice};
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
    AnsweredText(AnswerTarget),
}

impl SpanTarget {
    fn is_entity(&self) -> bool {
        !matches!(self, Self::Unmatched | Self::AnsweredText(AnswerTarget { chosen: Some(NO_ENTITY), .. }))
    }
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
    /// For the spans that the teacher gives any chance.
    pub soft_margins: Option<Vec<(usize, Vec<f32>)>>,
    /// For the spans whose names people have answered on elsewhere, each type's [`super::name_prior::NameVotes::log_odds`].
    pub prior: BTreeMap<usize, Vec<f64>>,
    /// Its labels are taken as they stand.
    pub is_trusted: bool,
    /// The teacher's margins are, and it has no labels.
    pub is_distilled: bool,
    /// As in [`super::Example`].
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
    pub fn instances(&self, definition: &Definition, options: &Options, rng: &mut impl Rng) -> Result<Vec<Instance>> {
        let (example, parts) = (&self.original.example, options.parts());
        let offsets = Offsets::new(&example.text);
        let used = |span: ByteSpan, r#type: Option<&str>, source, weight| {
            let (span, message_id, r#type) = (offsets.code_points(span), example.id.clone(), r#type.map(Into::into));
            UsedSpan { message_id, time_ms: example.time_ms, start: span.start, end: span.end, r#type, source, weight }
        };
        let classes = |types: &[String]| types.iter().filter_map(|name| definition.class_of(name)).collect::<Vec<_>>();
        let is_distilled = matches!(self.source, TargetSource::Distilled(_));
        let labels: Vec<_> =
            self.original.standing_labels().zip(self.shown.standing_labels()).filter(|_| !is_distilled).collect();
        let masks = parts.disguises && (definition.shape.is_light() || matches!(self.source, TargetSource::Teacher(_)));
        let disguises = augment::disguises(self.shown, parts.disguises, masks, rng);
        let windows = definition.split_augmented(self.shown.text(), disguises)?;

        let silence_speaks = options.silence_speaks_in(example);
        let instance = |window: Window| {
            let mut instance = Instance { is_unlabelled: example.is_unlabelled, ..Instance::new(window) };
            for (original, label) in &labels {
                if instance.add(label.span, || SpanTarget::Matched(classes(&label.types))) && !example.is_unlabelled {
                    let share = 1.0 / label.types.len() as f32;
                    instance.used.extend(label.types.iter().map(|name| used(original.span, Some(name), "kb", share)));
                }
            }
            let mut weights = Vec::new();
            for answer in &self.shown.answers {
                let weight = self.weights.of(&answer.user);
                if instance.add(answer.span, || SpanTarget::AnsweredText(observed(answer, weight, definition))) {
                    instance.used.push(used(answer.span, answer.picked(), "feedback", weight));
                    weights.push(weight);
                }
            }
            if !weights.is_empty() {
                instance.weight = weights.iter().sum::<f32>() / weights.len() as f32;
            }
            instance.apply_source(&self.source, definition.types.len());
            if !example.is_unlabelled && !self.name_prior.is_empty() {
                instance.apply_name_prior(self.name_prior, self.shown.text(), &definition.types);
            }
            if !is_distilled {
                instance.sample_negatives(silence_speaks.then_some(options.negatives_per_word), rng);
            }
            instance
        };
        Ok(windows.into_iter().map(instance).filter(|one| silence_speaks || !one.targets.is_empty()).collect())
    }
}

fn observed(answer: &Answer, weight: f32, definition: &Definition) -> AnswerTarget {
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

    fn add(&mut self, span: ByteSpan, target: impl FnOnce() -> SpanTarget) -> bool {
        self.index_of(span).map(|index| self.targets.push((index, target()))).is_some()
    }

    fn apply_source(&mut self, source: &TargetSource, types: usize) {
        match source {
            TargetSource::Own => {}
            TargetSource::TrustLabels => self.is_trusted = true,
            TargetSource::Teacher(logits) => {
                let rows = self.rows_of(logits);
                // A label that cuts one of the model's words has no score, and the teacher could not explain it.
                if self.targets.iter().all(|(index, _)| rows.contains_key(index)) {
                    self.soft_margins = Some(rows.into_iter().collect());
                }
            }
            TargetSource::Distilled(logits) => {
                let mut rows = self.rows_of(logits);
                // An answer or a type may have come since the teacher read the text.
                self.targets.iter().for_each(|(index, _)| _ = rows.entry(*index).or_default());
                rows.values_mut().for_each(|margins| margins.resize(types, UNSCORED));
                (self.soft_margins, self.is_distilled) = (Some(rows.into_iter().collect()), true);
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

    /// Few are drawn, so that a name which the list lacks is seldom taught as no entity. That leaves too few inside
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
