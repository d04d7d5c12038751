//! Texts that are kept from training, so that the gate can see how a model does on what it has not met.

use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::feedback::Example;

/// A small stream needs all its texts for learning.
const FIRST_TEXTS: usize = 1200;
const ONE_IN: u32 = 20;
const MOST_TEXTS: usize = 400;
/// A longer text would be too large a part of the evidence, and of the time that it takes.
const MOST_TEXT_BYTES: usize = 4096;
const MOST_BYTES: usize = 96 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HeldOut {
    texts: Vec<Example>,
    offered: usize,
}

impl HeldOut {
    /// Returns what is to be learned: `example`, or nothing, or the texts that made room for it. Only a text
    /// that `is_new` can be held.
    pub fn offer(&mut self, example: Example, is_new: bool, rng: &mut impl Rng) -> Vec<Example> {
        self.offered = self.offered.saturating_add(is_new.into());
        if let Some(held) = self.texts.iter_mut().find(|held| held.text == example.text) {
            // Its labels may be those of a newer list.
            *held = example;
            return Vec::new();
        }
        if !is_new
            || self.offered <= FIRST_TEXTS
            || example.text.len() > MOST_TEXT_BYTES
            || !rng.random_ratio(1, ONE_IN)
        {
            return vec![example];
        }
        let mut released = Vec::new();
        while self.texts.len() >= MOST_TEXTS || self.bytes() + example.text.len() > MOST_BYTES {
            released.push(self.texts.swap_remove(rng.random_range(0..self.texts.len())));
        }
        self.texts.push(example);
        released
    }

    fn bytes(&self) -> usize {
        self.texts.iter().map(|one| one.text.len()).sum()
    }

    pub fn retain(&mut self, stays: impl Fn(&Example) -> bool) {
        self.texts.retain(stays);
    }

    pub fn texts_mut(&mut self) -> &mut [Example] {
        &mut self.texts
    }

    pub fn texts(&self) -> &[Example] {
        &self.texts
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_text_is_held_or_learned_and_a_repeat_of_a_held_one_is_not_learned() {
        let example = |n: usize| Example { text: n.to_string(), ..Example::default() };
        let (mut held_out, mut rng) = (HeldOut::default(), StdRng::seed_from_u64(0));
        let learned: Vec<_> = (0..20_000).flat_map(|n| held_out.offer(example(n), true, &mut rng)).collect();
        let mut all: Vec<usize> = learned.iter().chain(held_out.texts()).map(|one| one.text.parse().unwrap()).collect();
        assert!(all[..FIRST_TEXTS].iter().copied().eq(0..FIRST_TEXTS));
        all.sort_unstable();
        assert!(all.into_iter().eq(0..20_000) && held_out.texts().len() == MOST_TEXTS);
        assert!(held_out.offer(held_out.texts()[7].clone(), false, &mut rng).is_empty());
    }
}
