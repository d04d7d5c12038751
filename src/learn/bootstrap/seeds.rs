//! The words that each round of bootstrapping learns from, with their classes and weights.

use std::collections::BTreeMap;
use std::ops::Range;

use half::f16;
use rand::prelude::*;

use super::Encoded;
use super::names::likeliest_type;
use super::usage::{Kind, Word};
use crate::feedback::Choice;
use crate::learn::TrainingItem;
use crate::learn::logistic::Rows;
use crate::text::ByteSpan;

/// From one name, nothing can be told but that name.
const LEAST_NAMES: usize = 2;
/// If this share of a type's names is capitalised in the texts, all are taken to be.
const MOSTLY: f32 = 0.8;
/// What a type weighs beside all other words, if its seeds are [`USUAL_SHARE`] of the words. Rarer ones weigh less.
const USUAL_WEIGHT: f32 = 0.12;
const USUAL_SHARE: f32 = 0.005;
/// Of a word that is never written in lower case, at first. Few such words are no names.
const CAPITALISED_WEIGHT: f32 = 0.05;
/// A word joins the seeds from this chance of being in a name, and counts as no name up to that one.
const LEAST_TO_JOIN: f32 = 0.6;
const MOST_FOR_NO_NAME: f32 = 0.3;
/// A round draws about this many words that may be names, this many of the others, and this many found ones.
const DRAWN_CANDIDATES: f32 = 5000.0;
const DRAWN_OTHERS: f32 = 2000.0;
const DRAWN_FINDS: f32 = 4800.0;
/// A word that is commoner than this is drawn like punctuation.
const COMMON: usize = 100;

/// How the names of one type are written.
pub struct TypeShape {
    pub name: String,
    pub is_capitalised: bool,
    has_numbers: bool,
}

impl TypeShape {
    pub fn allows(&self, word: &Word) -> bool {
        match word.kind {
            Kind::Letters => word.is_capitalised || !self.is_capitalised,
            Kind::Digits => self.has_numbers && !self.is_capitalised,
            Kind::Joiner | Kind::Sign => false,
        }
    }
}

fn words_in(text: &Encoded, span: ByteSpan) -> Range<usize> {
    let words = &text.words;
    words.partition_point(|word| word.span.end <= span.start)..words.partition_point(|word| word.span.start < span.end)
}

