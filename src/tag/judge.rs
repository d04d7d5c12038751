//! Weighs the list's matches against the model's scores, and settles overlaps.

use crate::kb::Match;
use crate::model::{ScoredSpan, keep_best};
use crate::records::Origin;
use crate::text::ByteSpan;

/// A span that is taken for an entity.
pub struct Finding<'a> {
    pub span: ByteSpan,
    /// Every type that it could be given, best first. Never empty.
    pub ranking: Vec<Ranked<'a>>,
    pub origin: Origin,
    pub kb_ids: Vec<String>,
}

pub struct Ranked<'a> {
    pub name: &'a str,
    pub score: f32,
}

impl<'a> Finding<'a> {
    /// With no model, a name's types share the score evenly.
    pub fn from_list(found: &Match<'a>) -> Self {
        let types = found.types();
        let score = 1.0 / types.len() as f32;
        Self::listed(found, types.into_iter().map(|name| Ranked { name, score }).collect(), Origin::Kb)
    }

    fn listed(found: &Match, ranking: Vec<Ranked<'a>>, origin: Origin) -> Self {
        Self { span: found.span, ranking, origin, kb_ids: found.ids().into_iter().map(Into::into).collect() }
    }

    /// The score that overlaps are settled by. Ties go to the list.
    fn claim(&self) -> f32 {
        let score = self.ranking[0].score;
        if self.origin == Origin::Model { score } else { score.next_up() }
    }
}

pub struct Judge<'a> {
    /// The model's types in its own order, then those that only the list knows.
    types: Vec<&'a str>,
    list_weight: f32,
}

impl<'a> Judge<'a> {
    pub fn new(model_types: &'a [String], list_types: &'a [String], list_weight: f32) -> Self {
        let only_listed = list_types.iter().filter(|name| !model_types.contains(name));
        Self { types: model_types.iter().chain(only_listed).map(String::as_str).collect(), list_weight }
    }

    /// One text's entities, in order and without overlaps. Both arguments are sorted by span.
    pub fn findings(&self, matches: &[Match], scored: &[ScoredSpan]) -> Vec<Finding<'a>> {
        let listed = matches.iter().filter_map(|found| {
            let place = scored.binary_search_by_key(&found.span, |scored| scored.span);
            self.listed(found, place.ok().map(|place| &scored[place]))
        });
        let unlisted = scored
            .iter()
            .filter(|scored| scored.entity().is_some())
            .filter(|scored| matches.binary_search_by_key(&scored.span, |found| found.span).is_err())
            .map(|scored| Finding {
                span: scored.span,
                ranking: self.rank(&[], |index| scored.probabilities.get(index).copied().unwrap_or(0.0)),
                origin: Origin::Model,
                kb_ids: Vec::new(),
            });
        keep_best(listed.chain(unlisted).collect(), |finding| (finding.span, finding.claim()))
    }

    fn listed(&self, found: &Match, scored: Option<&ScoredSpan>) -> Option<Finding<'a>> {
        let names = found.types();
        let listed: Vec<_> = (0..self.types.len()).filter(|&index| names.contains(&self.types[index])).collect();
        let probabilities = scored.map_or(&[][..], |scored| &scored.probabilities);
        let weight = match scored {
            None => 1.0,
            // A model cannot overrule a type that it has not been taught yet.
            Some(_) if listed.iter().any(|&index| index >= probabilities.len()) => self.list_weight.max(0.5),
            Some(_) => self.list_weight,
        };
        let origin = if scored.is_some_and(|scored| scored.entity().is_some()) { Origin::Both } else { Origin::Kb };

        // A young model doubts most names that it has not met, so dropping one takes near certainty.
        let least_belief = (1.0 - 2.0 * weight).max(0.0).powi(2);
        if origin == Origin::Kb && probabilities.iter().sum::<f32>() < least_belief {
            return None;
        }
        let evidence = share_evidence(&listed, probabilities, self.types.len());
        let model = |index: usize| probabilities.get(index).copied().unwrap_or(0.0);
        let ranking = self.rank(&listed, |index| (1.0 - weight) * model(index) + weight * evidence[index]);
        Some(Finding::listed(found, ranking, origin))
    }

    /// Ties go to the `listed` types.
    fn rank(&self, listed: &[usize], score: impl Fn(usize) -> f32) -> Vec<Ranked<'a>> {
        let others = (0..self.types.len()).filter(|index| !listed.contains(index));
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
