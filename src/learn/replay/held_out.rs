//! Texts that are kept from training, so that the gate can see how a model does on what it has not met.

use rand::Rng;
use serde::{Deserialize, Serialize};

use crate::feedback::Example;

/// A small stream needs all its texts for learning. A long one counts as several.
const FIRST_TEXTS: usize = 1200;
const ONE_IN: u32 = 20;
const MOST_TEXTS: usize = 400;
/// Of a longer text only the end is held, or it would be too large a part of the evidence.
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
    pub fn offer(&mut self, mut example: Example, is_new: bool, rng: &mut impl Rng) -> Vec<Example> {
        self.offered = self.offered.saturating_add(usize::from(is_new) * example.cost());
        let mut released = Vec::new();
        let ends_it = |held: &Example| {
            held.starts_at.is_some() && example.text.len() > MOST_TEXT_BYTES && example.text.ends_with(&held.text)
        };
        let is_held = self.texts.iter().position(|held| held.text == example.text || ends_it(held));
        if is_held.is_none() && (!is_new || self.offered <= FIRST_TEXTS || !rng.random_ratio(1, ONE_IN)) {
            return vec![example];
        }
        if example.text.len() > MOST_TEXT_BYTES {
            let end = example.split_off(example.text.len() - MOST_TEXT_BYTES);
            released.push(std::mem::replace(&mut example, end));
        }
        // Its labels may be those of a newer list.
        if let Some(index) = is_held {
            self.texts[index] = example;
            return released;
        }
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
    fn the_ends_of_long_articles_are_held_with_their_labels_and_the_rest_is_learned() {
        let kb = crate::kb::KnowledgeBase::of(&[("São Tomé", "LOC")]);
        let example = |text: String| Example::from_list(String::new(), 0, text, &kb);
        let articles = Vec::from_iter((0..150).map(|n| example(format!("{n} ships left São Tomé. ").repeat(400))));
        let (mut held_out, mut rng) = (HeldOut::default(), StdRng::seed_from_u64(0));
        let learned = Vec::from_iter(articles.iter().flat_map(|one| held_out.offer(one.clone(), true, &mut rng)));
        assert!(held_out.texts().len() >= 3 && held_out.texts().iter().all(|one| one.text.len() <= MOST_TEXT_BYTES));
        let all = || learned.iter().chain(held_out.texts());
        assert!(all().all(|part| part.labels == example(part.text.clone()).labels));
        assert_eq!(all().map(|part| part.labels.len()).sum::<usize>(), 150 * 400);
        let end = held_out.texts()[0].clone();
        let whole = articles.iter().find(|one| one.text.ends_with(&end.text)).unwrap();
        let [start] = &held_out.offer(whole.clone(), false, &mut rng)[..] else { panic!() };
        assert_eq!(Some(start.text.chars().count()), end.starts_at);
    }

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
