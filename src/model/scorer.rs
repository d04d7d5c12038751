//! What tagging knows of a model: texts in, scored spans out, and no tensors.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Authority, UNRESTRICTED};
use crate::text::ByteSpan;

/// F1 gains from an entity whose probability is over half of F1 itself, which is short of even odds.
const NO_ENTITY_DISCOUNT: f32 = 0.6;

pub trait Scorer: Send + Sync {
    fn version(&self) -> &str;

    /// The entity types, in the order of [`ScoredSpan::probabilities`].
    fn types(&self) -> &[String];

    fn authority(&self) -> &Authority {
        &UNRESTRICTED
    }

    /// One answer per query, in order. Uses all cores.
    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>>;
}

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub text: &'a str,
    /// Spans to report however unlikely, sorted. One that is too long or cuts a word has no score.
    pub wanted: &'a [ByteSpan],
}

#[derive(Debug, Default)]
pub struct Scored {
    /// The wanted spans and all that may be entities, sorted. They may overlap.
    pub spans: Vec<ScoredSpan>,
    /// The encoder's tokens for this text, with the overlap of windows counted once.
    pub tokens: usize,
    /// How many mistakes the model expects to make on it, before its temperature.
    pub doubt: f32,
}

#[derive(Clone, Debug)]
pub struct ScoredSpan {
    pub span: ByteSpan,
    /// One for each type. What they leave of 1 is the probability of "no entity".
    pub probabilities: Vec<f32>,
}

impl ScoredSpan {
    /// The likeliest type and its probability, if the span is taken for an entity.
    pub fn entity(&self) -> Option<(usize, f32)> {
        let no_entity = 1.0 - self.probabilities.iter().sum::<f32>();
        let best = self.probabilities.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|&(_, probability)| probability > NO_ENTITY_DISCOUNT * no_entity)
    }
}

/// What a model alone finds among `scored`: each span with the index of its type and its probability.
pub fn entities(scored: &[ScoredSpan]) -> Vec<(ByteSpan, usize, f32)> {
    let mut likely = Vec::new();
    for candidate in scored {
        if let Some((r#type, score)) = candidate.entity() {
            likely.push((candidate.span, r#type, score));
        }
    }
    keep_best(likely, |&(span, _, score)| (span, score))
}

/// Keeps items from the best score down, skipping overlaps, and returns them in text order.
pub fn keep_best<T>(mut items: Vec<T>, place: impl Fn(&T) -> (ByteSpan, f32)) -> Vec<T> {
    items.sort_by(|a, b| {
        let (a, a_score) = place(a);
        let (b, b_score) = place(b);
        b_score.total_cmp(&a_score).then(a.start.cmp(&b.start)).then(b.end.cmp(&a.end))
    });
    let mut kept = BTreeMap::new();
    for item in items {
        let (span, _) = place(&item);
        let before_end = kept.range(..span.end).next_back();
        if before_end.is_none_or(|(_, other)| !place(other).0.overlaps(span)) {
            kept.insert(span.start, item);
        }
    }
    kept.into_values().collect()
}
