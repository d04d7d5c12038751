//! A transformer and its head in int8, with any early exits.

use std::ops::Range;

use anyhow::Result;

use crate::model::backend::int8::{Int8, Int8Loader, Rows};
use crate::model::encoder::TransformerEncoder;
use crate::model::encoder::early_exit::Exit;
use crate::model::head::SpanHead;
use crate::model::head::collector::SpanCollector;
use crate::model::input::Window;
use crate::model::{Batch, Shape, Transformer, WordSpan};
use crate::text::ByteSpan;

pub struct Int8Transformer {
    encoder: TransformerEncoder<Int8>,
    head: SpanHead<Int8>,
    pub exits: Vec<Exit>,
}

/// What early exits are fitted on: one window's tokens, as they enter each of the upper layers.
#[derive(Default)]
pub struct LayerInputs {
    /// The index of its query.
    pub query: usize,
    /// The words that it owns, each with its rows.
    pub words: Vec<(ByteSpan, Range<usize>)>,
    /// For each layer, a row for each token.
    pub layers: Vec<Vec<f32>>,
}

impl LayerInputs {
    pub(super) fn empty(query: usize, window: &Window) -> Self {
        Self { query, words: window.tokens_by_word().collect(), layers: Vec::new() }
    }
}

impl Int8Transformer {
    /// With no exits yet.
    pub fn load(shape: &Shape, sizes: Transformer, loader: &Int8Loader) -> Result<Self> {
        let encoder = TransformerEncoder::load(shape, sizes, loader)?;
        Ok(Self { encoder, head: SpanHead::load(loader)?, exits: Vec::new() })
    }

    pub fn score(&self, batch: &Batch, collector: &mut SpanCollector) -> Result<()> {
        if self.exits.is_empty() {
            return self.score_in_full(batch, collector, |_, _| {});
        }
        let mut is_wanted = vec![false; batch.words()];
        for span in batch.spans.iter().filter(|&&span| collector.is_wanted(span)) {
            is_wanted[span.first..=span.last].fill(true);
        }
        let (words, has_finished) = self.encoder.forward_with_exits(batch, &self.exits, &is_wanted)?;
        // The head reads only a span's ends.
        let is_open = |span: &&WordSpan| has_finished[span.first] && has_finished[span.last];
        let spans = Vec::from_iter(batch.spans.iter().filter(is_open).copied());
        self.head.score(&Int8, &self.head.project(&Int8, words)?, &spans, collector)
    }

    /// Takes no exit. `observe` is given each layer's number, from 1, and its output.
    pub fn score_in_full(
        &self,
        batch: &Batch,
        collector: &mut SpanCollector,
        observe: impl FnMut(usize, &Rows),
    ) -> Result<()> {
        let (words, _) = self.encoder.forward_observed(&Int8, batch, None, observe)?;
        self.head.score(&Int8, &self.head.project(&Int8, words)?, &batch.spans, collector)
    }
}
