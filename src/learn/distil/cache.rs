//! Texts with a teacher's scores. One pass of the teacher costs as much as many of the student.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use crate::learn::TrainingItem;

/// Answered texts are added to each draw, up to one for this many others.
const TEXTS_PER_ANSWERED: usize = 8;
/// The latest of them are looked for in the other entries.
const MOST_ANSWERED_NAMES: usize = 64;

#[derive(Default)]
pub struct ScoreCache {
    /// By the hash of their text.
    entries: BTreeMap<u128, CacheEntry>,
    /// Those that the present epoch has yet to draw.
    to_draw: Vec<u128>,
    additions: u64,
}

struct CacheEntry {
    item: TrainingItem,
    /// When it was last added, counted in calls of [`ScoreCache::refresh`].
    added: u64,
    /// The present teacher scored it.
    is_current: bool,
}

fn key(item: &TrainingItem) -> u128 {
    xxh3_128(item.text().as_bytes())
}

impl ScoreCache {
    /// For a new teacher. The entries stand until it has scored their texts, but for those with a name that was
    /// answered elsewhere: the old teacher may have said the opposite.
    pub fn mark_stale(&mut self) {
        let mut answered: Vec<_> = self.entries.values().filter(|entry| !entry.item.answers.is_empty()).collect();
        answered.sort_by_key(|entry| std::cmp::Reverse(entry.added));
        let items = answered.iter().map(|entry| &entry.item);
        let names = items.flat_map(|item| item.answers.iter().map(|answer| answer.span.of(item.text())));
        let names: BTreeSet<String> = names.take(MOST_ANSWERED_NAMES).map(String::from).collect();
        self.entries.retain(|_, entry| {
            entry.is_current = false;
            !entry.item.answers.is_empty() || !names.iter().any(|name| entry.item.text().contains(name))
        });
    }

    /// Brings the answers up to date in the current entries on `items`, and returns the other items, each once.
    pub fn refresh<'a>(&mut self, items: &'a [TrainingItem]) -> Vec<&'a TrainingItem> {
        self.additions += 1;
        let mut unscored = BTreeMap::new();
        for item in items {
            if let Some(entry) = self.entries.get_mut(&key(item)).filter(|entry| entry.is_current) {
                entry.item.answers = item.answers.clone();
                entry.added = self.additions;
            } else {
                unscored.entry(key(item)).or_insert(item);
            }
        }
        unscored.into_values().collect()
    }

    /// Drops the oldest entries beyond `most` texts, where a long one counts as several.
    pub fn insert(&mut self, items: Vec<TrainingItem>, most: usize) {
        let added = self.additions;
        for mut item in items {
            item.is_new |= !self.entries.contains_key(&key(&item));
            self.entries.insert(key(&item), CacheEntry { item, added, is_current: true });
        }
        let mut held: usize = self.entries.values().map(|entry| entry.item.example.cost()).sum();
        if held <= most {
            return;
        }
        let older = self.entries.iter().filter(|(_, entry)| entry.added < added);
        let oldest_first: BTreeSet<_> = older.map(|(&key, entry)| (entry.added, key)).collect();
        for (_, key) in oldest_first {
            if held <= most {
                break;
            }
            held -= self.entries.remove(&key).map_or(0, |entry| entry.item.example.cost());
        }
    }

    pub fn drop_answered(&mut self) {
        self.entries.retain(|_, entry| entry.item.answers.is_empty());
    }

    pub fn has_names(&self) -> bool {
        self.entries.values().any(|entry| entry.item.entities().next().is_some())
    }

    /// About `texts` items, where a long one counts as several. Each entry is drawn once before any is drawn again.
    pub fn draw(&mut self, texts: usize, rng: &mut impl Rng) -> Vec<TrainingItem> {
        let (mut drawn, mut filled) = (Vec::new(), 0);
        while filled < texts && !self.entries.is_empty() {
            if self.to_draw.is_empty() {
                self.to_draw.extend(self.entries.keys());
                self.to_draw.shuffle(rng);
            }
            if let Some(entry) = self.to_draw.pop().and_then(|key| self.entries.get_mut(&key)) {
                filled += entry.item.example.cost();
                drawn.push(entry.item.clone());
                entry.item.is_new = false;
            }
        }
        let answered = self.entries.values().map(|entry| &entry.item).filter(|item| !item.answers.is_empty());
        let again = answered.choose_multiple(rng, drawn.len() / TEXTS_PER_ANSWERED);
        drawn.extend(again.into_iter().map(|item| TrainingItem { is_new: false, ..item.clone() }));
        drawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feedback::{Answer, Choice, Example};
    use crate::text::ByteSpan;

    fn items(texts: &[&str]) -> Vec<TrainingItem> {
        let example = |text: &&str| Example { text: (*text).into(), ..Example::default() };
        texts.iter().map(example).map(TrainingItem::from).collect()
    }

    /// How many of `items` the teacher had to score.
    fn bring(cache: &mut ScoreCache, items: &[TrainingItem]) -> usize {
        let unscored: Vec<_> = cache.refresh(items).into_iter().cloned().collect();
        let count = unscored.len();
        cache.insert(unscored, 3);
        count
    }

    fn drawn(cache: &mut ScoreCache, texts: usize) -> Vec<String> {
        let mut texts: Vec<_> = cache.draw(texts, &mut rand::rng()).into_iter().map(|one| one.example.text).collect();
        texts.sort();
        texts
    }

    #[test]
    fn a_teacher_scores_a_text_once_and_the_oldest_entries_leave() {
        let mut cache = ScoreCache::default();
        let read = [&["a", "b", "a"][..], &["a", "c"], &["d"]].map(|texts| bring(&mut cache, &items(texts)));
        assert_eq!((read, drawn(&mut cache, 6).concat()), ([2, 1, 1], "aaccdd".into()));
        cache.mark_stale();
        assert_eq!(bring(&mut cache, &items(&["a"])), 1);
    }

    #[test]
    fn a_new_teacher_voids_the_entries_with_a_name_that_was_answered() {
        let (mut cache, mut all) = (ScoreCache::default(), items(&["Rome fell", "to Rome", "to Oslo"]));
        bring(&mut cache, &all);
        let (span, choice) = (ByteSpan { start: 0, end: 4 }, Choice::NotEntity);
        all[0].answers.push(Answer::of(span, "", choice, &[]));
        assert_eq!(bring(&mut cache, &all), 0);
        cache.mark_stale();
        assert_eq!(drawn(&mut cache, 2), ["Rome fell", "to Oslo"]);
    }
}
