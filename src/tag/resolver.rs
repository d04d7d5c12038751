//! Weighs the list's matches against the model's scores, and resolves overlaps.

use super::cache::CachedModel;
use super::document::{self, Mention};
use super::prediction::{Prediction, TypeScore};
use super::signals::Signals;
use crate::kb::Match;
use crate::model::{Authority, Level, ScoredSpan, keep_best};
use crate::records::{Correction, Origin};
use crate::text::ByteSpan;

/// A suggestion has at least this chance of being an entity.
const LEAST_TO_SUGGEST: f32 = 0.1;
/// The score that a longer name needs to replace a match at [`Level::Lengthen`].
const SURE_OF_A_LONGER_NAME: f32 = 0.8;
/// And that which any name needs at [`Level::AddSure`].
const SURE_OF_A_NAME: f32 = 0.9;
/// Below this score, a mention takes the type of a sure one of the same name.
const OPEN_TO_ANOTHER_TYPE: f32 = 0.7;

pub struct Resolver<'a> {
    pub model_version: &'a str,
    /// The model's types in its own order, then those that only the list knows.
    types: Vec<&'a str>,
    model_types: usize,
    /// For each of `types`. One that is back in the list is not retired.
    is_retired: Vec<bool>,
    authority: &'a Authority,
    /// For each of `types`, the score from which it may add a name that the list lacks.
    least_to_add: Vec<f32>,
    list_weight: f32,
}

impl<'a> Resolver<'a> {
    pub fn new(model: &'a CachedModel, list_types: &'a [String], list_weight: f32) -> Self {
        let (model_types, authority) = (model.types(), model.authority());
        let only_listed = list_types.iter().filter(|name| !model_types.contains(name));
        let types = model_types.iter().chain(only_listed);
        let is_retired = |name: &String| authority.retired_types.contains(name) && !list_types.contains(name);
        let least_to_add = |name: &String| match authority.level(name) {
            _ if is_retired(name) => f32::INFINITY,
            _ if list_weight == 0.0 => 0.0,
            Level::Nothing if list_types.contains(name) => f32::INFINITY,
            Level::AddSure if !list_types.is_empty() => SURE_OF_A_NAME,
            _ => 0.0,
        };
        Self {
            model_version: model.version(),
            is_retired: types.clone().map(is_retired).collect(),
            least_to_add: types.clone().map(least_to_add).collect(),
            types: types.map(String::as_str).collect(),
            model_types: model_types.len(),
            authority,
            list_weight,
        }
    }

    /// One text's entities, in order and without overlaps.
    pub fn predictions(&self, signals: &Signals<'a>) -> Vec<Prediction<'a>> {
        let listed = signals.listed.matches.iter().filter_map(|found| self.listed(signals, found));
        let added = signals.scored.iter().filter_map(|scored| self.added(signals, scored));
        let found = signals.resolve_overlaps(listed.chain(added), |span| self.predict(signals, span));
        let found = signals.with_listed_short_forms(self.with_further_mentions(signals, found));
        signals.with_rules(found, |span| self.predict(signals, span))
    }

    fn with_further_mentions(&self, signals: &Signals<'a>, found: Vec<Prediction<'a>>) -> Vec<Prediction<'a>> {
        let mut further = Vec::new();
        for Mention { span, follows, is_short_form } in document::further_mentions(signals.boundaries, &found) {
            let source = &found[follows].ranking;
            let gives_way = |other: &Prediction| {
                let best = &other.ranking[0];
                let is_outranked = best.name != source[0].name && (is_short_form || best.score < OPEN_TO_ANOTHER_TYPE);
                other.span == span && other.origin == Origin::Model && is_outranked
            };
            let later = found[found.partition_point(|other| other.span.end <= span.start)..].iter();
            let has_room = later.take_while(|other| other.span.start < span.end).all(gives_way);
            if has_room && self.may_add(signals, span, &source[0]) && !Correction::decide(signals.corrections, span) {
                let prediction = Prediction { span, ranking: source.clone(), origin: Origin::Model, listed: None };
                further.push(signals.without_blocked_types(prediction));
            }
        }
        if further.is_empty() {
            return found;
        }
        let mut all = keep_best(further, |prediction| (prediction.span, prediction.priority()));
        let replaced = Vec::from_iter(all.iter().map(|prediction| prediction.span));
        all.extend(found.into_iter().filter(|prediction| replaced.binary_search(&prediction.span).is_err()));
        all.sort_by_key(|prediction| prediction.span);
        all
    }

