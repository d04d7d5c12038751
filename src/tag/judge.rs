//! Weighs the list's matches against the model's scores, and settles overlaps.

use super::cache::CachedModel;
use super::corrections;
use crate::kb::{Found, Match};
use crate::model::{Authority, Level, ScoredSpan, keep_best};
use crate::records::{Correction, Origin};
use crate::text::ByteSpan;

/// A suggestion has at least this chance of being an entity.
const WORTH_ASKING: f32 = 0.1;
/// The score that a longer name needs to replace a match at [`Level::Lengthen`].
const SURE_OF_A_LONGER_NAME: f32 = 0.8;
/// And that which any name needs at [`Level::AddSure`].
const SURE_OF_A_NAME: f32 = 0.9;

/// All that is known of one text, each part sorted by span.
pub struct Evidence<'a> {
    pub text: &'a str,
    pub listed: &'a Found<'a>,
    pub scored: &'a [ScoredSpan],
    pub corrections: &'a [Correction],
}

impl<'a> Evidence<'a> {
    fn match_at(&self, span: ByteSpan) -> Option<&'a Match<'a>> {
        let matches = &self.listed.matches;
        Some(&matches[matches.binary_search_by_key(&span, |found| found.span).ok()?])
    }

    fn score_of(&self, span: ByteSpan) -> Option<&'a ScoredSpan> {
        Some(&self.scored[self.scored.binary_search_by_key(&span, |scored| scored.span).ok()?])
    }

    fn without_blocked_types(&self, mut finding: Finding<'a>) -> Finding<'a> {
        let blocked = self.listed.blocked_types(finding.span);
        finding.ranking.retain(|ranked| !blocked.contains(&ranked.name));
        finding
    }

    /// The entities where there is no model.
    pub fn findings_of_the_list(&self) -> Vec<Finding<'a>> {
        let listed = self.listed.matches.iter().map(Finding::from_list);
        if self.corrections.is_empty() {
            return listed.collect();
        }
        let unknown = |span| Finding { span, ranking: Vec::new(), origin: Origin::Feedback, listed: None };
        self.settle(listed, |span| self.match_at(span).map_or_else(|| unknown(span), Finding::from_list))
    }

    /// The corrections, and the best of the `claims` that they leave open.
    fn settle(
        &self,
        claims: impl Iterator<Item = Finding<'a>>,
        opinion: impl Fn(ByteSpan) -> Finding<'a>,
    ) -> Vec<Finding<'a>> {
        let corrected = self.corrections.iter().filter_map(|one| corrections::apply(one, opinion(one.span())));
        let open = claims.filter(|claim| !corrections::settle(self.corrections, claim.span));
        keep_best(corrected.chain(open).collect(), |finding| (finding.span, finding.claim()))
    }
}

/// A span that is taken for an entity, or asked about.
pub struct Finding<'a> {
    pub span: ByteSpan,
    /// Every type that it could be given, best first. Never empty.
    pub ranking: Vec<Ranked<'a>>,
    pub origin: Origin,
    pub listed: Option<&'a Match<'a>>,
}

pub struct Ranked<'a> {
    pub name: &'a str,
    pub score: f32,
}

impl<'a> Finding<'a> {
    /// With no model, a name's leading types share the score evenly.
    fn from_list(found: &'a Match<'a>) -> Self {
        let leading = found.leading_types();
        let score = 1.0 / leading.len() as f32;
        let mut ranking = Vec::from_iter(leading.iter().map(|name| Ranked { name, score }));
        if found.is_pinned() {
            let others = found.types().into_iter().filter(|name| !leading.contains(name));
            ranking.extend(others.map(|name| Ranked { name, score: 0.0 }));
        }
        Self { span: found.span, ranking, origin: Origin::Kb, listed: Some(found) }
    }

    /// What overlaps are settled by: a pin, and then the score. Ties go to the list.
    fn claim(&self) -> f32 {
        let score = self.ranking[0].score;
        match self.listed {
            Some(found) if found.is_pinned() => score + 2.0,
            _ if self.origin == Origin::Model => score,
            _ => score.next_up(),
        }
    }
}

pub struct Judge<'a> {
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

