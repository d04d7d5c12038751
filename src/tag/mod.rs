//! Text in, result out: the one tagger behind files and Kafka. Knows nothing of either.

mod ask;
mod cache;
mod cascade;
mod corrections;
mod document;
mod options;
mod prediction;
mod quality;
mod resolver;
mod result;
mod signals;
mod supplemented;
#[cfg(test)]
mod tests;
mod weight;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use chrono::{DateTime, Utc};
use rayon::prelude::*;

use crate::kb::{Casing, KnowledgeBase, SearchResult, SharedKb};
use crate::link::{Link, Mention};
use crate::model::{self, LoadedVersion, Query, Scorer};
use crate::records::{Correction, Source, TagResult};
use crate::runtime::cores;
use crate::text::{Boundaries, ByteSpan, words};
pub use cascade::ServedModel;
use cascade::{CascadeScores, TextScores};
pub use corrections::CorrectedTexts;
pub use options::Options;
pub use quality::Quality;
use resolver::Resolver;
use result::ResultBuilder;
use signals::Signals;
use supplemented::Supplemented;
pub use weight::Weight;

/// Stands for no model, where a version is asked for.
pub const LIST_ALONE: &str = "list";
/// With fewer texts than this, handing them to another core costs more than it saves.
const TEXTS_PER_TASK: usize = 32;

pub struct Input {
    pub source: Source,
    pub time: DateTime<Utc>,
    pub text: String,
}

pub struct Tagged {
    /// One for each input, in order.
    pub results: Vec<TagResult>,
    /// The encoder's tokens, or words where there is no model.
    pub tokens: usize,
    /// How many inputs needed no work from the model, because it had scored the same text.
    pub repeats: usize,
}

pub struct Tagger {
    kb: SharedKb,
    options: Options,
    /// The ways to serve the current version, the best first.
    ladder: ArcSwap<Vec<Arc<ServedModel>>>,
    pretrained: Option<Arc<dyn Scorer>>,
    pub corrections: CorrectedTexts,
}

impl Tagger {
    pub fn new(kb: impl Into<SharedKb>, options: Options) -> Self {
        Self {
            kb: kb.into(),
            options,
            ladder: ArcSwap::default(),
            pretrained: None,
            corrections: CorrectedTexts::default(),
        }
    }

    /// It is served until there is a trained model, and then for the types that this has yet to take over.
    pub fn with_pretrained(self, pretrained: Option<Arc<dyn Scorer>>) -> Self {
        pretrained.iter().for_each(|model| self.set_model(model.clone()));
        Self { pretrained, ..self }
    }

    /// Serves the model in `folder`, in a cascade with its teacher if the settings ask for one.
    pub fn load_model(&self, folder: &model::ModelFolder, options: &model::Options) -> Result<()> {
        let LoadedVersion { transformer, light } = folder.load_version(options, self.options.cascade)?;
        let is_whole = transformer.is_some() && light.is_some();
        self.set_models(transformer.map(|model| model as _), light.map(|model| model as _));
        if let Some(model) = self.model().filter(|_| self.options.cascade && !is_whole) {
            tracing::warn!("model {} has no teacher to use, so it answers every text itself", model.version());
        }
        Ok(())
    }

    pub fn set_model(&self, model: Arc<dyn Scorer>) {
        self.set_models(Some(model), None);
    }

    /// Takes effect with the next batch. One in progress finishes on the models it began with.
    fn set_models(&self, transformer: Option<Arc<dyn Scorer>>, light: Option<Arc<dyn Scorer>>) {
        let whole = |model| Supplemented::if_needed(model, self.pretrained.as_ref());
        self.ladder.store(Arc::new(ServedModel::ladder(transformer.map(whole), light.map(whole), &self.options)));
    }

    /// At its best.
    pub fn model(&self) -> Option<Arc<ServedModel>> {
        self.ladder.load().first().cloned()
    }

