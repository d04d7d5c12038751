//! The folded names as a tree with a word on each branch, held in two hash tables.
//!
//! A name can begin only where a word does, so a text costs one or two look-ups for each word. An automaton over bytes
//! takes a step, and with a large list a cache miss, for each byte.

use std::ops::Range;

use anyhow::{Result, ensure};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use crate::text::{Gap, folded_words};

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub struct Trie {
    /// The distinct words, end to end.
    spellings: Vec<u8>,
    words: HashTable<Word>,
    /// From a name's second word on.
    branches: HashTable<(Step, Node)>,
}

struct Word {
    spelling: Range<u32>,
    number: u32,
    /// Where this word leads as a name's first.
    node: Node,
}

#[derive(Clone, Copy)]
struct Node {
    /// The name that ends here, or [`NONE`].
    name: u32,
    /// The number by which branches from here know this node, or [`NONE`] if there are none.
    fork: u32,
}

const EMPTY: Node = Node { name: NONE, fork: NONE };

#[derive(Clone, Copy, PartialEq)]
struct Step {
    fork: u32,
    gap_and_word: u32,
}

impl Step {
    fn new(fork: u32, gap: Gap, word: u32) -> Self {
        Self { fork, gap_and_word: word << 2 | gap as u32 }
    }

    fn hash(self) -> u64 {
        xxh3_64(bytemuck::bytes_of(&[self.fork, self.gap_and_word]))
    }
}

impl Word {
    fn spelling<'a>(&self, spellings: &'a [u8]) -> &'a [u8] {
        &spellings[self.spelling.start as usize..self.spelling.end as usize]
    }
}

impl Trie {
    /// `names` are folded, and each comes once. They are numbered in this order.
    pub fn new(names: &[&[u8]]) -> Result<Self> {
        // A word takes two bytes at least, so every number fits, with two bits to spare.
        let bytes: usize = names.iter().map(|name| name.len()).sum();
        ensure!(bytes < 1 << 31, "the knowledge base is too large: its names take more than 2 GiB");
        let mut trie = Self::default();
        let (mut steps, mut forks) = (Vec::new(), 0);
        for (number, name) in (0..).zip(names) {
            let mut words = folded_words(name);
            let Some((_, first)) = words.next() else { continue };
            steps.extend(words.map(|(gap, word)| (gap, learn(&mut trie.words, &mut trie.spellings, word).number)));
            let mut node = &mut learn(&mut trie.words, &mut trie.spellings, first).node;
            for (gap, word) in steps.drain(..) {
                if node.fork == NONE {
                    node.fork = forks;
                    forks += 1;
                }
                let step = Step::new(node.fork, gap, word);
                let branch = trie.branches.entry(step.hash(), |(other, _)| *other == step, |(other, _)| other.hash());
                node = &mut branch.or_insert((step, EMPTY)).into_mut().1;
            }
            node.name = number;
        }
        Ok(trie)
    }

    /// Looks up each word of a folded text.
    pub fn read(&self, folded: &[u8]) -> Reading<'_> {
        let mut words = Vec::with_capacity(folded.len() / 4);
        words.extend(
            folded_words(folded).map(|(gap, word)| {
                (gap, self.words.find(xxh3_64(word), |known| known.spelling(&self.spellings) == word))
            }),
        );
        Reading { trie: self, words }
    }

    fn follow(&self, from: Node, gap: Gap, word: &Word) -> Option<Node> {
        let step = (from.fork != NONE).then(|| Step::new(from.fork, gap, word.number))?;
        self.branches.find(step.hash(), |(other, _)| *other == step).map(|&(_, node)| node)
    }
}

pub struct Reading<'a> {
    trie: &'a Trie,
    words: Vec<(Gap, Option<&'a Word>)>,
}

impl Reading<'_> {
    /// The longest `wanted` name that the words in `run` begin with, and how many of them it takes.
    pub fn longest(&self, run: Range<usize>, wanted: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let words = self.words.get(run)?;
        let (mut node, mut count, mut longest) = (words.first()?.1?.node, 1, None);
        loop {
            if node.name != NONE && wanted(node.name as usize) {
                longest = Some((node.name as usize, count));
            }
            let Some(next) = words.get(count).and_then(|&(gap, word)| self.trie.follow(node, gap, word?)) else {
                return longest;
            };
            (node, count) = (next, count + 1);
        }
    }
}

/// The word's entry, which is added if it is new.
fn learn<'a>(words: &'a mut HashTable<Word>, spellings: &mut Vec<u8>, word: &[u8]) -> &'a mut Word {
    let number = words.len() as u32;
    let is_it = |known: &Word| known.spelling(spellings) == word;
    let entry = words.entry(xxh3_64(word), is_it, |known| xxh3_64(known.spelling(spellings))).or_insert_with(|| {
        let start = spellings.len() as u32;
        spellings.extend_from_slice(word);
        Word { spelling: start..spellings.len() as u32, number, node: EMPTY }
    });
    entry.into_mut()
}