impl<'a> Judge<'a> {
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
            is_retired: types.clone().map(is_retired).collect(),
            least_to_add: types.clone().map(least_to_add).collect(),
            types: types.map(String::as_str).collect(),
            model_types: model_types.len(),
            authority,
            list_weight,
        }
    }

    /// One text's entities, in order and without overlaps.
    pub fn findings(&self, evidence: &Evidence<'a>) -> Vec<Finding<'a>> {
        let listed = evidence.listed.matches.iter();
        let listed = listed.filter_map(|found| self.listed(evidence, found));
        let unlisted = evidence
            .scored
            .iter()
            .filter(|scored| {
                scored.entity().is_some_and(|(index, score)| {
                    score >= self.least_to_add[index] && self.is_free(evidence, scored.span, score)
                })
            })
            .filter(|scored| !evidence.listed.blocks(scored.span))
            .map(|scored| self.unlisted(scored.span, &scored.probabilities))
            .filter(|finding| !evidence.listed.blocked_types(finding.span).contains(&finding.ranking[0].name))
            .map(|finding| evidence.without_blocked_types(finding));
        evidence.settle(listed.chain(unlisted), |span| self.opinion(evidence, span))
    }

    /// Whether the matches that `span` overlaps leave room for a name of the model's own.
    fn is_free(&self, evidence: &Evidence, span: ByteSpan, score: f32) -> bool {
        let matches = &evidence.listed.matches;
        let later = matches[matches.partition_point(|found| found.span.end <= span.start)..].iter();
        later.take_while(|found| found.span.start < span.end).all(|found| match self.level(evidence, found) {
            _ if found.span == span => false,
            Level::Overrule => true,
            Level::Lengthen => {
                span.start <= found.span.start && found.span.end <= span.end && score >= SURE_OF_A_LONGER_NAME
            }
            Level::Add | Level::AddSure | Level::Nothing => false,
        })
    }

    /// What the model may do with a match.
    fn level(&self, evidence: &Evidence, found: &Match) -> Level {
        let is_disputed = self.authority.disputed_names.contains(found.span.of(evidence.text));
        let of = |name: &str| match () {
            () if found.is_pinned() || !self.types[..self.model_types].contains(&name) => Level::Nothing,
            // With no weight for the list, the user has asked for the model alone.
            () if is_disputed || self.list_weight == 0.0 => Level::Overrule,
            () => self.authority.level(name),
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
    pub fn question(&self, evidence: &Evidence<'a>, span: ByteSpan) -> Option<Finding<'a>> {
        Some(self.opinion(evidence, span)).filter(|finding| !finding.ranking.is_empty())
    }

    /// What the list and the model make of any span, however unlikely.
    fn opinion(&self, evidence: &Evidence<'a>, span: ByteSpan) -> Finding<'a> {
        evidence.match_at(span).and_then(|found| self.listed(evidence, found)).unwrap_or_else(|| {
            let probabilities = evidence.score_of(span).map_or(&[][..], |scored| &scored.probabilities);
            evidence.without_blocked_types(self.unlisted(span, probabilities))
        })
    }

    /// Up to `most` spans that came nearest to being among `findings`, in text order.
    pub fn doubtful(&self, evidence: &Evidence<'a>, findings: &[Finding], most: usize) -> Vec<Finding<'a>> {
        let is_found = |span| findings.binary_search_by_key(&span, |finding| finding.span).is_ok();
        let mut open: Vec<_> = (evidence.scored.iter())
            .map(|scored| (scored.span, self.chance(&scored.probabilities)))
            .filter(|&(span, chance)| chance >= WORTH_ASKING && !is_found(span))
            .filter(|&(span, _)| !corrections::settle(evidence.corrections, span) && !evidence.listed.blocks(span))
            .collect();
        open.sort_by(|a, b| b.1.total_cmp(&a.1));
        open.truncate(most);
        open.sort_by_key(|&(span, _)| span);
        open.into_iter().filter_map(|(span, _)| self.question(evidence, span)).collect()
    }

    fn unlisted(&self, span: ByteSpan, probabilities: &[f32]) -> Finding<'a> {
        let ranking = self.rank(&[], |index| probabilities.get(index).copied().unwrap_or(0.0));
        Finding { span, ranking, origin: Origin::Model, listed: None }
    }

    fn listed(&self, evidence: &Evidence<'a>, found: &'a Match<'a>) -> Option<Finding<'a>> {
        let (names, scored) = (found.leading_types(), evidence.score_of(found.span));
        let listed: Vec<_> = (0..self.types.len()).filter(|&index| names.contains(&self.types[index])).collect();
        let probabilities = scored.map_or(&[][..], |scored| &scored.probabilities);
        let level = self.level(evidence, found);
        let weight = match scored {
            None => 1.0,
            Some(_) if found.is_pinned() => 1.0,
            Some(_) if level < Level::Overrule => self.list_weight.max(0.5),
            Some(_) => self.list_weight,
        };
        let origin = if scored.is_some_and(|scored| self.finds(scored)) { Origin::Both } else { Origin::Kb };

        // A young model doubts most names that it has not met, so dropping one takes near certainty.
        let least_belief = (1.0 - 2.0 * weight).max(0.0).powi(2);
        if origin == Origin::Kb && probabilities.iter().sum::<f32>() < least_belief {
            return None;
        }
        let shares = share_evidence(&listed, probabilities, self.types.len());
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
        Some(evidence.without_blocked_types(Finding { span: found.span, ranking, origin, listed: Some(found) }))
    }

    /// Ties go to the `listed` types.
    fn rank(&self, listed: &[usize], score: impl Fn(usize) -> f32) -> Vec<Ranked<'a>> {
        let others = (0..self.types.len()).filter(|&index| !listed.contains(&index) && !self.is_retired[index]);
        let ranked = |index| Ranked { name: self.types[index], score: score(index).clamp(0.0, 1.0) };
        let mut ranking: Vec<_> = listed.iter().copied().chain(others).map(ranked).collect();
        ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranking
    }
}

/// Shares 1 among the `listed` types in proportion to the model's probabilities, or evenly if it gives them none.
/// A type that the model does not know keeps its even share, since the model's silence says nothing against it.
fn share_evidence(listed: &[usize], probabilities: &[f32], types: usize) -> Vec<f32> {
    let known = listed.iter().filter_map(|&index| probabilities.get(index));
    let known_share = known.clone().count() as f32 / listed.len() as f32;
    let total: f32 = known.sum();
    let mut evidence = vec![0.0; types];
    for &index in listed {
        evidence[index] = match probabilities.get(index) {
            Some(probability) if total > 0.0 => known_share * (probability / total),
            _ => 1.0 / listed.len() as f32,
        };
    }
    evidence
}
