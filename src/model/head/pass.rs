//! The span head's forward and backward pass.
//!
//! A span's state is `tanh(W·[a, b, a−b, a⊙b] + length embedding)`, where `a` and `b` are the states of its first and
//! last word. `W` is learned as three matrices, so that only `a⊙b` costs a product for each span.

use anyhow::Result;

use super::collector::SpanCollector;
use crate::model::backend::{Backward, Forward, Loader};
use crate::model::{Batch, CLASS_LAYERS, WordSpan};

pub struct SpanHead<B: Forward> {
    /// For a span's first word, and for its last.
    boundaries: [B::Linear; 2],
    product: B::Linear,
    lengths: B::Table,
    classes: B::ClassLayer,
}

/// The words of a batch, ready for any of its spans.
pub struct ProjectedWords<B: Forward> {
    states: B::Rows,
    boundaries: [B::Rows; 2],
}

impl<B: Forward> SpanHead<B> {
    pub fn load(loader: &impl Loader<B>) -> Result<Self> {
        Ok(Self {
            boundaries: [loader.linear("head.start")?, loader.linear("head.end")?],
            product: loader.linear("head.product")?,
            lengths: loader.table("head.lengths")?,
            classes: loader.class_layer(CLASS_LAYERS[0])?,
        })
    }

    pub fn project(&self, backend: &B, states: B::Rows) -> Result<ProjectedWords<B>> {
        Ok(ProjectedWords { boundaries: backend.boundaries(&states, &self.boundaries)?, states })
    }

    /// A state for each of `spans`.
    pub fn forward(
        &self,
        backend: &B,
        words: &ProjectedWords<B>,
        spans: &[WordSpan],
    ) -> Result<(B::Rows, B::SavedSpans)> {
        let pairs = backend.span_pairs(&words.states, spans, &self.product)?;
        backend.span_states(pairs, &self.product, &words.boundaries, &self.lengths, spans)
    }

    /// Classifies `spans` for `collector`. Training has the [`super::classifier`] instead.
    pub fn score(
        &self,
        backend: &B,
        words: &ProjectedWords<B>,
        spans: &[WordSpan],
        collector: &mut SpanCollector,
    ) -> Result<()> {
        for chunk in spans.chunks(B::SPANS_PER_CHUNK) {
            let (states, _) = self.forward(backend, words, chunk)?;
            backend.classify(&states, &self.classes, chunk, collector)?;
        }
        Ok(())
    }
}

impl<B: Backward> SpanHead<B> {
    /// From the gradient of the states of all the batch's spans to that of its words' states.
    pub fn backward(
        &self,
        backend: &B,
        batch: &Batch,
        words: ProjectedWords<B>,
        saved: B::SavedSpans,
        grad: B::Gradient,
    ) -> Result<B::Gradient> {
        let (grad_pairs, grad_boundaries) =
            backend.span_states_backward(grad, saved, &self.product, &self.lengths, batch)?;
        let grads_from_pairs = backend.span_pairs_backward(grad_pairs, &words.states, &batch.spans, batch.words())?;
        backend.boundaries_backward(grad_boundaries, &words.states, &self.boundaries, grads_from_pairs)
    }
}
