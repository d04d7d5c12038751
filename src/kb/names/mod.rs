//! The index of the rows that are no patterns.

mod automaton;
pub mod hashtags;
mod tokens;

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use automaton::Automaton;
pub use tokens::{Fingerprint, Tokens, hash};

/// A large automaton takes seconds to build, so it is kept until edits reach one in this many of its names.
const NAMES_PER_EDIT: usize = 4;

#[derive(Default)]
pub struct NameIndex {
    /// That of an earlier version, and then one for the names that have come since.
    layers: Vec<Layer>,
    /// Sorted.
    run_together: Vec<RunTogether>,
}

struct Layer {
    automaton: Arc<Automaton>,
    /// For each of its names. Empty for one that has left the list.
    entries: Vec<Range<u32>>,
}

/// A name of several words as a hashtag has it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunTogether {
    pub key: u64,
    pub entry: u32,
    pub spelling: u32,
}

/// The rows that have the same words, in any case and spacing.
pub struct Name<'a> {
    pub key: u64,
    pub surface: &'a str,
    pub entries: Range<u32>,
}

impl NameIndex {
    /// `names` are sorted by key.
    pub fn new(names: Vec<Name>, mut run_together: Vec<RunTogether>, earlier: &Self) -> Result<Self> {
        run_together.sort_unstable();
        let reused = earlier.layers.first().and_then(|layer| Layer::reuse(&layer.automaton, &names));
        let (mut layers, new_names) = match reused {
            Some((layer, is_new)) => (
                vec![layer],
                names.into_iter().zip(is_new).filter_map(|(name, is_new)| is_new.then_some(name)).collect(),
            ),
            None => (Vec::new(), names),
        };
        if !new_names.is_empty() {
            let (keyed, entries) = new_names.into_iter().map(|name| ((name.key, name.surface), name.entries)).unzip();
            layers.push(Layer { automaton: Arc::new(Automaton::new(keyed)?), entries });
        }
        Ok(Self { layers, run_together })
    }

    /// Gives `found` the entries and the tokens of every name, whatever its case and spacing.
    pub fn search(&self, tokens: &Tokens, mut found: impl FnMut(Range<usize>, Range<usize>)) {
        for Layer { automaton, entries } in &self.layers {
            automaton.search(tokens, |name, run| found(entries[name].start as usize..entries[name].end as usize, run));
        }
    }

    pub fn run_together(&self, key: u64) -> &[RunTogether] {
        let later = &self.run_together[self.run_together.partition_point(|name| name.key < key)..];
        &later[..later.partition_point(|name| name.key == key)]
    }

    #[cfg(test)]
    pub fn shares_its_automaton_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.layers[0].automaton, &other.layers[0].automaton)
    }
}

impl Layer {
    /// With whether each of `names` is one that it lacks. None if too much has changed.
    fn reuse(automaton: &Arc<Automaton>, names: &[Name]) -> Option<(Self, Vec<bool>)> {
        let keys = &automaton.keys;
        let (mut entries, mut is_new) = (vec![0..0; keys.len()], vec![true; names.len()]);
        let (mut place, mut kept) = (0, 0);
        for (index, name) in names.iter().enumerate() {
            place += keys[place..].iter().take_while(|&&key| key < name.key).count();
            if keys.get(place) == Some(&name.key) {
                entries[place] = name.entries.clone();
                is_new[index] = false;
                kept += 1;
            }
        }
        let (added, removed) = (names.len() - kept, keys.len() - kept);
        let is_worth_it = added * NAMES_PER_EDIT <= keys.len() && removed <= kept * NAMES_PER_EDIT;
        is_worth_it.then(|| (Self { automaton: automaton.clone(), entries }, is_new))
    }
}
