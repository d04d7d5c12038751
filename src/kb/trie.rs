//! The folded names as a tree with a word on each edge, held in two hash tables.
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
    edges: HashTable<(Edge, Node)>,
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
    /// The number by which edges from here know this node, or [`NONE`] if there are none.
    id: u32,
}

const EMPTY: Node = Node { name: NONE, id: NONE };

#[derive(Clone, Copy, PartialEq)]
struct Edge {
    id: u32,
    gap_and_word: u32,
}

impl Edge {
    fn new(id: u32, gap: Gap, word: u32) -> Self {
        Self { id, gap_and_word: word << 2 | gap as u32 }
    }

    fn hash(self) -> u64 {
        xxh3_64(bytemuck::bytes_of(&[self.id, self.gap_and_word]))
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
        let (mut path, mut next_id) = (Vec::new(), 0);
        for (number, name) in (0..).zip(names) {
            let mut words = folded_words(name);
            let Some((_, first)) = words.next() else { continue };
            path.extend(words.map(|(gap, word)| (gap, intern(&mut trie.words, &mut trie.spellings, word).number)));
            let mut node = &mut intern(&mut trie.words, &mut trie.spellings, first).node;
            for (gap, word) in path.drain(..) {
                if node.id == NONE {
                    node.id = next_id;
                    next_id += 1;
                }
                let edge = Edge::new(node.id, gap, word);
                let entry = trie.edges.entry(edge.hash(), |(other, _)| *other == edge, |(other, _)| other.hash());
                node = &mut entry.or_insert((edge, EMPTY)).into_mut().1;
            }
            node.name = number;
        }
        Ok(trie)
    }

    /// Looks up each word of a folded text.
    pub fn look_up(&self, folded: &[u8]) -> TextWords<'_> {
        let mut words = Vec::with_capacity(folded.len() / 4);
        for (gap, word) in folded_words(folded) {
            words.push((gap, self.words.find(xxh3_64(word), |known| known.spelling(&self.spellings) == word)));
        }
        TextWords { trie: self, words }
    }

    fn follow(&self, from: Node, gap: Gap, word: &Word) -> Option<Node> {
        let edge = (from.id != NONE).then(|| Edge::new(from.id, gap, word.number))?;
        self.edges.find(edge.hash(), |(other, _)| *other == edge).map(|&(_, node)| node)
    }
}

/// A text's words, each with its entry if some name has it.
pub struct TextWords<'a> {
    trie: &'a Trie,
    words: Vec<(Gap, Option<&'a Word>)>,
}

impl TextWords<'_> {
    /// The longest `wanted` name that the words in `run` begin with, and how many of them it takes.
    pub fn longest(&self, run: Range<usize>, wanted: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let words = self.words.get(run)?;
        let mut node = words.first()?.1?.node;
        let mut count = 1;
        let mut longest = None;
        loop {
            if node.name != NONE && wanted(node.name as usize) {
                longest = Some((node.name as usize, count));
            }
            let Some(next) = words.get(count).and_then(|&(gap, word)| self.trie.follow(node, gap, word?)) else {
                return longest;
            };
            node = next;
            count += 1;
        }
    }
}

/// The word's entry, which is added if it is new.
fn intern<'a>(words: &'a mut HashTable<Word>, spellings: &mut Vec<u8>, word: &[u8]) -> &'a mut Word {
    let number = words.len() as u32;
    let is_it = |known: &Word| known.spelling(spellings) == word;
    let entry = words.entry(xxh3_64(word), is_it, |known| xxh3_64(known.spelling(spellings))).or_insert_with(|| {
        let start = spellings.len() as u32;
        spellings.extend_from_slice(word);
        Word { spelling: start..spellings.len() as u32, number, node: EMPTY }
    });
    entry.into_mut()
}
