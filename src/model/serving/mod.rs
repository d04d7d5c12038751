//! A model that is ready to serve: it splits texts, fills batches to a token budget, and scores every span.

mod float;
mod frozen;
mod int8;
mod int8_transformer;
mod token_classifier;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use rayon::prelude::*;

use self::float::FloatEngine;
pub use self::frozen::{FrozenEncoder, Pooling, WordValues};
use self::int8::Int8Engine;
pub use self::int8_transformer::LayerInputs;
pub use self::token_classifier::TokenClassifier;
use super::input::{QueryWindow, Splitter};
use super::{
    Authority, Decoding, Definition, Neighbours, Options, Query, Scored, Scorer, SpanLogits, TextLogits, WeightSource,
};

/// Fewer are decoded on the calling thread.
const TEXTS_PER_TASK: usize = 256;

pub struct Model {
    version: String,
    types: Vec<String>,
    splitter: Arc<Splitter>,
    engine: Engine,
    neighbours: Neighbours,
    pub decoding: Decoding,
    authority: Authority,
}

/// How windows are batched and given to the back end.
enum Engine {
    Int8(Int8Engine),
    Float(Box<FloatEngine>),
}

impl Model {
    pub fn new(
        version: String,
        definition: &Definition,
        weights: &dyn WeightSource,
        options: &Options,
    ) -> Result<Self> {
        let Definition { shape, types, decoding, authority, splitter, .. } = definition.clone();
        let engine = match options.for_shape(&shape).serving_backend()? {
            Some(backend) => Engine::Float(Box::new(FloatEngine::new(&shape, &weights.whole()?, backend)?)),
            None => Engine::Int8(Int8Engine::new(&shape, weights, options.tile()?)?),
        };
        let neighbours = Neighbours::read(weights, &shape, types.len())?;
        let mut model = Self { version, types, splitter, engine, neighbours, decoding, authority };
        if options.early_exit {
            model.set_exits(weights)?;
        }
        Ok(model)
    }

    pub fn is_int8(&self) -> bool {
        matches!(self.engine, Engine::Int8(_))
    }

    /// In int8 it then takes the early exits that are among `weights`, and no others.
    pub fn set_exits(&mut self, weights: &dyn WeightSource) -> Result<()> {
        match &mut self.engine {
            Engine::Int8(engine) => engine.set_exits(weights),
            Engine::Float(_) => Ok(()),
        }
    }

    /// A transformer's logits with no exit taken, and the inputs of `layers`, which count from 0 and lack the first.
    pub fn trace(&self, queries: &[Query], layers: &Range<usize>) -> Result<(Vec<TextLogits>, Vec<LayerInputs>)> {
        let Engine::Int8(engine) = &self.engine else { bail!("only int8 can be traced") };
        engine.trace(&self.splitter, &self.neighbours, queries, layers)
    }

    /// What [`Scorer::score`] decodes.
    pub fn logits(&self, queries: &[Query]) -> Result<Vec<TextLogits>> {
        match &self.engine {
            Engine::Int8(engine) => engine.logits(&self.splitter, &self.neighbours, queries),
            Engine::Float(engine) => engine.logits(&self.splitter, &self.neighbours, queries),
        }
    }
}

/// Adds a batch's windows, and the spans that were found in them, to the results of their queries.
fn add_results(results: &mut [TextLogits], windows: &[QueryWindow], spans: Vec<(usize, SpanLogits)>) {
    for QueryWindow { query, window } in windows {
        results[*query].tokens += window.owned_tokens();
    }
    for (query, span) in spans {
        results[query].spans.push(span);
    }
}

impl Scorer for Model {
    fn version(&self) -> &str {
        &self.version
    }

    fn types(&self) -> &[String] {
        &self.types
    }

    fn authority(&self) -> &Authority {
        &self.authority
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        let texts = self.logits(queries)?.into_par_iter().zip(queries).with_min_len(TEXTS_PER_TASK);
        let scored = texts.map(|(logits, query)| {
            let (spans, doubt) = self.decoding.decode_with_doubt(&logits.spans, query.wanted);
            Scored { spans, tokens: logits.tokens, doubt }
        });
        Ok(scored.collect())
    }
}
