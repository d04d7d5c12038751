//! The light encoder's blocks.

use std::sync::Arc;

use anyhow::Result;
use half::f16;
use half::slice::HalfFloatSliceExt;
use quick_cache::sync::Cache;

use super::scratch::{HIDDEN_OPERAND, OPERAND, Rows, STATES, Scratch, TEMPORARY_A, TEMPORARY_B};
use super::{Int8, linear};
use crate::kernels::dropout::Mask;
use crate::kernels::lstm::{GATES, Lstm};
use crate::kernels::{InputProfile, Int8Linear, rowwise};
use crate::model::Batch;
use crate::model::backend::{LightForward, Loader, WordTables};
use crate::model::encoder::light::{Features, WORD_KERNEL, WordEmbedder};

const REACH: usize = WORD_KERNEL / 2;
/// About 22 MB of them.
const CACHED_WORDS: usize = 1 << 14;

/// What a word adds to each context that it is in does not depend on its neighbours. So that is computed for the word
/// alone, and kept for the common ones.
pub struct WordConvolution {
    /// From a word's embedding to its terms: the channels for each place under the kernel.
    layer: Int8Linear,
    bias: Vec<f32>,
    cache: Cache<Features, Arc<[f16]>>,
}

impl WordConvolution {
    /// For each of `words`.
    fn terms(&self, words: &[Features], tables: &WordTables<Int8>) -> Vec<Arc<[f16]>> {
        let cached = Vec::from_iter(words.iter().map(|word| self.cache.get(word)));
        let missing = Vec::from_iter(words.iter().zip(&cached).filter(|(_, terms)| terms.is_none()).map(|one| one.0));
        let computed = self.compute(&missing, tables);
        let mut rows = computed.chunks_exact(self.layer.outputs());
        let mut all = Vec::with_capacity(words.len());
        for (word, cached) in words.iter().zip(cached) {
            all.push(cached.unwrap_or_else(|| {
                let mut terms = vec![f16::ZERO; self.layer.outputs()];
                terms.convert_from_f32_slice(rows.next().expect("one for each missing word"));
                let terms = Arc::<[f16]>::from(terms);
                self.cache.insert(*word, terms.clone());
                terms
            }));
        }
        all
    }

    fn compute(&self, words: &[&Features], tables: &WordTables<Int8>) -> Rows {
        let embedder = WordEmbedder { sizes: &tables.sizes, hashed: &tables.hashed, characters: &tables.characters };
        let mut embedded = Rows::take(&TEMPORARY_A, 1, tables.sizes.input_width());
        let mut piece = Rows::take(&TEMPORARY_B, 1, tables.sizes.embedding_width);
        let mut add_piece = |token: usize, sum: &mut [f32]| {
            let Some(pieces) = &tables.pieces else { return };
            pieces.read_row(token, &mut piece);
            rowwise::add(sum, &piece);
        };
        let mut operand = Scratch::take(&OPERAND);
        self.layer.begin(&mut operand, words.len());
        for (row, word) in words.iter().enumerate() {
            embedder.forward(word, &mut embedded, &mut add_piece);
            self.layer.quantise(&mut operand, row, 0, &embedded);
        }
        linear(&mut operand, &self.layer, &STATES)
    }
}

impl LightForward for Int8 {
    type Convolution = WordConvolution;
    type SavedRelu = ();
    type SavedLstm = ();

    fn load_convolution(loader: &impl Loader<Self>, name: &str, next: &Int8Linear) -> Result<WordConvolution> {
        let parts = ["weight", "bias", "input_mean", "input_deviation"];
        let [weight, bias, mean, deviation] = parts.map(|part| loader.table(&format!("{name}.{part}")));
        let (weight, bias, mean, deviation) = (weight?, bias?, mean?, deviation?);
        let width = mean.len() / WORD_KERNEL;
        let mut by_place = Vec::with_capacity(weight.len());
        for place in 0..WORD_KERNEL {
            for channel in weight.chunks_exact(WORD_KERNEL * width) {
                by_place.extend_from_slice(&channel[place * width..][..width]);
            }
        }
        // The middle of a context is never padding.
        let middle = REACH * width..(REACH + 1) * width;
        let profile = InputProfile { mean: &mean[middle.clone()], deviation: &deviation[middle] };
        let layer = Int8Linear::new(next.tile(), &by_place, &vec![0.0; WORD_KERNEL * bias.len()], &profile);
        Ok(WordConvolution { layer, bias, cache: Cache::new(CACHED_WORDS) })
    }

    fn embed_and_convolve(
        &self,
        batch: &Batch,
        tables: &WordTables<Self>,
        layer: &WordConvolution,
        _dropout: [Option<Mask>; 2],
        next: &Int8Linear,
    ) -> Result<(Self::Operand, ())> {
        let (terms, channels) = (layer.terms(&batch.features, tables), layer.bias.len());
        let (mut sum, mut term) = (Rows::take(&TEMPORARY_A, 1, channels), Rows::take(&TEMPORARY_B, 1, channels));
        let mut output = Scratch::take(&HIDDEN_OPERAND);
        next.begin(&mut output, batch.words());
        for sequence in &batch.sequences {
            for word in sequence.clone() {
                sum.copy_from_slice(&layer.bias);
                let context = word.saturating_sub(REACH).max(sequence.start)..sequence.end.min(word + REACH + 1);
                for (terms, neighbour) in terms[context.clone()].iter().zip(context) {
                    terms[(neighbour + REACH - word) * channels..][..channels].convert_to_f32_slice(&mut term);
                    rowwise::add(&mut sum, &term);
                }
                rowwise::relu(&mut sum);
                next.quantise(&mut output, word, 0, &sum);
            }
        }
        Ok((output, ()))
    }

    fn lstm(
        &self,
        mut input: Self::Operand,
        gates: &Int8Linear,
        recurrent: &Vec<f32>,
        batch: &Batch,
    ) -> Result<(Rows, ())> {
        let mut gates = linear(&mut input, gates, &TEMPORARY_A);
        let width = gates.width() / GATES;
        let mut states = Rows::take(&STATES, batch.words(), width);
        Lstm { recurrent, width: width / 2 }.forward_together(&mut gates, &batch.sequences, &mut states);
        Ok((states, ()))
    }
}
