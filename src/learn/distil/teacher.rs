//! A transformer that no longer changes, and whose scores a student learns.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::feedback::Label;
use crate::learn::data::UNSCORED;
use crate::learn::gate::Incumbent;
use crate::learn::{Setup, TrainingItem};
use crate::model::{Model, Options, Query, ScoredSpan, Scorer, Snapshot, SpanLogits, entities};
use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

#[derive(Clone)]
pub struct Teacher {
    pub snapshot: Arc<Snapshot>,
    pub(super) model: Arc<Model>,
}

impl Teacher {
    pub fn new(snapshot: Arc<Snapshot>, setup: &Setup) -> Result<Self> {
        let Snapshot { definition, weights, card, .. } = &*snapshot;
        ensure!(!definition.shape.is_light(), "a teacher must be a transformer, and this model is light");
        let name = format!("the teacher of step {}", card.steps);
        // It is asked with no list, so nothing would keep a listed name from exiting.
        let options = Options { early_exit: false, ..setup.model.clone() };
        Ok(Self { model: Arc::new(Model::new(name, definition, weights, &options)?), snapshot })
    }

    pub fn as_incumbent(&self) -> Incumbent {
        Incumbent::new(self.model.clone(), &self.snapshot.card)
    }

    /// Each text with the names that the teacher finds in it.
    pub fn label<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Result<Vec<Labelled>> {
        let queries: Vec<_> = texts.map(|text| Query { text, wanted: &[] }).collect();
        let retired = &self.model.authority().retired_types;
        let mut labelled = Vec::new();
        for (query, scored) in queries.iter().zip(self.model.score(&queries)?) {
            let mut entities = self.names(&scored.spans);
            entities.retain(|(_, name)| !retired.contains(name));
            labelled.push(Labelled { text: query.text.into(), entities });
        }
        Ok(labelled)
    }

    fn names(&self, scored: &[ScoredSpan]) -> Vec<(ByteSpan, String)> {
        entities(scored).into_iter().map(|(span, index, _)| (span, self.model.types()[index].clone())).collect()
    }

    /// `items` with the teacher's names in place of their labels, and its scores for `types`.
    pub(super) fn score(&self, items: &[&TrainingItem], types: &[String]) -> Result<Vec<TrainingItem>> {
        let queries: Vec<_> = items.iter().map(|item| Query { text: item.text(), wanted: &[] }).collect();
        let known = self.model.types();
        let columns: Vec<_> = types.iter().map(|name| known.iter().position(|known| known == name)).collect();
        let mut scored = Vec::new();
        for (&item, logits) in items.iter().zip(self.model.logits(&queries)?) {
            let names = self.names(&self.model.decoding.decode(&logits.spans, &[]));
            let mut item = item.clone();
            item.example.labels = names.into_iter().map(|(span, name)| Label::new(span, name)).collect();
            item.example.is_unlabelled = false;
            item.teacher_scores = Some(logits.spans.iter().map(|span| self.calibrated(span, &columns)).collect());
            scored.push(item);
        }
        Ok(scored)
    }

    /// `columns` has, for each of the student's types, its index among the teacher's.
    fn calibrated(&self, logits: &SpanLogits, columns: &[Option<usize>]) -> SpanLogits {
        let bias = self.model.decoding.entity_bias;
        let margins = columns.iter().map(|column| column.map_or(UNSCORED, |index| logits.margins[index] + bias));
        SpanLogits { span: logits.span, margins: margins.collect() }
    }
}
