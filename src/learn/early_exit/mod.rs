//! Fits a transformer's early exits to what it finds by itself, so no label is needed.
//!
//! Probes and bypasses are fitted on two thirds of a sample. The other third sets the thresholds, and shows whether
//! the model still finds the same names.

mod regression;
mod sample;

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use crate::kernels::rowwise;
use crate::model::{
    self, Bypass, Decoding, Definition, ExitWeights, LayerInputs, Model, Precision, Query, ScoredSpan, Weights, Window,
    entities,
};
use crate::text::ByteSpan;
pub use sample::Sample;
use sample::SampleText;

/// A shallower encoder has too little to skip.
const LEAST_LAYERS: usize = 4;
/// Their states take 60 MB for each layer of the default encoder.
const MOST_TOKENS: usize = 20_000;
/// Among the held-out texts. With fewer, nothing shows that the exits spare a type's names.
const LEAST_NAMES: usize = 60;
const LEAST_NAMES_OF_A_TYPE: usize = 3;
/// A word exits if its log odds of being in a name are this far below the average word's.
const MARGIN: f32 = 2.2;
/// They must also be this far below those of all but one in so many names of each type.
const TYPE_MARGIN: f32 = 1.0;
const NAMES_PER_OUTLIER: usize = 100;
/// The F1 of the names found with exits, against those found without.
const LEAST_AGREEMENT: f32 = 0.98;

/// Adds exits to `weights` and to their `model`, unless the sample cannot show that they are harmless. `entity_bias` is
/// the one that calibration is expected to choose.
pub fn fit(
    definition: &Definition,
    weights: &mut Weights,
    model: &mut Model,
    sample: &Sample,
    entity_bias: f32,
    options: &model::Options,
) -> Result<()> {
    let layers = definition.shape.layers();
    if !options.early_exit || options.precision != Precision::Int8 || layers < LEAST_LAYERS {
        return Ok(());
    }
    // A trainer on a GPU may have taggers on CPUs.
    let on_cpu = (!model.is_int8()).then(|| Model::new(String::new(), definition, weights, &options.on_cpu()));
    let mut on_cpu = on_cpu.transpose()?;
    let model = on_cpu.as_mut().unwrap_or(model);

    let decoding = Decoding { entity_bias, ..definition.decoding };
    let trace = Trace::of(definition, model, decoding, sample)?;
    let Some(groups) = trace.names_to_spare(definition) else {
        tracing::info!("the model gets no early exits: the latest texts have too few names of some type");
        return Ok(());
    };
    let exits = Vec::from_iter(trace.layers.clone().map(|layer| trace.exit(layer, &groups)));
    for first in 0..exits.len() {
        exits[first..].iter().try_for_each(|exit| exit.add_to(weights))?;
        model.set_exits(weights)?;
        let agreement = trace.agreement(model)?;
        if agreement >= LEAST_AGREEMENT {
            let skipped = exits.len() - first;
            tracing::info!("plain words may skip {skipped} of {layers} layers (agreement {:.1})", 100.0 * agreement);
            return Ok(());
        }
        ExitWeights::remove_from(weights);
    }
    tracing::info!("the model gets no early exits: they would change too many of its names");
    model.set_exits(weights)
}

/// What the whole model does with a sample.
struct Trace<'a> {
    texts: Vec<&'a SampleText>,
    decoding: Decoding,
    /// For each text, the spans that may be entities.
    scored: Vec<Vec<ScoredSpan>>,
    windows: Vec<LayerInputs>,
    layers: Range<usize>,
    width: usize,
}

/// The index of a text, and a span of it.
type Name = (usize, ByteSpan);

impl<'a> Trace<'a> {
    fn of(definition: &Definition, model: &Model, decoding: Decoding, sample: &'a Sample) -> Result<Self> {
        let (mut texts, mut tokens) = (Vec::new(), 0);
        for one in sample.texts() {
            tokens += definition.split(&one.text)?.iter().map(Window::tokens).sum::<usize>();
            texts.extend((tokens <= MOST_TOKENS).then_some(one));
        }
        // Starting at a third of the layers would be an eighth faster, and cost about 0.25 F1.
        let layers = definition.shape.layers() / 2..definition.shape.layers();
        let queries = Vec::from_iter(texts.iter().map(|one| Query { text: &one.text, wanted: &[] }));
        let (logits, windows) = model.trace(&queries, &layers)?;
        let scored = logits.iter().map(|logits| decoding.decode(&logits.spans, &[])).collect();
        Ok(Self { texts, decoding, scored, windows, layers, width: definition.shape.width })
    }

    fn held_out(&self) -> impl Iterator<Item = usize> {
        (0..self.texts.len()).filter(|&text| self.texts[text].is_held_out())
    }

