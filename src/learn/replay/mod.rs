//! Chooses what each round learns from: answers first, then a sample of what is new, then replay.

mod held_out;
mod seen;

use rand::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Options, TrainingItem};
use crate::feedback::{AnswerSet, Example};
use crate::kb::KnowledgeBase;
use crate::records::Erasure;
pub use held_out::HeldOut;
pub use seen::Seen;

/// The reservoir's bound for each text that it may hold.
const RESERVOIR_BYTES_PER_TEXT: usize = 4096;
/// The reservoir's sample leans to this many of its own sizes back, so that a change of topic still enters it.
const HORIZON: usize = 20;
/// For this many texts that are due, a round has one more from anywhere in the reservoir, for the old topics.
const TEXTS_PER_REMINDER: usize = 5;

#[derive(Default, Serialize, Deserialize)]
pub struct ReplayBuffer {
    /// A uniform sample of what came since the last round.
    fresh: Vec<Example>,
    fresh_seen: usize,
    reservoir: Vec<ReplayEntry>,
    reservoir_seen: usize,
    reservoir_bytes: usize,
    pub answers: AnswerSet,
    #[serde(default)]
    pub held_out: HeldOut,
    /// The texts that have come, with their labels.
    #[serde(default)]
    pub seen: Seen,
}

#[derive(Serialize, Deserialize)]
struct ReplayEntry {
    example: Example,
    uses: u32,
}

impl ReplayBuffer {
    /// A repeat is dropped, unless the list now labels it otherwise. With `wants_repeats`, a round may have it once.
    pub fn offer(&mut self, example: Example, wants_repeats: bool, options: &Options, rng: &mut impl Rng) {
        let is_new = self.seen.insert((&example.text, &example.labels));
        if is_new || !options.skip_repeats || (wants_repeats && self.fresh.iter().all(|one| one.text != example.text)) {
            self.held_out.offer(example, is_new, rng).into_iter().for_each(|example| self.admit(example, options, rng));
        }
    }

    /// The list may have changed since the texts came. Those that it now labels otherwise are due again.
    pub fn relabel(&mut self, kb: &KnowledgeBase, options: &Options) {
        self.fresh.iter_mut().chain(self.held_out.texts_mut()).for_each(|example| _ = example.relabel(kb));
        for kept in &mut self.reservoir {
            if kept.example.relabel(kb) {
                kept.uses = kept.uses.min(1).min(options.replay_passes - 1);
            }
        }
        self.answers.relabel(kb);
    }

    pub fn erase(&mut self, erasure: &Erasure) {
        let stays = |example: &Example| !erasure.names_message(&example.id);
        self.fresh.retain(stays);
        self.held_out.retain(stays);
        self.reservoir.retain(|kept| stays(&kept.example));
        self.reservoir_bytes = self.reservoir.iter().map(|kept| kept.example.text.len()).sum();
        self.answers.erase(erasure);
    }

