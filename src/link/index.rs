//! The names of one type's entries, found by their words in any order or by any one word.

use std::ops::Range;

use hashbrown::HashTable;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::words::{LegalForm, Words};

/// A longer name is linked only as it is listed.
pub const MOST_WORDS: usize = 16;
const NAMES_PER_BATCH: usize = 8192;
/// Of the entries that share a name, so many are compared with a longer one.
const MOST_NAMESAKES: usize = 32;
const MOST_LETTERS: usize = 64;

/// A place in the vocabulary.
pub type WordId = u32;

#[derive(Clone, Copy)]
pub struct Name {
    /// The sum of its words' hashes.
    pub bag: u64,
    pub entry: u32,
    start: u32,
    length: u8,
    pub legal_form: LegalForm,
    pub is_acronym: bool,
}

/// Of the pairs of listed names that differ by one edit, how many stand for one entry and how many for two.
#[derive(Clone, Copy, Default)]
pub struct Pairs {
    pub same: u32,
    pub different: u32,
}

#[derive(Default)]
pub struct Index {
    pub vocabulary: Vocabulary,
    /// The short ones first, in an order that does not depend on the rows'.
    pub names: Vec<Name>,
    words: Vec<WordId>,
    /// The first name with each bag. The others follow it.
    bags: HashTable<u32>,
    by_word: Groups,
    by_entry: Groups,
    /// For each word, the names that are listed both with and without it.
    pub omissions: Vec<Pairs>,
}

impl Index {
    /// `rows` has each name with its entry, of which there are `entries`.
    pub fn new(rows: &[(&str, u32)], entries: usize) -> Self {
        let mut index = Self::default();
        for batch in rows.chunks(NAMES_PER_BATCH) {
            let split: Vec<_> = batch.par_iter().with_min_len(1024).map(|(name, _)| Words::of(name)).collect();
            batch.iter().zip(split).for_each(|(&(_, entry), words)| index.add(&words, entry));
        }
        index.vocabulary.finish();
        let (names, words, vocabulary) = (&mut index.names, &index.words, &index.vocabulary);
        let identity = |name: &Name| (name.length, name.bag, name.entry, name.legal_form, name.is_acronym);
        let order = |name: &Name| words[name.range()].iter().map(|&word| vocabulary.hashes[word as usize]);
        names.par_sort_unstable_by(|a, b| identity(a).cmp(&identity(b)).then_with(|| order(a).cmp(order(b))));
        names.dedup_by(|a, b| identity(a) == identity(b) && order(a).eq(order(b)));

        let numbered = || (0..).zip(&*names);
        index.bags.reserve(names.len(), |_| 0);
        for (place, name) in numbered().filter(|&(place, name)| place == 0 || names[place as usize - 1].bag != name.bag)
        {
            index.bags.insert_unique(name.bag, place, |&place| names[place as usize].bag);
        }
        let postings = numbered().flat_map(|(place, name)| words[name.range()].iter().map(move |&word| (word, place)));
        index.by_word = Groups::new(vocabulary.hashes.len(), postings);
        index.by_entry = Groups::new(entries, numbered().map(|(place, name)| (name.entry, place)));
        index.omissions = index.count_omissions();
        index
    }

    fn add(&mut self, name: &Words, entry: u32) {
        if !(1..=MOST_WORDS).contains(&name.words.len()) {
            return;
        }
        let (start, mut bag) = (self.words.len() as u32, 0_u64);
        for word in name.texts() {
            let word = self.vocabulary.add(word);
            bag = bag.wrapping_add(self.vocabulary.hashes[word as usize]);
            self.words.push(word);
        }
        let (length, legal_form, is_acronym) = (name.words.len() as u8, name.legal_form, name.is_acronym);
        self.names.push(Name { bag, entry, start, length, legal_form, is_acronym });
    }

    /// Each entry counts once for a word, however many of its aliases have it.
    fn count_omissions(&self) -> Vec<Pairs> {
        let mut omissions = vec![Pairs::default(); self.vocabulary.hashes.len()];
        let mut found = Vec::new();
        for entry in 0..self.by_entry.count() {
            for name in self.of_entry(entry).filter(|name| name.length > 1) {
                for &word in self.words(name) {
                    let shorter = self.with_bag(name.bag.wrapping_sub(self.bag(&[word])));
                    found.extend(shorter.take(MOST_NAMESAKES).map(|other| (word, other.entry != entry)).min());
                }
            }
            found.sort_unstable();
            found.dedup_by_key(|(word, _)| *word);
            for (word, is_different) in found.drain(..) {
                let pairs = &mut omissions[word as usize];
                *if is_different { &mut pairs.different } else { &mut pairs.same } += 1;
            }
        }
        omissions
    }

