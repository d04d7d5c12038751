//! Text in, result out: the one tagger behind files and Kafka. Knows nothing of either.

mod ask;
mod cache;
mod cascade;
mod judge;
mod options;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Instant;

use anyhow::Result;
use chrono::{DateTime, Utc};
use rayon::prelude::*;

use crate::cores;
use crate::kb::{KnowledgeBase, Match};
use crate::model::{self, Query, Scored, Scorer};
use crate::records::{self, Candidate, Entity, SCHEMA, Source, TagResult};
use crate::text::{ByteSpan, Offsets, words};
use cache::CachedModel;
use cascade::Answers;
pub use cascade::Served;
use judge::{Finding, Judge};
pub use options::Options;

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
    kb: Arc<KnowledgeBase>,
    options: Options,
    /// Locked only to copy or replace the pointer, never while scoring.
    model: RwLock<Option<Arc<Served>>>,
}

impl Tagger {
    pub fn new(kb: Arc<KnowledgeBase>, options: Options) -> Self {
        Self { kb, options, model: RwLock::new(None) }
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
        let model = Arc::new(Served::new(first, teacher, &self.options));
        let previous = self.model.write().unwrap_or_else(PoisonError::into_inner).replace(model);
        // Freeing the weights takes a while, so it happens after the lock is released.
        drop(previous);
    }

    pub fn model(&self) -> Option<Arc<Served>> {
        self.model.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn tag(&self, inputs: &[Input]) -> Result<Tagged> {
        self.tag_by(self.model().as_deref(), inputs, None)
    }

    /// [`Self::tag`] for a caller that has sized its batch for this [`Self::model`]. A cascade hurries if the inputs
    /// have been `waiting_since` long ago.
    pub fn tag_by(&self, model: Option<&Served>, inputs: &[Input], waiting_since: Option<Instant>) -> Result<Tagged> {
        cores::tagging(|| match model {
            Some(model) => self.tag_with(model, inputs, waiting_since.map(|since| since + self.options.cascade_lag())),
            None => Ok(self.tag_from_list(inputs)),
        })
    }

    fn tag_from_list(&self, inputs: &[Input]) -> Tagged {
        let tag = |input: &Input| {
            let words = words(&input.text);
            let matches = self.kb.find_among(&input.text, &words);
            (self.result(input, matches.iter().map(Finding::from_list).collect(), None), words.len())
        };
        let (results, words): (_, Vec<_>) = inputs.par_iter().with_min_len(TEXTS_PER_TASK).map(tag).unzip();
        Tagged { results, tokens: words.iter().sum(), repeats: 0 }
    }

    fn tag_with(&self, model: &Served, inputs: &[Input], deadline: Option<Instant>) -> Result<Tagged> {
        let matches: Vec<Vec<Match>> =
            inputs.par_iter().with_min_len(TEXTS_PER_TASK).map(|input| self.kb.find(&input.text)).collect();
        let wanted: Vec<Vec<ByteSpan>> =
            matches.iter().map(|matches| matches.iter().map(|found| found.span).collect()).collect();
        let queries: Vec<_> =
            inputs.iter().zip(&wanted).map(|(input, wanted)| Query { text: &input.text, wanted }).collect();
        let Answers { scored, repeats } = model.score(&queries, deadline)?;

        let judge =
            |model| (Judge::new(CachedModel::types(model), self.kb.types(), self.options.list_weight), model.version());
        let judges: Vec<_> = model.models().map(judge).collect();
        let result = |(input, matches, (scored, by)): (_, &Vec<Match>, &(Arc<Scored>, usize))| {
            let (judge, version) = &judges[*by];
            self.result(input, judge.findings(matches, &scored.spans), Some(version))
        };
        let results = (inputs, &matches, &scored).into_par_iter().with_min_len(TEXTS_PER_TASK).map(result).collect();
        Ok(Tagged { results, tokens: scored.iter().map(|(text, _)| text.tokens).sum(), repeats })
    }

    fn result(&self, input: &Input, findings: Vec<Finding>, model_version: Option<&str>) -> TagResult {
        let id = records::result_id(&input.source, input.time, &input.text);
        let offsets = Offsets::new(&input.text);
        let entity = |Finding { span, ranking, origin, kb_ids }| {
            let (code_points, utf16) = (offsets.code_points(span), offsets.utf16(span));
            let ask = match model_version {
                Some(version) => ask::draw(&ranking, &self.options, ask::seed(&id, span, version)),
                None => ask::all(&ranking),
            };
            let candidates: Vec<_> = ranking[..ask.types.len()]
                .iter()
                .map(|ranked| Candidate { r#type: ranked.name.into(), score: ranked.score })
                .collect();
            Entity {
                id: records::entity_id(&id, code_points, &ask),
                start: code_points.start,
                end: code_points.end,
                utf8: [span.start, span.end],
                utf16: [utf16.start, utf16.end],
                text: span.of(&input.text).into(),
                r#type: ranking[0].name.into(),
                score: ranking[0].score,
                origin,
                kb_ids,
                candidates,
                ask,
            }
        };
        let entities = findings.into_iter().map(entity).collect();
        TagResult {
            schema: SCHEMA,
            id,
            time: input.time,
            source: input.source.clone(),
            text: self.options.include_text.then(|| input.text.clone()),
            model_version: model_version.map(Into::into),
            kb_version: self.kb.version().map(Into::into),
            entities,
        }
    }
}