    /// Makes every text and answer due, since what was learned from them has been lost.
    pub fn repeat_once(&mut self, options: &Options) {
        let most = options.replay_passes - 1;
        self.reservoir.iter_mut().for_each(|kept| kept.uses = kept.uses.min(most));
        self.answers.limit_uses(most);
    }

    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty()
    }

    fn admit(&mut self, mut example: Example, options: &Options, rng: &mut impl Rng) {
        self.fresh_seen += 1;
        if self.fresh.len() < options.window_texts {
            return self.fresh.push(example);
        }
        if let Some(displaced) = self.fresh.get_mut(rng.random_range(0..self.fresh_seen)) {
            std::mem::swap(displaced, &mut example);
        }
        self.keep(ReplayEntry { example, uses: 0 }, options, rng);
    }

    fn keep(&mut self, kept: ReplayEntry, options: &Options, rng: &mut impl Rng) {
        let capacity = options.reservoir_texts;
        self.reservoir_seen = (self.reservoir_seen + 1).min(HORIZON * capacity);
        if capacity == 0 || rng.random_range(0..self.reservoir_seen) >= capacity {
            return;
        }
        self.reservoir_bytes += kept.example.text.len();
        let is_full = |pool: &Self| {
            pool.reservoir.len() >= capacity || pool.reservoir_bytes > capacity * RESERVOIR_BYTES_PER_TEXT
        };
        while !self.reservoir.is_empty() && is_full(self) {
            let evicted = self.reservoir.swap_remove(rng.random_range(0..self.reservoir.len()));
            self.reservoir_bytes -= evicted.example.text.len();
        }
        self.reservoir.push(kept);
    }

    /// Texts that are new or have passes left. At none, the trainer rests.
    pub fn waiting(&self, options: &Options) -> usize {
        let replayable = self.reservoir.iter().filter(|kept| kept.uses < options.replay_passes).count();
        self.fresh.len() + replayable + self.answers.unfinished(options.replay_passes)
    }

    pub fn take_round(&mut self, options: &Options, rng: &mut impl Rng) -> Vec<TrainingItem> {
        let size = options.window_texts;
        let for_answers = self.answers.unfinished(options.replay_passes) > 0;
        let mut round = self.answers.take(options.replay_limits());
        let mut room = size.saturating_sub(round.iter().map(|(example, _)| example.cost()).sum()).max(size.div_ceil(4));
        let mut fits = |example: &Example| {
            let fits = room > 0;
            room = room.saturating_sub(example.cost());
            fits
        };

        self.fresh_seen = 0;
        let mut fresh: Vec<ReplayEntry> =
            self.fresh.drain(..).map(|example| ReplayEntry { example, uses: 0 }).collect();
        fresh.shuffle(rng);
        self.reservoir.shuffle(rng);
        self.reservoir.sort_by_key(|kept| kept.uses);
        // AnswerSet are mixed even with texts that have had their passes: alone, they would wipe out the rest.
        let replayable = self.reservoir.iter_mut().filter(|kept| for_answers || kept.uses < options.replay_passes);
        for kept in fresh.iter_mut().chain(replayable).take_while(|kept| fits(&kept.example)) {
            kept.uses = kept.uses.saturating_add(1);
            round.push((kept.example.clone(), kept.uses == 1));
        }
        let mut room = round.iter().map(|(example, _)| example.cost()).sum::<usize>() / TEXTS_PER_REMINDER;
        // Only of texts that have been learned, so that each new one is counted when it has its turn.
        for kept in self.reservoir.iter().filter(|kept| kept.uses > 0).choose_multiple(rng, room) {
            if let Some(left) = room.checked_sub(kept.example.cost()) {
                room = left;
                round.push((kept.example.clone(), false));
            }
        }
        fresh.into_iter().for_each(|kept| self.keep(kept, options, rng));
        round.into_iter().map(|(example, is_new)| TrainingItem::with_answers(example, &self.answers, is_new)).collect()
    }

    /// The texts that [`Self::sample`] draws from.
    pub fn held(&self) -> usize {
        self.reservoir.len() + self.answers.examples().count()
    }

    /// A round's worth of any texts, a quarter of them answered ones if there are as many. None counts as used.
    pub fn sample(&self, options: &Options, rng: &mut impl Rng) -> Vec<TrainingItem> {
        let (size, mut filled) = (options.window_texts, 0);
        let answered = self.answers.examples().choose_multiple(rng, size.div_ceil(4));
        let drawn = answered.into_iter().chain(self.reservoir.choose_multiple(rng, size).map(|kept| &kept.example));
        let fitting = drawn.take_while(|example| {
            filled += example.cost();
            filled - example.cost() < size
        });
        fitting.map(|example| TrainingItem::with_answers(example.clone(), &self.answers, false)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::feedback::{Answer, Choice, Label};
    use crate::text::ByteSpan;

    const SPAN: ByteSpan = ByteSpan { start: 0, end: 1 };

    fn example(n: usize) -> Example {
        Example { id: n.to_string(), text: format!("text {n}"), ..Example::default() }
    }

    fn answer(user: &str, choice: Choice) -> Answer {
        Answer::of(SPAN, user, choice, &[])
    }

    fn pool_of(texts: usize) -> (ReplayBuffer, Options, StdRng) {
        let options = Options { window_texts: 100, reservoir_texts: 400, replay_passes: 3, ..Options::default() };
        let (mut pool, mut rng) = (ReplayBuffer::default(), StdRng::seed_from_u64(1));
        (0..texts).for_each(|n| pool.offer(example(n), false, &options, &mut rng));
        (pool, options, rng)
    }

    #[test]
    fn a_burst_is_replayed_evenly_and_then_the_trainer_rests() {
        let (mut pool, options, mut rng) = pool_of(350);
        let (mut uses, mut new) = (HashMap::new(), 0);
        while pool.waiting(&options) > 0 {
            let round = pool.take_round(&options, &mut rng);
            assert!((1..=120).contains(&round.len()));
            new += round.iter().filter(|item| item.is_new).count();
            round.into_iter().for_each(|item| *uses.entry(item.example.id).or_insert(0) += 1);
        }
        assert_eq!((uses.len(), new), (350, 350));
        assert!(uses.values().all(|&count| count >= 3) && uses.values().sum::<usize>() <= 3 * 350 * 6 / 5);
    }

    #[test]
    fn a_repeat_is_dropped_unless_its_labels_have_changed() {
        let (mut pool, options, mut rng) = pool_of(3);
        (0..1000).for_each(|_| pool.offer(example(1), false, &options, &mut rng));
        assert_eq!(pool.waiting(&options), 3);
        let labels = vec![Label { span: SPAN, types: vec!["LOC".into()] }];
        pool.offer(Example { labels, ..example(1) }, false, &options, &mut rng);
        pool.offer(example(1), false, &Options { skip_repeats: false, ..options.clone() }, &mut rng);
        assert_eq!(pool.waiting(&options), 5);
        pool.take_round(&options, &mut rng);
        (0..1000).for_each(|_| pool.offer(example(2), true, &options, &mut rng));
        assert_eq!(pool.fresh.len(), 1);
    }

    #[test]
    fn a_changed_list_relabels_what_is_kept_and_makes_it_due() {
        let (mut pool, options, mut rng) = pool_of(50);
        while pool.waiting(&options) > 0 {
            pool.take_round(&options, &mut rng);
        }
        pool.relabel(&KnowledgeBase::of(&[("text 7", "BOOK")]), &options);
        let [item] = &pool.take_round(&options, &mut rng)[..] else { panic!("one text has changed") };
        assert_eq!(item.entities().map(|(span, _)| span.of(item.text())).collect::<Vec<_>>(), ["text 7"]);
    }

    #[test]
    fn texts_that_have_had_their_passes_come_back_beside_a_new_topic() {
        let (mut pool, options, mut rng) = pool_of(300);
        while pool.waiting(&options) > 0 {
            pool.take_round(&options, &mut rng);
        }
        (1000..1100).for_each(|n| pool.offer(example(n), false, &options, &mut rng));
        let round = pool.take_round(&options, &mut rng);
        assert_eq!((round.len(), round.iter().filter(|item| item.example.id.len() < 4).count()), (120, 20));
    }

    #[test]
    fn a_flood_is_sampled_from_end_to_end_in_bounded_memory() {
        let (mut pool, options, mut rng) = pool_of(50_000);
        assert_eq!((pool.fresh.len(), pool.reservoir.len()), (100, 400));
        let round = pool.take_round(&options, &mut rng);
        let early = round.iter().filter(|item| item.example.id.parse::<usize>().unwrap() < 25_000).count();
        assert!((35..=65).contains(&early), "{early}");
    }

    #[test]
    fn long_texts_shorten_the_round_and_the_reservoir() {
        let (mut pool, options, mut rng) = pool_of(0);
        (0..900)
            .for_each(|n| pool.offer(Example { text: format!("{n:25500}"), ..example(n) }, false, &options, &mut rng));
        assert_eq!(pool.take_round(&options, &mut rng).len(), 2);
        assert!(
            pool.reservoir.iter().map(|kept| kept.example.text.len()).sum::<usize>() <= 400 * RESERVOIR_BYTES_PER_TEXT
        );
    }

    #[test]
    fn no_answer_is_sampled_away_and_each_is_replayed() {
        let (mut pool, options, mut rng) = pool_of(50_000);
        let on_a_name_of_its_own = Answer { span: ByteSpan { start: 5, end: 11 }, ..answer("ann", Choice::NotEntity) };
        (0..250).for_each(|n| pool.answers.add(example(100_000 + n), on_a_name_of_its_own.clone()));
        let mut uses = HashMap::new();
        while pool.waiting(&options) > 0 {
            let answered = pool.take_round(&options, &mut rng).into_iter().filter(|item| !item.answers.is_empty());
            answered.for_each(|item| *uses.entry(item.example.id).or_insert(0) += 1);
        }
        assert_eq!(uses.len(), 250);
        assert!(uses.values().all(|&count| count >= 3));
    }

    #[test]
    fn an_answer_on_a_very_long_text_does_not_keep_the_others_out() {
        let (mut pool, options, mut rng) = pool_of(350);
        pool.answers.add(Example { text: "x".repeat(200_000), ..example(999) }, answer("ann", Choice::NotEntity));
        let rounds: Vec<_> = (0..20).map(|_| pool.take_round(&options, &mut rng)).collect();
        assert_eq!(pool.waiting(&options), 0);
        assert_eq!(rounds.iter().flatten().filter(|item| item.example.id == "999").count(), 3);
    }
}
