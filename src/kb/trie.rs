//! The folded names as a tree with a word on each branch, all in one hash table.
//!
//! A name can begin only where a word does, so a text costs about one look-up for each word. An automaton over bytes
//! takes a step, and with a large list a cache miss, for each byte.

use std::ops::Range;

use anyhow::{Result, ensure};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::text::Folded;

const ROOT: u32 = 0;
const NO_NAME: u32 = u32::MAX;

pub struct Trie {
    /// The branches' words, end to end.
    words: Vec<u8>,
    branches: HashTable<Branch>,
}

struct Branch {
    from: u32,
    /// The word's place in `words`. No two end at the same byte, so its end also stands for the node that it leads to.
    word: Range<u32>,
    /// The name that ends here.
    name: u32,
}

impl Branch {
    fn word<'a>(&self, words: &'a [u8]) -> &'a [u8] {
        &words[self.word.start as usize..self.word.end as usize]
    }
}

fn hash(from: u32, word: &[u8]) -> u64 {
    xxh3_64_with_seed(word, from.into())
}

impl Trie {
    /// `names` are [`Folded::bytes`], each once. They are numbered in this order.
    pub fn new(names: &[&[u8]]) -> Result<Self> {
        let bytes: usize = names.iter().map(|name| name.len()).sum();
        ensure!(u32::try_from(bytes).is_ok(), "the knowledge base is too large: its names take more than 4 GiB");
        let (mut words, mut branches) = (Vec::new(), HashTable::with_capacity(names.len()));
        for (number, name) in (0..).zip(names) {
            let (mut from, mut steps) = (ROOT, Folded::steps_of(name).peekable());
            while let Some(word) = steps.next() {
                let entry = branches.entry(
                    hash(from, word),
                    |branch: &Branch| branch.from == from && branch.word(&words) == word,
                    |branch| hash(branch.from, branch.word(&words)),
                );
                let branch = entry.or_insert_with(|| {
                    let start = words.len() as u32;
                    words.extend_from_slice(word);
                    Branch { from, word: start..words.len() as u32, name: NO_NAME }
                });
                let branch = branch.into_mut();
                from = branch.word.end;
                if steps.peek().is_none() {
                    branch.name = number;
                }
            }
        }
        Ok(Self { words, branches })
    }

    /// The longest name that `steps` begin with: its number, and how many words it has.
    pub fn longest<'a>(&self, steps: impl Iterator<Item = &'a [u8]>) -> Option<(usize, usize)> {
        let (mut from, mut longest) = (ROOT, None);
        for (word, count) in steps.zip(1..) {
            let is_it = |branch: &Branch| branch.from == from && branch.word(&self.words) == word;
            let Some(branch) = self.branches.find(hash(from, word), is_it) else { break };
            if branch.name != NO_NAME {
                longest = Some((branch.name as usize, count));
            }
            from = branch.word.end;
        }
        longest
    }
}
