//! What the list, the model and people say about one text.

use super::prediction::Prediction;
use super::{corrections, document};
use crate::kb::{Match, SearchResult};
use crate::model::{ScoredSpan, keep_best};
use crate::records::{Correction, Origin};
use crate::text::{Boundaries, ByteSpan};

/// Each part is sorted by span.
pub struct Signals<'a> {
    pub boundaries: Boundaries<'a>,
    pub listed: &'a SearchResult<'a>,
    pub scored: &'a [ScoredSpan],
    pub corrections: &'a [Correction],
}

impl<'a> Signals<'a> {
    pub fn match_at(&self, span: ByteSpan) -> Option<&'a Match<'a>> {
        let matches = &self.listed.matches;
        Some(&matches[matches.binary_search_by_key(&span, |found| found.span).ok()?])
    }

    pub fn score_of(&self, span: ByteSpan) -> Option<&'a ScoredSpan> {
        Some(&self.scored[self.scored.binary_search_by_key(&span, |scored| scored.span).ok()?])
    }

    /// Whether the model may name `span`.
    pub fn is_open(&self, span: ByteSpan) -> bool {
        !self.listed.blocks(span) && (self.match_at(span).is_some() || self.boundaries.allow_span(span))
    }

    pub fn without_blocked_types(&self, mut prediction: Prediction<'a>) -> Prediction<'a> {
        let blocked = self.listed.blocked_types(prediction.span);
        prediction.ranking.retain(|ranked| !blocked.contains(&ranked.name));
        prediction
    }

    /// The entities where there is no model.
    pub fn list_predictions(&self) -> Vec<Prediction<'a>> {
        let listed = self.listed.matches.iter().map(Prediction::from_list);
        if self.corrections.is_empty() {
            return listed.collect();
        }
        let unknown = |span| Prediction { span, ranking: Vec::new(), origin: Origin::Feedback, listed: None };
        self.resolve_overlaps(listed, |span| self.match_at(span).map_or_else(|| unknown(span), Prediction::from_list))
    }

    /// Adds the surnames and abbreviations of the list's entries, which need no model.
    pub fn with_listed_short_forms(&self, mut found: Vec<Prediction<'a>>) -> Vec<Prediction<'a>> {
        let mut added = Vec::new();
        for document::Mention { span, follows, .. } in document::short_forms_of_entries(self.boundaries, &found) {
            let ranking = found[follows].ranking.clone();
            let is_blocked = self.listed.blocked_types(span).contains(&ranking[0].name);
            if self.is_open(span) && !is_blocked && !corrections::decide(self.corrections, span) {
                added.push(self.without_blocked_types(Prediction { span, ranking, origin: Origin::Kb, listed: None }));
            }
        }
        if !added.is_empty() {
            found.extend(keep_best(added, |prediction| (prediction.span, prediction.priority())));
            found.sort_by_key(|prediction| prediction.span);
        }
        found
    }

    /// The corrections, and the best of the `candidates` that they leave open.
    pub fn resolve_overlaps(
        &self,
        candidates: impl Iterator<Item = Prediction<'a>>,
        predict: impl Fn(ByteSpan) -> Prediction<'a>,
    ) -> Vec<Prediction<'a>> {
        let corrected = self.corrections.iter().filter_map(|one| corrections::apply(one, predict(one.span())));
        let open = candidates.filter(|candidate| !corrections::decide(self.corrections, candidate.span));
        keep_best(corrected.chain(open).collect(), |prediction| (prediction.span, prediction.priority()))
    }
}
