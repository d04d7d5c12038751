//! Turns a lesson into the passages that a step learns from, and what is known of their spans.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use rand::prelude::*;

use super::feedback_loss::Observed;
use super::hearsay::Hearsay;
use super::teacher::Guidance;
use super::{Answer, Lesson, Options, Verdict, augment};
use crate::model::{Definition, NO_ENTITY, SpanLogits, Window, WordSpan};
use crate::text::{ByteSpan, Offsets};

const FRAGMENTS_PER_NAME: usize = 2;
/// A teacher's margin where it has given none.
pub const UNSCORED: f32 = -30.0;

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
    pub passage: Window,
    /// All of the passage's, in order. The other fields point into these.
    pub spans: Vec<WordSpan>,
    /// The labels and answers, and then a sample of the other spans.
    pub targets: Vec<(usize, Target)>,
    /// For the spans that the teacher gives any chance.
    pub teachers_margins: Option<Vec<(usize, Vec<f32>)>>,
    /// For the spans whose names people have answered on elsewhere, each type's [`super::hearsay::Tally::tilt`].
    pub tilts: BTreeMap<usize, Vec<f64>>,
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

/// A lesson on its way to the model.
pub struct Draft<'a> {
    pub original: &'a Lesson,
    /// The same, perhaps with other names in the places of its labels.
    pub shown: &'a Lesson,
    pub guidance: Guidance,
    pub weights: &'a UserWeights<'a>,
    pub hearsay: &'a Hearsay,
}

/// What each user's answers weigh in one window.
pub struct UserWeights<'a> {
    answers: HashMap<&'a str, f32>,
    most: f32,
}

impl<'a> UserWeights<'a> {
    /// One user's answers weigh `most` together.
    pub fn new(lessons: &'a [Lesson], most: f32) -> Self {
        let mut answers = HashMap::new();
        for answer in lessons.iter().flat_map(|lesson| &lesson.answers) {
            *answers.entry(answer.user.as_str()).or_default() += 1.0;
        }
        Self { answers, most }
    }

    fn of(&self, user: &str) -> f32 {
        (self.most / self.answers[user]).min(1.0)
    }
}

impl Draft<'_> {
    pub fn exercises(&self, definition: &Definition, options: &Options, rng: &mut impl Rng) -> Result<Vec<Exercise>> {
        let (example, parts) = (&self.original.example, options.parts());
        let offsets = Offsets::new(&example.text);
        let used = |span: ByteSpan, r#type: Option<&str>, source, weight| {
            let (span, message_id, r#type) = (offsets.code_points(span), example.id.clone(), r#type.map(Into::into));
            UsedSpan { message_id, time_ms: example.time_ms, start: span.start, end: span.end, r#type, source, weight }
        };
        let classes = |types: &[String]| types.iter().filter_map(|name| definition.class_of(name)).collect::<Vec<_>>();
        let is_distilled = matches!(self.guidance, Guidance::Distilled(_));
        let labels: Vec<_> =
            self.original.standing_labels().zip(self.shown.standing_labels()).filter(|_| !is_distilled).collect();
        let masks = parts.disguises && (definition.shape.is_light() || matches!(self.guidance, Guidance::Teacher(_)));
        let disguises = augment::disguises(self.shown, parts.disguises, masks, rng);
        let passages = definition.split_augmented(self.shown.text(), disguises)?;

        let silence_speaks = options.silence_speaks_in(example);
        let exercise = |passage: Window| {
            let mut exercise = Exercise { is_unlabelled: example.is_unlabelled, ..Exercise::new(passage) };
            for (original, label) in &labels {
                if exercise.add(label.span, || Target::Matched(classes(&label.types))) && !example.is_unlabelled {
                    let share = 1.0 / label.types.len() as f32;
                    exercise.used.extend(label.types.iter().map(|name| used(original.span, Some(name), "kb", share)));
                }
            }
            let mut weights = Vec::new();
            for answer in &self.shown.answers {
                let weight = self.weights.of(&answer.user);
                if exercise.add(answer.span, || Target::Answered(observed(answer, weight, definition))) {
                    exercise.used.push(used(answer.span, answer.picked(), "feedback", weight));
                    weights.push(weight);
                }
            }
            if !weights.is_empty() {
                exercise.weight = weights.iter().sum::<f32>() / weights.len() as f32;
            }
            exercise.take_guidance(&self.guidance, definition.types.len());
            if !example.is_unlabelled && !self.hearsay.is_empty() {
                exercise.take_hearsay(self.hearsay, self.shown.text(), &definition.types);
            }
            if !is_distilled {
                exercise.sample_negatives(silence_speaks.then_some(options.negatives_per_word), rng);
            }
            exercise
        };
        Ok(passages.into_iter().map(exercise).filter(|one| silence_speaks || !one.targets.is_empty()).collect())
    }
}