    /// The held-out names of each type, those that no label has, and people's picks. None if they are too few.
    fn names_to_spare(&self, definition: &Definition) -> Option<Vec<Vec<Name>>> {
        let mut groups = vec![Vec::new(); definition.types.len()];
        for text in self.held_out() {
            entities(&self.scored[text]).into_iter().for_each(|(span, index, _)| groups[index].push((text, span)));
        }
        let retired = &definition.authority.retired_types;
        let served = groups.into_iter().zip(&definition.types).filter(|(_, name)| !retired.contains(*name));
        let mut groups = Vec::from_iter(served.map(|(names, _)| names));
        let are_enough = groups.iter().all(|names| names.len() >= LEAST_NAMES_OF_A_TYPE)
            && groups.iter().map(Vec::len).sum::<usize>() >= LEAST_NAMES
            && self.fitted_windows().any(|window| !self.scored[window.query].is_empty());

        // The list's matches never exit, so these are the ones at stake.
        let is_unlabelled = |&&(text, span): &&Name| !self.texts[text].labels.contains(&span);
        groups.push(groups.iter().flatten().filter(is_unlabelled).copied().collect());
        // A few answers can teach a name that looks like any other word.
        let picks = (0..).zip(&self.texts).flat_map(|(text, one)| one.picks.iter().map(move |&span| (text, span)));
        groups.push(picks.filter(|&(text, span)| self.scored[text].iter().any(|one| one.span == span)).collect());
        are_enough.then_some(groups)
    }

    fn fitted_windows(&self) -> impl Iterator<Item = &LayerInputs> {
        self.windows.iter().filter(|window| !self.texts[window.query].is_held_out())
    }

    fn may_be_in_a_name(&self, window: &LayerInputs, word: ByteSpan) -> bool {
        self.scored[window.query].iter().any(|one| one.span.contains(word))
    }

    fn rows<'w>(&self, window: &'w LayerInputs, layer: usize, tokens: &Range<usize>) -> &'w [f32] {
        &window.layers[layer - self.layers.start][tokens.start * self.width..tokens.end * self.width]
    }

    fn word_state(&self, window: &LayerInputs, layer: usize, tokens: &Range<usize>) -> Vec<f32> {
        let sums = rowwise::column_sums(self.rows(window, layer, tokens), self.width);
        sums.into_iter().map(|sum| sum / tokens.len() as f32).collect()
    }

    fn exit(&self, layer: usize, names_to_spare: &[Vec<Name>]) -> ExitWeights {
        let (mut features, mut is_in_a_name) = (Vec::new(), Vec::new());
        for window in self.fitted_windows() {
            for (word, tokens) in &window.words {
                features.extend(self.word_state(window, layer, tokens));
                is_in_a_name.push(self.may_be_in_a_name(window, *word));
            }
        }
        let (probe, bias) = regression::probe(features, &is_in_a_name);

        let share = is_in_a_name.iter().filter(|&&is| is).count() as f32 / is_in_a_name.len() as f32;
        // Where most words are in names, the average one is no measure of a plain one.
        let mut threshold = (share / (1.0 - share)).ln().min(-1.0) - MARGIN;
        for names in names_to_spare.iter().filter(|names| !names.is_empty()) {
            let mut scores = Vec::from_iter(names.iter().map(|&name| self.lower_end(name, layer, &probe) + bias));
            let lowest = scores.select_nth_unstable_by(names.len() / NAMES_PER_OUTLIER, f32::total_cmp).1;
            threshold = threshold.min(*lowest - TYPE_MARGIN);
        }
        let bypass = (layer + 1 < self.layers.end).then(|| self.bypass(layer));
        ExitWeights { layer, probe, probe_bias: bias - threshold, bypass }
    }

    /// The lower of what `probe` gives a name's first word and its last. The name is lost if either exits.
    fn lower_end(&self, (text, span): Name, layer: usize, probe: &[f32]) -> f32 {
        let mut lowest = f32::INFINITY;
        for window in self.windows.iter().filter(|window| window.query == text) {
            for (_, tokens) in window.words.iter().filter(|(word, _)| word.start == span.start || word.end == span.end)
            {
                lowest = lowest.min(regression::dot(&self.word_state(window, layer, tokens), probe));
            }
        }
        lowest
    }

    /// From the tokens that are in no name, and those that begin and end a window.
    fn bypass(&self, layer: usize) -> Bypass {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for window in self.fitted_windows() {
            let count = window.layers[0].len() / self.width;
            let plain = window.words.iter().filter(|(word, _)| !self.may_be_in_a_name(window, *word));
            for tokens in plain.map(|(_, tokens)| tokens).chain(&[0..1, count - 1..count]) {
                inputs.extend(self.rows(window, layer, tokens));
                outputs.extend(self.rows(window, layer + 1, tokens));
            }
        }
        regression::bypass(inputs, outputs, self.width)
    }

    /// Of `model` with the whole one, on the held-out texts.
    fn agreement(&self, model: &Model) -> Result<f32> {
        let queries = Vec::from_iter(self.held_out().map(|text| Query { text: &self.texts[text].text, wanted: &[] }));
        let names = |scored: &[ScoredSpan]| BTreeSet::from_iter(entities(scored).iter().map(|name| (name.0, name.1)));
        let (mut shared, mut all) = (0, 0);
        for (text, logits) in self.held_out().zip(model.logits(&queries)?) {
            let (whole, exiting) = (names(&self.scored[text]), names(&self.decoding.decode(&logits.spans, &[])));
            shared += 2 * whole.intersection(&exiting).count();
            all += whole.len() + exiting.len();
        }
        Ok(shared as f32 / all as f32)
    }
}
