//! Bootstrapping: finds the names that a short list lacks, for the learner to be trained on.
//!
//! A transformer that is trained on twenty names learns them by heart. A linear classifier of words, on the frozen
//! encoder's states and with a strong penalty, cannot. It starts from the list's matches, and takes in what it is sure
//! of over a few rounds. Words that it is unsure of are left out, since they may be unlisted names.

mod names;
mod seeds;
mod usage;

use std::collections::{BTreeSet, HashMap};
use std::mem::replace;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use super::TrainingItem;
use super::logistic::Logistic;
use crate::kernels::rowwise;
use crate::model::{FrozenEncoder, Pooling};
use crate::text::{Boundaries, ByteSpan};
use names::Beliefs;
use seeds::{Seeds, TypeShape};
use usage::{Kind, Usage, Word};

/// With fewer, the texts are too few or too much alike to tell names from other words.
const LEAST_DISTINCT_WORDS: usize = 600;
/// Texts are read in parts of about this size, between which the work can be given up.
const PART_BYTES: usize = 16 << 10;
/// Of the standardised features, so that the penalty means the same at any width.
const TOTAL_VARIANCE: f32 = 340.0;
const PENALTY: f32 = 0.05;
/// The labels have settled by then. More rounds would let them creep into neighbouring kinds of words.
const ROUNDS: usize = 6;
const STEPS_PER_ROUND: usize = 10;
/// How far a word's scores move toward its mean over all its mentions.
const ONE_SENSE: f32 = 0.4;
/// In log odds: how much likelier a capitalised word is to have the type of a name beside it.
const NEIGHBOURS_PULL: f32 = 1.5;
/// The margin of a class that a word cannot have.
const RULED_OUT: f32 = -30.0;
/// Of the labels, less a standard error. Where bootstrapping works, it finds over four fifths.
const LEAST_RECALL: f32 = 0.55;

/// One text's, in order, each with its type.
pub type Names = Vec<(ByteSpan, String)>;

pub struct Bootstrap {
    usage: Usage,
    standardiser: Standardiser,
    classifier: Logistic,
    types: Vec<TypeShape>,
    senses: Senses,
}

pub struct Fitted {
    pub bootstrap: Bootstrap,
    /// What [`Bootstrap::find`] would give for the sample.
    pub found: Vec<Names>,
    pub is_reliable: bool,
}

/// A text as the encoder has read it.
struct Encoded {
    /// Recased.
    text: String,
    words: Vec<Word>,
    states: Vec<f16>,
    /// For each word, its class if a label or an answer gives one. Class 0 is "no name".
    known: Vec<Option<usize>>,
}

#[derive(Default)]
struct Standardiser {
    means: Vec<f32>,
    scales: Vec<f32>,
}

/// For each word's key and each type: the sum of its mentions' margins, and their number.
type Senses = HashMap<u64, Vec<(f32, f32)>>;

fn in_f32(states: &[f16]) -> Vec<f32> {
    let mut values = vec![0.0; states.len()];
    states.convert_to_f32_slice(&mut values);
    values
}

impl Standardiser {
    fn of(sample: &[Encoded], width: usize) -> Self {
        let (mut sums, mut count) = (vec![(0.0, 0.0); width], 0.0);
        for state in sample.iter().flat_map(|text| text.states.chunks_exact(width)) {
            for ((sum, squares), value) in sums.iter_mut().zip(in_f32(state)) {
                *sum += f64::from(value);
                *squares += f64::from(value * value);
            }
            count += 1.0;
        }
        let variance = |&(sum, squares): &(f64, f64)| (squares / count - (sum / count).powi(2)).max(1e-8) as f32;
        Self {
            means: sums.iter().map(|(sum, _)| (sum / count) as f32).collect(),
            scales: sums.iter().map(|sums| (TOTAL_VARIANCE / width as f32 / variance(sums)).sqrt()).collect(),
        }
    }

    fn features(&self, states: &[f16]) -> Vec<f32> {
        let mut features = in_f32(states);
        for row in features.chunks_exact_mut(self.means.len()) {
            for ((value, mean), scale) in row.iter_mut().zip(&self.means).zip(&self.scales) {
                *value = (*value - mean) * scale;
            }
        }
        features
    }
}

/// With no class known yet.
fn encode(encoder: &FrozenEncoder, usage: &Usage, items: &[TrainingItem]) -> Result<Vec<Encoded>> {
    let texts = Vec::from_iter(items.iter().map(|item| usage.recased(item.text())));
    let in_f16 = |state: &[f32], states: &mut Vec<f16>| states.extend(state.iter().map(|&value| f16::from_f32(value)));
    let read = encoder.read(&Vec::from_iter(texts.iter().map(String::as_str)), Pooling::Mean, in_f16)?;
    let encoded = texts.into_iter().zip(read).map(|(text, read)| Encoded {
        words: usage.describe(&text, &read.words),
        known: vec![None; read.words.len()],
        states: read.values,
        text,
    });
    Ok(encoded.collect())
}