    fn may_add(&self, signals: &Signals, span: ByteSpan, &TypeScore { name, score }: &TypeScore) -> bool {
        let index = self.types[..self.model_types].iter().position(|known| *known == name);
        index.is_some_and(|index| score >= self.least_to_add[index])
            && self.is_free(signals, span, score)
            && signals.is_open(span)
            && !signals.listed.blocked_types(span).contains(&name)
    }

    /// A name that the list lacks, if the model finds it and may add it.
    fn added(&self, signals: &Signals<'a>, scored: &ScoredSpan) -> Option<Prediction<'a>> {
        let (index, score) = scored.entity()?;
        let may_add = self.may_add(signals, scored.span, &TypeScore { name: self.types[index], score });
        may_add.then(|| signals.without_blocked_types(self.unlisted(scored.span, &scored.probabilities)))
    }

    /// Whether the matches that `span` overlaps leave room for a name of the model's own.
    fn is_free(&self, signals: &Signals, span: ByteSpan, score: f32) -> bool {
        let matches = &signals.listed.matches;
        let later = matches[matches.partition_point(|found| found.span.end <= span.start)..].iter();
        later.take_while(|found| found.span.start < span.end).all(|found| match self.level(signals, found) {
            _ if found.span == span => false,
            Level::Overrule => true,
            Level::Lengthen => {
                span.start <= found.span.start && found.span.end <= span.end && score >= SURE_OF_A_LONGER_NAME
            }
            Level::Add | Level::AddSure | Level::Nothing => false,
        })
    }

    /// What the model may do with a match.
    fn level(&self, signals: &Signals, found: &Match) -> Level {
        let is_disputed = self.authority.disputed_names.contains(found.span.of(signals.boundaries.text));
        let of = |name: &str| {
            if found.is_pinned() || !self.types[..self.model_types].contains(&name) {
                Level::Nothing
            } else if is_disputed || self.list_weight == 0.0 {
                // With no weight for the list, the user has asked for the model alone.
                Level::Overrule
            } else {
                self.authority.level(name)
            }
        };
        found.leading_types().into_iter().map(of).min().unwrap_or(Level::Nothing)
    }

    fn finds(&self, scored: &ScoredSpan) -> bool {
        scored.entity().is_some_and(|(index, _)| !self.is_retired[index])
    }

    /// The chance that it is an entity of a type that is still given.
    fn chance(&self, probabilities: &[f32]) -> f32 {
        probabilities.iter().zip(&self.is_retired).filter(|(_, is_retired)| !**is_retired).map(|(p, _)| p).sum()
    }

    /// A span to ask about, if there is any type to offer.
    pub fn suggestion(&self, signals: &Signals<'a>, span: ByteSpan) -> Option<Prediction<'a>> {
        Some(self.predict(signals, span)).filter(|prediction| !prediction.ranking.is_empty())
    }

    /// What the list and the model make of any span, however unlikely.
    fn predict(&self, signals: &Signals<'a>, span: ByteSpan) -> Prediction<'a> {
        signals.match_at(span).and_then(|found| self.listed(signals, found)).unwrap_or_else(|| {
            let probabilities = signals.score_of(span).map_or(&[][..], |scored| &scored.probabilities);
            signals.without_blocked_types(self.unlisted(span, probabilities))
        })
    }

    /// Up to `most` spans that came nearest to being among `predictions`, in text order.
    pub fn suggestions(&self, signals: &Signals<'a>, predictions: &[Prediction], most: usize) -> Vec<Prediction<'a>> {
        let is_found = |span| predictions.binary_search_by_key(&span, |prediction| prediction.span).is_ok();
        let mut open = Vec::new();
        for ScoredSpan { span, probabilities } in signals.scored {
            let (span, chance) = (*span, self.chance(probabilities));
            if chance < LEAST_TO_SUGGEST || is_found(span) {
                continue;
            }
            let is_ruled = signals.rules.on(span.of(signals.boundaries.text)).is_some();
            if !is_ruled && !Correction::decide(signals.corrections, span) && signals.is_open(span) {
                open.push((span, chance));
            }
        }
        open.sort_by(|a, b| b.1.total_cmp(&a.1));
        open.truncate(most);
        open.sort_by_key(|&(span, _)| span);
        open.into_iter().filter_map(|(span, _)| self.suggestion(signals, span)).collect()
    }

    fn unlisted(&self, span: ByteSpan, probabilities: &[f32]) -> Prediction<'a> {
        let ranking = self.rank(&[], |index| probabilities.get(index).copied().unwrap_or(0.0));
        Prediction { span, ranking, origin: Origin::Model, listed: None }
    }

    fn listed(&self, signals: &Signals<'a>, found: &'a Match<'a>) -> Option<Prediction<'a>> {
        let (names, scored) = (found.leading_types(), signals.score_of(found.span));
        let listed: Vec<_> = (0..self.types.len()).filter(|&index| names.contains(&self.types[index])).collect();
        let probabilities = scored.map_or(&[][..], |scored| &scored.probabilities);
        let level = self.level(signals, found);
        let weight = match scored {
            None => 1.0,
            Some(_) if found.is_pinned() => 1.0,
            Some(_) if level < Level::Overrule => self.list_weight.max(0.5),
            Some(_) => self.list_weight,
        };
        let origin = if scored.is_some_and(|scored| self.finds(scored)) { Origin::Both } else { Origin::Kb };

        // A young model doubts most names that it has not met, so dropping one takes near certainty.
        let least_probability = (1.0 - 2.0 * weight).max(0.0).powi(2);
        if origin == Origin::Kb && probabilities.iter().sum::<f32>() < least_probability {
            return None;
        }
        let shares = list_shares(&listed, probabilities, self.types.len());
        let model = |index: usize| probabilities.get(index).copied().unwrap_or(0.0);
        let mut ranking = self.rank(&listed, |index| (1.0 - weight) * model(index) + weight * shares[index]);
        // To choose among a name's types, it must have shown that it knows them all.
        let open = match level {
            Level::Overrule => &self.types[..],
            Level::Lengthen => &names[..],
            _ if found.is_pinned() => &names[..],
            Level::Add | Level::AddSure | Level::Nothing => &names[..1],
        };
        if !open.contains(&ranking[0].name) {
            let in_list_order = names.iter().filter_map(|name| self.types.iter().position(|one| one == name));
            let even = |index| f32::from(listed.contains(&index)) / listed.len() as f32;
            ranking = self.rank(&in_list_order.collect::<Vec<_>>(), even);
        }
        Some(signals.without_blocked_types(Prediction { span: found.span, ranking, origin, listed: Some(found) }))
    }

    /// Ties go to the `listed` types.
    fn rank(&self, listed: &[usize], score: impl Fn(usize) -> f32) -> Vec<TypeScore<'a>> {
        let others = (0..self.types.len()).filter(|&index| !listed.contains(&index) && !self.is_retired[index]);
        let ranked = |index| TypeScore { name: self.types[index], score: score(index).clamp(0.0, 1.0) };
        let mut ranking: Vec<_> = listed.iter().copied().chain(others).map(ranked).collect();
        ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranking
    }
}

/// Shares 1 among the `listed` types in proportion to the model's probabilities, or evenly if it gives them none.
/// A type that the model does not know keeps its even share, since the model's silence says nothing against it.
fn list_shares(listed: &[usize], probabilities: &[f32], types: usize) -> Vec<f32> {
    let known = listed.iter().filter_map(|&index| probabilities.get(index));
    let known_share = known.clone().count() as f32 / listed.len() as f32;
    let total: f32 = known.sum();
    let mut shares = vec![0.0; types];
    for &index in listed {
        shares[index] = match probabilities.get(index) {
            Some(probability) if total > 0.0 => known_share * (probability / total),
            _ => 1.0 / listed.len() as f32,
        };
    }
    shares
}
