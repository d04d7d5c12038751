//! Remembers strings by their hashes, in bounded memory.

use std::collections::BTreeSet;
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

const GENERATION: usize = 50_000;

/// When the young generation is full, the old one goes with all that has not come again since.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seen {
    young: BTreeSet<u64>,
    old: BTreeSet<u64>,
}

fn hash(item: impl Hash) -> u64 {
    let mut hasher = Xxh3::new();
    item.hash(&mut hasher);
    hasher.digest()
}

impl Seen {
    /// Whether it is new.
    pub fn insert(&mut self, item: impl Hash) -> bool {
        let hash = hash(item);
        let is_new = self.young.insert(hash) & !self.old.remove(&hash);
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        is_new
    }

    pub fn contains(&self, item: impl Hash) -> bool {
        let hash = hash(item);
        self.young.contains(&hash) || self.old.contains(&hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_keeps_coming_is_never_forgotten_and_the_rest_is() {
        let mut seen = Seen::default();
        assert!(seen.insert("again") && seen.insert("once"));
        for number in 0..3 * GENERATION {
            assert!(seen.insert(number) && (number % 20_000 != 0 || !seen.insert("again")));
        }
        assert!(seen.contains("again") && !seen.contains("once"));
        assert!(seen.young.len() + seen.old.len() <= 2 * GENERATION);
    }
}
