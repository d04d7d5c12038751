//! What the list, the model and people say about one text.

use super::prediction::Prediction;
use super::{corrections, document};
use crate::feedback::rules::Rules;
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
    pub rules: &'a Rules,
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
        let unknown = |span| Prediction { span, ranking: Vec::new(), origin: Origin::Feedback, listed: None };
        let predict = |span| self.match_at(span).map_or_else(|| unknown(span), Prediction::from_list);
        let found = if self.corrections.is_empty() { listed.collect() } else { self.resolve_overlaps(listed, predict) };
        self.with_rules(self.with_listed_short_forms(found), predict)
    }

    /// Rules outrank all but the text's own corrections. `found` is in text order, as is the result.
    pub fn with_rules(
        &self,
        mut found: Vec<Prediction<'a>>,
        predict: impl Fn(ByteSpan) -> Prediction<'a>,
    ) -> Vec<Prediction<'a>> {
        if self.rules.is_empty() {
            return found;
        }
        let mut ruled = self.rules.places(self.boundaries, &Vec::from_iter(found.iter().map(|one| one.span)));
        ruled.retain(|&(span, _)| !Correction::decide(self.corrections, span));
        found.retain(|one| {
            let next = ruled.get(ruled.partition_point(|(span, _)| span.end <= one.span.start));
            next.is_none_or(|(span, _)| !span.overlaps(one.span))
        });
        found.extend(ruled.into_iter().filter_map(|(span, rule)| corrections::apply(&rule.kind, predict(span))));
        found.sort_by_key(|prediction| prediction.span);
        found
    }

    /// The id that people have given `prediction`, in this text or by a rule.
    pub fn picked_id(&self, prediction: &Prediction) -> Option<&'a str> {
        match self.corrections.binary_search_by_key(&prediction.span, Correction::span) {
            Ok(place) if self.corrections[place].link.is_some() => Some(&self.corrections[place].link.as_ref()?.kb_id),
            _ if prediction.origin != Origin::Feedback => None,
            _ => self.rules.on(prediction.span.of(self.boundaries.text))?.id_as(prediction.ranking[0].name),
        }
    }

    /// Adds the surnames and abbreviations of the list's entries, which need no model.
    pub fn with_listed_short_forms(&self, mut found: Vec<Prediction<'a>>) -> Vec<Prediction<'a>> {
        let mut added = Vec::new();
        for document::Mention { span, follows, .. } in document::short_forms_of_entries(self.boundaries, &found) {
            let ranking = found[follows].ranking.clone();
            let is_blocked = self.listed.blocked_types(span).contains(&ranking[0].name);
            if self.is_open(span) && !is_blocked && !Correction::decide(self.corrections, span) {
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
        let corrected = self.corrections.iter().filter_map(|one| corrections::apply(&one.kind, predict(one.span())));
        let open = candidates.filter(|candidate| !Correction::decide(self.corrections, candidate.span));
        keep_best(corrected.chain(open).collect(), |prediction| (prediction.span, prediction.priority()))
    }
}
