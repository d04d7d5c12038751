//! A model's sizes, types, tokenizer and decoding.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::input::Splitter;
use super::reuse::Shared;
use super::{Augmentation, Authority, Decoding, Shape, Window};
use crate::text::ByteSpan;

/// All of a model but its weights.
#[derive(Clone)]
pub struct Definition {
    pub encoder: String,
    pub shape: Shape,
    pub types: Vec<String>,
    pub decoding: Decoding,
    pub authority: Authority,
    /// A light model with no teacher has none.
    pub(super) tokenizer_json: Option<Arc<str>>,
    pub(super) splitter: Arc<Splitter>,
}

impl Definition {
    pub(super) fn new(
        encoder: String,
        shape: Shape,
        types: Vec<String>,
        tokenizer_json: Option<Arc<str>>,
    ) -> Result<Self> {
        static SPLITTER: Shared<Splitter> = Shared::new();
        let json = tokenizer_json.as_deref();
        let hash = xxh3_128_with_seed(json.unwrap_or_default().as_bytes(), xxh3_64(&serde_json::to_vec(&shape)?));
        let splitter = SPLITTER.get_or_make(hash, || Splitter::new(json, &shape))?;
        Ok(Self {
            encoder,
            shape,
            types,
            decoding: Decoding::default(),
            authority: Authority::default(),
            tokenizer_json,
            splitter,
        })
    }

    pub fn split(&self, text: &str) -> Result<Vec<Window>> {
        self.split_augmented(text, |_| Augmentation::None)
    }

    /// `augment` is asked about each word, in order.
    pub fn split_augmented(&self, text: &str, augment: impl FnMut(ByteSpan) -> Augmentation) -> Result<Vec<Window>> {
        self.splitter.split(text, augment)
    }

    /// The words that `max_span_words` counts.
    pub fn words(&self, text: &str) -> Vec<ByteSpan> {
        self.splitter.words(text)
    }

    pub fn class_of(&self, r#type: &str) -> Option<usize> {
        self.types.iter().position(|known| known == r#type).map(|index| index + 1)
    }
}
