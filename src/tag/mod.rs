//! Text in, result out: the one tagger behind files and Kafka. Knows nothing of either.

mod ask;
mod cache;
mod cascade;
mod corrections;
mod judge;
mod options;
mod result;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use parking_lot::RwLock;
use rayon::prelude::*;

use crate::kb::SharedKb;
use crate::model::{self, Query, Scorer};
use crate::records::{Correction, Source, TagResult};
use crate::runtime::cores;
use crate::text::{ByteSpan, words};
use cascade::Answers;
pub use cascade::ServedModel;
pub use corrections::CorrectedTexts;
use judge::{Evidence, Judge};
pub use options::Options;
use result::Draft;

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
    /// Locked only to copy or replace the pointer, never while scoring.
    model: RwLock<Option<Arc<ServedModel>>>,
    pub corrections: CorrectedTexts,
}

impl Tagger {
    pub fn new(kb: impl Into<SharedKb>, options: Options) -> Self {
        Self { kb: kb.into(), options, model: RwLock::new(None), corrections: CorrectedTexts::default() }
    }

    /// Serves the model at `path`, in a cascade with its teacher if the settings ask for one.
    pub fn load_model(&self, path: &Path, options: &model::Options) -> Result<()> {
        let (model, teacher) = match self.options.cascade {
            true => model::load_with_teacher(path, options)?,
            false => (model::load(path, options)?, None),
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
        let model = Arc::new(ServedModel::new(first, teacher, &self.options));
        let previous = self.model.write().replace(model);
        // Freeing the weights takes a while, so it happens after the lock is released.
        drop(previous);
    }

    pub fn model(&self) -> Option<Arc<ServedModel>> {
        self.model.read().clone()
    }

    pub fn tag(&self, inputs: &[Input]) -> Result<Tagged> {
        self.tag_with(self.model().as_deref(), inputs, None)
    }

    /// [`Self::tag`] for a caller that has sized its batch for this [`Self::model`]. A cascade hurries if the inputs
    /// have been `waiting_since` long ago.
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

    fn tag_from_list(&self, inputs: &[Input]) -> Tagged {
        let (kb, corrections) =
            (self.kb.current(), self.corrections.of(inputs.iter().map(|input| input.text.as_str())));
        let tag = |(input, corrections): (&Input, &Vec<Correction>)| {
            let words = words(&input.text);
            let evidence =
                Evidence { text: &input.text, listed: &kb.search(&input.text, &words), scored: &[], corrections };
            let (draft, doubtful) = (Draft::new(input, &self.options, None), self.suggests().then(Vec::new));
            (draft.finish(kb.version(), evidence.findings_of_the_list(), doubtful), words.len())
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
        let (kb, corrections) =
            (self.kb.current(), self.corrections.of(inputs.iter().map(|input| input.text.as_str())));
        let search = |input: &Input| kb.search(&input.text, &words(&input.text));
        let listed: Vec<_> = inputs.par_iter().with_min_len(TEXTS_PER_TASK).map(search).collect();
        let wanted_in = |index: usize| {
            let marked = listed[index].matches.iter().map(|found| found.span);
            let marked = marked.chain(corrections[index].iter().map(Correction::span));
            Vec::from_iter(
                marked.chain(given.into_iter().flat_map(|given| given[index].clone())).collect::<BTreeSet<_>>(),
            )
        };
        let wanted: Vec<_> = (0..inputs.len()).map(wanted_in).collect();
        let queries: Vec<_> =
            inputs.iter().zip(&wanted).map(|(input, wanted)| Query { text: &input.text, wanted }).collect();
        let Answers { scored, repeats } = model.score(&queries, deadline)?;

        let judge = |model| (Judge::new(model, kb.types(), self.options.list_weight), model.version());
        let judges: Vec<_> = model.models().map(judge).collect();
        let result = |index: usize| {
            let ((scored, by), listed, corrections) = (&scored[index], &listed[index], &corrections[index]);
            let evidence = Evidence { text: &inputs[index].text, listed, scored: &scored.spans, corrections };
            let (judge, version) = &judges[*by];
            let (draft, found) = (Draft::new(&inputs[index], &self.options, Some(version)), judge.findings(&evidence));
            let doubtful = match given {
                Some(given) => {
                    let others = given[index].iter().filter(|&&span| found.iter().all(|one| one.span != span));
                    Some(others.filter_map(|&span| judge.question(&evidence, span)).collect())
                }
                None => self.suggests().then(|| judge.doubtful(&evidence, &found, self.budget_of(&draft.id))),
            };
            draft.finish(kb.version(), found, doubtful)
        };
        let results = (0..inputs.len()).into_par_iter().with_min_len(TEXTS_PER_TASK).map(result).collect();
        Ok(Tagged { results, tokens: scored.iter().map(|(text, _)| text.tokens).sum(), repeats })
    }

    fn suggests(&self) -> bool {
        self.options.suggestions > 0
    }

    fn budget_of(&self, result_id: &str) -> usize {
        if ask::may_suggest(result_id, self.options.suggestion_share) { self.options.suggestions } else { 0 }
    }
}
