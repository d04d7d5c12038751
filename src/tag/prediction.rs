//! A span with its ranked types, before it is written as an entity.

use crate::kb::Match;
use crate::records::Origin;
use crate::text::ByteSpan;

/// A span that is taken for an entity, or asked about.
pub struct Prediction<'a> {
    pub span: ByteSpan,
    /// Every type that it could be given, best first. Never empty.
    pub ranking: Vec<TypeScore<'a>>,
    pub origin: Origin,
    pub listed: Option<&'a Match<'a>>,
}

#[derive(Clone)]
pub struct TypeScore<'a> {
    pub name: &'a str,
    pub score: f32,
}

impl<'a> Prediction<'a> {
    /// With no model, a name's leading types share the score evenly.
    pub fn from_list(found: &'a Match<'a>) -> Self {
        let leading = found.leading_types();
        let score = 1.0 / leading.len() as f32;
        let mut ranking = Vec::from_iter(leading.iter().map(|name| TypeScore { name, score }));
        if found.is_pinned() {
            let others = found.types().into_iter().filter(|name| !leading.contains(name));
            ranking.extend(others.map(|name| TypeScore { name, score: 0.0 }));
        }
        Self { span: found.span, ranking, origin: Origin::Kb, listed: Some(found) }
    }

    /// What overlaps are resolved by: a pin, and then the score. Ties go to the list.
    pub fn priority(&self) -> f32 {
        let score = self.ranking[0].score;
        match self.listed {
            Some(found) if found.is_pinned() => score + 2.0,
            _ if self.origin == Origin::Model => score,
            _ => score.next_up(),
        }
    }
}