/// Of those of the `known` types that have enough names in the sample.
pub fn type_shapes(sample: &[TrainingItem], texts: &[Encoded], known: &[&String]) -> Vec<TypeShape> {
    // For each type and name: whether it is capitalised anywhere, and whether it is a number.
    let mut types = BTreeMap::<_, BTreeMap<_, (bool, bool)>>::new();
    for (item, text) in sample.iter().zip(texts) {
        for (span, r#type) in item.entities() {
            let words = &text.words[words_in(text, span)];
            let name = types.entry(r#type).or_default().entry(span.of(item.text()).to_lowercase()).or_default();
            name.0 |= words.iter().any(|word| word.is_capitalised && (words.len() > 1 || !word.is_ever_lower_case));
            name.1 |= words.iter().all(|word| word.kind != Kind::Letters);
        }
    }
    types.retain(|name, names| names.len() >= LEAST_NAMES && known.iter().any(|known| known == name));
    let shape = |(name, names): (&str, BTreeMap<_, (bool, bool)>)| TypeShape {
        name: name.into(),
        is_capitalised: names.values().filter(|name| name.0).count() as f32 >= MOSTLY * names.len() as f32,
        has_numbers: names.values().any(|name| name.1),
    };
    types.into_iter().map(shape).collect()
}

/// Sets the classes that the item's labels and answers give. A name with several types is left to the classifier.
pub fn mark(text: &mut Encoded, item: &TrainingItem, types: &[TypeShape]) {
    let class = |name: &str| types.iter().position(|shape| shape.name == name).map_or(0, |index| index + 1);
    let labelled = item.standing_labels().filter(|label| label.types.len() == 1);
    let rejected = item.answers.iter().filter(|answer| answer.choice == Choice::NotEntity);
    let picked = item.answers.iter().filter_map(|answer| Some((answer.span, class(answer.picked()?))));
    // A rejected span may hold a name, unless it is one word.
    let rejected =
        Vec::from_iter(rejected.map(|one| (one.span, 0)).filter(|(span, _)| words_in(text, *span).len() == 1));
    for (span, class) in
        rejected.into_iter().chain(labelled.map(|label| (label.span, class(&label.types[0])))).chain(picked)
    {
        let words = words_in(text, span);
        text.known[words].fill(Some(class));
    }
}

/// One for each word of the sample.
struct Seed {
    known: Option<usize>,
    /// None while it is left out.
    class: Option<usize>,
    /// As an example of no name, and 0 if it is not drawn as one.
    weight: f32,
    /// The same in the first round.
    first_weight: f32,
    /// As an example of its type. Common names would otherwise drown the rest.
    type_weight: f32,
    draw: f32,
}

pub struct Seeds {
    seeds: Vec<Seed>,
    classes: usize,
    /// For each word and class, a moving average over the rounds, so that no one round's slips are taken in.
    probabilities: Vec<f32>,
}

impl Seeds {
    pub fn new(texts: &[Encoded], types: &[TypeShape]) -> Self {
        let words = Vec::from_iter(texts.iter().flat_map(|text| text.words.iter().zip(&text.known)));
        let is_candidate = |word: &Word| word.count <= COMMON && types.iter().any(|shape| shape.allows(word));
        let candidates = words.iter().filter(|(word, _)| is_candidate(word)).count() as f32;
        let has_capitalised_types = types.iter().any(|shape| shape.is_capitalised);
        let mut rng = StdRng::seed_from_u64(0);
        let seed = |&(word, &known): &(&Word, &Option<usize>)| {
            let drawn_share = match known {
                Some(_) => 1.0,
                None if is_candidate(word) => (DRAWN_CANDIDATES / candidates).min(1.0),
                None => (DRAWN_OTHERS / (words.len() as f32 - candidates)).min(1.0),
            };
            let draw = rng.random();
            let weight = f32::from(draw < drawn_share) / drawn_share / words.len() as f32;
            let is_likely_a_name = has_capitalised_types && word.is_capitalised && !word.is_ever_lower_case;
            Seed {
                known,
                class: known.or(Some(0)),
                weight,
                first_weight: if is_likely_a_name && known.is_none() { CAPITALISED_WEIGHT * weight } else { weight },
                type_weight: if matches!(word.kind, Kind::Joiner | Kind::Sign) {
                    0.0
                } else {
                    (word.count as f32).powf(-0.5)
                },
                draw,
            }
        };
        Self { seeds: words.iter().map(seed).collect(), classes: types.len() + 1, probabilities: Vec::new() }
    }

    pub fn update(&mut self, mut probabilities: Vec<f32>) {
        probabilities.iter_mut().zip(&self.probabilities).for_each(|(now, before)| *now = (*now + before) / 2.0);
        for (seed, row) in self.seeds.iter_mut().zip(probabilities.chunks_exact(self.classes)) {
            seed.class = match 1.0 - row[0] {
                _ if seed.known.is_some() => seed.known,
                chance if chance > LEAST_TO_JOIN => Some(1 + likeliest_type(row).0),
                chance => (chance < MOST_FOR_NO_NAME).then_some(0),
            };
        }
        self.probabilities = probabilities;
    }

    fn weights(&self) -> Vec<f32> {
        let is_first = self.probabilities.is_empty();
        let of_no_name = |seed: &Seed| if is_first { seed.first_weight } else { seed.weight };
        let mut weights =
            Vec::from_iter(self.seeds.iter().map(|seed| f32::from(seed.class == Some(0)) * of_no_name(seed)));
        for class in 1..self.classes {
            let members = Vec::from_iter(self.seeds.iter().enumerate().filter(|(_, seed)| seed.class == Some(class)));
            let drawn_share = (DRAWN_FINDS / (self.classes - 1).max(4) as f32 / members.len() as f32).min(1.0);
            let weight = |seed: &Seed| match seed.known {
                Some(_) => seed.type_weight,
                None => f32::from(seed.draw < drawn_share) * seed.type_weight / drawn_share,
            };
            let share =
                members.iter().filter(|(_, seed)| seed.known.is_some()).count() as f32 / self.seeds.len() as f32;
            let total = USUAL_WEIGHT * (share / USUAL_SHARE).powf(0.25);
            let sum = members.iter().map(|(_, seed)| weight(seed)).sum::<f32>().max(f32::MIN_POSITIVE);
            members.iter().for_each(|&(index, seed)| weights[index] = total * weight(seed) / sum);
        }
        weights
    }

    pub fn rows(&self, texts: &[Encoded], features: impl Fn(&[f16]) -> Vec<f32>) -> Rows {
        let texts = texts.iter().filter(|text| !text.words.is_empty());
        let states = texts.flat_map(|text| text.states.chunks_exact(text.states.len() / text.words.len()));
        let mut rows = Rows::default();
        for ((seed, weight), state) in self.seeds.iter().zip(self.weights()).zip(states) {
            if let Some(class) = seed.class.filter(|_| weight > 0.0) {
                rows.features.extend(features(state));
                rows.classes.push(class);
                rows.weights.push(weight);
            }
        }
        rows
    }
}
