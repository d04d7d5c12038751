//! How many texts to tag at once, so that their results fit in memory whatever they hold.

use anyhow::Result;
use rayon::prelude::*;

use super::Tagger;

/// A text of nothing but short names has a result about so many times its size.
const RESULT_BYTES_PER_BYTE: usize = 64;
/// A GPU needs larger parts to be busy.
const PART_BYTES: usize = if cfg!(feature = "cuda") { 64 << 20 } else { 16 << 20 };
/// A heavier text is tagged alone, so that no other waits for it.
const LONE_BYTES: usize = 4 << 20;
const TEXTS_PER_TASK: usize = 256;

/// The most that a text's result can take.
#[derive(Clone, Copy, Default)]
pub struct Weight(usize);

impl Weight {
    /// How many of the first texts to tag together: at least one, if there is any.
    pub fn part_length(weights: &[Self]) -> usize {
        let mut total = 0;
        let has_no_room = |&Self(bytes): &Self| {
            total += if bytes < LONE_BYTES { bytes } else { PART_BYTES };
            total > PART_BYTES
        };
        weights.iter().position(has_no_room).unwrap_or(weights.len())
    }
}

impl Tagger {
    /// With an error for each text that is past the limit.
    pub fn weigh<T: Sync>(&self, items: &[T], text_of: impl Fn(&T) -> &str + Sync) -> Vec<Result<Weight>> {
        let kb = self.kb();
        let weigh = |text: &str| Ok(Weight(kb.matched_bytes(text)? + RESULT_BYTES_PER_BYTE * text.len()));
        items.par_iter().with_min_len(TEXTS_PER_TASK).map(|item| weigh(text_of(item))).collect()
    }
}
