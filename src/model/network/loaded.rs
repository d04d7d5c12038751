//! An encoder and the span head, with their weights in the form that one back end computes with.

use anyhow::Result;
use candle_core::Tensor;

use crate::model::backend::{Backward, Forward, LightForward, Loader};
use crate::model::encoder::light::{LightEncoder, Sizes};
use crate::model::encoder::{Encode, EncodeBackward, TransformerEncoder};
use crate::model::head::SpanHead;
use crate::model::head::collector::SpanCollector;
use crate::model::{Batch, Dropout, Shape, Transformer};

/// A network on any back end.
pub trait Inference {
    fn score(&self, batch: &Batch, collector: &mut SpanCollector) -> Result<()>;
}

/// A network on a back end that has the backward half. The spans' states are a row of `f32` each, on the device.
pub trait Trainable: Inference {
    fn span_states(&self, batch: &Batch) -> Result<Tensor>;

    /// One forward and one backward pass. `loss_gradient` turns the spans' states into their gradient.
    fn forward_backward(
        &self,
        batch: &Batch,
        dropout: &Dropout,
        loss_gradient: &mut dyn FnMut(Tensor) -> Result<Tensor>,
    ) -> Result<()>;
}

pub struct Loaded<'a, B: Forward, E> {
    backend: &'a B,
    encoder: E,
    head: SpanHead<B>,
}

impl<'a, B: Forward> Loaded<'a, B, TransformerEncoder<B>> {
    pub fn transformer(backend: &'a B, shape: &Shape, sizes: Transformer, loader: &impl Loader<B>) -> Result<Self> {
        Ok(Self { backend, encoder: TransformerEncoder::load(shape, sizes, loader)?, head: SpanHead::load(loader)? })
    }
}

impl<'a, B: LightForward> Loaded<'a, B, LightEncoder<B>> {
    pub fn light(backend: &'a B, shape: &Shape, sizes: Sizes, loader: &impl Loader<B>) -> Result<Self> {
        Ok(Self { backend, encoder: LightEncoder::load(shape, sizes, loader)?, head: SpanHead::load(loader)? })
    }
}

impl<B: Forward, E: Encode<B>> Inference for Loaded<'_, B, E> {
    fn score(&self, batch: &Batch, collector: &mut SpanCollector) -> Result<()> {
        let (words, _) = self.encoder.forward(self.backend, batch, None)?;
        let words = self.head.project(self.backend, words)?;
        self.head.score(self.backend, &words, &batch.spans, collector)
    }
}

impl<B: Backward, E: EncodeBackward<B>> Trainable for Loaded<'_, B, E> {
    fn span_states(&self, batch: &Batch) -> Result<Tensor> {
        let (words, _) = self.encoder.forward(self.backend, batch, None)?;
        let words = self.head.project(self.backend, words)?;
        let (states, _) = self.head.forward(self.backend, &words, &batch.spans)?;
        self.backend.to_tensor(&states)
    }

    fn forward_backward(
        &self,
        batch: &Batch,
        dropout: &Dropout,
        loss_gradient: &mut dyn FnMut(Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let backend = self.backend;
        let (words, tape) = self.encoder.forward(backend, batch, Some(dropout))?;
        let words = self.head.project(backend, words)?;
        let (states, saved) = self.head.forward(backend, &words, &batch.spans)?;

        let grad_states = backend.gradient_from_tensor(&loss_gradient(backend.to_tensor(&states)?)?)?;
        drop(states);
        let grad_words = self.head.backward(backend, batch, words, saved, grad_states)?;
        self.encoder.backward(backend, batch, tape, grad_words)
    }
}