    pub fn words(&self, name: &Name) -> &[WordId] {
        &self.words[name.range()]
    }

    pub fn bag(&self, words: &[WordId]) -> u64 {
        words.iter().fold(0, |bag, &word| bag.wrapping_add(self.vocabulary.hashes[word as usize]))
    }

    pub fn with_bag(&self, bag: u64) -> impl Iterator<Item = &Name> + Clone {
        let first = self.bags.find(bag, |&place| self.names[place as usize].bag == bag);
        let later = first.map_or(&[][..], |&first| &self.names[first as usize..]);
        later.iter().take_while(move |name| name.bag == bag)
    }

    /// The short ones first.
    pub fn with_word(&self, word: WordId) -> impl ExactSizeIterator<Item = &Name> {
        self.by_word.get(word).iter().map(|&place| &self.names[place as usize])
    }

    pub fn of_entry(&self, entry: u32) -> impl ExactSizeIterator<Item = &Name> {
        self.by_entry.get(entry).iter().map(|&place| &self.names[place as usize])
    }
}

impl Name {
    fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.length)
    }
}

#[derive(Default)]
pub struct Vocabulary {
    /// All words end to end.
    text: String,
    ends: Vec<u32>,
    hashes: Vec<u64>,
    by_hash: HashTable<WordId>,
    sorted: Vec<WordId>,
    /// The commonest, which a typing slip may have lost.
    pub letters: Vec<char>,
}

impl Vocabulary {
    fn add(&mut self, word: &str) -> WordId {
        self.find(word).unwrap_or_else(|| {
            let (id, hash) = (self.hashes.len() as WordId, xxh3_64(word.as_bytes()));
            self.text.push_str(word);
            self.ends.push(self.text.len() as u32);
            self.hashes.push(hash);
            self.by_hash.insert_unique(hash, id, |&id| self.hashes[id as usize]);
            id
        })
    }

    fn finish(&mut self) {
        let mut sorted = Vec::from_iter(0..self.hashes.len() as WordId);
        sorted.par_sort_unstable_by_key(|&word| self.text(word));
        self.sorted = sorted;
        let mut counts = vec![0_u32; 0x1_0000];
        for letter in self.text.chars().filter(|c| c.is_alphabetic()) {
            counts.get_mut(letter as usize).into_iter().for_each(|count| *count += 1);
        }
        self.letters = ('\0'..='\u{ffff}').filter(|&letter| counts[letter as usize] > 0).collect();
        self.letters.sort_by_key(|&letter| std::cmp::Reverse(counts[letter as usize]));
        self.letters.truncate(MOST_LETTERS);
    }

    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn find(&self, word: &str) -> Option<WordId> {
        let hash = xxh3_64(word.as_bytes());
        self.by_hash.find(hash, |&id| self.hashes[id as usize] == hash).copied()
    }

    pub fn text(&self, word: WordId) -> &str {
        let start = word.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start as usize..self.ends[word as usize] as usize]
    }

    /// The `reach` words on either side of `word` in the alphabet.
    pub fn around(&self, word: &str, reach: usize) -> &[WordId] {
        let place = self.sorted.partition_point(|&other| self.text(other) < word);
        &self.sorted[place.saturating_sub(reach)..self.sorted.len().min(place + reach)]
    }
}

/// A list of numbers for each key, in two allocations.
#[derive(Default)]
struct Groups {
    starts: Vec<u32>,
    members: Vec<u32>,
}

impl Groups {
    fn new(keys: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0; keys + 1];
        pairs.clone().for_each(|(key, _)| starts[key as usize + 1] += 1);
        (0..keys).for_each(|key| starts[key + 1] += starts[key]);
        let (mut members, mut next) = (vec![0; starts[keys] as usize], starts.clone());
        for (key, member) in pairs {
            members[next[key as usize] as usize] = member;
            next[key as usize] += 1;
        }
        Self { starts, members }
    }

    fn count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    fn get(&self, key: u32) -> &[u32] {
        &self.members[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }
}