/// Runs of about [`PART_BYTES`].
pub fn parts(items: &[TrainingItem]) -> impl Iterator<Item = &[TrainingItem]> {
    let mut bytes = 0;
    items.split_inclusive(move |item| {
        bytes += item.text().len();
        let is_full = bytes >= PART_BYTES;
        bytes *= usize::from(!is_full);
        is_full
    })
}

impl Bootstrap {
    pub fn is_enough(sample: &[TrainingItem]) -> bool {
        Usage::of(&Vec::from_iter(sample.iter().map(TrainingItem::text))).distinct_words() >= LEAST_DISTINCT_WORDS
    }

    /// None if `keep_going` has ended it.
    pub fn fit(
        encoder: &FrozenEncoder,
        sample: &[TrainingItem],
        types: &[&String],
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Fitted>> {
        let usage = Usage::of(&Vec::from_iter(sample.iter().map(TrainingItem::text)));
        let mut texts = Vec::new();
        for part in parts(sample) {
            if !keep_going() {
                return Ok(None);
            }
            texts.extend(encode(encoder, &usage, part)?);
        }
        let types = seeds::type_shapes(sample, &texts, types);
        texts.iter_mut().zip(sample).for_each(|(text, item)| seeds::mark(text, item, &types));
        let mut bootstrap = Self {
            usage,
            standardiser: Standardiser::of(&texts, encoder.width),
            classifier: Logistic::new(encoder.width, types.len() + 1),
            types,
            senses: Senses::new(),
        };
        let found = bootstrap.train(&texts);
        let is_reliable = bootstrap.finds_the_listed_names(&mut texts, sample);
        Ok(Some(Fitted { bootstrap, found, is_reliable }))
    }

    /// The labels are the only truth at hand. Where it misses or miscuts most of them once they are hidden, as when the
    /// encoder cannot read the script, what it adds is no better.
    fn finds_the_listed_names(&self, texts: &mut [Encoded], sample: &[TrainingItem]) -> bool {
        let (mut labels, mut found) = (0, 0);
        for (text, item) in texts.iter_mut().zip(sample) {
            text.known.fill(None);
            let unaided = self.names(text, &self.logits(text));
            let is_learned = |(_, name): &(ByteSpan, &str)| self.types.iter().any(|shape| shape.name == *name);
            for span in BTreeSet::from_iter(item.entities().filter(is_learned).map(|(span, _)| span)) {
                labels += 1;
                found += usize::from(unaided.binary_search_by_key(&span, |(span, _)| *span).is_ok());
            }
        }
        found as f32 + (labels as f32).sqrt() / 2.0 >= LEAST_RECALL * labels as f32
    }

    fn train(&mut self, texts: &[Encoded]) -> Vec<Names> {
        if self.types.is_empty() {
            return vec![Vec::new(); texts.len()];
        }
        let mut seeds = Seeds::new(texts, &self.types);
        let mut logits = Vec::new();
        for round in 0..ROUNDS {
            let rows = seeds.rows(texts, |states| self.standardiser.features(states));
            let steps = if round == 0 { 2 * STEPS_PER_ROUND } else { STEPS_PER_ROUND };
            self.classifier.fit(&rows, PENALTY, steps);
            logits = texts.par_iter().map(|text| self.logits(text)).collect();
            let mut senses = Senses::new();
            texts.iter().zip(&logits).for_each(|(text, logits)| self.add_senses(text, logits, &mut senses));
            self.senses = senses;
            let probabilities = texts.iter().zip(&logits).flat_map(|(text, logits)| self.probabilities(text, logits));
            seeds.update(probabilities.collect());
        }
        texts.iter().zip(&logits).map(|(text, logits)| self.names(text, logits)).collect()
    }

    /// For each of `items`, the names in it with their types. Labelled ones are among them.
    pub fn find(&self, encoder: &FrozenEncoder, items: &[TrainingItem]) -> Result<Vec<Names>> {
        // A long text is read in pieces, since a word's state is hundreds of times its size.
        let (mut pieces, mut places) = (Vec::new(), Vec::new());
        for (index, item) in items.iter().enumerate() {
            let mut rest = item.clone();
            while rest.text().len() > PART_BYTES {
                places.push((index, item.text().len() - rest.text().len()));
                let next = rest.example.split_off(PART_BYTES);
                pieces.push(replace(&mut rest, next.into()).example.into());
            }
            places.push((index, item.text().len() - rest.text().len()));
            pieces.push(rest);
        }
        let (mut found, mut places) = (vec![Names::new(); items.len()], places.into_iter());
        for part in parts(&pieces) {
            for ((mut text, piece), (index, start)) in
                encode(encoder, &self.usage, part)?.into_iter().zip(part).zip(&mut places)
            {
                seeds::mark(&mut text, piece, &self.types);
                let moved =
                    |(span, name): (ByteSpan, _)| (ByteSpan { start: start + span.start, end: start + span.end }, name);
                found[index].extend(self.names(&text, &self.logits(&text)).into_iter().map(moved));
            }
        }
        Ok(found)
    }

    fn logits(&self, text: &Encoded) -> Vec<f32> {
        self.classifier.logits(&self.standardiser.features(&text.states))
    }

    fn add_senses(&self, text: &Encoded, logits: &[f32], senses: &mut Senses) {
        for (word, logits) in text.words.iter().zip(logits.chunks_exact(self.types.len() + 1)) {
            for (index, _) in self.types.iter().enumerate().filter(|(_, shape)| shape.allows(word)) {
                let (sum, count) =
                    &mut senses.entry(word.key).or_insert_with(|| vec![(0.0, 0.0); self.types.len()])[index];
                *sum += logits[index + 1] - logits[0];
                *count += 1.0;
            }
        }
    }

    /// For each word and class.
    fn probabilities(&self, text: &Encoded, logits: &[f32]) -> Vec<f32> {
        let classes = self.types.len() + 1;
        let mut own_senses = Senses::new();
        self.add_senses(text, logits, &mut own_senses);
        let mut margins = Vec::with_capacity(logits.len());
        for ((word, known), logits) in text.words.iter().zip(&text.known).zip(logits.chunks_exact(classes)) {
            let margin = |class: usize| match known {
                Some(known) if *known == class => 0.0,
                None if class == 0 => 0.0,
                None if self.types[class - 1].allows(word) => {
                    let senses = [&self.senses, &own_senses].into_iter().filter_map(|senses| senses.get(&word.key));
                    let (sum, count) =
                        senses.fold((0.0, 0.0), |all, one| (all.0 + one[class - 1].0, all.1 + one[class - 1].1));
                    (1.0 - ONE_SENSE) * (logits[class] - logits[0]) + ONE_SENSE * sum / count
                }
                _ => RULED_OUT,
            };
            margins.extend((0..classes).map(margin));
        }
        let mut alone = margins.clone();
        rowwise::softmax(&mut alone, classes);
        for (index, margins) in margins.chunks_exact_mut(classes).enumerate() {
            for class in (1..classes).filter(|class| self.types[class - 1].is_capitalised) {
                let beside = neighbours(&text.words, index).map(|neighbour| alone[neighbour * classes + class]);
                margins[class] += NEIGHBOURS_PULL * beside.fold(0.0, f32::max);
            }
        }
        rowwise::softmax(&mut margins, classes);
        margins
    }

    fn names(&self, encoded: &Encoded, logits: &[f32]) -> Names {
        let (Encoded { text, words, known, .. }, classes) = (encoded, self.types.len() + 1);
        let mut plain = logits.to_vec();
        rowwise::softmax(&mut plain, classes);
        let chance = |(row, known): (&[f32], &Option<usize>)| known.map_or(1.0 - row[0], |class| f32::from(class > 0));
        let in_any_spelling = &Vec::from_iter(plain.chunks_exact(classes).zip(known).map(chance));
        let beliefs = Beliefs { text, words, probabilities: &self.probabilities(encoded, logits), in_any_spelling };
        let boundaries = Boundaries { text, words: &crate::text::words(text) };
        let mut found = Vec::new();
        for (run, index) in beliefs.names() {
            let span = ByteSpan { start: words[run.start].span.start, end: words[run.end - 1].span.end };
            found.extend(boundaries.allow_span(span).then(|| (span, self.types[index].name.clone())));
        }
        found
    }
}

/// The words on either side in the same line, across a sign that joins them.
fn neighbours(words: &[Word], index: usize) -> impl Iterator<Item = usize> {
    let is_no_joiner = |index: &usize| words[*index].kind != Kind::Joiner;
    let before = (0..index).rev().take(2).find(is_no_joiner).filter(|_| !words[index].starts_a_line);
    let after = (index + 1..words.len()).take(2).find(is_no_joiner).filter(|&after| !words[after].starts_a_line);
    before.into_iter().chain(after)
}
