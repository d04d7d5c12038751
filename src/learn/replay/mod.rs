//! The replay buffer. It chooses what each round learns from: answers first, then a sample of what is new, then replay.

mod held_out;
mod seen;
#[cfg(test)]
mod tests;

use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Options, TrainingItem};
use crate::feedback::{AnswerSet, Example, Selection};
use crate::kb::{Casing, KnowledgeBase};
use crate::records::Erasure;
pub use held_out::HeldOut;
pub use seen::Seen;

/// The reservoir's bound for each text that it may hold.
const RESERVOIR_BYTES_PER_TEXT: usize = 4096;
/// The reservoir's sample leans to this many of its own sizes back, so that a change of topic still enters it.
const HORIZON: usize = 20;
/// For this many texts that are due, a round has one more from anywhere in the reservoir, for the old topics.
const TEXTS_PER_REMINDER: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplayBuffer {
    /// A uniform sample of what came since the last round.
    fresh: Vec<Example>,
    fresh_seen: usize,
    reservoir: Vec<ReplayEntry>,
    reservoir_seen: usize,
    reservoir_bytes: usize,
    pub held_out: HeldOut,
    /// The texts that have come, with their labels.
    seen: Seen,
    /// What the texts have shown of letter case, and are labelled by.
    #[serde(default)]
    pub casing: Casing,
}

#[derive(Clone, Serialize, Deserialize)]
struct ReplayEntry {
    example: Example,
    uses: u32,
}

impl ReplayBuffer {
    pub fn with_held_out(held_out: HeldOut) -> Self {
        Self { held_out, ..Self::default() }
    }

    /// A repeat is dropped, unless the list now labels it otherwise. With `wants_repeats`, a round may have it once.
    pub fn add(&mut self, example: Example, wants_repeats: bool, options: &Options, rng: &mut impl Rng) {
        let is_new = self.seen.insert((&example.text, &example.labels));
        if !is_new && options.skip_repeats {
            let is_wanted = wants_repeats && self.fresh.iter().all(|one| one.text != example.text);
            if !is_wanted {
                return;
            }
        }
        for example in self.held_out.offer(example, is_new, rng) {
            self.add_fresh(example, options, rng);
        }
    }

    /// The list may have changed since the texts came. Those that it now labels otherwise are due again.
    pub fn relabel(&mut self, kb: &KnowledgeBase, options: &Options) {
        self.fresh.iter_mut().chain(self.held_out.texts_mut()).for_each(|example| _ = example.relabel(kb));
        for entry in &mut self.reservoir {
            if entry.example.relabel(kb) {
                entry.uses = entry.uses.min(1).min(options.replay_passes - 1);
            }
        }
    }

    pub fn erase(&mut self, erasure: &Erasure) {
        let stays = |example: &Example| !erasure.names_message(&example.id);
        self.fresh.retain(stays);
        self.held_out.retain(stays);
        self.reservoir.retain(|entry| stays(&entry.example));
        self.reservoir_bytes = self.reservoir.iter().map(|entry| entry.example.text.len()).sum();
    }

