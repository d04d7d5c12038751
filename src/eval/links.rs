//! How often ids are right: on the entities that were found, and on the gold spans.

use serde::Serialize;

use super::percent;
use crate::link::Link;
use crate::records::Entity;
use crate::text::ByteSpan;
use crate::text::corpus::KbIds;

const SURE: f32 = 0.9;

#[derive(Clone, Copy, Default, Serialize)]
pub struct LinkCounts {
    pub linked: usize,
    pub correct: usize,
    /// Of those, the ones with a `link_score` from 0.9.
    sure: usize,
    sure_correct: usize,
}

impl LinkCounts {
    fn add(&mut self, id: &str, score: f32, gold: Option<&Vec<String>>) {
        let is_correct = gold.is_some_and(|ids| ids.iter().any(|right| right == id));
        self.linked += 1;
        self.correct += usize::from(is_correct);
        self.sure += usize::from(score >= SURE);
        self.sure_correct += usize::from(score >= SURE && is_correct);
    }
}

#[derive(Default, Serialize)]
pub struct LinkCounter {
    /// The gold entities that have ids.
    pub gold: usize,
    /// Span, type and id must all be right.
    pub found: LinkCounts,
    /// Of the gold entities that have ids, if their spans and types are given.
    pub given: LinkCounts,
}

/// From 0 to 100.
#[derive(Serialize)]
pub struct LinkReport {
    pub linked_precision: f64,
    pub linked_recall: f64,
    pub linked_f1: f64,
    /// The share of the gold entities with ids that get a right one, if their spans and types are given.
    pub link_accuracy: f64,
    pub links: LinkCounter,
}

impl LinkCounter {
    /// Counts one text. `given` has a link for each of `labels`.
    pub fn add(&mut self, found: &[Entity], labels: &[(ByteSpan, String)], given: &[Option<Link>], gold: &KbIds) {
        for entity in found {
            let Some((id, score)) = entity.kb_id.as_ref().zip(entity.link_score) else { continue };
            self.found.add(id, score, gold.get(&(entity.span(), entity.r#type.clone())));
        }
        for (ids, link) in labels.iter().zip(given).filter_map(|(label, link)| Some((gold.get(label)?, link))) {
            self.gold += 1;
            link.iter().for_each(|link| self.given.add(&link.id, link.score, Some(ids)));
        }
    }

    /// None if the gold has no ids.
    pub fn report(self) -> Option<LinkReport> {
        let correct = self.found.correct as f64;
        (self.gold > 0).then(|| LinkReport {
            linked_precision: percent(correct, self.found.linked),
            linked_recall: percent(correct, self.gold),
            linked_f1: percent(2.0 * correct, self.gold + self.found.linked),
            link_accuracy: percent(self.given.correct as f64, self.gold),
            links: self,
        })
    }
}