    /// Those that it has and the settings allow, the best first. Never empty.
    pub fn qualities(&self) -> Vec<Quality> {
        let mut qualities = Vec::from_iter(self.ladder.load().iter().map(|model| model.quality));
        // An empty list would find nothing at all.
        if qualities.is_empty() || self.kb.current().names() > 0 {
            qualities.push(Quality::List);
        }
        let best = qualities[0];
        qualities.retain(|&quality| quality >= self.options.lowest_quality.min(best));
        qualities
    }

    /// The best that is no better than `ceiling`, or else the cheapest. None stands for the list alone.
    pub fn model_within(&self, ceiling: Quality) -> Option<Arc<ServedModel>> {
        let quality = ceiling.among(&self.qualities());
        let ladder = self.ladder.load();
        // The version may have changed just now.
        let found = ladder.iter().find(|model| model.quality <= quality);
        found.or(ladder.last().filter(|_| quality != Quality::List)).cloned()
    }

    pub fn kb(&self) -> Arc<KnowledgeBase> {
        self.kb.current()
    }

    pub fn tag(&self, inputs: &[Input]) -> Result<Tagged> {
        self.weigh(inputs, |input| &input.text).into_iter().try_for_each(|weight| weight.map(drop))?;
        self.tag_with(self.model().as_deref(), inputs, None)
    }

    /// [`Self::tag`] for a caller that has sized its batch by [`Weight`], and for this [`Self::model`]. A cascade
    /// hurries if the inputs have been `waiting_since` long ago.
    pub fn tag_with(
        &self,
        model: Option<&ServedModel>,
        inputs: &[Input],
        waiting_since: Option<Instant>,
    ) -> Result<Tagged> {
        let deadline = waiting_since.map(|since| since + self.options.cascade_lag());
        cores::tagging(|| match model {
            Some(model) => self.tag_scored(model, inputs, None, deadline),
            None => Ok(self.tag_from_list(inputs)),
        })
    }

    /// For a caller who knows where the names are. Each input's `spans` that are no entities become its suggestions.
    pub fn ask_about(&self, inputs: &[Input], spans: &[Vec<ByteSpan>]) -> Result<Tagged> {
        self.tag_scored(&*self.model().context("asking about spans needs a model")?, inputs, Some(spans), None)
    }

