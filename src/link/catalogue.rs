//! The entries of one type. An id means something only within its type.

use std::ops::Range;
use std::sync::OnceLock;

use quick_cache::sync::Cache;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::Row;
use super::calibration::Calibration;
use super::context::ContextKey;
use super::evidence::Hidden;
use super::index::Index;
use super::search::{Guess, nearest_name};
use super::words::Words;

const CACHED_GUESSES: usize = 4096;
const MOST_CONTEXT_KEYS: usize = 32;
/// A context is broad if over one entry in this many has it, and over this many.
const BROAD: usize = 100;

struct Entry {
    /// Of its id. The entries are sorted by it.
    hash: u64,
    /// Where its id starts, where its name does, and where that ends.
    cells: [u32; 3],
    weight: f32,
    context: Range<u32>,
}

pub struct Catalogue {
    /// Of the rows that it was made from.
    pub fingerprint: u64,
    pub is_personal: bool,
    pub index: Index,
    entries: Vec<Entry>,
    cells: String,
    contexts: Vec<ContextKey>,
    broad_contexts: Vec<ContextKey>,
    /// Left until a name is not listed, which without a model is seldom.
    guessing: OnceLock<Guessing>,
}

struct Guessing {
    calibration: Calibration,
    /// By the hash of the mention.
    cache: Cache<u64, Option<Guess>>,
}

impl Catalogue {
    /// An entry's own name is its first.
    pub fn new(rows: &[Row], fingerprint: u64, is_personal: bool) -> Self {
        let mut order = Vec::from_iter(rows.iter().map(|row| xxh3_64(row.id.as_bytes())).zip(0_u32..));
        order.par_sort_unstable();
        let (mut entries, mut cells, mut contexts) = (Vec::new(), String::new(), Vec::new());
        let mut numbers = vec![0; rows.len()];
        for group in order.chunk_by(|a, b| a.0 == b.0) {
            let own = group.iter().map(|&(_, row)| &rows[row as usize]);
            let name = own.clone().find_map(|row| row.name).unwrap_or_default();
            let places = ["", rows[group[0].1 as usize].id, name].map(|cell| {
                cells.push_str(cell);
                cells.len() as u32
            });
            let start = contexts.len() as u32;
            let mut keys = Vec::from_iter(own.clone().flat_map(|row| row.context).copied());
            keys.sort_unstable();
            keys.dedup();
            contexts.extend(keys.into_iter().take(MOST_CONTEXT_KEYS));
            let weight = own.map(|row| row.weight).fold(0.0, f32::max);
            group.iter().for_each(|&(_, row)| numbers[row as usize] = entries.len() as u32);
            entries.push(Entry { hash: group[0].0, cells: places, weight, context: start..contexts.len() as u32 });
        }
        let names = Vec::from_iter(rows.iter().zip(numbers).filter_map(|(row, entry)| Some((row.name?, entry))));
        let index = Index::new(&names, entries.len());
        let mut sorted = contexts.clone();
        sorted.par_sort_unstable();
        let broad = sorted.chunk_by(|a, b| a == b).filter(|same| same.len() > BROAD.max(entries.len() / BROAD));
        let broad_contexts = broad.map(|same| same[0]).collect();
        Self { fingerprint, is_personal, index, entries, cells, contexts, broad_contexts, guessing: OnceLock::new() }
    }

    pub fn find(&self, id: &str) -> Option<u32> {
        let place = self.entries.binary_search_by_key(&xxh3_64(id.as_bytes()), |entry| entry.hash);
        place.ok().map(|place| place as u32)
    }

    pub fn id(&self, entry: u32) -> &str {
        let [start, end, _] = self.entries[entry as usize].cells;
        &self.cells[start as usize..end as usize]
    }

    /// None if it has only patterns.
    pub fn name(&self, entry: u32) -> Option<&str> {
        let [_, start, end] = self.entries[entry as usize].cells;
        Some(&self.cells[start as usize..end as usize]).filter(|name| !name.is_empty())
    }

    /// 0 if it has none.
    pub fn weight(&self, entry: u32) -> f32 {
        self.entries[entry as usize].weight
    }

    pub fn context(&self, entry: u32) -> &[ContextKey] {
        let Range { start, end } = self.entries[entry as usize].context;
        &self.contexts[start as usize..end as usize]
    }

    pub fn is_broad(&self, key: ContextKey) -> bool {
        self.broad_contexts.binary_search(&key).is_ok()
    }

    pub fn guess(&self, name: &str) -> Option<Guess> {
        let Guessing { calibration, cache } = self.guessing.get_or_init(|| Guessing {
            calibration: Calibration::new(&self.index, self.is_personal, |entry| self.looks_proper(entry)),
            cache: Cache::new(CACHED_GUESSES),
        });
        let key = xxh3_64(name.as_bytes());
        cache.get(&key).unwrap_or_else(|| {
            let found = nearest_name(&self.index, &Words::of(name), self.is_personal, Hidden::default());
            let guess = found.map(|guess| Guess { chance: calibration.score(guess.chance), ..guess });
            cache.insert(key, guess.clone());
            guess
        })
    }

    /// A vocabulary in Title Case is written in lower case, and is known by its many aliases.
    fn looks_proper(&self, entry: u32) -> bool {
        let is_capitalised = self.name(entry).is_some_and(|name| !name.starts_with(char::is_lowercase));
        is_capitalised && self.index.names.len() < 2 * self.entries.len()
    }
}
