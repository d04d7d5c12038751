//! Tags labelled sentences, and scores the results.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use chrono::DateTime;

use super::{Report, ScoreCounter};
use crate::kb::KnowledgeBase;
use crate::model::Scorer;
use crate::records::{Source, TagResult};
use crate::tag::{self, Input, Tagger};
use crate::text::corpus::Labelled;

pub struct Evaluator {
    pub kb: Arc<KnowledgeBase>,
    pub options: tag::Options,
    pub sentences: Vec<Labelled>,
}

impl Evaluator {
    /// The list with `model`, or alone: its report, and a result for each sentence. A type that no sentence has is
    /// left out of both, since the labels say nothing of it.
    pub fn evaluate(&self, model: Option<Arc<dyn Scorer>>) -> Result<(Report, Vec<TagResult>)> {
        let tagger = Tagger::new(self.kb.clone(), self.options.clone());
        if let Some(model) = model {
            tagger.set_model(model);
        }
        let inputs: Vec<_> = self.sentences.iter().map(input).collect();
        let mut results = tagger.tag(&inputs)?.results;

        let types: BTreeSet<_> = self.sentences.iter().flat_map(|one| &one.entities).map(|(_, name)| name).collect();
        let mut counter = ScoreCounter::default();
        for (result, gold) in results.iter_mut().zip(&self.sentences) {
            result.entities.retain(|entity| types.contains(&entity.r#type));
            counter.add(&result.entities, &gold.entities);
        }
        Ok((counter.report(), results))
    }
}

fn input(sentence: &Labelled) -> Input {
    Input { source: Source::default(), time: DateTime::UNIX_EPOCH, text: sentence.text.clone() }
}
