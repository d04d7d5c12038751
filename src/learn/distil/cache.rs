//! Texts with a teacher's scores. One reading by the teacher costs as much as many passes of the student.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use crate::learn::TrainingItem;

/// AnsweredText texts are added to each draw, up to one for this many others.
const TEXTS_PER_ANSWERED: usize = 8;
/// The latest of them are looked for in the other notes.
const MOST_ANSWERED_NAMES: usize = 64;

#[derive(Default)]
pub struct ScoreCache {
    /// By the hash of their text.
    notes: BTreeMap<u128, CacheEntry>,
    /// Those that the present pass has yet to draw.
    to_draw: Vec<u128>,
    turns: u64,
}

struct CacheEntry {
    item: TrainingItem,
    /// When it was last brought.
    turn: u64,
    /// The present teacher wrote it.
    is_current: bool,
}

fn key(item: &TrainingItem) -> u128 {
    xxh3_128(item.text().as_bytes())
}

impl ScoreCache {
    /// For a new teacher. The notes stand until it has read their texts, but for those with a name that was answered
    /// elsewhere: the old teacher may have taught the opposite.
    pub fn age(&mut self) {
        let mut answered: Vec<_> = self.notes.values().filter(|note| !note.item.answers.is_empty()).collect();
        answered.sort_by_key(|note| std::cmp::Reverse(note.turn));
        let names_in = |note: &&CacheEntry| {
            note.item.answers.iter().map(|answer| answer.span.of(note.item.text()).to_owned()).collect::<Vec<_>>()
        };
        let names: BTreeSet<String> = answered.iter().flat_map(names_in).take(MOST_ANSWERED_NAMES).collect();
        self.notes.retain(|_, note| {
            note.is_current = false;
            !note.item.answers.is_empty() || !names.iter().any(|name| note.item.text().contains(name))
        });
    }

    /// Brings the answers up to date in the current notes on `items`, and returns the other items, each once.
    pub fn renew<'a>(&mut self, items: &'a [TrainingItem]) -> Vec<&'a TrainingItem> {
        self.turns += 1;
        let mut unread = BTreeMap::new();
        for item in items {
            match self.notes.get_mut(&key(item)).filter(|note| note.is_current) {
                Some(note) => (note.item.answers, note.turn) = (item.answers.clone(), self.turns),
                None => _ = unread.entry(key(item)).or_insert(item),
            }
        }
        unread.into_values().collect()
    }

    /// Drops the oldest notes beyond `most` texts, where a long one counts as several.
    pub fn add(&mut self, items: Vec<TrainingItem>, most: usize) {
        let turn = self.turns;
        for mut item in items {
            item.is_new |= !self.notes.contains_key(&key(&item));
            self.notes.insert(key(&item), CacheEntry { item, turn, is_current: true });
        }
        let mut held: usize = self.notes.values().map(|note| note.item.example.cost()).sum();
        if held > most {
            let older = self.notes.iter().filter(|(_, note)| note.turn < turn);
            for (_, key) in older.map(|(&key, note)| (note.turn, key)).collect::<BTreeSet<_>>() {
                if held > most {
                    held -= self.notes.remove(&key).map_or(0, |note| note.item.example.cost());
                }
            }
        }
    }

    pub fn drop_answered(&mut self) {
        self.notes.retain(|_, note| note.item.answers.is_empty());
    }

    pub fn has_names(&self) -> bool {
        self.notes.values().any(|note| note.item.entities().next().is_some())
    }

    /// About `texts` items, where a long one counts as several. Each note has its turn before any has another.
    pub fn draw(&mut self, texts: usize, rng: &mut impl Rng) -> Vec<TrainingItem> {
        let (mut drawn, mut filled) = (Vec::new(), 0);
        while filled < texts && !self.notes.is_empty() {
            if self.to_draw.is_empty() {
                self.to_draw.extend(self.notes.keys());
                self.to_draw.shuffle(rng);
            }
            if let Some(note) = self.to_draw.pop().and_then(|key| self.notes.get_mut(&key)) {
                filled += note.item.example.cost();
                drawn.push(note.item.clone());
                note.item.is_new = false;
            }
        }
        let answered = self.notes.values().map(|note| &note.item).filter(|item| !item.answers.is_empty());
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

    /// How many of `items` the teacher had to read.
    fn bring(cache: &mut ScoreCache, items: &[TrainingItem]) -> usize {
        let unread: Vec<_> = cache.renew(items).into_iter().cloned().collect();
        let count = unread.len();
        cache.add(unread, 3);
        count
    }

    fn drawn(cache: &mut ScoreCache, texts: usize) -> Vec<String> {
        let mut texts: Vec<_> = cache.draw(texts, &mut rand::rng()).into_iter().map(|one| one.example.text).collect();
        texts.sort();
        texts
    }

    #[test]
    fn a_teacher_reads_a_text_once_and_the_oldest_notes_leave() {
        let mut cache = ScoreCache::default();
        let read = [&["a", "b", "a"][..], &["a", "c"], &["d"]].map(|texts| bring(&mut cache, &items(texts)));
        assert_eq!((read, drawn(&mut cache, 6).concat()), ([2, 1, 1], "aaccdd".into()));
        cache.age();
        assert_eq!(bring(&mut cache, &items(&["a"])), 1);
    }

    #[test]
    fn a_new_teacher_voids_the_notes_with_a_name_that_was_answered() {
        let (mut cache, mut all) = (ScoreCache::default(), items(&["Rome fell", "to Rome", "to Oslo"]));
        bring(&mut cache, &all);
        let (span, choice) = (ByteSpan { start: 0, end: 4 }, Choice::NotEntity);
        all[0].answers.push(Answer::of(span, "", choice, &[]));
        assert_eq!(bring(&mut cache, &all), 0);
        cache.age();
        assert_eq!(drawn(&mut cache, 2), ["Rome fell", "to Oslo"]);
    }
}
