//! The names that the model keeps finding or people keep confirming: new entries, and new aliases of known ones.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::mentions::MentionRow;
use crate::kb::KnowledgeBase;
use crate::link;
use crate::records::{AnswerKind, Feedback};
use crate::text::short_forms::without_title;

/// A person's answer weighs as much as so many sure finds of the model.
const ANSWER_WEIGHT: f64 = 10.0;
/// For each name that is wanted, so many of the commonest are compared for their spellings.
const SPELLINGS_PER_NAME: usize = 20;
/// An alias in the list links exactly from then on, so it takes more than a link does.
const LEAST_LINK_SCORE: f32 = 0.7;

#[derive(Default)]
pub struct NameCounts {
    types: BTreeMap<String, TypeCounts>,
    /// The answers that say what it is, or that it is nothing.
    answers: usize,
}

#[derive(Default)]
struct TypeCounts {
    mentions: usize,
    scores: f64,
    confirmed: usize,
    /// By id, the mentions that were linked to it.
    linked: BTreeMap<String, usize>,
    /// And the answers that named it. The empty one says that the list lacks the name.
    picked: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct NameSuggestion {
    pub surface: String,
    pub r#type: String,
    /// How often the model found it with this type, and its mean score then.
    pub mentions: usize,
    pub score: Option<f64>,
    /// Answers that gave it this type, and those that gave it another or none.
    pub confirmed: usize,
    pub rejected: usize,
    /// Of the entry that it is a new alias of. None for a new entry.
    pub id: Option<String>,
    /// Its rarer spellings, which the counts include.
    pub aliases: Vec<String>,
    /// That entry's own name.
    pub alias_of: Option<String>,
    #[serde(skip)]
    weight: f64,
}

impl NameCounts {
    pub fn add_mention(&mut self, row: &MentionRow) {
        let counts = self.types.entry(row.r#type.into()).or_default();
        counts.mentions += 1;
        counts.scores += f64::from(row.score);
        row.kb_id.into_iter().for_each(|id| *counts.linked.entry(id.into()).or_default() += 1);
    }

    /// "None of these" says too little about what to list.
    pub fn add_answer(&mut self, answer: &Feedback) {
        self.answers += usize::from(answer.answer != AnswerKind::None);
        let Some(name) = &answer.r#type else { return };
        let counts = self.types.entry(name.clone()).or_default();
        counts.confirmed += 1;
        answer.kb_id.iter().for_each(|id| *counts.picked.entry(id.clone()).or_default() += 1);
    }

    fn best_type(&self, surface: &str) -> Option<NameSuggestion> {
        let candidates = self.types.iter().filter_map(|(r#type, &TypeCounts { mentions, scores, confirmed, .. })| {
            let rejected = self.answers - confirmed;
            let weight = scores + ANSWER_WEIGHT * (confirmed as f64 - rejected as f64);
            (confirmed >= rejected && weight > 0.0).then(|| NameSuggestion {
                surface: surface.into(),
                r#type: r#type.clone(),
                mentions,
                score: (mentions > 0).then(|| scores / mentions as f64),
                confirmed,
                rejected,
                id: None,
                aliases: Vec::new(),
                alias_of: None,
                weight,
            })
        });
        candidates.max_by(|a, b| a.weight.total_cmp(&b.weight))
    }
}

impl TypeCounts {
    /// By people's word, or by its spelling, or else by what its texts said, as for an abbreviation.
    fn entry(&self, NameSuggestion { surface, r#type, .. }: &NameSuggestion, kb: &KnowledgeBase) -> Entry {
        let commonest = |ids: &BTreeMap<String, usize>| ids.clone().into_iter().max_by_key(|(_, count)| *count);
        if let Some((id, _)) = commonest(&self.picked) {
            return Entry::Known(id);
        }
        if let Some(link) = kb.linker().link_name(surface, r#type) {
            return if link.score >= LEAST_LINK_SCORE { Entry::Known(link.id) } else { Entry::New };
        }
        let name = without_title(surface);
        match commonest(&self.linked).filter(|(_, count)| 2 * count > self.mentions) {
            None => Entry::New,
            Some(_) if !name.contains(' ') && name.chars().filter(|c| c.is_uppercase()).count() < 2 => {
                Entry::PartOfAName
            }
            Some((id, _)) => Entry::Known(id),
        }
    }
}

enum Entry {
    New,
    Known(String),
    /// Such as a surname, which as an alias would link everybody who has it.
    PartOfAName,
}

impl NameSuggestion {
    fn absorb(&mut self, other: Self) {
        let total = |one: &Self| one.score.unwrap_or(0.0) * one.mentions as f64;
        let (scores, mentions) = (total(self) + total(&other), self.mentions + other.mentions);
        self.score = (mentions > 0).then(|| scores / mentions as f64);
        self.mentions = mentions;
        self.confirmed += other.confirmed;
        self.rejected += other.rejected;
        self.weight += other.weight;
        self.aliases.push(other.surface);
    }
}

pub fn suggestions(
    counts: &HashMap<String, NameCounts>,
    kb: &KnowledgeBase,
    is_dismissed: &dyn Fn(&str) -> bool,
    least_mentions: usize,
    most: usize,
) -> Vec<NameSuggestion> {
    let best_first =
        |a: &NameSuggestion, b: &NameSuggestion| b.weight.total_cmp(&a.weight).then_with(|| a.surface.cmp(&b.surface));
    let mut all = Vec::from_iter(counts.iter().filter_map(|(surface, name)| name.best_type(surface)));
    all.retain(|one| !is_dismissed(&one.surface));
    all.sort_by(best_first);
    let unlisted = all.into_iter().filter(|one| !one.surface.is_empty() && !kb.knows(&one.surface));

    let (mut names, mut new_by_type) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for name in unlisted.take(most.saturating_mul(SPELLINGS_PER_NAME)) {
        let id = match counts[&name.surface].types[&name.r#type].entry(&name, kb) {
            Entry::New => None,
            Entry::Known(id) => Some(id),
            Entry::PartOfAName => continue,
        };
        match id.as_ref().and_then(|id| kb.linker().name_of(&name.r#type, id)) {
            Some(own) => names.push(NameSuggestion { alias_of: Some(own.into()), id, ..name }),
            None => new_by_type.entry(name.r#type.clone()).or_default().push(name),
        }
    }
    for (r#type, new) in new_by_type {
        let firsts = link::group_spellings(&Vec::from_iter(new.iter().map(|name| name.surface.as_str())), &r#type);
        let mut groups = BTreeMap::<_, NameSuggestion>::new();
        for (name, first) in new.into_iter().zip(firsts) {
            match groups.get_mut(&first) {
                Some(group) => group.absorb(name),
                None => _ = groups.insert(first, name),
            }
        }
        names.extend(groups.into_values());
    }
    names.retain(|name| name.confirmed > 0 || name.mentions >= least_mentions);
    names.sort_by(best_first);
    names.truncate(most);
    names.iter_mut().for_each(|name| name.score = name.score.map(|score| (100.0 * score).round() / 100.0));
    names
}