    /// For a caller who knows where the names are, and their types.
    pub fn link(&self, text: &str, names: &[(ByteSpan, String)]) -> Vec<Option<Link>> {
        let (kb, model, no_casing, words) = (self.kb(), self.model(), Casing::default(), words(text));
        let matches = kb.search(text, &words, model.as_ref().map_or(&no_casing, |model| model.casing())).matches;
        let mut mentions = Vec::new();
        for &(span, ref r#type) in names {
            let found = matches.binary_search_by_key(&span, |found| found.span).ok();
            let listed = found.and_then(|place| matches[place].listed_as(r#type));
            mentions.push(Mention { span, r#type, listed, picked: None });
        }
        kb.linker().link(Boundaries { text, words: &words }, &mentions, &self.corrections.votes.read())
    }

    fn tag_from_list(&self, inputs: &[Input]) -> Tagged {
        let kb = self.kb.current();
        let corrections = self.corrections.of(inputs.iter().map(|input| input.text.as_str()));
        let rules = &*self.corrections.rules();
        let no_casing = Casing::default();
        let tag = |(input, corrections): (&Input, &Vec<Correction>)| {
            let words = words(&input.text);
            let listed = kb.search(&input.text, &words, &no_casing);
            let boundaries = Boundaries { text: &input.text, words: &words };
            let signals = Signals { boundaries, listed: &listed, scored: &[], corrections, rules };
            let entities = signals.list_predictions();
            let suggestions = self.suggests().then(Vec::new);
            let builder = ResultBuilder::new(input, &self.options, None);
            (builder.finish(&kb, &self.corrections.votes.read(), &signals, entities, suggestions), words.len())
        };
        let tagged = (inputs, &corrections).into_par_iter().with_min_len(TEXTS_PER_TASK).map(tag);
        let (results, words): (_, Vec<_>) = tagged.unzip();
        Tagged { results, tokens: words.iter().sum(), repeats: 0 }
    }

    fn tag_scored(
        &self,
        model: &ServedModel,
        inputs: &[Input],
        given: Option<&[Vec<ByteSpan>]>,
        deadline: Option<Instant>,
    ) -> Result<Tagged> {
        let kb = self.kb.current();
        let corrections = self.corrections.of(inputs.iter().map(|input| input.text.as_str()));
        let rules = &*self.corrections.rules();
        let search = |input: &Input| {
            let words = words(&input.text);
            (kb.search(&input.text, &words, model.casing()), words)
        };
        let (listed, words): (Vec<_>, Vec<_>) = inputs.par_iter().with_min_len(TEXTS_PER_TASK).map(search).unzip();
        let given_in = |index: usize| given.map(|given| given[index].as_slice());

        let wanted_in = |index: usize| wanted_spans(&listed[index], &corrections[index], given_in(index));
        let wanted: Vec<_> = (0..inputs.len()).map(wanted_in).collect();
        let queries: Vec<_> =
            inputs.iter().zip(&wanted).map(|(input, wanted)| Query { text: &input.text, wanted }).collect();
        let CascadeScores { texts, repeats } = model.score(&queries, deadline)?;

        let resolvers: Vec<_> =
            model.models().map(|model| Resolver::new(model, kb.types(), self.options.list_weight)).collect();
        let result = |index: usize| {
            let TextScores { scored, model_index } = &texts[index];
            let signals = Signals {
                boundaries: Boundaries { text: &inputs[index].text, words: &words[index] },
                listed: &listed[index],
                scored: &scored.spans,
                corrections: &corrections[index],
                rules,
            };
            self.resolve(&inputs[index], &resolvers[*model_index], &signals, given_in(index), &kb)
        };
        let results = (0..inputs.len()).into_par_iter().with_min_len(TEXTS_PER_TASK).map(result).collect();
        Ok(Tagged { results, tokens: texts.iter().map(|text| text.scored.tokens).sum(), repeats })
    }

    fn resolve<'a>(
        &self,
        input: &Input,
        resolver: &Resolver<'a>,
        signals: &Signals<'a>,
        given: Option<&[ByteSpan]>,
        kb: &KnowledgeBase,
    ) -> TagResult {
        let builder = ResultBuilder::new(input, &self.options, Some(resolver.model_version));
        let entities = resolver.predictions(signals);
        let suggestions = match given {
            Some(given) => {
                let others = given.iter().filter(|&&span| entities.iter().all(|entity| entity.span != span));
                Some(others.filter_map(|&span| resolver.suggestion(signals, span)).collect())
            }
            None => self.suggests().then(|| resolver.suggestions(signals, &entities, self.budget_of(&builder.id))),
        };
        builder.finish(kb, &self.corrections.votes.read(), signals, entities, suggestions)
    }

    fn suggests(&self) -> bool {
        self.options.suggestions > 0
    }

    fn budget_of(&self, result_id: &str) -> usize {
        if ask::may_suggest(result_id, self.options.suggestion_share) { self.options.suggestions } else { 0 }
    }
}

/// The spans that the model must score however unlikely it finds them, sorted.
fn wanted_spans(listed: &SearchResult, corrections: &[Correction], given: Option<&[ByteSpan]>) -> Vec<ByteSpan> {
    let mut spans: Vec<_> = listed.matches.iter().map(|found| found.span).collect();
    spans.extend(corrections.iter().map(Correction::span));
    spans.extend(given.unwrap_or_default());
    spans.sort_unstable();
    spans.dedup();
    spans
}