    pub fn limit_uses(&mut self, most: u32) {
        self.reservoir.iter_mut().for_each(|entry| entry.uses = entry.uses.min(most));
    }

    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty()
    }

    fn add_fresh(&mut self, mut example: Example, options: &Options, rng: &mut impl Rng) {
        self.fresh_seen += 1;
        if self.fresh.len() < options.window_texts {
            return self.fresh.push(example);
        }
        if let Some(displaced) = self.fresh.get_mut(rng.random_range(0..self.fresh_seen)) {
            std::mem::swap(displaced, &mut example);
        }
        self.keep(ReplayEntry { example, uses: 0 }, options, rng);
    }

    fn keep(&mut self, entry: ReplayEntry, options: &Options, rng: &mut impl Rng) {
        let capacity = options.reservoir_texts;
        self.reservoir_seen = (self.reservoir_seen + 1).min(HORIZON * capacity);
        if capacity == 0 || rng.random_range(0..self.reservoir_seen) >= capacity {
            return;
        }
        self.reservoir_bytes += entry.example.text.len();
        let is_full = |buffer: &Self| {
            buffer.reservoir.len() >= capacity || buffer.reservoir_bytes > capacity * RESERVOIR_BYTES_PER_TEXT
        };
        while !self.reservoir.is_empty() && is_full(self) {
            let evicted = self.reservoir.swap_remove(rng.random_range(0..self.reservoir.len()));
            self.reservoir_bytes -= evicted.example.text.len();
        }
        self.reservoir.push(entry);
    }

    /// Texts that are new or have passes left.
    pub fn due(&self, options: &Options) -> usize {
        self.fresh.len() + self.reservoir.iter().filter(|entry| entry.uses < options.replay_passes).count()
    }

    /// All but the held-out ones.
    pub fn examples(&self) -> impl Iterator<Item = &Example> {
        self.fresh.iter().chain(self.reservoir.iter().map(|entry| &entry.example))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.examples().map(|example| example.text.as_str())
    }

    /// The texts in the reservoir.
    pub fn kept(&self) -> usize {
        self.reservoir.len()
    }

    /// Fills up the round that starts with `answered`, which were selected from `answers`.
    pub fn take_round(
        &mut self,
        answered: Selection,
        answers: &AnswerSet,
        options: &Options,
        rng: &mut impl Rng,
    ) -> Vec<TrainingItem> {
        let mut round = answered.texts;
        let mut fresh: Vec<_> = self.fresh.drain(..).map(|example| ReplayEntry { example, uses: 0 }).collect();
        self.fresh_seen = 0;
        fresh.shuffle(rng);
        self.reservoir.shuffle(rng);
        self.reservoir.sort_by_key(|entry| entry.uses);

        let size = options.window_texts;
        let mut room = size.saturating_sub(total_cost(&round)).max(size.div_ceil(4));
        // Answers are mixed even with texts that have had their passes: alone, they would wipe out the rest.
        let replayable =
            self.reservoir.iter_mut().filter(|entry| answered.were_due || entry.uses < options.replay_passes);
        for entry in fresh.iter_mut().chain(replayable) {
            if room == 0 {
                break;
            }
            room = room.saturating_sub(entry.example.cost());
            entry.uses = entry.uses.saturating_add(1);
            round.push((entry.example.clone(), entry.uses == 1));
        }
        self.add_reminders(&mut round, rng);
        for entry in fresh {
            self.keep(entry, options, rng);
        }
        round.into_iter().map(|(example, is_new)| TrainingItem::with_answers(example, answers, is_new)).collect()
    }

    /// Only of texts that have been learned, so that each new one is counted when it has its turn.
    fn add_reminders(&self, round: &mut Vec<(Example, bool)>, rng: &mut impl Rng) {
        let mut room = total_cost(round) / TEXTS_PER_REMINDER;
        for entry in self.reservoir.iter().filter(|entry| entry.uses > 0).choose_multiple(rng, room) {
            if let Some(left) = room.checked_sub(entry.example.cost()) {
                room = left;
                round.push((entry.example.clone(), false));
            }
        }
    }

    /// A round's worth of any texts, a quarter of them answered ones if there are as many. None counts as used.
    pub fn sample(&self, answers: &AnswerSet, options: &Options, rng: &mut impl Rng) -> Vec<TrainingItem> {
        let size = options.window_texts;
        let answered = answers.examples().choose_multiple(rng, size.div_ceil(4));
        let others = self.reservoir.choose_multiple(rng, size).map(|entry| &entry.example);
        let (mut sample, mut filled) = (Vec::new(), 0);
        for example in answered.into_iter().chain(others) {
            if filled >= size {
                break;
            }
            filled += example.cost();
            sample.push(TrainingItem::with_answers(example.clone(), answers, false));
        }
        sample
    }
}

fn total_cost(round: &[(Example, bool)]) -> usize {
    round.iter().map(|(example, _)| example.cost()).sum()
}
