//! A pretrained transformer as it came, in int8, for the states of words.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::int8::{TOKEN_BUDGET, fill_batches, on_all_cores};
use crate::kernels::rowwise;
use crate::model::backend::int8::{Int8, Int8Loader};
use crate::model::encoder::TransformerEncoder;
use crate::model::input::{QueryWindow, Splitter};
use crate::model::{Batch, Definition, Encoder, Network, Options, Query, Weights};
use crate::text::ByteSpan;

/// To measure the int8 layers' ranges on. The channels that run large are the encoder's own, and the same on any text.
const TYPICAL_TEXTS: [&str; 8] = [
    "Marta Lindqvist, who has led Nordkap Shipping since 2019, told reporters in Lisbon on Tuesday that it would sell.",
    "Shares in the bank fell 3.5 percent to $41.20 (EUR 38), the lowest since the Federal Reserve raised its rates.",
    "Patients who were given 20 mg of omeprazole had less nausea, but two of them developed acute renal failure.",
    "SOCCER - PORTO BEAT LEEDS 2-1",
    "i can't log in since the update, is anyone else seeing this? it worked fine on my old phone",
    "The river rises in the Atlas Mountains, and was first mapped by a French expedition during World War I.",
    "El alcalde de Bogotá anunció ayer que las obras del metro terminarán en marzo.",
    "Die Regierung in Wien will das Gesetz noch vor dem Sommer ändern. 北京今天下雨。",
];

pub struct FrozenEncoder {
    splitter: Arc<Splitter>,
    encoder: TransformerEncoder<Int8>,
    layers: usize,
    pub width: usize,
}

/// What a word's state is.
#[derive(Clone, Copy, PartialEq)]
pub enum Pooling {
    /// Its first token's, in the top layer.
    First,
    /// The mean over its tokens, summed over the middle layer and the top one.
    Mean,
}

/// One text's words, and equally many values for each.
#[derive(Default)]
pub struct WordValues<T> {
    pub words: Vec<ByteSpan>,
    pub values: Vec<T>,
    pub tokens: usize,
}

impl FrozenEncoder {
    pub fn new(definition: &Definition, mut weights: Weights, options: &Options) -> Result<Self> {
        let shape = &definition.shape;
        let Encoder::Transformer(sizes) = shape.encoder else { bail!("the light encoder is not pretrained") };
        let mut typical = Batch::default();
        for text in TYPICAL_TEXTS {
            definition.split(text)?.iter().for_each(|window| typical.push(window, window.spans()));
        }
        let backend = options.on_cpu().training_backend()?;
        let profile = Network { shape, weights: &weights, backend: &backend }.profile(&typical)?;
        backend.release_memory();
        weights.0.extend(profile.0);
        let encoder = TransformerEncoder::load(shape, sizes, &Int8Loader { weights: &weights, tile: options.tile()? })?;
        Ok(Self { splitter: definition.splitter.clone(), encoder, layers: sizes.layers, width: shape.width })
    }

    /// For each text, what `reduce` adds for the state of each word. Uses all cores.
    pub fn read<T: Send + Default>(
        &self,
        texts: &[&str],
        pooling: Pooling,
        reduce: impl Fn(&[f32], &mut Vec<T>) + Sync,
    ) -> Result<Vec<WordValues<T>>> {
        let queries = Vec::from_iter(texts.iter().map(|text| Query { text, wanted: &[] }));
        let windows = self.splitter.split_all(&queries, 0)?;
        let batches = fill_batches(&windows, QueryWindow::tokens, TOKEN_BUDGET, rayon::current_num_threads());
        let read = on_all_cores(&batches, &queries, |batch| self.read_batch(batch, pooling, &reduce))?;
        let mut all = Vec::from_iter(texts.iter().map(|_| WordValues::default()));
        for (QueryWindow { query, window }, values) in windows.iter().zip(read.into_iter().flatten()) {
            let text = &mut all[*query];
            text.words.extend(window.tokens_by_word().map(|(word, _)| word));
            text.values.extend(values);
            text.tokens += window.owned_tokens();
        }
        Ok(all)
    }

    /// The values for each window.
    fn read_batch<T>(
        &self,
        windows: &[QueryWindow],
        pooling: Pooling,
        reduce: &impl Fn(&[f32], &mut Vec<T>),
    ) -> Result<Vec<Vec<T>>> {
        let mut batch = Batch::default();
        windows.iter().for_each(|one| batch.push(&one.window, []));
        // The top layer keeps only the tokens that start words.
        batch.starts = (0..batch.tokens.len() as u32).collect();
        let mut states = vec![0.0; batch.tokens.len() * self.width];
        self.encoder.forward_observed(&Int8, &batch, None, |layer, rows| {
            if layer == self.layers || (pooling == Pooling::Mean && layer == self.layers / 2) {
                rowwise::add(&mut states, rows);
            }
        })?;

        let mut state = vec![0.0; self.width];
        let mut all = Vec::new();
        for (QueryWindow { window, .. }, sequence) in windows.iter().zip(&batch.sequences) {
            let mut values = Vec::new();
            for (_, tokens) in window.tokens_by_word() {
                let count = if pooling == Pooling::Mean { tokens.len() } else { 1 };
                state.fill(0.0);
                for token in states[(sequence.start + tokens.start) * self.width..].chunks(self.width).take(count) {
                    state.iter_mut().zip(token).for_each(|(mean, value)| *mean += value / count as f32);
                }
                reduce(&state, &mut values);
            }
            all.push(values);
        }
        Ok(all)
    }
}
