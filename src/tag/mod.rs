//! Text in, result out: the one tagger behind files and Kafka. Knows nothing of either.

mod ask;
mod cache;
mod cascade;
mod corrections;
mod document;
mod options;
mod prediction;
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
use arc_swap::ArcSwapOption;
use chrono::{DateTime, Utc};
use rayon::prelude::*;

use crate::kb::{Casing, KnowledgeBase, SearchResult, SharedKb};
use crate::link::{Link, Mention};
use crate::model::{self, Query, Scorer};
use crate::records::{Correction, Source, TagResult};
use crate::runtime::cores;
use crate::text::{Boundaries, ByteSpan, words};
pub use cascade::ServedModel;
use cascade::{CascadeScores, TextScores};
pub use corrections::CorrectedTexts;
pub use options::Options;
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
    model: ArcSwapOption<ServedModel>,
    pretrained: Option<Arc<dyn Scorer>>,
    pub corrections: CorrectedTexts,
}

impl Tagger {
    pub fn new(kb: impl Into<SharedKb>, options: Options) -> Self {
        Self {
            kb: kb.into(),
            options,
            model: ArcSwapOption::empty(),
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
        let (model, teacher) = match self.options.cascade {
            true => folder.load_with_teacher(options)?,
            false => (folder.load(options)?, None),
        };
        if self.options.cascade && teacher.is_none() {
            tracing::warn!("model {} has no teacher to use, so it answers every text itself", model.version());
        }
        self.set_models(model, teacher.map(|teacher| teacher as Arc<dyn Scorer>));
        Ok(())
    }

    pub fn set_model(&self, model: Arc<dyn Scorer>) {
        self.set_models(model, None);
    }

    /// Takes effect with the next batch. One in progress finishes on the models it began with.
    fn set_models(&self, first: Arc<dyn Scorer>, teacher: Option<Arc<dyn Scorer>>) {
        let whole = |model| Supplemented::if_needed(model, self.pretrained.as_ref());
        self.model.store(Some(Arc::new(ServedModel::new(whole(first), teacher.map(whole), &self.options))));
    }

    pub fn model(&self) -> Option<Arc<ServedModel>> {
        self.model.load_full()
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