fn observed(answer: &Answer, weight: f32, definition: &Definition) -> Observed {
    let shown = answer.shown.iter().chain(&answer.refused_before);
    let mut shown: Vec<_> = shown.filter_map(|name| definition.class_of(name)).collect();
    let chosen = match &answer.verdict {
        Verdict::Pick(name) => definition.class_of(name),
        Verdict::NoneShown => None,
        Verdict::NotEntity => Some(NO_ENTITY),
    };
    // A type that the model has not taken up may be a typo for any of its own.
    if chosen.is_none() && answer.picked().is_some() {
        shown.clear();
    }
    Observed { chosen, shown, uniform: answer.uniform, propensity: answer.propensity(), weight }
}

impl Exercise {
    pub fn new(passage: Window) -> Self {
        let spans = passage.spans().collect();
        Self {
            passage,
            spans,
            targets: Vec::new(),
            teachers_margins: None,
            tilts: BTreeMap::new(),
            is_trusted: false,
            is_distilled: false,
            is_unlabelled: false,
            weight: 1.0,
            used: Vec::new(),
        }
    }

    pub fn tokens(&self) -> usize {
        self.passage.tokens()
    }

    /// The labels and answers.
    pub fn marks(&self) -> Vec<(WordSpan, &Target)> {
        let marked = self.targets.iter().filter(|(_, target)| !matches!(target, Target::Unmatched));
        marked.map(|(index, target)| (self.spans[*index], target)).collect()
    }

    /// None if the span is another passage's, or too long for the model.
    fn index_of(&self, span: ByteSpan) -> Option<usize> {
        self.spans.binary_search(&self.passage.find(span)?).ok()
    }

    fn add(&mut self, span: ByteSpan, target: impl FnOnce() -> Target) -> bool {
        self.index_of(span).map(|index| self.targets.push((index, target()))).is_some()
    }

    fn take_guidance(&mut self, guidance: &Guidance, types: usize) {
        match guidance {
            Guidance::Own => {}
            Guidance::TrustLabels => self.is_trusted = true,
            Guidance::Teacher(contenders) => {
                let rows = self.rows_of(contenders);
                // A label that cuts one of the model's words has no score, and the teacher could not explain it.
                if self.targets.iter().all(|(index, _)| rows.contains_key(index)) {
                    self.teachers_margins = Some(rows.into_iter().collect());
                }
            }
            Guidance::Distilled(contenders) => {
                let mut rows = self.rows_of(contenders);
                // An answer or a type may have come since the teacher read the text.
                self.targets.iter().for_each(|(index, _)| _ = rows.entry(*index).or_default());
                rows.values_mut().for_each(|margins| margins.resize(types, UNSCORED));
                (self.teachers_margins, self.is_distilled) = (Some(rows.into_iter().collect()), true);
            }
        }
    }

    fn take_hearsay(&mut self, hearsay: &Hearsay, text: &str, types: &[String]) {
        let tilts = |(index, &span): (usize, &WordSpan)| {
            let tally = hearsay.on(self.passage.bytes(span).of(text))?;
            Some((index, types.iter().map(|name| tally.tilt(name)).collect()))
        };
        self.tilts = self.spans.iter().enumerate().filter_map(tilts).collect();
    }

    /// The margins of those `contenders` that are this passage's, by the index of their span.
    fn rows_of(&self, contenders: &[SpanLogits]) -> BTreeMap<usize, Vec<f32>> {
        let start = |span: Option<&WordSpan>| span.map_or(0, |&span| self.passage.bytes(span).start);
        let (first, last) = (start(self.spans.first()), start(self.spans.last()));
        let own = contenders[contenders.partition_point(|one| one.span.start < first)..]
            .iter()
            .take_while(|one| one.span.start <= last);
        own.filter_map(|one| Some((self.index_of(one.span)?, one.margins.clone()))).collect()
    }

    /// Few are drawn, so that a name which the list lacks is seldom taught as no entity. That leaves too few inside
    /// names, where "States" would come to outscore "United States", so each name also gives some of its fragments.
    fn sample_negatives(&mut self, per_word: Option<f32>, rng: &mut impl Rng) {
        let mut taken: HashSet<usize> = self.targets.iter().map(|(index, _)| *index).collect();
        let unlabelled: Vec<usize> = (0..self.spans.len()).filter(|index| !taken.contains(index)).collect();
        let count = per_word.map_or(0, |per_word| (per_word * self.passage.owned_words() as f32) as usize + 1);
        let mut drawn: Vec<usize> = unlabelled.choose_multiple(rng, count).copied().collect();
        for (name, _) in self.targets.iter().filter(|(_, target)| target.is_entity()) {
            let fragments = unlabelled.iter().filter(|&&index| self.spans[*name].contains(self.spans[index]));
            drawn.extend(fragments.choose_multiple(rng, FRAGMENTS_PER_NAME));
        }
        self.targets
            .extend(drawn.into_iter().filter(|&index| taken.insert(index)).map(|index| (index, Target::Unmatched)));
    }
}
