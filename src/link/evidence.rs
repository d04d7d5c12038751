//! What the list's own aliases say of an edit: whether names that differ by it tend to stand for the same entry.

use std::collections::BTreeMap;

use super::index::{Index, Name, Pairs, WordId};

/// So many names with a word are looked at, and so many aliases of each.
const SAMPLED_NAMES: usize = 96;
const SAMPLED_ALIASES: usize = 32;
const MOST_SYNONYMS: usize = 8;
/// How many pairs of names it takes to weigh as much as the prior.
const PRIOR_PAIRS: f32 = 1.5;

/// What a trial pretends that the list lacks.
#[derive(Clone, Copy, Default)]
pub struct Hidden {
    /// The names with these words.
    pub bag: Option<u64>,
    pub entry: Option<u32>,
}

impl Hidden {
    pub fn shows(self, name: &Name) -> bool {
        self.bag != Some(name.bag) && self.entry != Some(name.entry)
    }
}

#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub index: &'a Index,
    pub hidden: Hidden,
}

impl Pairs {
    /// That the edit keeps the meaning, where `prior` is the chance before the list is asked.
    pub fn chance(self, prior: f32) -> f32 {
        (self.same as f32 + PRIOR_PAIRS * prior) / ((self.same + self.different) as f32 + PRIOR_PAIRS)
    }
}

impl<'a> Evidence<'a> {
    pub fn with_words(self, words: &'a [WordId]) -> impl Iterator<Item = &'a Name> {
        let Self { index, hidden } = self;
        let names = words.iter().map(|&word| index.with_word(word)).min_by_key(ExactSizeIterator::len);
        let has_all =
            move |name: &&Name| hidden.shows(name) && words.iter().all(|word| index.words(name).contains(word));
        names.into_iter().flatten().take(4 * SAMPLED_NAMES).filter(has_all).take(SAMPLED_NAMES)
    }

    pub fn find(self, word: &str) -> Option<WordId> {
        self.index.vocabulary.find(word).filter(|&id| self.index.with_word(id).any(|name| self.hidden.shows(name)))
    }

    /// The names that are listed both with and without `word`. It is asked for a name of `entry`.
    pub fn omitting(self, word: WordId, entry: u32) -> Pairs {
        let mut pairs = self.index.omissions[word as usize];
        // The hidden name may have been counted.
        if let Some(bag) = self.hidden.bag {
            let is_own = self.index.with_bag(bag).take(SAMPLED_ALIASES).any(|name| name.entry == entry);
            let count = if is_own { &mut pairs.same } else { &mut pairs.different };
            *count = count.saturating_sub(1);
        }
        pairs
    }

    /// The names that are listed both with `from` and with `to` in its place.
    pub fn replacing(self, from: &[WordId], to: &[WordId]) -> Pairs {
        let names = |words: &[WordId]| words.iter().map(|&word| self.index.with_word(word).len()).min();
        let (from, to) = if names(from) <= names(to) { (from, to) } else { (to, from) };
        let change = self.index.bag(to).wrapping_sub(self.index.bag(from));
        let mut found = Vec::new();
        for name in self.with_words(from) {
            let others = self.index.with_bag(name.bag.wrapping_add(change)).take(SAMPLED_ALIASES);
            let differs = others.filter(|other| self.hidden.shows(other)).map(|other| other.entry != name.entry);
            found.extend(differs.min().map(|is_different| (name.entry, is_different)));
        }
        found.sort_unstable();
        found.dedup_by_key(|(entry, _)| *entry);
        let different = found.iter().filter(|(_, is_different)| *is_different).count() as u32;
        Pairs { same: found.len() as u32 - different, different }
    }

    /// The one or two words that aliases most often have in place of `words`, as "renal" for "kidney".
    pub fn synonyms(self, words: &[WordId]) -> Vec<Vec<WordId>> {
        let Self { index, hidden } = self;
        let mut entries = BTreeMap::<u64, (Vec<WordId>, Vec<u32>)>::new();
        for name in self.with_words(words) {
            let own = index.words(name);
            let kept = own.len().saturating_sub(words.len());
            for alias in index.of_entry(name.entry).take(SAMPLED_ALIASES).filter(|alias| hidden.shows(alias)) {
                let theirs = index.words(alias);
                let fits = (kept + 1..=kept + 3 - words.len()).contains(&theirs.len());
                if !fits || !own.iter().all(|word| theirs.contains(word) != words.contains(word)) {
                    continue;
                }
                let added = Vec::from_iter(theirs.iter().copied().filter(|word| !own.contains(word)));
                if !added.is_empty() {
                    entries.entry(index.bag(&added)).or_insert((added, Vec::new())).1.push(name.entry);
                }
            }
        }
        let mut found = Vec::from_iter(entries.into_values());
        for (_, entries) in &mut found {
            entries.sort_unstable();
            entries.dedup();
        }
        found.sort_by_key(|(_, entries)| std::cmp::Reverse(entries.len()));
        found.into_iter().take(MOST_SYNONYMS).map(|(words, _)| words).collect()
    }
}
