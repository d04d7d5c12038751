//! Which questions teach most. It never looks at an entity's `ask`, so the propensities of that stay true.

use std::collections::{BTreeSet, HashMap};

use crate::feedback::rules::name_key;
use crate::records::{Entity, Origin, TagResult};

/// These add to a span's doubt, beside the chance that its score gives of a mistake.
const LEAST_DOUBT: f32 = 0.01;
const DOUBT_OF_THE_LIST_ALONE: f32 = 0.1;
const DOUBT_OF_THE_MODEL_ALONE: f32 = 0.05;
/// Times the share of its name's mentions that have another type.
const DOUBT_OF_OTHER_TYPES: f32 = 0.2;
/// Powers of the number of texts with the name, and of its type's share of all mentions.
const FREQUENCY: f32 = 0.25;
const RARITY: f32 = -0.15;

#[derive(Default)]
pub struct Ranking {
    names: HashMap<u32, NameCounts>,
    /// Mentions by type.
    types: HashMap<String, u32>,
    mentions: u32,
    /// By name, how often it has been asked.
    asked: HashMap<u32, u32>,
}

#[derive(Default)]
struct NameCounts {
    texts: u32,
    /// Mentions by type.
    types: Vec<(String, u32)>,
}

impl Ranking {
    pub fn key(name: &str) -> u32 {
        name_key(name) as u32
    }

    pub fn add(&mut self, result: &TagResult) {
        let mut seen = BTreeSet::new();
        for entity in result.entities.iter().chain(result.suggestions.iter().flatten()) {
            let key = Self::key(&entity.text);
            let name = self.names.entry(key).or_default();
            name.texts += u32::from(seen.insert(key));
            match name.types.iter_mut().find(|(known, _)| *known == entity.r#type) {
                Some((_, count)) => *count += 1,
                None => name.types.push((entity.r#type.clone(), 1)),
            }
            *self.types.entry(entity.r#type.clone()).or_default() += 1;
            self.mentions += 1;
        }
    }

    pub fn note_asked(&mut self, name: u32) {
        *self.asked.entry(name).or_default() += 1;
    }

    /// Of a first answer on its name. Its result has been added.
    pub fn value(&self, result: &TagResult, entity: &Entity) -> f32 {
        let Some(name) = self.names.get(&Self::key(&entity.text)) else { return 0.0 };
        let mentions = |is_counted: &dyn Fn(&str) -> bool| {
            name.types.iter().filter(|(r#type, _)| is_counted(r#type)).map(|(_, count)| *count as f32).sum::<f32>()
        };
        let typed_otherwise = mentions(&|other| other != entity.r#type) / mentions(&|_| true);
        let is_suggestion = result.entities.binary_search_by_key(&entity.span(), Entity::span).is_err();
        let disagreement = match entity.origin {
            _ if is_suggestion || result.model_version.is_none() => 0.0,
            Origin::Kb => DOUBT_OF_THE_LIST_ALONE,
            Origin::Model => DOUBT_OF_THE_MODEL_ALONE,
            _ => 0.0,
        };
        let chance_of_a_mistake = if is_suggestion { entity.score } else { 1.0 - entity.score };
        let doubt = LEAST_DOUBT + chance_of_a_mistake + disagreement + DOUBT_OF_OTHER_TYPES * typed_otherwise;
        let share_of_its_type =
            self.types.get(&entity.r#type).map_or(1.0, |&count| count as f32 / self.mentions as f32);
        doubt * (name.texts as f32).powf(FREQUENCY) * share_of_its_type.powf(RARITY)
    }

    /// The place of the best of these values and names, which then counts as asked.
    pub fn take_best(&mut self, questions: impl Iterator<Item = (f32, u32)>) -> Option<usize> {
        let times_asked = |name| self.asked.get(&name).map_or(0.0, |&times| times as f32);
        let worth = |(value, name): (f32, u32)| (value / (1.0 + times_asked(name)).powi(2), name);
        // Of equals, the first.
        let (place, (_, name)) = questions.map(worth).enumerate().min_by(|(_, a), (_, b)| b.0.total_cmp(&a.0))?;
        self.note_asked(name);
        Some(place)
    }
}
